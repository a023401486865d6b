"""A shard's outbox. The books are at home, so a change in another shard commits its effects as a row here instead."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection, Source
from ekbaar.infra.db.rows import as_json
from ekbaar.infra.events import outbox
from ekbaar.infra.events.outbox import Event
from ekbaar.ledger import accounts
from ekbaar.ledger.effects import Effects
from ekbaar.ledger.journals import Journal, post
from ekbaar.tax.deductions import DEDUCTIONS, Deduction


class _Pending(Struct, frozen=True):
    """One version may queue it and the next may book it, so a new field needs a default."""

    journals: list[Journal]
    deductions: list[Deduction]
    events: list[Event]
    cases: list[tuple[Case | None, CaseClosure | None]]  # one of each pair


_DECODER = msgspec.json.Decoder(_Pending)
_PAYABLE = accounts.seller_payable("")

# The checkouts are locked, so any earlier row of theirs has committed, and this one's position is after it.
# A sequence would not do: on Citus its numbers depend on the node that draws them.
_LAST_POSITION = "SELECT position FROM shard.pending_effects ORDER BY position DESC LIMIT 1"
_ENQUEUE = """
    INSERT INTO shard.pending_effects (position, id, created_at, checkout_ids, payable_debits, effects)
    VALUES ($1, $2, $3, $4, $5, $6)
"""


async def enqueue(
    shard: Source, checkout_ids: Sequence[str], effects: Effects, deductions: list[Deduction]
) -> None:
    """Call it in the transaction that changes these checkouts."""
    if not (effects.journals or deductions or effects.events or effects.cases):
        return
    debits = Counter[str]()
    for line in (line for journal in effects.journals for line in journal.lines):
        if line.amount_paise > 0 and line.account.startswith(_PAYABLE):
            debits[line.account.removeprefix(_PAYABLE)] += line.amount_paise
    cases = [(each, None) if isinstance(each, Case) else (None, each) for each in effects.cases]
    pending = _Pending(effects.journals, deductions, effects.events, list(cases))
    position = (await shard.fetchval(_LAST_POSITION) or 0) + 1
    await shard.execute(
        _ENQUEUE, position, checkout_ids[0], effects.now, checkout_ids, as_json(debits), as_json(pending)
    )


async def book(home: Connection, queued: Iterable[str]) -> None:
    """Write the `effects` of these rows, which are in order, as shard 0 writes its own."""
    rows = [_DECODER.decode(each) for each in queued]
    await DEDUCTIONS.insert(home, [each for row in rows for each in row.deductions])
    await post(home, [each for row in rows for each in row.journals])
    await outbox.emit(home, [each for row in rows for each in row.events])
    await queue.record(home, [each for row in rows for pair in row.cases for each in pair if each])
