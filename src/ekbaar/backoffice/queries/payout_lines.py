"""What a payout is made of. Its lines are read from the ledger, so they need no storage, and old payouts have them too.

A payout pays the entries on its seller's payable account that were posted since the payout before it. If one of those
is an earlier payout that came back, it pays that payout's entries too. Journals are taken in the order of their ids,
so a backdated one never changes an old payout's lines.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from ekbaar.backoffice.queries.release_lines import KIND_OF_HEAD, LineKind, PayoutLine, explain_releases
from ekbaar.core.paging import InvalidCursor, Page, parse_cursor
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.positions import JOURNAL_GROUP, JOURNALS_PER_GROUP
from ekbaar.payouts.fees import SELLER_FEES
from ekbaar.payouts.records import PAYOUTS, Payout
from ekbaar.tax.deductions import DEDUCTIONS

_ENTRIES_AT_ONCE = 200
_AFTER_ALL_JOURNALS = 2**63 - 1
# Longer than any two of our machines' clocks differ.
_CLOCK_SKEW = timedelta(hours=1)

_JOURNAL_OF = "(SELECT journal_id FROM journal_keys WHERE key = 'payout_sent:' || {}.id)".format
# No journal is backdated into a month that was locked before it was posted. The span ends when the payout was
# posted, and not at its `created_at`, which is earlier if it was recovered after a restore.
_SPAN = f"""
    SELECT coalesce({_JOURNAL_OF("earlier")}, 0), {_JOURNAL_OF("payout")},
           coalesce((SELECT max(ends_at) FROM month_locks WHERE locked_at < earlier.created_at), '2000-01-01'),
           (SELECT posted_at FROM journal_keys WHERE key = 'payout_sent:' || payout.id),
           coalesce(earlier.reserved_paise, 0) - payout.reserved_paise
    FROM payouts AS payout LEFT JOIN LATERAL (
        SELECT * FROM payouts WHERE seller_id = payout.seller_id AND serial < payout.serial ORDER BY serial DESC LIMIT 1
    ) AS earlier ON true WHERE payout.id = $1
"""
_ENTRIES = f"""
    SELECT journal_id, kind, key, cause_id, checkout_id, -amount_paise FROM (
        SELECT * FROM entries WHERE account = $1 AND posted_at >= $4 AND posted_at <= $5
            AND {JOURNAL_GROUP} BETWEEN $2::bigint / {JOURNALS_PER_GROUP} AND $3::bigint / {JOURNALS_PER_GROUP}
            AND journal_id + 0 > $2 AND journal_id + 0 < $3  -- so worded that only the account's index fits
    ) AS entry, LATERAL (
        SELECT * FROM journals WHERE id = journal_id AND posted_at = entry.posted_at LIMIT 1
    ) AS journal ORDER BY journal_id
"""
_OTHER_ENTRIES = {
    "opening": (LineKind.OPENING, "Balance brought in"),
    "adjustment": (LineKind.ADJUSTMENT, "Adjustment"),
    "payout_revived": (LineKind.PAYOUT, "A payout that had failed was paid after all"),
    "payout_repeated": (LineKind.PAYOUT, "A payout was paid twice by the bank"),
    "payout_repeat_returned": (LineKind.PAYOUT, "A repeated payout came back"),
}


class _Entry(NamedTuple):
    journal_id: int
    kind: str
    key: str
    cause_id: str
    checkout_id: str | None
    paise: int  # what it added to the seller's balance


@dataclass(slots=True)
class _Contents:
    entries: list[_Entry] = field(default_factory=list)
    from_reserve_paise: int = 0


async def payout_lines(
    connection: Connection, payout: Payout, cursor: str | None, limit: int
) -> Page[PayoutLine]:
    """The cursor is the journal of the last line, and its place among that journal's lines."""
    first, _, second = (cursor or "0-0").partition("-")
    journal_id, place = parse_cursor(first), parse_cursor(second)
    if journal_id is None or place is None:
        raise InvalidCursor
    lines: list[PayoutLine] = []
    async with aclosing(_numbered_lines(connection, payout, journal_id)) as numbered:
        async for position, line in numbered:
            if position > (journal_id, place):
                if len(lines) == limit:
                    return Page(lines, cursor)
                lines.append(line)
                cursor = "{}-{}".format(*position)
    return Page(lines, None)


async def every_line(connection: Connection, payout: Payout) -> AsyncIterator[PayoutLine]:
    async for _, line in _numbered_lines(connection, payout, 0):
        yield line


async def get_payout(connection: Connection, payout_id: str) -> Payout:
    return await PAYOUTS.get(connection, "payout", payout_id)


