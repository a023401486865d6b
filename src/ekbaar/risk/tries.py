"""Each buyer's and device's payment tries in the last hour. One statement records a batch and reads the history.

A buyer's or device's tries are one row, so its lock orders the tries of all processes, and a limit is exact.
"""

from collections import defaultdict
from collections.abc import Awaitable, Sequence
from datetime import datetime, timedelta
from hashlib import blake2b

import msgspec
from msgspec import Struct

from ekbaar.core.methods import Method
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import as_json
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
    as_of: datetime
    # Newest first, with the payer's own try among them.
    by_buyer: Sequence[Try]
    by_device: Sequence[Try]

    def is_own(self, each: Try) -> bool:
        return (each.order_id, each.method, each.declines) == (
            self.payer.order_id,
            self.payer.method,
            self.declines,
        )


class _Row(Struct, frozen=True):
    subject: int
    tries: list[Try]
    forget_at: datetime


# A try that is already known from the last minute ($2) is not added again, and those before the last hour ($3) go.
# Most subjects have no try but the one just added, and are not sent back.
_RECORD = f"""
    WITH recorded AS (
        INSERT INTO risk_history AS stored SELECT * FROM json_populate_recordset(NULL::risk_history, $1)
        ON CONFLICT (subject) DO UPDATE SET forget_at = excluded.forget_at, tries = (
            ARRAY(
                SELECT fresh FROM unnest(excluded.tries) AS fresh WHERE NOT EXISTS (
                    SELECT FROM unnest(stored.tries) AS known
                    WHERE known.at > $2 AND (known.order_id, known.method, known.declines)
                        = (fresh.order_id, fresh.method, fresh.declines)
                )
            ) || ARRAY(SELECT known FROM unnest(stored.tries) AS known WHERE known.at > $3)
        )[:{_TRIES_KEPT}]
        RETURNING subject, tries
    )
    SELECT coalesce(json_object_agg(subject, tries), '{{}}') FROM recorded WHERE cardinality(tries) > 1
"""
_DECODER = msgspec.json.Decoder(dict[int, list[Try]])


class Tries:
    def __init__(self, database: Database, runtime: Runtime, *, follow_guests: bool) -> None:
        self._database = database
        self._runtime = runtime
        self._follow_guests = follow_guests
        self._recorder = Batcher(self._record)

    def record(self, payer: Payer, declines: int) -> Awaitable[History]:
        """`declines` is how many the payer's order has had."""
        return self._recorder.submit((payer, declines))

    async def _record(self, payers: list[tuple[Payer, int]]) -> list[History]:
        now = self._runtime.now()
        tries = [Try(each.order_id, each.method, declines, each.buyer_id, now) for each, declines in payers]
        subjects = [(self._buyer_of(payer), _device_of(payer)) for payer, _ in payers]
        fresh: dict[int, list[Try]] = defaultdict(list)
        for its_subjects, each in zip(subjects, tries, strict=True):
            for subject in its_subjects:
                if subject is not None and each not in fresh[subject]:
                    fresh[subject].insert(0, each)

        # It changes once an hour, so that most updates leave its index alone.
        forget_at = now.replace(minute=0, second=0, microsecond=0) + 2 * HISTORY_WINDOW
        # In order, so that two batches cannot deadlock.
        rows = [_Row(subject, fresh[subject], forget_at) for subject in sorted(fresh)]
        known: dict[int | None, list[Try]] = {None: []}
        if rows:
            stored = await self._database.fetchval(
                _RECORD, as_json(rows), now - RATE_WINDOW, now - HISTORY_WINDOW
            )
            known.update(_DECODER.decode(stored).items())
        return [
            History(payer, declines, now, known.get(buyer, [own]), known.get(device, [own]))
            for (payer, declines), own, (buyer, device) in zip(payers, tries, subjects, strict=True)
        ]

    def _buyer_of(self, payer: Payer) -> int | None:
        """A guest is identified by phone, email and id together, and is tracked only if some rule applies to guests."""
        if payer.account_created_at:
            return _subject(f"account {payer.account_created_at.timestamp()} {payer.buyer_id}")
        if self._follow_guests or payer.method is Method.CARD:
            return _subject(f"guest {payer.buyer_phone} {payer.buyer_email} {payer.buyer_id}")
        return None


def _device_of(payer: Payer) -> int | None:
    return None if payer.device_id is None else _subject(f"device {payer.device_id}")


def _subject(name: str) -> int:
    """With a crore subjects in the table, two share 64 bits about once in 3 lakh hours, and only share their limits."""
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)
