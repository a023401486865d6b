"""One request's claim on an aggregator, from when that is chosen until the buyer stops waiting for it."""

from ekbaar.core.errors import ApiError, Invalid
from ekbaar.core.methods import Method
from ekbaar.providers.routing import NoRoute, Router


class RouteReservation:
    """Whoever takes one must `leave` it, whatever happens."""

    def __init__(self, router: Router, method: Method, usual: str | None = None) -> None:
        self._router = router
        self._method = method
        self._usual = usual
        self._tried: list[str] = []
        self._provider: str | None = None

    async def reserve_next(self) -> str | ApiError:
        """At an aggregator that it has not tried. Having no route refuses only a request that turns out to need one."""
        self.release()
        while True:
            try:
                provider = await self._router.choose(self._method, self._tried, self._usual)
            except (NoRoute, Invalid) as refusal:
                return refusal
            self._tried.append(provider)
            # Buyers who were routed together all saw the same free seats.
            if not self._router.is_full(provider):
                self._router.buyers_waiting[provider] += 1
                self._provider = provider
                return provider
            await self._router.give_back(provider, self._method)

    async def give_back(self) -> None:
        """With the calls that were taken from the budget, since none was made."""
        if provider := self._provider:
            self.release()
            await self._router.give_back(provider, self._method)

    def release(self) -> None:
        if self._provider:
            self._router.buyers_waiting[self._provider] -= 1
            self._provider = None
