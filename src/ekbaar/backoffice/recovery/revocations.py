"""Revoked keys, disabled operators and erasures, which a witness keeps so that a restore cannot undo them."""

from datetime import datetime

from msgspec import Struct

from ekbaar.backoffice.recovery.records import RecoveryCaseType
from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.access.keys import revoke_keys
from ekbaar.infra.access.operators import disable_operators
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection

# They are read every second. This is weeks of requests at a large marketplace.
_LATEST_ERASURES = 1000


class Revocations(Struct, frozen=True):
    """Only ids, so that no secret and nothing of a buyer is kept outside the database."""

    keys: list[str] = []
    operators: list[str] = []
    erasures: list[str] = []


async def read_revocations(connection: Connection, since: datetime) -> Revocations:
    (row,) = await connection.fetch(
        """
        SELECT ARRAY(SELECT id FROM api_keys WHERE revoked_at IS NOT NULL ORDER BY id),
               ARRAY(SELECT id FROM operators WHERE disabled_at IS NOT NULL ORDER BY id),
               ARRAY(SELECT id FROM erasures WHERE id >= $2 ORDER BY id DESC LIMIT $1)
        """,
        _LATEST_ERASURES,
        first_id_at("ers", since),
    )
    return Revocations(*row)


async def revoke_again(connection: Connection, runtime: Runtime, saved: Revocations) -> None:
    now = runtime.now()
    await revoke_keys(connection, "id", saved.keys, now)
    await disable_operators(connection, saved.operators, now)
    lost = await connection.fetch(
        'SELECT unnest($1::text[]) COLLATE "C" EXCEPT SELECT id FROM erasures WHERE id = ANY($1)',
        saved.erasures,
    )
    for (erasure,) in lost:
        summary = (
            f"The database has lost erasure {erasure}, so that buyer's details are back. Ask for it again."
        )
        await queue.open_case(connection, runtime, RecoveryCaseType.LOST_ERASURE, erasure, summary)
