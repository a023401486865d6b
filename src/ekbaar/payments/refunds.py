"""Refunds: a request commits what is owed, and a worker then has the aggregator pay it."""

from dataclasses import dataclass
from functools import partial

from ekbaar.core.sources import Sources
from ekbaar.core.work import Job
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.change import Change, IdempotencyKey
from ekbaar.payments.desk import Desk, Rule
from ekbaar.payments.records import Cause, Origin, Payment, Refund, RefundStatus, RefundTry
from ekbaar.payments.refusals import WrongRefundState
from ekbaar.payments.requests import AssignRequest, RefundRequest, fingerprint
from ekbaar.payments.rules import dispute_refunds, refund_sending, refund_transfers, refunds
from ekbaar.payments.rules.news import News
from ekbaar.payments.sale import Sale
from ekbaar.payments.views import RefundView, refund_view
from ekbaar.providers.errors import ProviderError
from ekbaar.providers.freeze import Gate, Passage
from ekbaar.providers.interface import Connector
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.transport import Endpoint


@dataclass(frozen=True, slots=True)
class Refunding:
    refund: RefundView
    is_replay: bool


class Refunds:
    def __init__(self, sources: Sources, desk: Desk, jobs: ProviderJobs[Connector]) -> None:
        self._sources = sources
        self._desk = desk
        self._jobs = jobs
        self._gate = Gate(jobs.database, sources)

    async def ask(self, application: str, key: str, payment_id: str, request: RefundRequest) -> Refunding:
        keyed = IdempotencyKey(key, application, fingerprint("refund", payment_id, request))
        rule = partial(refunds.ask, payment_id=payment_id, request=request)
        asked = await self._desk.change(Payment, payment_id, Cause.REQUEST, rule, keyed)
        refund_id, is_replay = asked.result
        return Refunding(_view(asked.sale, refund_id), is_replay)

    async def get(self, refund_id: str) -> RefundView:
        return _view(await self._desk.read(Refund, refund_id), refund_id)

    async def cancel(self, refund_id: str) -> RefundView:
        return await self._change(refund_id, partial(refunds.cancel, refund_id=refund_id))

    async def retry(self, refund_id: str) -> RefundView:
        return await self._change(refund_id, partial(refund_sending.retry, refund_id=refund_id))

    async def assign(self, refund_id: str, request: AssignRequest) -> RefundView:
        return await self._change(
            refund_id, partial(dispute_refunds.assign, refund_id=refund_id, request=request)
        )

    async def ask_as_operator(
        self, connection: Connection, payment_id: str, request: RefundRequest
    ) -> tuple[str, list[Journal]]:
        rule = partial(refunds.ask, payment_id=payment_id, request=request, origin=Origin.OPERATOR)
        (refund_id, _), journals = await self._desk.change_within(connection, Payment, payment_id, rule)
        return refund_id, journals

    async def cancel_as_operator(self, connection: Connection, refund_id: str) -> tuple[int, list[Journal]]:
        """With the paise that the buyer goes without."""

        def rule(change: Change) -> int:
            refund = change.sale.get(Refund, refund_id)
            if refund.status is RefundStatus.CANCELLED:
                raise WrongRefundState(refund, "there is nothing left to cancel")
            refunds.cancel(change, refund_id)
            return refund.amount_paise

        return await self._desk.change_within(connection, Refund, refund_id, rule)

    async def assign_as_operator(
        self, connection: Connection, refund_id: str, request: AssignRequest
    ) -> list[Journal]:
        rule = partial(dispute_refunds.assign, refund_id=refund_id, request=request)
        return (await self._desk.change_within(connection, Refund, refund_id, rule))[1]

    async def refunded_by_operators(self, connection: Connection, payment_id: str) -> int:
        def total(change: Change) -> int:
            asked = change.sale.refunds_of(change.sale.get(Payment, payment_id))
            return sum(refund.amount_paise for refund in asked if refund.origin is Origin.OPERATOR)

        return (await self._desk.change_within(connection, Payment, payment_id, total))[0]

    async def begin_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, has_gone: bool
    ) -> int:
        rule = partial(
            refund_transfers.begin_transfer, refund_id=refund_id, payout_id=payout_id, has_gone=has_gone
        )
        return (await self._desk.change_within(connection, Refund, refund_id, rule))[0]

    async def is_owed_by_transfer(self, connection: Connection, refund_id: str, payout_id: str) -> bool:
        rule = partial(refund_transfers.is_owed_by_transfer, refund_id=refund_id, payout_id=payout_id)
        return (await self._desk.change_within(connection, Refund, refund_id, rule))[0]

    async def end_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, paid_ids: list[str]
    ) -> None:
        rule = partial(
            refund_transfers.end_transfer, refund_id=refund_id, payout_id=payout_id, paid_ids=paid_ids
        )
        await self._desk.change_within(connection, Refund, refund_id, rule)

    def jobs(self) -> list[Job[Claim[Connector]]]:
        jobs = self._jobs.for_each_provider("refunds", store.queue_of(Refund), Endpoint.REFUND, self._work)
        return [self._gate.resting(job) for job in jobs]

    async def _change(self, refund_id: str, rule: Rule[None]) -> RefundView:
        return _view((await self._desk.change(Refund, refund_id, Cause.REQUEST, rule)).sale, refund_id)

    async def _work(self, claim: Claim[Connector]) -> None:
        if (passage := await self._gate.passage()).is_shut:
            hand_back = partial(refund_sending.hand_back, refund_id=claim.id, lease=claim.lease)
            await self._desk.change(Refund, claim.id, Cause.TIMER, hand_back)
            return
        sale = await self._desk.read(Refund, claim.id)
        refund = sale.get(Refund, claim.id)
        payment = sale.get(Payment, refund.payment_id)
        try:
            look = (
                await self._look(claim, sale, payment)
                if passage is Passage.WARY or refund_sending.must_look_first(sale, refund)
                else None
            )
        except ProviderError as error:
            fail = partial(refund_sending.fail_look, refund_id=claim.id, lease=claim.lease, error=error)
            await self._desk.change(Refund, claim.id, Cause.STATUS_CHECK, fail)
            return

        plan = partial(
            refund_sending.plan,
            refund_id=claim.id,
            lease=claim.lease,
            look=look,
            body_for=claim.connector.refund_body,
            key_lifetime=claim.connector.key_lifetime,
            returns_second_payments=claim.connector.returns_second_payments,
        )
        if to_send := (await self._desk.change(Refund, claim.id, Cause.STATUS_CHECK, plan)).result:
            await self._send(claim, payment.order_at_provider, to_send)

    async def _look(self, claim: Claim[Connector], sale: Sale, payment: Payment) -> News:
        refund, connector, asked_at = sale.get(Refund, claim.id), claim.connector, self._sources.now()
        order_id, tries = payment.order_at_provider, sale.tries_of(refund)
        if connector.returns_second_payments and refund_sending.is_of_order_paid_twice(sale, refund):
            return News(await connector.check_order(payment.attempt_id, order_id, in_full=True), asked_at)
        # An aggregator that refunds an order may have picked another of its charges than the one we named.
        charge_id = tries[-1].charge_id if tries else payment.captured_charge_id
        return News(await connector.check_refunds(order_id, charge_id), asked_at)

    async def _send(self, claim: Claim[Connector], order_id: str, to_send: RefundTry) -> None:
        assert to_send.body is not None  # Only a try of our own can lack the aggregator's id.
        try:
            await self._gate.require_open()
            report = await claim.connector.send_refund(
                order_id, to_send.charge_id, to_send.reference, to_send.body
            )
        except ProviderError as error:
            rule = partial(refund_sending.fail_send, sent=to_send, lease=claim.lease, error=error)
        else:
            rule = partial(refund_sending.finish_send, sent=to_send, lease=claim.lease, reply=News(report))
        await self._desk.change(Refund, claim.id, Cause.REPLY, rule)


def _view(sale: Sale, refund_id: str) -> RefundView:
    return refund_view(sale, sale.get(Refund, refund_id))
