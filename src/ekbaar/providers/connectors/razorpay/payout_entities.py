"""RazorpayX's payouts, validations and balances, and their translation into updates."""

from collections.abc import Sequence
from typing import Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from ekbaar.providers.interface.payouts import (
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
)
from ekbaar.providers.toolkit.fields import Id, Paise, code, id_text, pick, text, unix_time, unknown_status

_STATES = {
    "pending": PayoutState.PENDING,  # awaiting approval on the dashboard
    "queued": PayoutState.PENDING,  # goes out by itself once the payee's bank is back
    "scheduled": PayoutState.PENDING,
    "processing": PayoutState.PENDING,
    "processed": PayoutState.PAID,
    # Our account may still be debited, until `reversed` follows. The payee gets nothing either way.
    "failed": PayoutState.FAILED,
    "reversed": PayoutState.FAILED,
    "cancelled": PayoutState.FAILED,
    "rejected": PayoutState.FAILED,
}
_FAULTS = {
    "bank_account_closed": PayoutFault.ACCOUNT,
    "bank_account_frozen": PayoutFault.ACCOUNT,
    "bank_account_invalid": PayoutFault.ACCOUNT,
    "beneficiary_account_dormant": PayoutFault.ACCOUNT,
    "beneficiary_account_invalid": PayoutFault.ACCOUNT,
    "invalid_beneficiary": PayoutFault.ACCOUNT,
    "invalid_ifsc_code": PayoutFault.ACCOUNT,
    "imps_not_allowed": PayoutFault.RAIL,
    "insufficient_funds": PayoutFault.BALANCE,
    "low_balance": PayoutFault.BALANCE,
}
_PENNY_DROP_STATES = {
    "active": PennyDropState.VALID,
    "valid": PennyDropState.VALID,
    "invalid": PennyDropState.INVALID,
}
_PRECEDENCE = (PayoutState.PAID, PayoutState.PENDING, PayoutState.FAILED)


class Balance(Struct, frozen=True):
    account_number: object = None
    account_type: object = None
    available_amount: object = None


class Payout(Struct, frozen=True):
    id: Id
    amount: Paise
    currency: Literal["INR"]
    status: object
    purpose: object = None
    reference_id: object = UNSET
    fund_account_id: object = None
    created_at: object = None
    utr: object = None
    fees: Paise | None = None  # with the tax inside
    tax: Paise | None = None
    fee_type: object = None
    status_details: object = None

    @property
    def collects_fees(self) -> bool:
        """RazorpayX takes a current account's fees by making a payout to itself."""
        return self.purpose == "rzp_fees"

    def to_update(self) -> PayoutUpdate:
        status = text(self.status) or ""
        update = PayoutUpdate(
            id=id_text(self.id),
            reference=text(self.reference_id),
            state=_STATES.get(status, PayoutState.PENDING),
            amount_paise=self.amount,
            payee_id=text(self.fund_account_id),
            created_at=unix_time(self.created_at),
            utr=text(self.utr),
            unknown_statuses=() if status in _STATES else (unknown_status("payout", self.id, self.status),),
        )
        if update.state is not PayoutState.FAILED:
            if self.fees is None or (self.fees and self.tax is None):
                return replace(update, fee_paise=None, fee_gst_paise=None)
            gst_paise = min(self.tax or 0, self.fees)
            return replace(update, fee_paise=self.fees - gst_paise, fee_gst_paise=gst_paise)
        # The entity goes on showing fees that have been given back. `failed` and `reversed` can come in
        # either order, so neither may claim them.
        reason = code(pick(self.status_details, "reason")) or status
        fault = _FAULTS.get(reason, PayoutFault.OTHER)
        return replace(update, is_return=status == "reversed", fault=fault, failure_reason=reason)


class Validation(Struct, frozen=True):
    id: Id
    status: object
    utr: object = None
    # The samples use the first name and the field list the second.
    results: object = None
    validation_results: object = None
    status_details: object = None

    def to_update(self) -> PennyDropUpdate:
        update = PennyDropUpdate(id=id_text(self.id), state=PennyDropState.PENDING, utr=text(self.utr))
        if self.status not in ("completed", "failed"):
            return update
        results = self.results or self.validation_results
        account_status = code(pick(results, "account_status")) if self.status == "completed" else None
        state = _PENNY_DROP_STATES.get(account_status or "", PennyDropState.NO_VERDICT)
        if state is PennyDropState.VALID:
            return replace(update, state=state, name_at_bank=text(pick(results, "registered_name")))
        reason = code(pick(self.status_details, "reason")) or account_status or "failed"
        return replace(update, state=state, reason=reason)


def payout_update(payouts: Sequence[Payout]) -> PayoutUpdate | None:
    """A reference is not unique at RazorpayX. Of several payouts, one that failed must not hide the rest."""
    updates = sorted((each.to_update() for each in payouts), key=lambda r: _PRECEDENCE.index(r.state))
    if not updates:
        return None
    others = (f"payout {each.id} has the same reference, and is {each.state}" for each in updates[1:])
    return replace(updates[0], unknown_statuses=(*updates[0].unknown_statuses, *others))
