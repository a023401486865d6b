"""Each provider's rate limit buckets and circuit breakers, shared between processes through the database."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct, field

from ekbaar.core.errors import ApiError
from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import KEYS_PARAM, as_json
from ekbaar.providers.circuit_breaker import CircuitBreaker
from ekbaar.providers.rate_limits import BucketState

T = TypeVar("T")


class ProviderHealth(Struct):
    buckets: BucketState = field(name="meter", default_factory=BucketState)  # stored under this key
    breakers: dict[Method, CircuitBreaker] = {}
    hosts_upi_until: float = 0  # it has rejected server-to-server UPI, and is not asked again before this

    def breaker(self, method: Method) -> CircuitBreaker:
        return self.breakers.setdefault(method, CircuitBreaker())


# Given every provider's health by name, and the time in Unix seconds.
Update = Callable[[Mapping[str, ProviderHealth], float], T]

_DECODER = msgspec.json.Decoder(ProviderHealth)


class HealthStore:
    def __init__(self, database: Database, runtime: Runtime, providers: Collection[str]) -> None:
        self._database = database
        self._runtime = runtime
        self._providers = sorted(providers)
        self._updater: Batcher[Update[Any], Any] = Batcher(self._update)
        self._reader = Batcher(self._read)

    async def read(self, view: Update[T]) -> T:
        """`view` must change nothing."""
        return view(await self._reader.submit(None), self._runtime.now().timestamp())

    async def update(self, update: Update[T | ApiError]) -> T:
        """`update` may be run twice, so it must change nothing but the health that it is given.

        An `ApiError` that it returns is raised here, without affecting the rest of its batch.
        """
        return cast(T, await self._updater.submit(update))

    async def _read(self, callers: list[None]) -> list[dict[str, ProviderHealth]]:
        async with self._database.connection() as connection:
            return [self._decoded(await self._stored(connection, ""))] * len(callers)

    async def _update(self, updates: list[Update[Any]]) -> list[Any]:
        """Compare and swap first, and lock only on a conflict: most batches change nothing, and few contend."""
        async with self._database.connection() as connection:
            stored = await self._stored(connection, "")
            if (results := await self._compare_and_swap(connection, updates, stored)) is not None:
                return results
        async with self._database.transaction() as connection:
            await connection.execute(_CREATE, self._providers)
            stored = await self._stored(connection, "FOR UPDATE")
            return await self._compare_and_swap(connection, updates, stored) or []

    async def _compare_and_swap(
        self, connection: Connection, updates: list[Update[Any]], stored: Mapping[str, str]
    ) -> list[Any] | None:
        """None, with nothing changed, if `stored` is out of date."""
        health, now = self._decoded(stored), self._runtime.now().timestamp()
        results = [update(health, now) for update in updates]
        encoded = [as_json(health[name]) for name in self._providers]
        before = [stored.get(name) for name in self._providers]
        if encoded == before or await connection.fetchval(_SWAP, self._providers, before, encoded):
            return results
        return None

    async def _stored(self, connection: Connection, locking: str) -> dict[str, str]:
        rows = await connection.fetch(
            f"SELECT provider, health FROM provider_health WHERE provider = ANY({KEYS_PARAM}) "
            f"ORDER BY provider {locking}",
            self._providers,
        )
        return {row["provider"]: row["health"] for row in rows}

    def _decoded(self, stored: Mapping[str, str]) -> dict[str, ProviderHealth]:
        return {name: _DECODER.decode(stored.get(name, "{}")) for name in self._providers}


_CREATE = "INSERT INTO provider_health SELECT unnest($1::text[]), '{}' ON CONFLICT DO NOTHING"
_SWAP = """
    WITH given AS (
        SELECT * FROM unnest($1::text[], $2::text[], $3::text[]) AS given (provider, before, after)
    ), unchanged AS (
        SELECT FROM provider_health AS kept JOIN given USING (provider)
        WHERE health = before ORDER BY kept.provider FOR UPDATE OF kept
    )
    UPDATE provider_health AS kept SET health = after FROM given
    WHERE kept.provider = given.provider AND (SELECT count(*) FROM unchanged) = cardinality($1)
    RETURNING true
"""
