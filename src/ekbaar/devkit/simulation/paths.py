"""Counts the paths that a run reached, from what Ekbaar and the sandbox recorded."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date

from ekbaar.devkit.oracle.observations import Observations
from ekbaar.devkit.oracle.sales import financial_year
from ekbaar.devkit.simulation.incidents import Incident
from ekbaar.devkit.simulation.marketplace import CLOSING_NOTE

# Actions of the workload's that are counted only once they have taken effect.
_RARE_ACTIONS = (
    *Incident,
    "a payout is cancelled",
    "a bank returns a payout",
    "a fee is reversed",
    "an operator refunds as goodwill",
    "the buyer is sent to the aggregator's page for UPI",
    "a bank file is uploaded twice",
    "a bank file is given up",
    "an import is withdrawn",
    "a wrong statement shows a payout as returned",
    "the database is restored",
    "a lost refund is asked for again",
    "a lost bank file is recovered",
)


def rare_paths(observed: Observations, actions: Mapping[str, int]) -> dict[str, int]:
    """The same names for every run, so that a path which no run reaches is seen."""
    paid = [each for each in observed.payouts if each["status"] == "PAID"]
    lines = [line for each in paid for line in observed.payout_lines[each["id"]]]
    orders = [each for each in observed.orders if each.received("payment.succeeded")]
    items = [item for order in orders for item in order.items]
    weekly = {each.id for each in observed.sellers if each.terms.weekdays}
    notes = [each for each in observed.invoices if each["kind"] == "credit_note"]

    def year_of(month: str) -> int:
        return financial_year(date.fromisoformat(f"{month}-01"))

    def true_ups(kind: str, words: str = "") -> int:
        return sum(
            each["kind"] == kind and each["description"].startswith(f"{kind.upper()}: {words}")
            for each in lines
        )

    return {str(name): actions.get(name, 0) for name in _RARE_ACTIONS} | {
        "a coupon is spread over a cart": sum(bool(each.coupon_paise) for each in orders),
        "store credit pays for a whole cart": sum(not each.due_paise for each in orders),
        "a refund goes back partly as store credit": sum(
            any(each.credit_returned_paise.values()) for each in orders
        ),
        "a line bears its own commission": sum(each.commission_paise is not None for each in items),
        "an exempt line is sold": sum(bool(each.exempt_paise) for each in items),
        **{
            f"a line of {kind} is sold": sum(each.supply == kind for each in items)
            for kind in ("shipping", "delivery", "operator_taxed")
        },
        "a sale is charged back": sum(each.is_charged_back for each in orders),
        **{
            f"a payout by {name}": sum(each["provider"] == name for each in paid)
            for name in ("razorpay", "cashfree", "bank_file")
        },
        "a payout by hand": sum(each["approval_id"] in observed.granted_paise for each in paid),
        "a refund by transfer": sum(bool(each["refund_id"]) for each in paid),
        "a payout is found again after a restore": sum(
            not (each["run_id"] or each["approval_id"]) for each in paid
        ),
        "a bank rejects a line of a file": sum(each["status"] == "rejected" for each in observed.transfers),
        "a payout on a seller's own day": sum(each["seller_id"] in weekly for each in paid),
        **{
            f"a run leaves a seller out as {why}": sum(
                why in each["left_out"] for each in observed.payout_runs
            )
            for why in ("not_its_day", "under_minimum")
        },
        "a large run is approved": sum(bool(each["approval_id"]) for each in observed.payout_runs),
        "a payout keeps a reserve": sum(each["kind"] == "reserve" for each in lines),
        "a payout takes a fee": sum(each["kind"] == "fee" for each in lines),
        "the rate of TDS changes": len(observed.tds_changes_bps),
        "TDS is caught up": true_ups("tds", "year to date"),
        "TDS is kept for set-off": true_ups("tds", "return kept"),
        "TCS is trued up": true_ups("tcs"),
        "GST is trued up": true_ups("gst"),
        "an invoice": len(observed.invoices) - len(notes),
        "a credit note": len(notes),
        "a credit note for the year before": sum(
            year_of(each["credits"][0]["month"]) < year_of(each["month"]) for each in notes if each["credits"]
        ),
    }


def other_paths(observed: Observations) -> dict[str, int]:
    return dict(sorted(Counter(_paths(observed)).items()))


def _paths(observed: Observations) -> Iterator[str]:
    for checkout in observed.checkouts.values():
        for payment in checkout["payments"]:
            before = "CREATED"
            for step in payment["history"]:
                if step["status"] not in (before, "PENDING"):
                    yield f"payment {before} to {step['status']}, by {step['cause']}"
                before = step["status"]
            if payment["surplus_reason"]:
                yield f"surplus money: {payment['surplus_reason']}"
            if payment["replaced_by"]:
                yield "failover to the other aggregator"
            yield from ("refund sent again after failing" for each in payment["refunds"] if each["tries"] > 1)
            yield from (f"dispute {each['status']}" for each in payment["disputes"])
    yield from (f"payout {each['status']}: {each['reason']}" for each in observed.payouts if each["reason"])
    for case in (each for each in observed.cases if each["status"] == "closed"):
        yield f"case {case['kind']}, closed by {'a person' if case['resolution'] == CLOSING_NOTE else 'itself'}"
    yield from (f"case {case['kind']}, left for a person" for case in observed.open_cases)
