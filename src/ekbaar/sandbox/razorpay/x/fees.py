"""A current account's fees, which RazorpayX collects once a day by a payout to itself."""

from datetime import datetime, timedelta

from ekbaar.core.clock import day_of, start_of_day
from ekbaar.sandbox.rails import Payee, Transfer
from ekbaar.sandbox.razorpay.state import NAME
from ekbaar.sandbox.razorpay.x.payouts import emit_status
from ekbaar.sandbox.razorpay.x.state import SOURCE, PayoutDetails, State

_COLLECTS_AT = timedelta(hours=2)  # into the day. RazorpayX does not say when
_ITSELF = Payee("fa_sandboxFees0001", "RazorpayX", "926020000000999", "UTIB0000001")


def next_due(state: State) -> datetime | None:
    """Fees that were given back are set against later ones."""
    total_paise = 0
    for day, paise in state.shared.rails.uncollected_fees(NAME):
        if (total_paise := total_paise + paise) > 0:
            return start_of_day(day + timedelta(days=1)) + _COLLECTS_AT
    return None


def collect(state: State) -> int:
    rails, now, due_at = state.shared.rails, state.shared.runtime.now(), next_due(state)
    if due_at is None or due_at > now:
        return 0
    payout_id = state.new_id("pout")
    transfer = Transfer(
        id=payout_id,
        source=SOURCE,
        reference=payout_id,
        payee=_ITSELF,
        amount_paise=0,
        rail="IMPS",
        narration="RZP FEES",
        created_at=now,
        updated_at=now,
    )
    if rails.collect_fees(transfer, before=day_of(now)):
        state.payout_details.put(payout_id, PayoutDetails("rzp_fees", None, {}))
        emit_status(state, transfer)
    return 1
