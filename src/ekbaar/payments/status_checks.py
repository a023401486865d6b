"""Asking aggregators about attempts, and closing the orders that are no longer wanted."""

from functools import partial

from ekbaar.core.sources import Sources
from ekbaar.core.work import Job
from ekbaar.payments import store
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

    async def _check(self, claim: Claim[Connector]) -> None:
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
            rule = partial(results.fail_check, attempt_id=attempt.id, lease=claim.lease, error=error)
        else:
            rule = partial(
                results.finish_check, claimed=attempt, lease=claim.lease, news=News(report, asked_at)
            )
        await self._desk.change(Payment, attempt.id, Cause.STATUS_CHECK, rule)
