"""Which aggregator gets a buyer: by priority, then by weight, among those that are well and have budget."""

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
from ekbaar.providers.rate_limiter import RateLimiter
from ekbaar.providers.rate_limits import build_rate_limits
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector, default_calls_per_minute
from ekbaar.providers.toolkit.transport import Endpoint

log = structlog.get_logger()

# On one aggregator, in one process. Until its breaker opens, one that hangs would gather all our requests.
_MOST_BUYERS_WAITING = 500
_FULL_FOR_SECONDS = 1
# How long a process goes on believing that a route is well, if it has no budget to count and has seen no failure.
_BELIEVED_WELL_SECONDS = 0.1
# Asking again costs one buyer one quick call, and is how we learn that the account has been enabled.
_UPI_REFUSAL_STANDS_SECONDS = 60 * 60


class NoRoute(Unavailable):
    code = "no_route"

    def __init__(self, method: Method, working_methods: list[Method], retry_after_seconds: float) -> None:
        super().__init__(
            f"No aggregator can take {method} just now. Nothing was started.", working_methods=working_methods
        )
        self.retry_after_seconds = retry_after_seconds


class BreakerSample(Struct, frozen=True, kw_only=True):
    """What became of one attempt: whether its calls worked, or later, its fate."""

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


class _Flip(Struct, frozen=True):
    """A breaker opened or closed."""

    news: str
    provider: str
    method: Method
    fault: Fault | None


