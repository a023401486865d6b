"""Where is this money? A sale is followed to its batch and the bank, and on to each seller's payout."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from ekbaar.backoffice.recon.matching_bank.lines import bank_line_subject
from ekbaar.backoffice.reports.model import (
    Column,
    Kind,
    Parts,
    ReportContext,
    ReportDefinition,
    Row,
    Tie,
    amounts,
)
from ekbaar.backoffice.reports.parameters import FIND
from ekbaar.backoffice.reports.tie_out import SELLER_FAMILIES, balance
from ekbaar.core.clock import IST, day_of
from ekbaar.core.errors import NotFound
from ekbaar.ledger import accounts

_RECENT_PAYOUTS = 10

# $1 is as it was typed. A bank's reference is in capitals, and may have been used more than once.
_MATCHES = """
    SELECT 'order', id FROM checkouts WHERE order_id = $1 OR id = $1
    UNION SELECT 'order', checkout_id FROM payments WHERE id = $1
    UNION SELECT 'order', checkout_id FROM seller_orders WHERE id = $1
    UNION SELECT 'order', checkout_id FROM refunds WHERE id = $1
    UNION SELECT 'order', checkout_id FROM charges WHERE id = $1 OR utr IN ($1, upper($1))
    UNION SELECT 'seller', id FROM sellers WHERE id = $1
    UNION SELECT 'payout', id FROM payouts WHERE id = $1 OR utr IN ($1, upper($1)) OR provider_payout_id = $1
    UNION SELECT 'batch', id FROM batches WHERE id = $1 OR utr IN ($1, upper($1))
    UNION SELECT 'transfer', upper($1) FROM bank_lines WHERE utr = upper($1)
    UNION SELECT 'transfer', upper($1) FROM bank_items
          WHERE reference = upper($1) AND cleared_on IS NULL AND NOT kind ^@ 'payout_'
    ORDER BY 1, 2
"""

_AT_THE_AGGREGATOR = """
    SELECT kind, ist_day(journal.posted_at) AS day, amount_paise, split_part(account, ':', 2) AS provider,
           coalesce((SELECT max(utr) FROM charges WHERE id = reference), reference) AS reference,
           (SELECT id FROM batches WHERE number = settled.batch) AS batch_id
    FROM journals AS journal JOIN entries ON entries.journal_id = id LEFT JOIN settled ON settled.journal_id = id
    WHERE checkout_id = $1 AND account ^@ 'provider_receivable:' ORDER BY id
"""
_AGGREGATOR_STEPS = {"capture": "Payment", "surplus": "Surplus payment", "refund_done": "Refund"}

# A run pays a seller's whole balance, so an order is in the first run's payout that stood after its release.
_SHARES = """
    SELECT sold.*, amount_paise - fees_paise - taken_back AS owed_paise, released_at, (
        SELECT id FROM payouts WHERE seller_id = sold.seller_id AND created_at >= released_at
            AND run_id IS NOT NULL AND status IN ('PENDING', 'PAID') ORDER BY (created_at, serial) LIMIT 1
    ) AS payout_id
    FROM seller_orders AS sold, LATERAL (
        SELECT coalesce(sum(refunded_paise + discount_paise + charged_back_paise - fees_paise), 0)::bigint AS taken_back
        FROM reversals WHERE checkout_id = $1 AND seller_order_id = sold.id
    ) AS taken, LATERAL (
        SELECT coalesce(sum(paise), 0)::bigint AS fees_paise FROM tax_postings
        WHERE checkout_id = $1 AND seller_order_id = sold.id AND kind = 'sale'
    ) AS withheld, LATERAL (
        SELECT max(recorded_at) AS released_at FROM journals
        WHERE checkout_id = $1 AND cause_id = sold.id AND kind = 'release'
    ) AS released
    WHERE checkout_id = $1 AND seller_id IS NOT NULL ORDER BY id
