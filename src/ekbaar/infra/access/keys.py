"""API keys. Only a key's hash is stored; with 192 random bits behind it, one round of SHA-256 is enough."""

import asyncio
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from hashlib import sha256

from msgspec import Struct

from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.batching import batched_read
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import KEYS_PARAM, Table

# How long a process caches an application's key, so that a burst of calls shares one query.
_CACHE_SECONDS = 0.25


class Scope(StrEnum):
    READ = "read"
    PAY = "pay"
    REFUND = "refund"
    SELLERS = "sellers"
    ADMIN = "admin"  # includes all the others


class ApiKey(Struct, frozen=True, kw_only=True):
    id: str
    application: str  # idempotency keys belong to this, so they survive a change of API key
    operator_id: str | None = None  # for a person's own key
    seller_id: str | None = None  # for one that sees only this seller
    scopes: tuple[Scope, ...]
    key_hash: str
    created_at: datetime
    revoked_at: datetime | None = None

    @property
    def actor(self) -> str:
        return f"operator {self.operator_id}" if self.operator_id else f"{self.application} ({self.id})"

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes and Scope.ADMIN not in self.scopes:
            raise MissingScope(scope)


class InvalidApiKey(ApiError):
    """The API key is missing, wrong or revoked. Send `Authorization: Bearer KEY`."""

    code = "unauthorized"
    message = "Authorization: send `Bearer KEY`, with an API key that is not revoked."


class MissingScope(ApiError):
    """The API key lacks the scope that `scope` names. Use a key that has it."""

    code = "missing_scope"

    def __init__(self, scope: Scope) -> None:
        super().__init__(f"This call needs an API key with the scope `{scope}`.", scope=scope)


class NotForSellers(ApiError):
    """The API key is limited to one seller, and this call could show others. Use the shop's own key."""

    code = "not_for_sellers"
    message = "This key is limited to one seller, and this call could show others."


_KEYS = Table("api_keys", ApiKey)


class ApiKeys:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime
        self._by_hash = batched_read(database, _load_active_keys)
        self._cache: dict[str, tuple[ApiKey, float]] = {}  # by hash, with its expiry

    async def create(
        self,
        actor: str,
        application: str,
        scopes: Collection[Scope],
        operator_id: str | None = None,
        *,
        seller_id: str | None = None,
    ) -> tuple[ApiKey, str]:
        """The record, and the key itself, which cannot be seen again."""
        if seller_id and set(scopes) != {Scope.READ}:
            raise Invalid("scope", "a seller's key can only read")
        if seller_id and not await self._database.fetchval(
            "SELECT true FROM sellers WHERE id = $1", seller_id
        ):
            raise NotFound("seller", seller_id)
        secret = f"ek_{self._runtime.new_token()}"
        key = ApiKey(
            id=self._runtime.new_id("key"),
            application=application,
            operator_id=operator_id,
            seller_id=seller_id,
            scopes=tuple(scope for scope in Scope if scope in scopes),
            key_hash=digest(secret),
            created_at=self._runtime.now(),
        )
        async with transaction_as(self._database, actor, key.created_at) as connection:
            await _KEYS.insert(connection, [key])
        return key, secret

    async def revoke(self, actor: str, key_id: str) -> None:
        """It waits for the caches to expire, so once it returns no process accepts the key."""
        now = self._runtime.now()
        async with transaction_as(self._database, actor, now) as connection:
            if not await revoke_keys(connection, "id", [key_id], now):
                raise NotFound("API key", key_id)
        await asyncio.sleep(_CACHE_SECONDS)

    async def all(self) -> list[ApiKey]:
        return await _KEYS.select(self._database, "ORDER BY id")

    async def authenticate(self, secret: str) -> ApiKey:
        """An operator's key is never cached, since disabling an operator must take effect at once."""
        key_hash, now = digest(secret), asyncio.get_running_loop().time()
        if (cached := self._cache.get(key_hash)) and now < cached[1]:
            return cached[0]
        key = await self._by_hash(key_hash)
        if key is None:
            raise InvalidApiKey
        if key.operator_id is None:
            self._cache[key_hash] = key, now + _CACHE_SECONDS
        return key


async def revoke_keys(connection: Connection, column: str, ids: list[str], now: datetime) -> int:
    """Those whose `id` or `operator_id` is given. Returns how many there are, revoked already or not."""
    revoke = (
        f"UPDATE api_keys SET revoked_at = coalesce(revoked_at, $2) WHERE {column} = ANY($1) RETURNING id"
    )
    return len(await connection.fetch(revoke, ids, now))


def digest(text: str) -> str:
    """How a key, a token or a name is stored, so that it can be looked up and not read back."""
    return sha256(text.encode()).hexdigest()


async def _load_active_keys(connection: Connection, hashes: list[str]) -> dict[str, ApiKey]:
    where = f"WHERE key_hash = ANY({KEYS_PARAM}) AND revoked_at IS NULL"
    return {key.key_hash: key for key in await _KEYS.select(connection, where, hashes)}
