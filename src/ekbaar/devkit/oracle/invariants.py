"""The invariants of a finished run, each checked against the money that really moved."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from ekbaar.devkit.oracle.cases import CASES, check_cases, is_penny_drop
from ekbaar.devkit.oracle.observations import Json, Observations, Order, Seller, Violation
from ekbaar.devkit.oracle.payout_lines import LINES, check_lines
from ekbaar.devkit.oracle.sales import Sale, sales_of
from ekbaar.devkit.oracle.seller_books import SellerBooks
from ekbaar.devkit.oracle.tax import INVOICES, TAX, check_invoices, check_ledger
from ekbaar.devkit.oracle.terms import TERMS, check_terms
from ekbaar.devkit.oracle.transfers import (
    ACCOUNTS,
    OWED,
    STOPS,
    Transfer,
    check_transfers,
    payout_ids,
    transfers_of,
)

BUYERS = "Each buyer paid, net, the price of what they kept, or nothing"
SELLERS = "Each seller received what its own arithmetic says"
SHOP = "The shop heard of each paid order, and heard nothing untrue"
BANK = "The bank balance matches to the paisa"
STUCK = "Nothing is stuck without a case"
DURABLE = "Everything that was acknowledged is still there"
INVARIANTS = (
    BUYERS,
    SELLERS,
    ACCOUNTS,
    OWED,
    STOPS,
    TERMS,
    LINES,
    TAX,
    INVOICES,
    SHOP,
    BANK,
    STUCK,
    CASES,
    DURABLE,
)

# An aggregator refunds no less, so a refund's split between money and store credit may be moved by this much.
_MIN_REFUND_PAISE = 1_00


def check_invariants(observed: Observations) -> list[Violation]:
    paid = [order for order in observed.orders if order.received("payment.succeeded")]
    sales = [sale for order in paid for sale in sales_of(observed, order)]
    sales_by_seller = defaultdict[Seller | None, list[Sale]](list)
    for sale in sales:
        sales_by_seller[sale.seller].append(sale)
    sellers = [SellerBooks(observed, seller, sales_by_seller[seller]) for seller in observed.sellers]
    transfers = transfers_of(observed)
    return [
        *_check_buyers(observed),
        *(violation for order in observed.orders for violation in _check_order(observed, order)),
        *(violation for order in paid for violation in _check_shares(order)),
        *_check_sellers(observed, sellers, transfers),
        *check_transfers(observed, transfers, sellers),
        *_check_payouts(observed, transfers),
        *check_ledger(observed, sales, sellers),
        *check_invoices(observed, sellers),
        *_check_bank(observed),
        *check_cases(observed, transfers, sellers),
    ]


def _check_buyers(observed: Observations) -> Iterator[Violation]:
    net_paise, received_paise = Counter[str](), _received_paise(observed)
    for book, sign in (("charges", 1), ("refunds", -1), ("chargebacks", -1)):
        for entry in observed.books[book]:
            net_paise[entry["reference"]] += sign * entry["amount_paise"]
    with_case = {case["subject"] for case in observed.open_cases}

    for order in observed.orders:
        payments = observed.checkouts.get(order.checkout_id, {}).get("payments", [])
        unpaid = [
            each for payment in payments for each in payment["refunds"] if each["status"] != "SUCCEEDED"
        ]
        for refund in unpaid:
            if refund["id"] not in with_case:
                yield Violation(STUCK, f"Refund {refund['id']} is {refund['status']}.", order)
        paid_paise = sum(net_paise.pop(reference, 0) for reference in order.references)
        paid_paise -= sum(received_paise[number] for number in order.accounts)
        is_kept = order.received("payment.succeeded") and not order.is_charged_back
        price_paise = max(order.total_paise - order.refunded_paise, 0) if is_kept else 0
        paid_paise += order.credit_kept_paise if is_kept else 0
        unpaid_paise = sum(refund["amount_paise"] - refund["store_credit_paise"] for refund in unpaid)
        if paid_paise - unpaid_paise != price_paise or order.credit_kept_paise < 0:
            yield Violation(
                BUYERS, f"{order.id}'s buyer paid {paid_paise} for goods worth {price_paise}.", order
            )
    for reference, paise in net_paise.items():
        yield Violation(BUYERS, f"{paise} moved on {reference}, which no buyer was given.")


def _check_shares(order: Order) -> Iterator[Violation]:
    """How Ekbaar divided a coupon among the lines, and the refunds between money and store credit."""
    if order.coupon_paise:
        part = Fraction(order.coupon_paise, order.total_paise + order.coupon_paise)
        shares = [item.discount_paise for item in order.items]
        if sum(shares) != order.coupon_paise or any(
            abs(item.discount_paise - item.price_paise * part) >= 1 for item in order.items
        ):
            yield Violation(
                BUYERS, f"{order.id}'s coupon of {order.coupon_paise} was spread as {shares}.", order
            )
    returned_paise = order.store_credit_paise - order.credit_kept_paise
    due_paise = order.refunded_paise * order.store_credit_paise // order.total_paise
    if abs(returned_paise - due_paise) > _MIN_REFUND_PAISE * len(order.refund_ids):
        yield Violation(
            BUYERS, f"{order.id}'s buyer got {returned_paise} as store credit, for {due_paise}.", order
        )


def _check_order(observed: Observations, order: Order) -> Iterator[Violation]:
    if (checkout := observed.checkouts.get(order.checkout_id)) is None:
        yield Violation(DURABLE, f"{order.id}'s checkout is gone.", order)
        return
    payments = checkout["payments"]
    known = {each["id"] for payment in payments for each in (payment, *payment["refunds"])}
    known |= {each["id"] for each in checkout["seller_orders"] if each["delivered_at"]}
    delivered = {item.id for item in order.items if item.is_delivered}
    for lost in sorted((order.references | order.refund_ids | delivered) - known):
        yield Violation(DURABLE, f"{lost} is gone.", order)

    notified = len(order.received("payment.succeeded"))
    if notified != (checkout["status"] == "PAID"):
        yield Violation(
            SHOP, f"{order.id} is {checkout['status']}, and the shop was told so {notified} times.", order
        )
    if checkout["status"] == "EXPIRED" and not order.received("checkout.expired"):
        yield Violation(SHOP, f"{order.id} expired, and the shop was never told.", order)
    for payment in order.received("payment.failed"):
        if payment["id"] not in order.declined:
            yield Violation(
                SHOP, f"The shop heard that {payment['id']} failed, and no bank had refused it.", order
            )

    if checkout["status"] == "OPEN" or any(payment["status"] == "CREATED" for payment in payments):
        yield Violation(STUCK, f"{order.id} is still being paid for.", order)


def _check_sellers(
    observed: Observations, sellers: Sequence[SellerBooks], transfers: Sequence[Transfer]
) -> Iterator[Violation]:
    received_paise, unmeant_paise = _received_paise(observed), Counter[str]()
    for transfer in transfers:
        unmeant_paise[transfer.account_number] += transfer.amount_paise * (
            transfer.was_presumed_failed or transfer.is_repeat
        )
    repeated, payouts = (
        {each.reference for each in transfers if each.is_repeat},
        defaultdict[str, list[Json]](list),
    )
    for payout in reversed(observed.payouts):
        payouts[payout["seller_id"]].append(payout)

    for books in sellers:
        numbers = [account.number for account in books.seller.accounts]
        yield from _check_seller(
            books, sum(received_paise[each] for each in numbers), sum(unmeant_paise[each] for each in numbers)
        )
        yield from check_terms(books, payouts[books.seller.id])
        yield from check_lines(books, payouts[books.seller.id], repeated)


def _check_seller(books: SellerBooks, received_paise: int, unmeant_paise: int) -> Iterator[Violation]:
    """`unmeant_paise` is what a bank paid after failing it, or paid twice."""
    observed, seller = books.observed, books.seller
    due_paise = sum(sale.earned_paise for sale in books.sales if sale.item.is_delivered)
    due_paise -= books.fees.total() + books.true_ups.total()
    held_paise = sum(sale.earned_paise for sale in books.sales if not sale.item.is_delivered)
    balance = observed.seller_balances[seller.id]
    owed_paise = balance["payable_paise"] + balance["reserved_paise"] + balance["in_transit_paise"]
    if (
        due_paise - received_paise - owed_paise not in books.late_tds_paise
        or balance["held_paise"] != held_paise
    ):
        yield Violation(
            SELLERS,
            f"{seller.id} has earned {due_paise - books.late_tds_paise[-1]}, and {held_paise} on undelivered orders. "
            f"It has received {received_paise}, and Ekbaar says that it is owed {owed_paise}, with "
            f"{balance['held_paise']} held.",
        )
    # A seller can be overpaid only by what was taken back after it was paid, or by a bank's mistake.
    taken_back_paise = books.late_tds_paise[-1] + books.fees.total() + max(books.true_ups.total(), 0)
    taken_back_paise += sum(
        sale.item.price_paise for sale in books.sales if sale.item.refunds_paise or sale.order.is_charged_back
    )
    if -owed_paise > taken_back_paise + unmeant_paise:
        yield Violation(SELLERS, f"{seller.id} has been paid {-owed_paise} too much.")
    has_case = any(
        seller.id in (case["subject"], case["ours"].get("seller_id")) for case in observed.open_cases
    )
    is_its_day = observed.is_swept or not seller.terms.weekdays
    is_overdue = is_its_day and balance["payable_paise"] >= seller.terms.minimum_paise
    if (balance["in_transit_paise"] or is_overdue) and not has_case:
        yield Violation(STUCK, f"{seller.id} is owed {owed_paise}, which no run has paid.")


def _check_payouts(observed: Observations, transfers: Sequence[Transfer]) -> Iterator[Violation]:
    ids = payout_ids(observed)
    theirs = Counter(
        (ids.get(each["reference"]) or each["reference"], each["amount_paise"])
        for each in observed.books["payouts"]
    )
    ours = Counter(
        (each["id"], each["amount_paise"]) for each in observed.payouts if each["status"] == "PAID"
    )
    repeats = Counter((each.reference, each.amount_paise) for each in transfers if each.is_repeat)
    for reference, paise in theirs - ours - repeats:
        yield Violation(
            SELLERS, f"The bank paid {paise} on {reference}, which Ekbaar does not count as paid."
        )
    for reference, paise in ours - theirs:
        yield Violation(
            SELLERS, f"Ekbaar counts {paise} on {reference} as paid, and the seller does not have it."
        )


def _check_bank(observed: Observations) -> Iterator[Violation]:
    for account, statement in observed.statements_csv.items():
        rows = csv.reader(statement.splitlines())
        column = next(row for row in rows if "Balance(INR)" in row).index("Balance(INR)")
        balances = ["0", *(row[column] for row in rows if len(row) > column and row[column].strip())]
        bank_paise, ours_paise = (
            int(Decimal(balances[-1]) * 100),
            observed.ledger_paise.get(f"bank:{account}", 0),
        )
        if bank_paise != ours_paise:
            yield Violation(
                BANK, f"{account}'s statement closes at {bank_paise}, and the ledger at {ours_paise}."
            )
    drops_paise = sum(case["amount_paise"] for case in observed.open_cases if is_penny_drop(case))
    if suspense_paise := observed.ledger_paise.get("suspense", 0) - drops_paise:
        yield Violation(BANK, f"The ledger matches only with {suspense_paise} in suspense.")


def _received_paise(observed: Observations) -> Counter[str]:
    """By account number."""
    received_paise = Counter[str]()
    for payout in observed.books["payouts"]:
        received_paise[payout["account_number"]] += payout["amount_paise"]
    return received_paise