async def _numbered_lines(
    connection: Connection, payout: Payout, first_journal_id: int
) -> AsyncGenerator[tuple[tuple[int, int], PayoutLine], None]:
    if payout.seller_id is None:
        yield (
            (1, 1),
            PayoutLine(LineKind.REFUND, "Refund to a buyer", payout.amount_paise, cause_id=payout.refund_id),
        )
        return
    contents = await _read_contents(connection, payout.seller_id, payout.id)
    wanted = [each for each in contents.entries if each.journal_id >= first_journal_id]
    for start in range(0, len(wanted), _ENTRIES_AT_ONCE):
        explained = await _explain(connection, payout.seller_id, wanted[start : start + _ENTRIES_AT_ONCE])
        for journal_id, lines in sorted(explained.items()):
            for place, line in enumerate(lines, start=1):
                yield (journal_id, place), line

    reserve_paise = contents.from_reserve_paise
    rest_paise = payout.amount_paise - reserve_paise - sum(each.paise for each in contents.entries)
    closing = [
        PayoutLine(
            LineKind.RESERVE, "From the reserve" if reserve_paise > 0 else "Kept in reserve", reserve_paise
        ),
        PayoutLine(
            LineKind.BALANCE,
            "Listed on another payout" if rest_paise > 0 else "Paid by another payout",
            rest_paise,
        ),
    ]
    for place, line in enumerate(closing, start=1):
        if line.amount_paise:
            yield (_AFTER_ALL_JOURNALS, place), line


async def _read_contents(connection: Connection, seller_id: str, payout_id: str) -> _Contents:
    contents, to_read = _Contents(), [payout_id]
    while to_read:
        since: datetime
        ((after, before, since, until, reserve_paise),) = await connection.fetch(_SPAN, to_read.pop())
        rows = await connection.fetch(
            _ENTRIES, accounts.seller_payable(seller_id), after, before, since, until + _CLOCK_SKEW
        )
        entries, came_back = [_Entry(*row) for row in rows], Counter[str]()
        moves = [
            each for each in entries if each.kind in ("payout_failed", "payout_returned", "payout_revived")
        ]
        for each in moves:
            came_back[each.cause_id] += each.paise
        # One that was paid after all, before anything else could pay its money, leaves nothing to show.
        replaced = {each.journal_id for each in moves if came_back[each.cause_id] >= 0}
        contents.entries += [each for each in entries if each.journal_id not in replaced]
        contents.from_reserve_paise += reserve_paise
        to_read += +came_back
    contents.entries.sort()
    return contents


async def _explain(
    connection: Connection, seller_id: str, entries: Sequence[_Entry]
) -> dict[int, list[PayoutLine]]:
    """By journal."""
    releases = {each.journal_id: each.checkout_id for each in entries if each.checkout_id}
    lines = defaultdict(list, await explain_releases(connection, releases))
    causes = [each.cause_id for each in entries if not each.checkout_id]
    fees = {each.id: each for each in await SELLER_FEES.select(connection, "WHERE id = ANY($1)", causes)}
    true_ups = defaultdict[str, Counter[tuple[LineKind, str | None]]](Counter)
    for each in await DEDUCTIONS.select(
        connection, "WHERE cause_id = ANY($1) AND seller_id = $2 AND checkout_id IS NULL", causes, seller_id
    ):
        for head, paise in each.by_head():
            true_ups[f"tax_true_up:{each.cause_id}:{each.number}"][KIND_OF_HEAD[head], each.rule] -= paise
    for entry in (each for each in entries if not each.checkout_id):
        kind, description = _OTHER_ENTRIES.get(
            entry.kind, (LineKind.ADJUSTMENT, entry.kind.replace("_", " "))
        )
        line = PayoutLine(kind, description.capitalize(), entry.paise, cause_id=entry.cause_id)
        if true_up := true_ups.get(entry.key):
            lines[entry.journal_id] += [
                replace(line, kind=tax, description=f"{tax.upper()}: {rule}", amount_paise=paise)
                for (tax, rule), paise in sorted(true_up.items())
                if paise
            ]
            continue
        if fee := fees.get(entry.cause_id):
            sign, what = (1, f"Reversed: {fee.description}") if entry.paise > 0 else (-1, fee.description)
            line = replace(line, order_id=fee.order_id, seller_order_id=fee.seller_order_id)
            lines[entry.journal_id].append(
                replace(line, kind=LineKind.FEE, description=what, amount_paise=sign * fee.amount_paise)
            )
            line = replace(
                line, kind=LineKind.GST, description=f"GST on {fee.kind}", amount_paise=sign * fee.gst_paise
            )
        if line.amount_paise:
            lines[entry.journal_id].append(line)
    return lines
