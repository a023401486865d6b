"""All that touched one sale's money, from the first attempt to the bank and the sellers."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.backoffice.queries.books import Booked, journals_of_checkout
from ekbaar.backoffice.queries.listing import fetch
from ekbaar.backoffice.queries.reconciliation import BankLine, bank_lines_about
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.infra.cases.queue import Case
from ekbaar.infra.db.pool import Connection
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Refund, SellerOrder
from ekbaar.payouts.records import PAYOUTS, Payout, PayoutStatus
from ekbaar.risk.refusal_log import REFUSALS, RiskRefusal

# A seller whose payouts keep failing has one a day. This many show what is going on.
_PAYOUTS_FOLLOWED = 5
# Such as payment.captured or PAYMENT_SUCCESS_WEBHOOK. It is only shown, so one that this misses does no harm.
_WEBHOOK_NAME = '"(?:event|type)": *"([a-z]+[.][a-z_.]+|[A-Z_]+_(?:WEBHOOK|CREATED|UPDATED|CLOSED))"'


class Webhook(Struct, frozen=True):
    id: str
    channel: str
    received_at: datetime
    outcome: str | None
    name: str | None  # the aggregator's own, for what happened


class Told(Struct, frozen=True):
    """An event for the shop."""

    id: str
    type: str
    created_at: datetime


class Settlement(Batch, frozen=True, kw_only=True):
    """The batch that settled one of the sale's journals."""

    journal_kind: str
    cause_id: str
    journal_at: datetime


@dataclass(frozen=True, slots=True)
class Journey:
    aggregate: CheckoutAggregate
    journals: list[Booked]
    webhooks: list[Webhook]
    events: list[Told]
    cases: list[Case]
    settlements: list[Settlement]
    bank_lines: dict[int, list[BankLine]]  # by the batch's number
    payouts: list[Payout]
    seller_names: dict[str, str]
    refusals: list[RiskRefusal]


async def journey_of(connection: Connection, aggregate: CheckoutAggregate) -> Journey:
    checkout_id = aggregate.checkout.id
    journals = await journals_of_checkout(connection, checkout_id)
    settlements = await fetch(
        connection,
        Settlement,
        """
        SELECT batches.*, kind AS journal_kind, cause_id, occurred_at AS journal_at FROM journals, LATERAL (
            SELECT * FROM batches WHERE number = (SELECT batch FROM settled WHERE journal_id = journals.id) LIMIT 1
        ) AS batches WHERE checkout_id = $1
        """,
        checkout_id,
    )
    names = await connection.fetch(
        "SELECT id, name FROM sellers WHERE id = ANY($1)",
        [order.seller_id for order in aggregate.all(SellerOrder)],
    )
    return Journey(
        aggregate,
        journals,
        await fetch(
            connection,
            Webhook,
            """
            SELECT id, channel, received_at, outcome, substring(encode(body, 'escape') FROM $2::text) AS name
            FROM inbox WHERE subject_id = $1
            """,
            checkout_id,
            _WEBHOOK_NAME,
        ),
        await fetch(
            connection, Told, "SELECT id, type, created_at FROM events WHERE checkout_id = $1", checkout_id
        ),
        await fetch(connection, Case, "SELECT * FROM cases WHERE checkout_id = $1", checkout_id),
        settlements,
        {each.number: await bank_lines_about(connection, each.id, each.utr) for each in settlements},
        await _payouts(connection, aggregate, journals),
        {row[0]: row[1] for row in names},
        await REFUSALS.select(connection, "WHERE order_id = $1", aggregate.checkout.order_id),
    )


async def _payouts(
    connection: Connection, aggregate: CheckoutAggregate, journals: list[Booked]
) -> list[Payout]:
    """A run pays a seller's whole balance, so an order's money leaves with the first after its release."""
    transfer_ids = [refund.payout_id for refund in aggregate.all(Refund) if refund.payout_id]
    found = {each.id: each for each in await PAYOUTS.select(connection, "WHERE id = ANY($1)", transfer_ids)}
    for release in (journal for journal in journals if journal.kind == "release"):
        for payout in await PAYOUTS.select(
            connection,
            "WHERE seller_id = $1 AND created_at >= $2 AND approval_id IS NULL "
            f"ORDER BY (created_at, serial) LIMIT {_PAYOUTS_FOLLOWED}",
            aggregate.get(SellerOrder, release.cause_id).seller_id,
            release.recorded_at,
        ):
            found[payout.id] = payout
            if payout.status in (PayoutStatus.PENDING, PayoutStatus.PAID):
                break
    return list(found.values())
