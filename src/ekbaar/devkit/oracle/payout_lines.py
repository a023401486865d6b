"""Checks what Ekbaar tells each seller that its payouts are made of, by the rules in docs/payouts.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ekbaar.devkit.oracle.observations import Json, Observations, Violation
from ekbaar.devkit.oracle.sales import by_line_kind
from ekbaar.devkit.oracle.seller_books import SellerBooks
from ekbaar.devkit.oracle.terms import reserve_paise

LINES = "A seller's payouts list each sale, refund, fee and tax once, at the amount that the rules give"

# Each kind of line, for each line of a cart or for none.
_Listing = defaultdict[str | None, Counter[str]]


def check_lines(books: SellerBooks, payouts: Sequence[Json], repeated: set[str]) -> Iterator[Violation]:
    """`repeated` are the payouts that a bank paid twice."""
    observed = books.observed
    for payout in payouts:
        if (
            sum(line["amount_paise"] for line in observed.payout_lines[payout["id"]])
            != payout["amount_paise"]
        ):
            yield Violation(LINES, f"The lines of {payout['id']} do not add up to it.")
    if (
        not observed.is_swept
    ):  # Otherwise nothing says which payout should have a sale's lines, if any has yet.
        return
    listed: _Listing = defaultdict(Counter)
    for payout in payouts:
        if payout["status"] in ("PAID", "PENDING"):
            _add(listed, observed, payout["id"], 1, repeated)

    for sale in (each for each in books.sales if each.item.is_delivered):
        found, due = listed.pop(sale.item.id, Counter()), sale.lines()
        due["chargeback"] = -sale.charged_back_paise
        # One that was wholly taken back may never have been released, or was held first.
        if found != due and (found.total() or due.total()):
            yield Violation(
                LINES, f"{sale.item.id} is listed as {_show(found)}, for {_show(due)}.", sale.order
            )

    found, due = listed.pop(None, Counter()), by_line_kind(books.true_ups)
    due.update(by_line_kind(books.fees))
    due["fee"] = -sum(each.amount_paise for each in books.seller.fees if not each.reversed_at)
    due["tds"], due["reserve"] = -books.late_tds_paise[-1], -reserve_paise(books)
    if found != due:
        yield Violation(LINES, f"Beside its sales, {books.seller.id} has {_show(found)}, for {_show(due)}.")
    for item_id, found in listed.items():
        yield Violation(
            LINES, f"{books.seller.id} has {_show(found)} for {item_id}, which it has not delivered."
        )


def _add(listed: _Listing, observed: Observations, payout_id: str, sign: int, repeated: set[str]) -> None:
    for line in observed.payout_lines[payout_id]:
        if line["kind"] == "payout":
            # One that failed had its lines listed again, and this says that it was paid after all.
            if line["cause_id"] not in repeated:
                _add(listed, observed, line["cause_id"], -sign, repeated)
        elif line["kind"] != "balance":
            # Money that is kept back from a disputed sale is one amount, whether a hold or the dispute keeps it.
            kind = "chargeback" if line["kind"] == "hold" else line["kind"]
            listed[line["seller_order_id"]][kind] += sign * line["amount_paise"]


def _show(lines: Counter[str]) -> dict[str, int]:
    return {kind: paise for kind, paise in sorted(lines.items()) if paise}
