"""Refunds: a request commits what is owed, and a worker then has the aggregator pay it.

`rules/refunds/__init__.py` lists the steps from here to the bank.
"""

from dataclasses import dataclass

from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.jobs.definitions import Job
from ekbaar.ledger.journals import Journal
from ekbaar.payments import lists, store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import IdempotencyKey, ReceivedUpdate
from ekbaar.payments.draining import Drainer
from ekbaar.payments.records import Cause, Origin, Payment, Refund, RefundAttempt
from ekbaar.payments.requests import AssignRequest, RefundRequest, fingerprint
from ekbaar.payments.rules.refunds import assignment, bank_transfers, requesting, sending
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payments.views import RefundView, refund_view
from ekbaar.providers.freeze import FreezeCheck, FreezeState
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
        self,
        runtime: Runtime,
        unit_of_work: CheckoutUnitOfWork,
        jobs: ProviderJobs[GatewayConnector],
        drainer: Drainer,
    ) -> None:
        self._drainer = drainer
        self._runtime = runtime
        self.unit_of_work = unit_of_work
        self._jobs = jobs
        self._freeze = FreezeCheck(jobs.database, runtime)

    async def create(
        self, application: str, key: str, payment_id: str, request: RefundRequest
    ) -> RefundResult:
        keyed = IdempotencyKey(key, application, fingerprint("refund", payment_id, request))
        created = await self.unit_of_work.apply_once(
            Payment, payment_id, keyed, requesting.request_refund, request
        )
        refund_id, is_replay = created.result
        return RefundResult(_view(created.aggregate, refund_id), is_replay)

    async def get(self, refund_id: str) -> RefundView:
        return _view(await self.unit_of_work.read(Refund, refund_id), refund_id)

    async def page(
        self, connection: Connection, filters: lists.Filters, cursor: str | None, limit: int
    ) -> Page[RefundView]:
        found = await lists.page(connection, Refund, filters, cursor, limit)
        return Page([refund_view(*each) for each in found.items], found.next_cursor)

    async def cancel(self, refund_id: str) -> RefundView:
        cancelled = await self.unit_of_work.apply(Refund, refund_id, Cause.REQUEST, requesting.cancel)
        return refund_view(cancelled.aggregate, cancelled.record)

    async def retry(self, refund_id: str) -> RefundView:
        retried = await self.unit_of_work.apply(Refund, refund_id, Cause.REQUEST, sending.retry)
        return refund_view(retried.aggregate, retried.record)

    async def assign(self, refund_id: str, request: AssignRequest) -> RefundView:
        assigned = await self.unit_of_work.apply(Refund, refund_id, Cause.REQUEST, assignment.assign, request)
        return refund_view(assigned.aggregate, assigned.record)

    # These run inside an approval's transaction.

    async def create_as_operator(
        self, connection: Connection, payment_id: str, request: RefundRequest
    ) -> tuple[str, list[Journal]]:
        (refund_id, _), journals = await self.unit_of_work.apply_within(
            connection, Payment, payment_id, requesting.request_refund, request, Origin.OPERATOR
        )
        return refund_id, journals

    async def cancel_as_operator(self, connection: Connection, refund_id: str) -> tuple[int, list[Journal]]:
        return await self.unit_of_work.apply_within(
            connection, Refund, refund_id, requesting.cancel_as_operator
        )

    async def assign_as_operator(
        self, connection: Connection, refund_id: str, request: AssignRequest
    ) -> list[Journal]:
        _, journals = await self.unit_of_work.apply_within(
            connection, Refund, refund_id, assignment.assign, request
        )
        return journals

    async def refunded_by_operators(self, connection: Connection, payment_id: str) -> int:
        paise, _ = await self.unit_of_work.apply_within(
            connection, Payment, payment_id, requesting.refunded_by_operators
        )
        return paise

    # `payouts` calls these, inside the transaction that changes the transfer.

    async def begin_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, *, already_sent: bool
    ) -> int:
        paise, _ = await self.unit_of_work.apply_within(
            connection, Refund, refund_id, bank_transfers.begin_transfer, payout_id, already_sent
        )
        return paise

    async def is_owed_by_transfer(self, connection: Connection, refund_id: str, payout_id: str) -> bool:
        is_owed, _ = await self.unit_of_work.apply_within(
            connection, Refund, refund_id, bank_transfers.is_owed_by_transfer, payout_id
        )
        return is_owed

    async def end_transfer(
        self, connection: Connection, refund_id: str, payout_id: str, paid_ids: list[str]
    ) -> None:
        await self.unit_of_work.apply_within(
            connection, Refund, refund_id, bank_transfers.end_transfer, payout_id, paid_ids
        )

    # The worker. It claims each refund whose `due_at` has come.

    def jobs(self) -> list[Job[Claim[GatewayConnector]]]:
        jobs = self._jobs.for_each_provider("refunds", store.queue_of(Refund), Endpoint.REFUND, self._work)
        return [self._freeze.paused_while_frozen(job) for job in jobs]

    async def _work(self, claim: Claim[GatewayConnector]) -> None:
        """Check the status if the aggregator may have the refund, commit an attempt, and send it."""
        refund_id, connector = claim.id, claim.connector
        if (freeze_state := await self._freeze.read_state()).is_frozen:
            await self.unit_of_work.apply(Refund, refund_id, Cause.TIMER, sending.requeue, claim.lease)
            return
        aggregate = await self.unit_of_work.read(Refund, refund_id)
        refund = aggregate.get(Refund, refund_id)
        payment, check = aggregate.payment_of(refund), None
        if freeze_state is FreezeState.RECENTLY_LIFTED or sending.must_check_first(aggregate, refund):
            try:
                check = await self._check(connector, aggregate, refund)
            except ProviderError as error:
                await self.unit_of_work.apply(
                    Refund, refund_id, Cause.STATUS_CHECK, sending.fail_check, claim.lease, error
                )
                return
        prepared = await self.unit_of_work.apply(
            Refund, refund_id, Cause.STATUS_CHECK, sending.prepare_send, claim.lease, check, connector
        )
        if prepared.result:
            await self._send(claim, payment.order_at_provider, prepared.result)

    async def _check(
        self, connector: GatewayConnector, aggregate: CheckoutAggregate, refund: Refund
    ) -> ReceivedUpdate:
        payment, asked_at = aggregate.payment_of(refund), self._runtime.now()
        order_id, attempts = payment.order_at_provider, aggregate.attempts_of(refund)
        if connector.returns_second_payments and sending.is_of_order_paid_twice(aggregate, refund):
            update = await connector.check_order(payment.attempt_id, order_id, in_full=True)
        else:
            # An aggregator that refunds an order may have picked another of its charges than the one we named.
            charge_id = attempts[-1].charge_id if attempts else payment.captured_charge_id
            update = await connector.check_refunds(order_id, charge_id)
        return ReceivedUpdate(update, asked_at)

    async def _send(self, claim: Claim[GatewayConnector], order_id: str, attempt: RefundAttempt) -> None:
        assert attempt.body is not None  # Only an attempt of our own can lack the aggregator's id.
        # Once home has booked the refund, a restore of its shard alone cannot lose it unnoticed.
        await self._drainer.drain(shard_of(attempt.checkout_id))
        try:
            await self._freeze.require_open()
            update = await claim.connector.send_refund(
                order_id, attempt.charge_id, attempt.reference, attempt.body
            )
        except ProviderError as error:
            await self.unit_of_work.apply(
                Refund, claim.id, Cause.REPLY, sending.fail_send, attempt, claim.lease, error
            )
        else:
            await self.unit_of_work.apply(
                Refund,
                claim.id,
                Cause.REPLY,
                sending.finish_send,
                attempt,
                claim.lease,
                ReceivedUpdate(update),
            )


def _view(aggregate: CheckoutAggregate, refund_id: str) -> RefundView:
    return refund_view(aggregate, aggregate.get(Refund, refund_id))