class Router:
    def __init__(
        self, database: Database, runtime: Runtime, settings: Settings, session: aiohttp.ClientSession
    ) -> None:
        self._runtime = runtime
        self._conditions = HealthStore(database, runtime, settings.providers)
        self.buyers_waiting = Counter[str]()  # those who hold a `Seat`
        self._last_seen_closed: dict[tuple[str, Method], bool] = {}
        self._found_well_at: dict[tuple[str, Method], float] = {}
        self._hosts_upi_until: dict[str, float] = {}  # as each was when it was last chosen
        self._untold: list[BreakerSample] = []
        self._routes = {method: _routes_of(method, settings) for method in Method}
        self.rate_limiters = {
            name: RateLimiter(
                name,
                build_rate_limits(
                    f"providers.{name}", default_calls_per_minute(name), provider.calls_per_minute
                ),
                self._conditions,
            )
            for name, provider in settings.providers.items()
        }
        self.connectors = {
            name: build_gateway_connector(name, provider, session, self.rate_limiters[name])
            for name, provider in settings.providers.items()
        }

    async def choose(self, method: Method, tried: Collection[str] = (), usual: str | None = None) -> str:
        """An aggregator's name, with the attempt's calls already taken from its budget. Or `NoRoute`.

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
        if providers and self._is_believed_well(providers[0], method):
            return providers[0]
        untold, self._untold = self._untold, []

        def choose(conditions: Mapping[str, ProviderHealth], now: float) -> str | NoRoute:
            usable = [name for name in providers if not self._wait_seconds(name, method, conditions, now)]
            # One whose breaker is open, but that still works at times, is the last resort.
            usable.sort(key=lambda name: not conditions[name].breaker(method).admits(now))
            if not usable:
                return self._no_route(method, conditions, now)
            name, calls = usable[0], _calls_for(method, conditions[usable[0]], now)
            self._hosts_upi_until[name] = conditions[name].hosts_upi_until
            breaker, limits = conditions[name].breaker(method), self.rate_limiters[name].limits
            breaker.note_admission(now)
            limits.take(conditions[name].meter, calls, now)
            self._last_seen_closed[name, method] = breaker.fault is None
            if breaker.fault is None and not limits.counts(calls):
                self._found_well_at[name, method] = now
            return name

        flips, route = await self._conditions.update(
            lambda conditions, now: (_hear(conditions, untold, now), choose(conditions, now))
        )
        _log(flips)
        if isinstance(route, NoRoute):
            raise route
        return route

    def is_full(self, provider: str) -> bool:
        return self.buyers_waiting[provider] >= _MOST_BUYERS_WAITING

    def hosts_upi(self, provider: str) -> bool:
        """For one that has just been chosen."""
        return self._runtime.now().timestamp() < self._hosts_upi_until.get(provider, 0)

    async def note_upi_disabled(self, provider: str) -> None:
        """Forgetting it costs only another refusal, so this never fails the payment that met it."""
        until = self._runtime.now().timestamp() + _UPI_REFUSAL_STANDS_SECONDS

        def note(conditions: Mapping[str, ProviderHealth], now: float) -> None:
            conditions[provider].hosts_upi_until = until

        log.info("upi goes through the hosted page", provider=provider)
        with suppress(Unavailable):
            await self._conditions.update(note)
        self._hosts_upi_until[provider] = until

    async def give_back(self, provider: str, method: Method) -> None:
        """The chosen route was not needed after all."""

        def give_back(conditions: Mapping[str, ProviderHealth], now: float) -> None:
            condition, limits = conditions[provider], self.rate_limiters[provider].limits
            condition.breaker(method).undo_admission()
            limits.take(condition.meter, _calls_for(method, condition, now), now, times=-1)

        with suppress(Unavailable):
            await self._conditions.update(give_back)

    async def record_samples(self, sightings: Sequence[BreakerSample]) -> None:
        """Losing a sighting only delays a breaker, so this never fails the work that saw it."""
        if all(
            each.outcome is CallOutcome.WORKED and self._last_seen_closed.get((each.provider, each.method))
            for each in sightings
        ):
            # All is as usual, so the buyer need not wait. It goes with the next change.
            self._untold += sightings
            return
        sightings, self._untold = [*self._untold, *sightings], []
        with suppress(Unavailable):
            _log(await self._conditions.update(lambda conditions, now: _hear(conditions, sightings, now)))
        self._found_well_at.clear()

    async def routes(self) -> list[RouteView]:
        def look(conditions: Mapping[str, ProviderHealth], now: float) -> list[RouteView]:
            return [
                RouteView(
                    method=method,
                    provider=route.provider,
                    priority=route.priority,
                    weight=route.weight,
                    breaker="open" if breaker.fault else "closed",
                    fault=breaker.fault,
                    is_usable=not self._wait_seconds(route.provider, method, conditions, now),
                    is_hosted=_is_hosted(method, conditions[route.provider], now),
                )
                for method, routes in self._routes.items()
                for route in routes
                for breaker in [conditions[route.provider].breaker(method)]
            ]

        return await self._conditions.read(look)

    def _is_believed_well(self, provider: str, method: Method) -> bool:
        age_seconds = self._runtime.now().timestamp() - self._found_well_at.get((provider, method), 0)
        return 0 <= age_seconds < _BELIEVED_WELL_SECONDS and not self.is_full(provider)

    def _wait_seconds(
        self, provider: str, method: Method, conditions: Mapping[str, ProviderHealth], now: float
    ) -> float:
        """Until this route can be tried at all."""
        condition, limits = conditions[provider], self.rate_limiters[provider].limits
        breaker = condition.breaker(method)
        for_probe = breaker.next_probes_at - now if breaker.is_dead and not breaker.admits(now) else 0
        for_room = _FULL_FOR_SECONDS if self.is_full(provider) else 0
        for_budget = limits.wait_seconds(condition.meter, _calls_for(method, condition, now), now)
        return max(for_probe, for_room, for_budget)

    def _no_route(self, method: Method, conditions: Mapping[str, ProviderHealth], now: float) -> NoRoute:
        waits = {
            each: min(self._wait_seconds(route.provider, each, conditions, now) for route in routes)
            for each, routes in self._routes.items()
            if routes
        }
        return NoRoute(method, [each for each, seconds in waits.items() if not seconds], waits[method])


def _hear(
    conditions: Mapping[str, ProviderHealth], sightings: Sequence[BreakerSample], now: float
) -> list[_Flip]:
    flips = []
    for sighting in sightings:
        breaker = conditions[sighting.provider].breaker(sighting.method)
        was, started_at = breaker.fault, sighting.started_at.timestamp()
        if isinstance(sighting.outcome, CallOutcome):
            breaker.hear_call(worked=sighting.outcome is CallOutcome.WORKED, started_at=started_at, now=now)
        else:
            breaker.hear_fate(sighting.buyer_id, sighting.outcome, started_at=started_at, now=now)
        if breaker.fault != was:
            news = "breaker opened" if breaker.fault else "breaker closed"
            flips.append(_Flip(news, sighting.provider, sighting.method, breaker.fault or was))
    return flips


def _log(flips: list[_Flip]) -> None:
    """Once they are stored, since an update that loses a race is run again."""
    for flip in flips:
        log.warning(flip.news, provider=flip.provider, method=flip.method, fault=flip.fault)


def _is_hosted(method: Method, condition: ProviderHealth, now: float) -> bool:
    return not method.is_upi or now < condition.hosts_upi_until


def _calls_for(method: Method, condition: ProviderHealth, now: float) -> list[Endpoint]:
    return [Endpoint.ORDER] if _is_hosted(method, condition, now) else [Endpoint.ORDER, Endpoint.PAYMENT]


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
