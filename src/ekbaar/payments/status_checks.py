"""Asking aggregators about attempts, and closing the orders that are no longer wanted."""

from datetime import datetime
from functools import partial

from ekbaar.core.sources import Sources
from ekbaar.core.tracing import aside
from ekbaar.core.work import LEASE, Job
from ekbaar.payments import store
from ekbaar.payments.change import Change
from ekbaar.payments.desk import Desk
from ekbaar.payments.records import Cause, OrderState, Payment
from ekbaar.payments.rules import results
from ekbaar.payments.rules.news import News
from ekbaar.providers.errors import ProviderError
from ekbaar.providers.interface import Connector
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.transport import Endpoint


class StatusChecks:
    def __init__(self, sources: Sources, desk: Desk, jobs: ProviderJobs[Connector]) -> None:
        self._sources = sources
        self._desk = desk
        self._jobs = jobs

    def jobs(self) -> list[Job[Claim[Connector]]]:
        return self._jobs.for_each_provider(
            "status checks", store.queue_of(Payment), Endpoint.STATUS, self._check
        )

    async def ask_now(self, attempt_id: str) -> bool:
        """For reconciliation: ask about the order, its refunds and its disputes. False if there is no answer."""
        lease = self._sources.now() + LEASE
        with aside():
            provider = await self._want_full_check(attempt_id, lease)
            connector = self._jobs.connectors.get(provider)
            return connector is not None and await self._ask(
                Claim(attempt_id, lease, connector), Cause.RECONCILIATION
            )

    async def ask_soon(self, attempt_id: str) -> None:
        with aside():
            await self._want_full_check(attempt_id, self._sources.now())

    async def _want_full_check(self, attempt_id: str, due_at: datetime) -> str:
        def rule(change: Change) -> str:
            attempt = change.sale.get(Payment, attempt_id)
            return change.update(attempt, due_at=due_at, wants_full_check=True).provider

        return (await self._desk.change(Payment, attempt_id, Cause.RECONCILIATION, rule)).result

    async def _check(self, claim: Claim[Connector]) -> None:
        await self._ask(claim, Cause.STATUS_CHECK)

    async def _ask(self, claim: Claim[Connector], cause: Cause) -> bool:
        attempt = (await self._desk.read(Payment, claim.id)).get(Payment, claim.id)
        asked_at, order_id = self._sources.now(), attempt.provider_order_id
        try:
            if attempt.order_state is OrderState.TO_CLOSE:
                report = await claim.connector.close_order(attempt.id, order_id)
            else:
                report = await claim.connector.check_order(
                    attempt.id, order_id, in_full=attempt.wants_full_check
                )
        except ProviderError as error:
            fail = partial(results.fail_check, attempt_id=attempt.id, lease=claim.lease, error=error)
            await self._desk.change(Payment, attempt.id, cause, fail)
            return False
        finish = partial(
            results.finish_check, claimed=attempt, lease=claim.lease, news=News(report, asked_at)
        )
        await self._desk.change(Payment, attempt.id, cause, finish)
        return True
