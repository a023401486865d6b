"""Choosing a gateway for a payment: by priority, then weight, among those that are healthy and within rate limits."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

import aiohttp
import structlog
from msgspec import Struct

from ekbaar.core.errors import Invalid, SetupError, Unavailable
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Route, Settings
from ekbaar.infra.db.pool import Database
from ekbaar.providers.circuit_breaker import AttemptOutcome, CallOutcome, Fault
from ekbaar.providers.health import HealthStore, ProviderHealth
from ekbaar.providers.rate_limiter import ProviderRateLimiter
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector
from ekbaar.providers.toolkit.transport import Endpoint

log = structlog.get_logger()

# For each aggregator, in each process. Until its breaker opens, one that hangs would tie up all our requests.
_MAX_BUYERS_WAITING = 500
_FULL_FOR_SECONDS = 1
# Route health is cached for 100 ms, unless its calls are rate limited or this process has seen a failure.
_HEALTH_CACHE_SECONDS = 0.1
# Retrying costs one buyer one quick call, and is how we learn that the account has been enabled.
_UPI_DISABLED_SECONDS = 60 * 60


class NoRoute(Unavailable):
    """No aggregator can take this method just now, and nothing was started. Offer one of `working_methods`, or
    try again.
    """

    code = "no_route"

    def __init__(self, method: Method, working_methods: list[Method], retry_after_seconds: float) -> None:
        super().__init__(
            f"No aggregator can take {method} just now. Nothing was started.", working_methods=working_methods
        )
        self.retry_after_seconds = retry_after_seconds


class BreakerSample(Struct, frozen=True, kw_only=True):
    """An input to a circuit breaker: whether an attempt's calls worked or, later, how the attempt ended."""

    provider: str
    method: Method
    buyer_id: str
    started_at: datetime
    outcome: CallOutcome | AttemptOutcome


class RouteView(Struct, frozen=True, kw_only=True):
    method: Method
    provider: str
    priority: int
    weight: int
    breaker: Literal["closed", "open"]
    fault: Fault | None
    is_usable: bool
    is_hosted: bool  # paid on the aggregator's own page


class _Transition(Struct, frozen=True):
    """A breaker opened or closed."""

    log_event: str
    provider: str
    method: Method
    fault: Fault | None