"""
_PAYOUT_STATES = {
    "PENDING": "On its way",
    "PAID": "Paid",
    "FAILED": "Failed, and owed again",
    "RETURNED": "Returned by the bank, and owed again",
}
_LINE_STATES = {
    None: "On the statement, and not yet matched",
    "suspense": "In suspense: nothing explains it yet",
    "history": "From before moving in",
    "rule": "Booked by a rule",
    "batch": "A settlement",
    "fees": "Paid for fees that were billed separately",
    "credits": "Paid to a provider in advance",
    "journal": "Matched with the ledger",
}


async def _read(reading: ReportContext) -> Parts:
    matches = await reading.connection.fetch(_MATCHES, reading[FIND])
    if not matches:
        raise NotFound("UTR, order, payment, refund, payout, batch or seller", reading[FIND])
    for kind, found_id in matches:
        async with aclosing(_TRAILS[kind](reading, found_id)) as parts:
            async for part in parts:
                yield part


async def _order(reading: ReportContext, checkout_id: str) -> Parts:
    fetch = reading.connection.fetch
    (checkout,) = await fetch("SELECT * FROM checkouts WHERE id = $1", checkout_id)
    name = f"Order {checkout['order_id']}"
    state = checkout["status"].capitalize()
    yield name, day_of(checkout["created_at"]), checkout["amount_paise"], state, checkout_id
    for each in await fetch(
        "SELECT * FROM payments WHERE checkout_id = $1 AND charge_id IS NULL ORDER BY id", checkout_id
    ):
        state = f"{each['status'].capitalize()} at {each['provider']}: no money has been captured"
        yield "Attempt", day_of(each["created_at"]), each["amount_paise"], state, each["id"]
    for each in await fetch(_AT_THE_AGGREGATOR, checkout_id):
        step = _AGGREGATOR_STEPS.get(each["kind"], each["kind"].replace("_", " ").capitalize())
        state = f"In batch {each['batch_id']}" if each["batch_id"] else "Not yet settled"
        yield step, each["day"], each["amount_paise"], f"{state}, at {each['provider']}", each["reference"]
        for batch in await fetch("SELECT * FROM batches WHERE id = $1", each["batch_id"]):
            yield await _batch_row(reading, batch)
    for each in await fetch(
        """
        SELECT * FROM refunds
        WHERE checkout_id = $1 AND (status IN ('PENDING', 'FAILED') OR payout_id IS NOT NULL) ORDER BY id
        """,
        checkout_id,
    ):
        state = "Sent by bank transfer" if each["status"] == "SUCCEEDED" else "Still owed to the buyer"
        yield "Refund", day_of(each["created_at"]), -each["amount_paise"], state, each["id"]

    held_paise = 0
    for share in await fetch(_SHARES, checkout_id) if checkout["paid_at"] else ():
        step = f"Share of {share['seller_id']}"
        if paise := share["owed_paise"] - share["released_paise"]:
            held_paise += paise
            yield step, day_of(checkout["paid_at"]), paise, _why_held(reading, share), share["id"]
        if paise := share["released_paise"]:
            state = "Released, and in the payout below" if share["payout_id"] else "Released, and payable"
            yield step, day_of(share["released_at"]), paise, state, share["id"]
            for payout in await fetch("SELECT * FROM payouts WHERE id = $1", share["payout_id"]):
                yield _payout_row(payout)
    booked_paise = await _booked(reading, "checkout_id = $1", checkout_id, "seller_held:")
    yield Tie(f"What is held of {name}, to seller_held", held_paise, -booked_paise)


def _why_held(reading: ReportContext, share: Any) -> str:
    if share["hold_reason"]:
        return f"On hold: {share['hold_reason']}"
    if share["unsettled_case_id"]:
        return (
            f"Withheld until its payment settles or two people release it. See {share['unsettled_case_id']}"
        )
    if share["release_at"] is None:
        return "Held until it is delivered"
    if share["release_at"] > reading.now:
        return f"Held until its return window ends, at {share['release_at'].astimezone(IST):%Y-%m-%d %H:%M}"
    return "Held for a dispute, or for a refund that is not yet assigned"


async def _seller(reading: ReportContext, seller_id: str) -> Parts:
    connection, name = reading.connection, f"Seller {seller_id}"
    held, payable, in_transit = [await balance(connection, f"{each}:{seller_id}") for each in SELLER_FAMILIES]
    ((pause, status, hold_until, pending_paise),) = await connection.fetch(
        """
        SELECT (SELECT min(reason) FROM payout_pauses WHERE id IN ($1, '*')), min(status), min(hold_until),
               (SELECT coalesce(sum(amount_paise), 0)::bigint FROM payouts WHERE seller_id = $1 AND status = 'PENDING')
        FROM bank_accounts WHERE seller_id = $1 AND is_current
        """,
        seller_id,
    )
    if payable < 0:
        why = "Owed to us, and to be taken from later sales"
    elif pause:
        why = f"Payable, but paused: {pause}"
    elif status != "VERIFIED":
        why = "Payable, but there is no verified bank account"
    elif hold_until and hold_until > reading.now:
        why = (
            f"Payable, but the new bank account is on hold until {hold_until.astimezone(IST):%Y-%m-%d %H:%M}"
        )
    else:
        why = "Payable in the next run"
    yield (
        name,
        reading.today,
        held,
        "Held until delivery and the return window",
        accounts.seller_held(seller_id),
    )
    yield name, reading.today, payable, why, accounts.seller_payable(seller_id)
    yield name, reading.today, pending_paise, "On its way", accounts.payout_in_transit(seller_id)
    for payout in await connection.fetch(
        f"SELECT * FROM payouts WHERE seller_id = $1 ORDER BY serial DESC LIMIT {_RECENT_PAYOUTS}", seller_id
    ):
        yield _payout_row(payout)
    yield Tie(f"Pending payouts, to {accounts.payout_in_transit(seller_id)}", pending_paise, in_transit)


async def _payout(reading: ReportContext, payout_id: str) -> Parts:
    (payout,) = await reading.connection.fetch("SELECT * FROM payouts WHERE id = $1", payout_id)
    yield _payout_row(payout)
    its_own = "cause_id = $1 AND checkout_id IS NULL AND kind <> 'payout_fee'"
    times_paid = (payout["status"] == "PAID") + payout["repeats"] - payout["repeats_returned"]
    paid_paise = payout["amount_paise"] * times_paid
    yield Tie(
        f"What {payout_id} paid, to bank", paid_paise, -await _booked(reading, its_own, payout_id, "bank:")
    )


def _payout_row(payout: Any) -> Row:
    state = _PAYOUT_STATES[payout["status"]] + (f" ({payout['reason']})" if payout["reason"] else "")
    step = f"Payout to {payout['seller_id'] or 'a buyer'}"
    return step, day_of(payout["changed_at"]), payout["amount_paise"], state, payout["utr"] or payout["id"]


async def _batch(reading: ReportContext, batch_id: str) -> Parts:
    lines = "SELECT 'bln_' || id FROM bank_lines WHERE about = $1 AND outcome = 'batch'"
    its_own = f"cause_id = ANY(ARRAY({lines})) AND checkout_id IS NULL"
    for batch in await reading.connection.fetch("SELECT * FROM batches WHERE id = $1", batch_id):
        yield await _batch_row(reading, batch)
        booked_paise = await _booked(reading, its_own, batch_id, "bank:")
        yield Tie(f"What was received for {batch_id}, to bank", batch["received_paise"], booked_paise)


async def _batch_row(reading: ReportContext, batch: Any) -> Row:
    sent_paise = batch["net_paise"] if batch["stated_paise"] is None else batch["stated_paise"]
    ((account, day),) = await reading.connection.fetch(
        "SELECT min(account), max(day) FROM bank_lines WHERE about = $1 AND outcome = 'batch'", batch["id"]
    )
    if batch["is_reversed"]:
        state = "Reversed"
    elif day is None:
        state = "Settled before moving in" if batch["is_history"] else "Sent, and not yet on a bank statement"
    else:
        state = f"In bank:{account} since {day}"
        state += "" if batch["received_paise"] == sent_paise else ", with another amount"
    return f"Batch {batch['id']}", batch["settled_on"], sent_paise, state, batch["utr"]


async def _transfer(reading: ReportContext, utr: str) -> Parts:
    fetch = reading.connection.fetch
    for line in await fetch("SELECT * FROM bank_lines WHERE utr = $1 ORDER BY id", utr):
        step, state = f"Statement of {line['account']}", _LINE_STATES[line["outcome"]]
        yield step, line["day"], line["amount_paise"], state, line["about"] or bank_line_subject(line["id"])
    for item in await fetch(
        "SELECT * FROM bank_items WHERE reference = $1 AND cleared_on IS NULL ORDER BY journal_id", utr
    ):
        state = f"Booked in bank:{item['account']}, and not yet on its statement"
        yield item["kind"].replace("_", " ").capitalize(), item["day"], item["amount_paise"], state, utr


async def _booked(reading: ReportContext, journals: str, argument: str, prefix: str) -> int:
    debit_paise: int = await reading.connection.fetchval(
        f"""
        SELECT coalesce(sum(amount_paise), 0)::bigint FROM entries
        WHERE journal_id = ANY(ARRAY(SELECT id FROM journals WHERE {journals})) AND starts_with(account, $2)
        """,
        argument,
        prefix,
    )
    return debit_paise


_TRAILS: dict[str, Callable[[ReportContext, str], Parts]] = {
    "order": _order,
    "seller": _seller,
    "payout": _payout,
    "batch": _batch,
    "transfer": _transfer,
}

WHERE_IS = ReportDefinition(
    name="where-is",
    title="Where is this money?",
    about="Follows a UTR, an order or a seller through the aggregator, the bank and payouts.",
    parameters=[FIND],
    columns=[
        Column("Step"),
        Column("Date", Kind.DAY),
        *amounts("Amount"),
        Column("Where"),
        Column("Reference"),
    ],
    read=_read,
)
