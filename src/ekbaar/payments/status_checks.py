"""The worker that asks aggregators for the status of attempts, and closes superseded orders."""

from dataclasses import dataclass
from datetime import datetime

from ekbaar.core.runtime import Runtime
from ekbaar.core.tracing import trace_scope
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.payments import store
from ekbaar.payments.change import ReceivedUpdate
from ekbaar.payments.records import Cause, OrderState, Payment
from ekbaar.payments.rules import check_schedule, results
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import GatewayConnector
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.toolkit.transport import Endpoint


@dataclass(frozen=True)
class StatusChecks:
    runtime: Runtime
    unit_of_work: CheckoutUnitOfWork
    gateways: ProviderJobs[GatewayConnector]

    def jobs(self) -> list[Job[Claim[GatewayConnector]]]:
        return self.gateways.for_each_provider(
            "status checks", store.queue_of(Payment), Endpoint.STATUS, self._work
        )

    async def check_now(self, attempt_id: str) -> bool:
        """For reconciliation: check the order, its refunds and its disputes. False if there is no answer."""
        lease = self.runtime.now() + LEASE
        with trace_scope():
            attempt = await self._request_full_check(attempt_id, lease)
            connector = self.gateways.connectors.get(attempt.provider)
            return connector is not None and await self._check(
                Claim(attempt_id, lease, connector), Cause.RECONCILIATION
            )

    async def check_soon(self, attempt_id: str) -> None:
        with trace_scope():
            await self._request_full_check(attempt_id, self.runtime.now())

    async def _request_full_check(self, attempt_id: str, due_at: datetime) -> Payment:
        requested = await self.unit_of_work.apply(
            Payment, attempt_id, Cause.RECONCILIATION, check_schedule.request_full_check, due_at
        )
        return requested.record

    async def _work(self, claim: Claim[GatewayConnector]) -> None:
        await self._check(claim, Cause.STATUS_CHECK)

    async def _check(self, claim: Claim[GatewayConnector], cause: Cause) -> bool:
        attempt = (await self.unit_of_work.read(Payment, claim.id)).get(Payment, claim.id)
        asked_at, order_id = self.runtime.now(), attempt.provider_order_id
        try:
            if attempt.order_state is OrderState.TO_CLOSE:
                update = await claim.connector.close_order(attempt.id, order_id)
            else:
                update = await claim.connector.check_order(
                    attempt.id, order_id, in_full=attempt.wants_full_check
                )
        except ProviderError as error:
            await self.unit_of_work.apply(Payment, attempt.id, cause, results.fail_check, claim.lease, error)
            return False
        received = ReceivedUpdate(update, asked_at)
        await self.unit_of_work.apply(
            Payment, attempt.id, cause, results.finish_check, attempt, claim.lease, received
        )
        return True