class Router:
    def __init__(
        self, database: Database, runtime: Runtime, settings: Settings, session: aiohttp.ClientSession
    ) -> None:
        self._runtime = runtime
        self._health_store = HealthStore(database, runtime, settings.providers)
        self.buyers_waiting = Counter[str]()  # those who hold a `RouteReservation`
        self._last_seen_closed: dict[tuple[str, Method], bool] = {}
        self._healthy_at: dict[tuple[str, Method], float] = {}
        self._hosts_upi_until: dict[str, float] = {}  # as of when each was last chosen
        self._pending_samples: list[BreakerSample] = []
        self._routes = {method: _routes_of(method, settings) for method in Method}
        self.rate_limiters = {
            name: ProviderRateLimiter(
                name, GATEWAYS.rate_limits(name, provider.calls_per_minute), self._health_store
            )
            for name, provider in settings.providers.items()
        }
        self.connectors = {
            name: build_gateway_connector(name, provider, session, self.rate_limiters[name])
            for name, provider in settings.providers.items()
        }

    async def choose(self, method: Method, tried: Collection[str] = (), usual: str | None = None) -> str:
        """Return an aggregator's name, having counted the attempt's calls against its limits. Raises `NoRoute`.

        The buyer's `usual` one comes first among those of its priority.
        """
        if not self._routes[method]:
            raise Invalid("method", f"{method} is switched off: it has no route")
        # Sorting by an exponential draw picks each in proportion to its weight, and orders the rest alike.
        draw = self._runtime.random.expovariate
        routes = sorted(
            self._routes[method],
            key=lambda route: (route.priority, route.provider != usual, draw(route.weight)),
        )
        providers = [route.provider for route in routes if route.provider not in tried]
        if providers and self._is_cached_healthy(providers[0], method):
            return providers[0]
        pending, self._pending_samples = self._pending_samples, []

        def choose(health: Mapping[str, ProviderHealth], now: float) -> str | NoRoute:
            usable = [name for name in providers if not self._wait_seconds(name, method, health, now)]
            # One whose breaker is open, but that still works at times, is the last resort.
            usable.sort(key=lambda name: not health[name].breaker(method).admits(now))
            if not usable:
                return self._no_route(method, health, now)
            name, calls = usable[0], _calls_for(method, health[usable[0]], now)
            self._hosts_upi_until[name] = health[name].hosts_upi_until
            breaker, limits = health[name].breaker(method), self.rate_limiters[name].limits
            breaker.record_admission(now)
            limits.take(health[name].buckets, calls, now)
            self._last_seen_closed[name, method] = breaker.fault is None
            if breaker.fault is None and not limits.counts(calls):
                self._healthy_at[name, method] = now
            return name

        transitions, route = await self._health_store.update(
            lambda health, now: (_apply_samples(health, pending, now), choose(health, now))
        )
        _log_transitions(transitions)
        if isinstance(route, NoRoute):
            raise route
        return route

    def is_full(self, provider: str) -> bool:
        return self.buyers_waiting[provider] >= _MAX_BUYERS_WAITING

    def hosts_upi(self, provider: str) -> bool:
        """Valid just after the provider has been chosen."""
        return self._runtime.now().timestamp() < self._hosts_upi_until.get(provider, 0)

    async def record_upi_disabled(self, provider: str) -> None:
        """Best effort: losing this costs only another rejection, so it never fails the payment."""
        until = self._runtime.now().timestamp() + _UPI_DISABLED_SECONDS

        def set_until(health: Mapping[str, ProviderHealth], now: float) -> None:
            health[provider].hosts_upi_until = until

        log.info("upi goes through the hosted page", provider=provider)
        with suppress(Unavailable):
            await self._health_store.update(set_until)
        self._hosts_upi_until[provider] = until

    async def cancel(self, provider: str, method: Method) -> None:
        """Undo `choose`, for a route that was not used."""

        def undo(health: Mapping[str, ProviderHealth], now: float) -> None:
            provider_health, limits = health[provider], self.rate_limiters[provider].limits
            provider_health.breaker(method).undo_admission()
            limits.take(provider_health.buckets, _calls_for(method, provider_health, now), now, times=-1)

        with suppress(Unavailable):
            await self._health_store.update(undo)

    async def record_samples(self, samples: Sequence[BreakerSample]) -> None:
        """Best effort: losing a sample only delays a breaker, so this never fails the caller."""
        if all(
            each.outcome is CallOutcome.WORKED and self._last_seen_closed.get((each.provider, each.method))
            for each in samples
        ):
            # No breaker can change, so the buyer need not wait. These are written with the next update.
            self._pending_samples += samples
            return
        samples, self._pending_samples = [*self._pending_samples, *samples], []
        with suppress(Unavailable):
            _log_transitions(
                await self._health_store.update(lambda health, now: _apply_samples(health, samples, now))
            )
        self._healthy_at.clear()

    async def routes(self) -> list[RouteView]:
        def to_views(health: Mapping[str, ProviderHealth], now: float) -> list[RouteView]:
            return [
                RouteView(
                    method=method,
                    provider=route.provider,
                    priority=route.priority,
                    weight=route.weight,
                    breaker="open" if breaker.fault else "closed",
                    fault=breaker.fault,
                    is_usable=not self._wait_seconds(route.provider, method, health, now),
                    is_hosted=_is_hosted(method, health[route.provider], now),
                )
                for method, routes in self._routes.items()
                for route in routes
                for breaker in [health[route.provider].breaker(method)]
            ]

        return await self._health_store.read(to_views)

    def _is_cached_healthy(self, provider: str, method: Method) -> bool:
        age_seconds = self._runtime.now().timestamp() - self._healthy_at.get((provider, method), 0)
        return 0 <= age_seconds < _HEALTH_CACHE_SECONDS and not self.is_full(provider)

    def _wait_seconds(
        self, provider: str, method: Method, health: Mapping[str, ProviderHealth], now: float
    ) -> float:
        """Until this route can be tried at all."""
        provider_health, limits = health[provider], self.rate_limiters[provider].limits
        breaker = provider_health.breaker(method)
        for_probe = breaker.next_probes_at - now if breaker.is_down and not breaker.admits(now) else 0
        for_room = _FULL_FOR_SECONDS if self.is_full(provider) else 0
        for_limits = limits.wait_seconds(
            provider_health.buckets, _calls_for(method, provider_health, now), now
        )
        return max(for_probe, for_room, for_limits)

    def _no_route(self, method: Method, health: Mapping[str, ProviderHealth], now: float) -> NoRoute:
        waits = {
            each: min(self._wait_seconds(route.provider, each, health, now) for route in routes)
            for each, routes in self._routes.items()
            if routes
        }
        return NoRoute(method, [each for each, seconds in waits.items() if not seconds], waits[method])


def _apply_samples(
    health: Mapping[str, ProviderHealth], samples: Sequence[BreakerSample], now: float
) -> list[_Transition]:
    transitions = []
    for sample in samples:
        breaker = health[sample.provider].breaker(sample.method)
        was, started_at = breaker.fault, sample.started_at.timestamp()
        if isinstance(sample.outcome, CallOutcome):
            breaker.record_call(worked=sample.outcome is CallOutcome.WORKED, started_at=started_at, now=now)
        else:
            breaker.record_outcome(sample.buyer_id, sample.outcome, started_at=started_at, now=now)
        if breaker.fault != was:
            log_event = "breaker opened" if breaker.fault else "breaker closed"
            transitions.append(_Transition(log_event, sample.provider, sample.method, breaker.fault or was))
    return transitions


def _log_transitions(transitions: list[_Transition]) -> None:
    """Called after the update is stored, since one that loses a race is run again."""
    for transition in transitions:
        log.warning(
            transition.log_event,
            provider=transition.provider,
            method=transition.method,
            fault=transition.fault,
        )


def _is_hosted(method: Method, provider_health: ProviderHealth, now: float) -> bool:
    return not method.is_upi or now < provider_health.hosts_upi_until


def _calls_for(method: Method, provider_health: ProviderHealth, now: float) -> list[Endpoint]:
    return (
        [Endpoint.ORDER] if _is_hosted(method, provider_health, now) else [Endpoint.ORDER, Endpoint.PAYMENT]
    )


def _routes_of(method: Method, settings: Settings) -> list[Route]:
    able = [name for name in settings.providers if method in GATEWAYS.load(name).methods]
    in_order = [Route(provider=name, priority=place) for place, name in enumerate(able, 1)]
    routes = settings.routes.get(method, in_order)
    names = [route.provider for route in routes]
    for name in names:
        if name not in settings.providers:
            raise SetupError(f"routes.{method} names {name}, which is not under providers.")
        if name not in able:
            raise SetupError(f"routes.{method} names {name}, whose connector does not take {method}.")
        if names.count(name) > 1:
            raise SetupError(f"routes.{method} names {name} twice.")
    return routes
