"""How a seller's terms limit what a run pays: its days, its rolling reserve and its minimum.

The reserve is no account of its own. It is the part of `seller_payable` that a run leaves, so a refund, a chargeback
or a fee is met from it at once, and later sales make it up again.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime, timedelta

import msgspec
from msgspec.structs import replace

from ekbaar.core.clock import Weekday
from ekbaar.core.money import MIN_TRANSFER_PAISE, share
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.payouts.owed import Obstacle, Owed
from ekbaar.sellers.terms import OwnTerms, PayoutTerms

# So that even a seller who is paid weekly gets a small balance within a month.
_SMALL_BALANCE_WAITS = timedelta(days=23)

_OWN_TERMS = "SELECT id, payout_terms::text FROM sellers WHERE id >= $1 AND id <= $2 AND payout_terms <> '{}'"
_RELEASED = """
    SELECT id, (
        SELECT coalesce(sum(released_paise), 0)::bigint FROM shard.seller_orders
        WHERE seller_id = wanted.id AND released_paise > 0
          AND coalesce(released_at, release_at) > $3::timestamptz - days * interval '24 hours'
    ) FROM unnest($1::text[], $2::int[]) AS wanted (id, days)
"""
# A balance has waited since the first entry after the last payout that did not come back, or else since that payout.
_HAVE_WAITED = """
    SELECT id FROM unnest($1::text[]) AS wanted (id), LATERAL (
        SELECT coalesce((
            SELECT created_at FROM payouts WHERE seller_id = wanted.id AND status IN ('PENDING', 'PAID')
            ORDER BY serial DESC LIMIT 1
        ), '-infinity') AS paid_at OFFSET 0
    ) AS last
    WHERE coalesce((
        SELECT posted_at FROM entries WHERE account = 'seller_payable:' || id AND posted_at > paid_at
        ORDER BY posted_at LIMIT 1
    ), paid_at) <= $2
"""


async def apply_terms(
    connection: Connection, settings: Settings, owed: Sequence[Owed], day: date, now: datetime
) -> list[Owed]:
    """`day` is the run's own, however late it is carried out."""
    ready = {each.seller_id: each for each in owed if each.seller_id and not each.obstacle}
    terms = await _read_terms(connection, settings, ready)
    reserves, weekdays = await _reserves_wanted(connection, terms, now), await _weekdays_due(connection, day)
    for seller_id, wanted_paise in reserves.items():
        each = ready[seller_id]
        paise = each.amount_paise - min(wanted_paise, each.amount_paise)
        is_payable = paise >= MIN_TRANSFER_PAISE
        ready[seller_id] = replace(
            each,
            amount_paise=paise,
            reserved_paise=each.amount_paise - paise,
            obstacle=None if is_payable else Obstacle.IN_RESERVE,
        )
    small = []
    for seller_id, each in ready.items():
        if not each.obstacle and weekdays.isdisjoint(terms[seller_id].weekdays):
            ready[seller_id] = replace(each, obstacle=Obstacle.NOT_ITS_DAY)
        elif not each.obstacle and each.amount_paise < terms[seller_id].minimum_paise:
            small.append(seller_id)
    if small:
        rows = await connection.fetch(_HAVE_WAITED, small, now - _SMALL_BALANCE_WAITS)
        for seller_id in set(small) - {each for (each,) in rows}:
            ready[seller_id] = replace(ready[seller_id], obstacle=Obstacle.UNDER_MINIMUM)
    return [ready.get(each.seller_id or "", each) for each in owed]


async def reserved_paise(
    connection: Connection, settings: Settings, seller_id: str, payable_paise: int, now: datetime
) -> int:
    """How much of this payable balance is the seller's reserve."""
    reserves = await _reserves_wanted(connection, await _read_terms(connection, settings, [seller_id]), now)
    return min(reserves.get(seller_id, 0), max(payable_paise, 0))


async def _weekdays_due(connection: Connection, day: date) -> set[Weekday]:
    """This day, and those just before it whose runs never finished. Otherwise their sellers would lose a week."""
    last_done = await connection.fetchval(
        "SELECT max(scheduled_for) FROM payout_runs WHERE status = 'DONE' AND scheduled_for < $1", day
    )
    days = min((day - last_done).days, len(Weekday)) if last_done else 1
    return {Weekday.of(day - timedelta(days=each)) for each in range(days)}


async def _read_terms(
    connection: Connection, settings: Settings, seller_ids: Collection[str]
) -> dict[str, PayoutTerms]:
    """For sellers that are close together in the order of ids."""
    if not seller_ids:
        return {}
    terms = dict.fromkeys(seller_ids, OwnTerms().with_defaults(settings))
    for seller_id, own in await connection.fetch(_OWN_TERMS, min(seller_ids), max(seller_ids)):
        if seller_id in terms:
            terms[seller_id] = msgspec.json.decode(own, type=OwnTerms).with_defaults(settings)
    return terms


async def _reserves_wanted(
    connection: Connection, terms: Mapping[str, PayoutTerms], now: datetime
) -> dict[str, int]:
    days = {seller_id: each.reserve_days for seller_id, each in terms.items() if each.reserve_bps}
    released = Counter[str]()
    for seller_id, paise in (
        await fetch_all(connection, _RELEASED, list(days), list(days.values()), now) if days else []
    ):
        released[seller_id] += paise
    return {each: share(paise, terms[each].reserve_bps, 10_000) for each, paise in released.items()}
