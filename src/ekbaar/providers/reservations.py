"""One request's reservation at an aggregator, from when that is chosen until the buyer stops waiting for it.

It is a bulkhead: an aggregator that hangs can hold only so many of a process's requests.
"""

from ekbaar.core.errors import ApiError, Invalid
from ekbaar.core.methods import Method
from ekbaar.providers.routing import NoRoute, Router


class RouteReservation:
    """The holder must `release` it, whatever happens."""

    def __init__(self, router: Router, method: Method, usual: str | None = None) -> None:
        self._router = router
        self._method = method
        self._usual = usual
        self._tried: list[str] = []
        self._provider: str | None = None

    async def reserve_next(self) -> str | ApiError:
        """Move to an aggregator not yet tried. The error is returned, since a replay needs no route and ignores it."""
        self.release()
        while True:
            try:
                provider = await self._router.choose(self._method, self._tried, self._usual)
            except (NoRoute, Invalid) as error:
                return error
            self._tried.append(provider)
            # Requests that were routed together all saw the same free capacity.
            if not self._router.is_full(provider):
                self._router.buyers_waiting[provider] += 1
                self._provider = provider
                return provider
            await self._router.cancel(provider, self._method)

    async def cancel(self) -> None:
        """Release it, and return its rate-limit tokens, since no call was made."""
        if provider := self._provider:
            self.release()
            await self._router.cancel(provider, self._method)

    def release(self) -> None:
        if self._provider:
            self._router.buyers_waiting[self._provider] -= 1
            self._provider = None
