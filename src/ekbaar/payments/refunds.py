"""Refunds: a request commits what is owed, and a worker then has the aggregator pay it."""

from dataclasses import dataclass
from functools import partial

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.jobs.definitions import Job
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CheckoutChange, IdempotencyKey
from ekbaar.payments.errors import WrongRefundState
from ekbaar.payments.records import Cause, Origin, Payment, Refund, RefundAttempt, RefundStatus
from ekbaar.payments.requests import AssignRequest, RefundRequest, fingerprint
from ekbaar.payments.rules.received_update import ReceivedUpdate
from ekbaar.payments.rules.refunds import bank_transfers, dispute_links, requesting, sending
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork, Rule
from ekbaar.payments.views import RefundView, refund_view
from ekbaar.providers.freeze import FreezeGate, FreezeState
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.toolkit.transport import Endpoint


@dataclass(frozen=True, slots=True)
class RefundResult:
    refund: RefundView
    is_replay: bool


class Refunds:
    def __init__(
        self, runtime: Runtime, unit_of_work: CheckoutUnitOfWork, jobs: ProviderJobs[GatewayConnector]
    ) -> None:
        self._runtime = runtime
        self._unit_of_work = unit_of_work
        self._jobs = jobs
        self._gate = FreezeGate(jobs.database, runtime)

    async def create(
        self, application: str, key: str, payment_id: str, request: RefundRequest
    ) -> RefundResult:
        keyed = IdempotencyKey(key, application, fingerprint("refund", payment_id, request))
        rule = partial(requesting.request_refund, payment_id=payment_id, request=request)
        asked = await self._unit_of_work.change(Payment, payment_id, Cause.REQUEST, rule, keyed)
        refund_id, is_replay = asked.result
        return RefundResult(_view(asked.aggregate, refund_id), is_replay)

    async def get(self, refund_id: str) -> RefundView:
        return _view(await self._unit_of_work.read(Refund, refund_id), refund_id)

    async def cancel(self, refund_id: str) -> RefundView:
        return await self._change(refund_id, partial(requesting.cancel, refund_id=refund_id))

    async def retry(self, refund_id: str) -> RefundView:
        return await self._change(refund_id, partial(sending.retry, refund_id=refund_id))

    async def assign(self, refund_id: str, request: AssignRequest) -> RefundView:
        return await self._change(
            refund_id, partial(dispute_links.assign, refund_id=refund_id, request=request)
        )

    async def create_as_operator(
        self, connection: Connection, payment_id: str, request: RefundRequest
    ) -> tuple[str, list[Journal]]:
        rule = partial(
            requesting.request_refund, payment_id=payment_id, request=request, origin=Origin.OPERATOR
        )
        (refund_id, _), journals = await self._unit_of_work.change_within(
            connection, Payment, payment_id, rule
        )
        return refund_id, journals

    async def cancel_as_operator(self, connection: Connection, refund_id: str) -> tuple[int, list[Journal]]:
        """With the paise that the buyer goes without."""

        def rule(change: CheckoutChange) -> int:
            refund = change.aggregate.get(Refund, refund_id)
            if refund.status is RefundStatus.CANCELLED:
                raise WrongRefundState(refund, "there is nothing left to cancel")
            requesting.cancel(change, refund_id)
            return refund.amount_paise

        return await self._unit_of_work.change_within(connection, Refund, refund_id, rule)

    async def assign_as_operator(
        self, connection: Connection, refund_id: str, request: AssignRequest
    ) -> list[Journal]:
        rule = partial(dispute_links.assign, refund_id=refund_id, request=request)
        return (await self._unit_of_work.change_within(connection, Refund, refund_id, rule))[1]

    async def refunded_by_operators(self, connection: Connection, payment_id: str) -> int:
        def total(change: CheckoutChange) -> int:
            asked = change.aggregate.refunds_of(change.aggregate.get(Payment, payment_id))
            return sum(refund.amount_paise for refund in asked if refund.origin is Origin.OPERATOR)

        return (await self._unit_of_work.change_within(connection, Payment, payment_id, total))[0]

    async def begin_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, has_gone: bool
    ) -> int:
        rule = partial(
            bank_transfers.begin_transfer, refund_id=refund_id, payout_id=payout_id, has_gone=has_gone
        )
        return (await self._unit_of_work.change_within(connection, Refund, refund_id, rule))[0]

    async def is_owed_by_transfer(self, connection: Connection, refund_id: str, payout_id: str) -> bool:
        rule = partial(bank_transfers.is_owed_by_transfer, refund_id=refund_id, payout_id=payout_id)
        return (await self._unit_of_work.change_within(connection, Refund, refund_id, rule))[0]

    async def end_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, paid_ids: list[str]
    ) -> None:
        rule = partial(
            bank_transfers.end_transfer, refund_id=refund_id, payout_id=payout_id, paid_ids=paid_ids
        )
        await self._unit_of_work.change_within(connection, Refund, refund_id, rule)

    def jobs(self) -> list[Job[Claim[GatewayConnector]]]:
        jobs = self._jobs.for_each_provider("refunds", store.queue_of(Refund), Endpoint.REFUND, self._work)
        return [self._gate.paused_while_frozen(job) for job in jobs]

    async def _change(self, refund_id: str, rule: Rule[None]) -> RefundView:
        return _view(
            (await self._unit_of_work.change(Refund, refund_id, Cause.REQUEST, rule)).aggregate, refund_id
        )

    async def _work(self, claim: Claim[GatewayConnector]) -> None:
        if (freeze_state := await self._gate.read_state()).is_frozen:
            hand_back = partial(sending.requeue, refund_id=claim.id, lease=claim.lease)
            await self._unit_of_work.change(Refund, claim.id, Cause.TIMER, hand_back)
            return
        aggregate = await self._unit_of_work.read(Refund, claim.id)
        refund = aggregate.get(Refund, claim.id)
        payment = aggregate.get(Payment, refund.payment_id)
        try:
            check = (
                await self._look(claim, aggregate, payment)
                if freeze_state is FreezeState.RECENTLY_LIFTED or sending.must_check_first(aggregate, refund)
                else None
            )
        except ProviderError as error:
            fail = partial(sending.fail_check, refund_id=claim.id, lease=claim.lease, error=error)
            await self._unit_of_work.change(Refund, claim.id, Cause.STATUS_CHECK, fail)
            return

        plan = partial(
            sending.prepare_send,
            refund_id=claim.id,
            lease=claim.lease,
            check=check,
            body_for=claim.connector.refund_body,
            key_lifetime=claim.connector.key_lifetime,
            returns_second_payments=claim.connector.returns_second_payments,
        )
        if to_send := (await self._unit_of_work.change(Refund, claim.id, Cause.STATUS_CHECK, plan)).result:
            await self._send(claim, payment.order_at_provider, to_send)

    async def _look(
        self, claim: Claim[GatewayConnector], aggregate: CheckoutAggregate, payment: Payment
    ) -> ReceivedUpdate:
        refund, connector, asked_at = aggregate.get(Refund, claim.id), claim.connector, self._runtime.now()
        order_id, tries = payment.order_at_provider, aggregate.attempts_of(refund)
        if connector.returns_second_payments and sending.is_of_order_paid_twice(aggregate, refund):
            return ReceivedUpdate(
                await connector.check_order(payment.attempt_id, order_id, in_full=True), asked_at
            )
        # An aggregator that refunds an order may have picked another of its charges than the one we named.
        charge_id = tries[-1].charge_id if tries else payment.captured_charge_id
        return ReceivedUpdate(await connector.check_refunds(order_id, charge_id), asked_at)

    async def _send(self, claim: Claim[GatewayConnector], order_id: str, to_send: RefundAttempt) -> None:
        assert to_send.body is not None  # Only a try of our own can lack the aggregator's id.
        try:
            await self._gate.require_open()
            update = await claim.connector.send_refund(
                order_id, to_send.charge_id, to_send.reference, to_send.body
            )
        except ProviderError as error:
            rule = partial(sending.fail_send, sent=to_send, lease=claim.lease, error=error)
        else:
            rule = partial(sending.finish_send, sent=to_send, lease=claim.lease, reply=ReceivedUpdate(update))
        await self._unit_of_work.change(Refund, claim.id, Cause.REPLY, rule)


def _view(aggregate: CheckoutAggregate, refund_id: str) -> RefundView:
    return refund_view(aggregate, aggregate.get(Refund, refund_id))
