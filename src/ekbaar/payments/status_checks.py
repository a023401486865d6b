"""Asking aggregators about attempts, and closing the orders that are no longer wanted."""

from datetime import datetime
from functools import partial

from ekbaar.core.runtime import Runtime
from ekbaar.core.tracing import trace_scope
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.payments import store
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Cause, OrderState, Payment
from ekbaar.payments.rules import results
from ekbaar.payments.rules.received_update import ReceivedUpdate
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.toolkit.transport import Endpoint


class StatusChecks:
    def __init__(
        self, runtime: Runtime, unit_of_work: CheckoutUnitOfWork, jobs: ProviderJobs[GatewayConnector]
    ) -> None:
        self._runtime = runtime
        self._unit_of_work = unit_of_work
        self._jobs = jobs

    def jobs(self) -> list[Job[Claim[GatewayConnector]]]:
        return self._jobs.for_each_provider(
            "status checks", store.queue_of(Payment), Endpoint.STATUS, self._check
        )

    async def check_now(self, attempt_id: str) -> bool:
        """For reconciliation: ask about the order, its refunds and its disputes. False if there is no answer."""
        lease = self._runtime.now() + LEASE
        with trace_scope():
            provider = await self._want_full_check(attempt_id, lease)
            connector = self._jobs.connectors.get(provider)
            return connector is not None and await self._ask(
                Claim(attempt_id, lease, connector), Cause.RECONCILIATION
            )

    async def check_soon(self, attempt_id: str) -> None:
        with trace_scope():
            await self._want_full_check(attempt_id, self._runtime.now())

    async def _want_full_check(self, attempt_id: str, due_at: datetime) -> str:
        def rule(change: CheckoutChange) -> str:
            attempt = change.aggregate.get(Payment, attempt_id)
            return change.update(attempt, due_at=due_at, wants_full_check=True).provider

        return (await self._unit_of_work.change(Payment, attempt_id, Cause.RECONCILIATION, rule)).result

    async def _check(self, claim: Claim[GatewayConnector]) -> None:
        await self._ask(claim, Cause.STATUS_CHECK)

    async def _ask(self, claim: Claim[GatewayConnector], cause: Cause) -> bool:
        attempt = (await self._unit_of_work.read(Payment, claim.id)).get(Payment, claim.id)
        asked_at, order_id = self._runtime.now(), attempt.provider_order_id
        try:
            if attempt.order_state is OrderState.TO_CLOSE:
                update = await claim.connector.close_order(attempt.id, order_id)
            else:
                update = await claim.connector.check_order(
                    attempt.id, order_id, in_full=attempt.wants_full_check
                )
        except ProviderError as error:
            fail = partial(results.fail_check, attempt_id=attempt.id, lease=claim.lease, error=error)
            await self._unit_of_work.change(Payment, attempt.id, cause, fail)
            return False
        finish = partial(
            results.finish_check,
            claimed=attempt,
            lease=claim.lease,
            received=ReceivedUpdate(update, asked_at),
        )
        await self._unit_of_work.change(Payment, attempt.id, cause, finish)
        return True
