"""The money trace of one checkout: from its first attempt to its batch, the bank and the sellers' payouts."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.backoffice.notifier.service import Notification, notifications_of
from ekbaar.backoffice.queries.listing import fetch_records
from ekbaar.backoffice.queries.reconciliation import BankLine, list_matched_bank_lines
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.infra.cases.queue import Case
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import shard_named_by
from ekbaar.ledger.posted_journals import PostedJournal, find_journals
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Refund, SellerOrder
from ekbaar.payouts.records import PAYOUTS, Payout, PayoutStatus
from ekbaar.risk.refusal_log import REFUSALS, RiskRefusal

# A seller whose payouts keep failing has one a day. This many are enough to show the pattern.
_MAX_FAILED_PAYOUTS = 5
# A payout with an approval pays a chosen amount. One from a run, or recovered after a restore, pays the whole balance.
_WHOLE_BALANCE_PAYOUTS = "seller_id = $1 AND created_at >= $2 AND approval_id IS NULL"

_WEBHOOKS = (
    "SELECT id, channel, received_at, outcome, event_type AS name FROM shard.inbox WHERE subject_id = $1"
)
_EVENTS = "SELECT id, type, created_at FROM events WHERE checkout_id = $1"
_WRITTEN_OFF = "SELECT journal_id FROM written_off WHERE journal_id = ANY($1)"
_SETTLEMENTS = """
    SELECT batches.*, journals.id AS journal_id, kind AS journal_kind, cause_id, occurred_at AS journal_at
    FROM journals, LATERAL (
        SELECT * FROM batches WHERE number = (SELECT batch FROM settled WHERE journal_id = journals.id) LIMIT 1
    ) AS batches WHERE checkout_id = $1
"""


class WebhookRow(Struct, frozen=True):
    id: str
    channel: str
    received_at: datetime
    outcome: str | None
    name: str | None  # the aggregator's name for its event


class EventRow(Struct, frozen=True):
    id: str
    type: str
    created_at: datetime


class Settlement(Batch, frozen=True, kw_only=True):
    """The batch that settled one of the checkout's journals."""

    journal_id: int
    journal_kind: str
    cause_id: str
    journal_at: datetime


class Release(Struct, frozen=True):
    """A seller order's money becoming payable, and the payouts that then tried to pay it."""

    seller_order_id: str
    released_at: datetime
    failed_payouts: list[Payout]
    payout: Payout | None  # the first that is pending or paid


@dataclass(frozen=True, slots=True, kw_only=True)
class MoneyTrace:
    aggregate: CheckoutAggregate
    journals: list[PostedJournal]
    webhooks: list[WebhookRow]
    events: list[EventRow]
    cases: list[Case]
    settlements: list[Settlement]
    written_off: set[int]  # the journals whose money was given up as never to be settled
    bank_lines: dict[int, list[BankLine]]  # by batch number
    releases: list[Release]
    refund_transfers: list[Payout]
    notifications: list[Notification]
    seller_names: dict[str, str]
    refusals: list[RiskRefusal]

    @property
    def payouts(self) -> list[Payout]:
        to_sellers = [payout for each in self.releases for payout in (*each.failed_payouts, each.payout)]
        return list({each.id: each for each in (*self.refund_transfers, *to_sellers) if each}.values())


async def load_trace(connection: Connection, aggregate: CheckoutAggregate) -> MoneyTrace:
    checkout_id = aggregate.checkout.id
    journals = await find_journals(connection, checkout_id=checkout_id)
    settlements = await fetch_records(connection, Settlement, _SETTLEMENTS, checkout_id)
    seller_ids = [order.seller_id for order in aggregate.all(SellerOrder)]
    names = await connection.fetch("SELECT id, name FROM sellers WHERE id = ANY($1)", seller_ids)

    return MoneyTrace(
        aggregate=aggregate,
        journals=journals,
        webhooks=await fetch_records(
            await shard_named_by(connection, checkout_id), WebhookRow, _WEBHOOKS, checkout_id
        ),
        events=await fetch_records(connection, EventRow, _EVENTS, checkout_id),
        cases=await fetch_records(
            connection, Case, "SELECT * FROM cases WHERE checkout_id = $1", checkout_id
        ),
        settlements=settlements,
        written_off={row[0] for row in await connection.fetch(_WRITTEN_OFF, [each.id for each in journals])},
        bank_lines={
            each.number: await list_matched_bank_lines(connection, each.id, each.utr) for each in settlements
        },
        releases=[
            await _load_release(connection, aggregate.get(SellerOrder, each.cause_id), each.recorded_at)
            for each in journals
            if each.kind == "release"
        ],
        refund_transfers=await list_transfers(connection, aggregate.keys(Refund)),
        notifications=await notifications_of(connection, checkout_id),
        seller_names={row[0]: row[1] for row in names},
        refusals=await REFUSALS.select(connection, "WHERE order_id = $1", aggregate.checkout.order_id),
    )


async def list_transfers(connection: Connection, refund_ids: Iterable[str]) -> list[Payout]:
    """Every bank transfer for these refunds, with those that failed or came back. Oldest first."""
    found = await PAYOUTS.select(connection, "WHERE refund_id = ANY($1)", list(refund_ids))
    return sorted(found, key=lambda each: each.created_at)


async def _load_release(connection: Connection, order: SellerOrder, released_at: datetime) -> Release:
    """No table links an order to a payout. Its money leaves with the first whole-balance payout after its release."""

    async def earliest(condition: str, limit: int) -> list[Payout]:
        clauses = (
            f"WHERE {_WHOLE_BALANCE_PAYOUTS} AND {condition} ORDER BY (created_at, serial) LIMIT {limit}"
        )
        return await PAYOUTS.select(connection, clauses, order.seller_id, released_at)

    failed: list[Payout] = []
    for payout in await earliest("true", _MAX_FAILED_PAYOUTS):
        if payout.status in (PayoutStatus.PENDING, PayoutStatus.PAID):
            return Release(order.id, released_at, failed, payout)
        failed.append(payout)
    later = await earliest("status IN ('PENDING', 'PAID')", 1) if failed else []
    return Release(order.id, released_at, failed, next(iter(later), None))
