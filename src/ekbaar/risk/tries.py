"""Each buyer's and device's payment tries in the last hour. One statement records a batch and reads the history.

A buyer's or device's tries are one row, so its lock orders the tries of all processes, and a limit is exact.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.infra.db.pool import Connection
from ekbaar.risk.verdicts import Payer

RATE_WINDOW = timedelta(minutes=1)
HISTORY_WINDOW = timedelta(hours=1)
# More than any limit can be set to, and more than a batch.
_TRIES_KEPT = 300


class Try(Struct, frozen=True):
    order_id: str
    method: Method
    declines: int  # earlier declines on its order
    buyer_id: str
    at: datetime


class History(Struct, frozen=True):
    payer: Payer
    declines: int
    # Newest first, with the payer's own try among them.
    by_buyer: Sequence[Try]
    by_device: Sequence[Try]

    def is_own(self, each: Try) -> bool:
        return (each.order_id, each.method, each.declines) == (
            self.payer.order_id,
            self.payer.method,
            self.declines,
        )


class _Row(Payer, frozen=True, kw_only=True):
    place: int
    declines: int
    buyer_subject: str | None
    device_subject: str | None


_DECODER = msgspec.json.Decoder(tuple[list[_Row] | None, dict[str, list[Try]] | None])


def _hashed(name: str) -> str:
    return f"encode(substr(sha256(convert_to({name}, 'UTF8')), 1, 15), 'base64')"


# A guest is identified by phone, email and id together, and is tracked only if some rule applies to guests.
_BUYER = """CASE
    WHEN account_created_at IS NOT NULL
        THEN concat_ws(' ', 'account', extract(epoch FROM account_created_at), buyer_id)
    WHEN $6 OR method = 'card' THEN concat_ws(' ', 'guest', buyer_phone, buyer_email, buyer_id)
END"""


class Tries:
    def __init__(self, payers: str, *, follow_guests: bool) -> None:
        """`payers` is a query on $1. It gives the fields of `Payer`, a `place`, and the order's `declines`."""
        self._follow_guests = follow_guests
        self._statement = f"""
            WITH payers AS (
                SELECT *, {_hashed(_BUYER)} AS buyer_subject, {_hashed("'device ' || device_id")} AS device_subject
                FROM ({payers}) AS found
            ), recorded AS (
                INSERT INTO recent_tries AS stored
                SELECT subject, array_agg(DISTINCT (order_id, method, declines, buyer_id, $2)::try), $5
                FROM payers, unnest(ARRAY[buyer_subject, device_subject]) AS subject
                WHERE subject IS NOT NULL
                GROUP BY subject ORDER BY subject  -- so that two batches cannot deadlock
                ON CONFLICT (subject) DO UPDATE SET forget_at = excluded.forget_at, tries = (
                    ARRAY(
                        SELECT fresh FROM unnest(excluded.tries) AS fresh WHERE NOT EXISTS (
                            SELECT FROM unnest(stored.tries) AS known
                            WHERE known.at > $3 AND (known.order_id, known.method, known.declines)
                                = (fresh.order_id, fresh.method, fresh.declines)
                        )
                    ) || ARRAY(SELECT known FROM unnest(stored.tries) AS known WHERE known.at > $4)
                )[:{_TRIES_KEPT}]
                RETURNING subject, tries
            )
            SELECT json_build_array(
                (SELECT json_agg(payers) FROM payers), (SELECT json_object_agg(subject, tries) FROM recorded)
            )
        """

    async def record(self, connection: Connection, asked: str, now: datetime) -> dict[int, History]:
        """`asked` is the $1 of the payers query. The result is keyed by `place`."""
        # It changes once an hour, so that most updates leave its index alone.
        forget_at = now.replace(minute=0, second=0, microsecond=0) + 2 * HISTORY_WINDOW
        rows, recorded = _DECODER.decode(
            await connection.fetchval(
                self._statement,
                asked,
                now,
                now - RATE_WINDOW,
                now - HISTORY_WINDOW,
                forget_at,
                self._follow_guests,
            )
        )
        tries = recorded or {}
        return {
            row.place: History(
                row,
                row.declines,
                tries.get(row.buyer_subject or "", ()),
                tries.get(row.device_subject or "", ()),
            )
            for row in rows or ()
        }
