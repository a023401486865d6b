"""Each provider's payout ids are a numbered series, derived from a seed that every backup holds.

So after a restore, lost payouts can be fetched by id from a provider that cannot list them. And a second copy of the
database that goes on paying reuses the first one's ids, which the provider refuses.

A payout that is booked and never arrives leaves a hole, so a miss cannot end that search. The witness records how many
ids were issued before any of them is sent, and the search goes at least that far.
"""

import hmac
import re
from collections.abc import Mapping

from msgspec import Struct

from ekbaar.core.runtime import Runtime, format_id
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.db.pool import Connection

PAYOUT_ID = re.compile(r"pyt_[0-9a-v]{28}")

# As in any id, with the number in place of the time.
_NUMBER_BYTES = 7
_DIGEST_BYTES = 10
_BITS_AFTER_NUMBER = 84  # the digest's, and four of padding
_UPSERT = "INSERT INTO payout_series AS series VALUES ($1, $2) ON CONFLICT (provider) DO UPDATE SET issued ="


class Series(Struct, frozen=True):
    seed: str
    provider: str
    issued: int
    remembered: int = 0  # the witness's count, if a restore lost some

    def id_of(self, number: int) -> str:
        head = number.to_bytes(_NUMBER_BYTES)
        digest = hmac.digest(self.seed.encode(), head + self.provider.encode(), "sha256")[:_DIGEST_BYTES]
        return format_id("pyt", number, digest)

    def number_of(self, reference: str) -> int:
        """From 1, and 0 if it is not of this series."""
        if not PAYOUT_ID.fullmatch(reference):
            return 0
        number = number_in(reference)
        return number if self.id_of(number) == reference else 0


def number_in(payout_id: str) -> int:
    return int(payout_id.removeprefix("pyt_"), 32) >> _BITS_AFTER_NUMBER


async def ensure_seed(connection: Connection, runtime: Runtime) -> str:
    """Every series derives from it, even that of a provider which is added after a backup."""
    if seed := await connection.fetchval("SELECT seed FROM payout_seed"):
        return str(seed)
    await connection.execute(
        "INSERT INTO payout_seed (seed) VALUES ($1) ON CONFLICT DO NOTHING", runtime.new_token()
    )
    return await ensure_seed(connection, runtime)


async def load_series(connection: Connection, runtime: Runtime, provider: str) -> Series:
    counts = await connection.fetchrow(
        "SELECT issued, remembered FROM payout_series WHERE provider = $1", provider
    )
    return Series(await ensure_seed(connection, runtime), provider, *(counts or (0, 0)))


async def issue_ids(connection: Connection, runtime: Runtime, provider: str, count: int) -> list[str]:
    """Call in the transaction that books them, so that the series has no holes."""
    if not count:
        return []
    # No bank refuses an id that it has seen, so a restored database must not reuse any.
    if provider == BANK_FILE:
        return [runtime.new_id("pyt") for _ in range(count)]
    last = await connection.fetchval(
        f"{_UPSERT} series.issued + excluded.issued RETURNING issued", provider, count
    )
    series = Series(await ensure_seed(connection, runtime), provider, last)
    return [series.id_of(number) for number in range(last - count + 1, last + 1)]


async def skip_past(connection: Connection, provider: str, number: int) -> None:
    await connection.execute(f"{_UPSERT} greatest(series.issued, excluded.issued)", provider, number)


async def record_witnessed_counts(connection: Connection, issued: Mapping[str, int]) -> bool:
    """True if some series had gone further than the database knew."""
    further = await connection.fetch(
        """
        INSERT INTO payout_series AS series (provider, issued, remembered)
        SELECT provider, 0, count FROM unnest($1::text[], $2::bigint[]) AS given (provider, count)
        ON CONFLICT (provider) DO UPDATE SET remembered = excluded.remembered
            WHERE excluded.remembered > greatest(series.issued, series.remembered)
        RETURNING provider
        """,
        list(issued),
        list(issued.values()),
    )
    return bool(further)
