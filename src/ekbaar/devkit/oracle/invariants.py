"""The invariants of a finished run, each checked against the money that really moved."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from ekbaar.devkit.oracle.earnings import earned_paise, fees_paise, late_tds_paise, month_end_paise
from ekbaar.devkit.oracle.observations import Item, Observations, Order, Seller, Violation
from ekbaar.devkit.oracle.transfers import ACCOUNTS, OWED, STOPS, Transfer, check_transfers, transfers_of

BUYERS = "Each buyer paid, net, the price of what they kept, or nothing"
SELLERS = "Each seller received what its own arithmetic says"
SHOP = "The shop heard of each paid order, and heard nothing untrue"
BANK = "The bank balance matches to the paisa"
STUCK = "Nothing is stuck without a case"
DURABLE = "Everything that was acknowledged is still there"
INVARIANTS = (BUYERS, SELLERS, ACCOUNTS, OWED, STOPS, SHOP, BANK, STUCK, DURABLE)

# The only cases that a run's buyers, banks and aggregators can cause. Any other is a false alarm.
_EXPECTED_CASES = ("refund_failed", "refund_stuck", "payout_failed", "payout_stuck", "undelivered")
_MIN_PAYOUT_PAISE = 50_00


def check_invariants(observed: Observations) -> list[Violation]:
    sales = defaultdict[str, list[tuple[Order, Item]]](list)
    for order in observed.orders:
        for item in order.items if order.received("payment.succeeded") else []:
            sales[item.seller.id].append((order, item))
    transfers = transfers_of(observed)
    late_paid = [each for each in transfers if each.was_presumed_failed]
    return [
        *_check_buyers(observed),
        *(violation for order in observed.orders for violation in _check_order(observed, order)),
        *_check_sellers(observed, sales, late_paid),
        *check_transfers(observed, transfers, sales),
        *_check_payouts(observed),
        *_check_bank(observed, late_paid),
    ]


def _check_buyers(observed: Observations) -> Iterator[Violation]:
    net_paise = Counter[str]()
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
    observed: Observations, sales: dict[str, list[tuple[Order, Item]]], late_paid: list[Transfer]
) -> Iterator[Violation]:
    received_paise = Counter[str]()
    for payout in observed.books["payouts"]:
        received_paise[payout["account_number"]] += payout["amount_paise"]

    for seller in observed.sellers:
        numbers = [account.number for account in seller.accounts]
        its_paise = sum(received_paise.pop(number, 0) for number in numbers)
        late_paid_paise = sum(each.amount_paise for each in late_paid if each.account_number in numbers)
        yield from _check_seller(observed, seller, sales[seller.id], its_paise, late_paid_paise)
    for number, paise in received_paise.items():
        yield Violation(SELLERS, f"{paise} went to an account ending {number[-4:]}, which is no seller's.")


def _check_seller(
    observed: Observations,
    seller: Seller,
    sales: list[tuple[Order, Item]],
    received_paise: int,
    late_paid_paise: int,
) -> Iterator[Violation]:
    earnings = [(item, earned_paise(order, item, observed.home_state)) for order, item in sales]
    tds_paise = late_tds_paise(seller, [item for _, item in sales])
    due_paise = sum(paise for item, paise in earnings if item.is_delivered) - tds_paise
    true_up_paise = month_end_paise(observed, seller, sales)
    due_paise -= fees_paise(seller, observed.home_state) + true_up_paise
    held_paise = sum(paise for item, paise in earnings if not item.is_delivered)
    balance = observed.seller_balances[seller.id]
    owed_paise = balance["payable_paise"] + balance["reserved_paise"] + balance["in_transit_paise"]
    if (received_paise + owed_paise, balance["held_paise"]) != (due_paise, held_paise):
        yield Violation(
            SELLERS,
            f"{seller.id} has earned {due_paise}, and {held_paise} on undelivered orders. It has received "
            f"{received_paise}, and Ekbaar says that it is owed {owed_paise}, with {balance['held_paise']} held.",
        )
    # A seller can be overpaid only by what was taken back after it was paid, or by a failed transfer being paid.
    taken_back_paise = tds_paise + sum(
        item.price_paise for order, item in sales if item.refunds_paise or order.is_charged_back
    )
    taken_back_paise += fees_paise(seller, observed.home_state) + max(true_up_paise, 0)
    if -owed_paise > taken_back_paise + late_paid_paise:
        yield Violation(SELLERS, f"{seller.id} has been paid {-owed_paise} too much.")
    has_case = any(
        seller.id in (case["subject"], case["ours"].get("seller_id")) for case in observed.open_cases
    )
    if (balance["in_transit_paise"] or balance["payable_paise"] >= _MIN_PAYOUT_PAISE) and not has_case:
        yield Violation(STUCK, f"{seller.id} is owed {owed_paise}, which no run has paid.")


def _check_payouts(observed: Observations) -> Iterator[Violation]:
    for payout in (each for each in observed.payouts if each["run_id"]):
        lines = observed.payout_lines[payout["id"]]
        if sum(line["amount_paise"] for line in lines) != payout["amount_paise"]:
            yield Violation(SELLERS, f"The lines of {payout['id']} do not add up to it.")
    theirs = Counter((each["reference"], each["amount_paise"]) for each in observed.books["payouts"])
    ours = Counter(
        (each["id"], each["amount_paise"]) for each in observed.payouts if each["status"] == "PAID"
    )
    for reference, paise in theirs - ours:
        yield Violation(
            SELLERS, f"The bank paid {paise} on {reference}, which Ekbaar does not count as paid."
        )
    for reference, paise in ours - theirs:
        yield Violation(
            SELLERS, f"Ekbaar counts {paise} on {reference} as paid, and the seller does not have it."
        )


def _check_bank(observed: Observations, late_paid: list[Transfer]) -> Iterator[Violation]:
    rows = csv.reader(observed.statement_csv.splitlines())
    column = next(row for row in rows if "Balance(INR)" in row).index("Balance(INR)")
    balances = [row[column] for row in rows if len(row) > column and row[column].strip()]
    bank_paise, ours_paise = int(Decimal(balances[-1]) * 100), observed.ledger_paise["bank:main"]
    if bank_paise != ours_paise:
        yield Violation(BANK, f"The statement closes at {bank_paise}, and the ledger at {ours_paise}.")
    # No provider can be asked about a penny drop whose reply was lost, so only the statement shows its cost.
    unrecorded_drops = [
        case for case in observed.open_cases if "validation" in case["theirs"].get("narration", "").lower()
    ]
    if suspense_paise := observed.ledger_paise["suspense"] - sum(
        case["amount_paise"] for case in unrecorded_drops
    ):
        yield Violation(BANK, f"The ledger matches only with {suspense_paise} in suspense.")
    orders = {order.checkout_id: order for order in observed.orders}
    explained = {("payout_contradicted", each.reference) for each in late_paid}
    explained |= {
        ("seller_in_debt", seller_id)
        for seller_id, balance in observed.seller_balances.items()
        if balance["payable_paise"] < 0
    }
    for case in observed.open_cases:
        is_expected = case["kind"] in _EXPECTED_CASES or (case["kind"], case["subject"]) in explained
        if not is_expected and case not in unrecorded_drops:
            detail = f"Case {case['kind']} is open, and nothing calls for it: {case['summary']}"
            yield Violation(STUCK, detail, orders.get(case["checkout_id"]))
