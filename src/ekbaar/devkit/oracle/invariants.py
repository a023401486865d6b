"""The promises, each checked against what really moved."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from ekbaar.devkit.oracle.earnings import earned_paise, late_tds_paise
from ekbaar.devkit.oracle.observations import Breach, Evidence, Item, Order, Seller
from ekbaar.devkit.oracle.transfers import ACCOUNTS, OWED, STOPS, Transfer, judge_transfers, transfers_of

BUYERS = "Each buyer paid, net, the price of what they kept, or nothing"
SELLERS = "Each seller received what its own arithmetic says"
SHOP = "The shop heard of each paid order, and heard nothing untrue"
BANK = "The bank balance matches to the paisa"
STUCK = "Nothing is stuck without a case"
KEPT = "Everything that was acknowledged is still there"
PROMISES = (BUYERS, SELLERS, ACCOUNTS, OWED, STOPS, SHOP, BANK, STUCK, KEPT)

# The only troubles that a run's buyers, banks and aggregators can leave behind. Any other case is a false alarm.
_EARNED_CASES = ("refund_failed", "refund_stuck", "payout_failed", "payout_stuck", "undelivered")
_LEAST_PAYOUT_PAISE = 1_00


def check_invariants(evidence: Evidence) -> list[Breach]:
    sales = defaultdict[str, list[tuple[Order, Item]]](list)
    for order in evidence.orders:
        for item in order.items if order.heard("payment.succeeded") else []:
            sales[item.seller.id].append((order, item))
    transfers = transfers_of(evidence)
    turned = [each for each in transfers if each.has_turned_round]
    return [
        *_buyers(evidence),
        *(breach for order in evidence.orders for breach in _order(evidence, order)),
        *_sellers(evidence, sales, turned),
        *judge_transfers(evidence, transfers, sales),
        *_payouts(evidence),
        *_bank(evidence, turned),
    ]


def _buyers(evidence: Evidence) -> Iterator[Breach]:
    net_paise = Counter[str]()
    for book, sign in (("charges", 1), ("refunds", -1), ("chargebacks", -1)):
        for entry in evidence.books[book]:
            net_paise[entry["reference"]] += sign * entry["amount_paise"]
    with_case = {case["subject"] for case in evidence.open_cases}

    for order in evidence.orders:
        payments = evidence.checkouts.get(order.checkout_id, {}).get("payments", [])
        unpaid = [
            each for payment in payments for each in payment["refunds"] if each["status"] != "SUCCEEDED"
        ]
        for refund in unpaid:
            if refund["id"] not in with_case:
                yield Breach(STUCK, f"Refund {refund['id']} is {refund['status']}.", order)
        paid_paise = sum(net_paise.pop(reference, 0) for reference in order.references)
        is_kept = order.heard("payment.succeeded") and not order.is_charged_back
        price_paise = max(order.total_paise - order.refunded_paise, 0) if is_kept else 0
        if paid_paise - sum(refund["amount_paise"] for refund in unpaid) != price_paise:
            yield Breach(
                BUYERS, f"{order.id}'s buyer paid {paid_paise} for goods worth {price_paise}.", order
            )
    for reference, paise in net_paise.items():
        yield Breach(BUYERS, f"{paise} moved on {reference}, which no buyer was given.")


def _order(evidence: Evidence, order: Order) -> Iterator[Breach]:
    if (checkout := evidence.checkouts.get(order.checkout_id)) is None:
        yield Breach(KEPT, f"{order.id}'s checkout is gone.", order)
        return
    payments = checkout["payments"]
    known = {each["id"] for payment in payments for each in (payment, *payment["refunds"])}
    known |= {each["id"] for each in checkout["seller_orders"] if each["delivered_at"]}
    delivered = {item.id for item in order.items if item.is_delivered}
    for lost in sorted((order.references | order.refund_ids | delivered) - known):
        yield Breach(KEPT, f"{lost} is gone.", order)

    told = len(order.heard("payment.succeeded"))
    if told != (checkout["status"] == "PAID"):
        yield Breach(
            SHOP, f"{order.id} is {checkout['status']}, and the shop was told so {told} times.", order
        )
    if checkout["status"] == "EXPIRED" and not order.heard("checkout.expired"):
        yield Breach(SHOP, f"{order.id} expired, and the shop was never told.", order)
    for payment in order.heard("payment.failed"):
        if payment["id"] not in order.declined:
            yield Breach(
                SHOP, f"The shop heard that {payment['id']} failed, and no bank had refused it.", order
            )

    if checkout["status"] == "OPEN" or any(payment["status"] == "CREATED" for payment in payments):
        yield Breach(STUCK, f"{order.id} is still being paid for.", order)


def _sellers(
    evidence: Evidence, sales: dict[str, list[tuple[Order, Item]]], turned: list[Transfer]
) -> Iterator[Breach]:
    received_paise = Counter[str]()
    for payout in evidence.books["payouts"]:
        received_paise[payout["account_number"]] += payout["amount_paise"]

    for seller in evidence.sellers:
        numbers = [account.number for account in seller.accounts]
        its_paise = sum(received_paise.pop(number, 0) for number in numbers)
        turned_paise = sum(each.amount_paise for each in turned if each.account_number in numbers)
        yield from _seller(evidence, seller, sales[seller.id], its_paise, turned_paise)
    for number, paise in received_paise.items():
        yield Breach(SELLERS, f"{paise} went to an account ending {number[-4:]}, which is no seller's.")


def _seller(
    evidence: Evidence,
    seller: Seller,
    sales: list[tuple[Order, Item]],
    received_paise: int,
    turned_paise: int,
) -> Iterator[Breach]:
    earnings = [(item, earned_paise(order, item, evidence.home_state)) for order, item in sales]
    tds_paise = late_tds_paise(seller, [item for _, item in sales])
    due_paise = sum(paise for item, paise in earnings if item.is_delivered) - tds_paise
    held_paise = sum(paise for item, paise in earnings if not item.is_delivered)
    balance = evidence.seller_balances[seller.id]
    owed_paise = balance["payable_paise"] + balance["in_transit_paise"]
    if (received_paise + owed_paise, balance["held_paise"]) != (due_paise, held_paise):
        yield Breach(
            SELLERS,
            f"{seller.id} has earned {due_paise}, and {held_paise} on undelivered orders. It has received "
            f"{received_paise}, and Ekbaar says that it is owed {owed_paise}, with {balance['held_paise']} held.",
        )
    # A seller can be overpaid only by what was taken back after it was paid, or by a transfer that turned round.
    taken_back_paise = tds_paise + sum(
        item.price_paise for order, item in sales if item.refunds_paise or order.is_charged_back
    )
    if -owed_paise > taken_back_paise + turned_paise:
        yield Breach(SELLERS, f"{seller.id} has been paid {-owed_paise} too much.")
    has_case = any(
        seller.id in (case["subject"], case["ours"].get("seller_id")) for case in evidence.open_cases
    )
    if owed_paise >= _LEAST_PAYOUT_PAISE and not has_case:
        yield Breach(STUCK, f"{seller.id} is owed {owed_paise}, which no run has paid.")


def _payouts(evidence: Evidence) -> Iterator[Breach]:
    theirs = Counter((each["reference"], each["amount_paise"]) for each in evidence.books["payouts"])
    ours = Counter(
        (each["id"], each["amount_paise"]) for each in evidence.payouts if each["status"] == "PAID"
    )
    for reference, paise in theirs - ours:
        yield Breach(SELLERS, f"The bank paid {paise} on {reference}, which Ekbaar does not count as paid.")
    for reference, paise in ours - theirs:
        yield Breach(
            SELLERS, f"Ekbaar counts {paise} on {reference} as paid, and the seller does not have it."
        )


def _bank(evidence: Evidence, turned: list[Transfer]) -> Iterator[Breach]:
    rows = csv.reader(evidence.statement_csv.splitlines())
    column = next(row for row in rows if "Balance(INR)" in row).index("Balance(INR)")
    balances = [row[column] for row in rows if len(row) > column and row[column].strip()]
    bank_paise, ours_paise = int(Decimal(balances[-1]) * 100), evidence.ledger_paise["bank:main"]
    if bank_paise != ours_paise:
        yield Breach(BANK, f"The statement closes at {bank_paise}, and the ledger at {ours_paise}.")
    # No provider can be asked about a penny drop whose reply was lost, so only the statement shows its cost.
    unheard_drops = [
        case for case in evidence.open_cases if "validation" in case["theirs"].get("narration", "").lower()
    ]
    if suspense_paise := evidence.ledger_paise["suspense"] - sum(
        case["amount_paise"] for case in unheard_drops
    ):
        yield Breach(BANK, f"The ledger matches only with {suspense_paise} in suspense.")
    orders = {order.checkout_id: order for order in evidence.orders}
    contradicted = {("payout_contradicted", each.reference) for each in turned}
    for case in evidence.open_cases:
        is_earned = case["kind"] in _EARNED_CASES or (case["kind"], case["subject"]) in contradicted
        if not is_earned and case not in unheard_drops:
            detail = f"Case {case['kind']} is open, and nothing calls for it: {case['summary']}"
            yield Breach(STUCK, detail, orders.get(case["checkout_id"]))
