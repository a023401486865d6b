"""Cashfree's beneficiaries, transfers and verifications, and their translation into updates."""

from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.money import paise_from_rupees
from ekbaar.providers.interface.payouts import (
    PayoutFault,
    PayoutState,
    PayoutUpdate,
    PennyDropState,
    PennyDropUpdate,
)
from ekbaar.providers.toolkit.fields import Id, code, id_text, iso_time, pick, text, unknown_status

_STATES = {
    "RECEIVED": PayoutState.PENDING,
    "APPROVAL_PENDING": PayoutState.PENDING,
    "VALIDATION_PENDING": PayoutState.PENDING,
    "QUEUED": PayoutState.PENDING,
    "PENDING": PayoutState.PENDING,
    "SUCCESS": PayoutState.PAID,
    "FAILED": PayoutState.FAILED,
    "REJECTED": PayoutState.FAILED,
    "MANUALLY_REJECTED": PayoutState.FAILED,
    "REVERSED": PayoutState.FAILED,
}
_FAULTS = {
    "account_blocked": PayoutFault.ACCOUNT,
    "bank_account_invalid": PayoutFault.ACCOUNT,
    "bank_ifsc_invalid": PayoutFault.ACCOUNT,
    "bene_blacklisted": PayoutFault.ACCOUNT,
    "bene_name_differs": PayoutFault.ACCOUNT,
    "bene_not_exist": PayoutFault.ACCOUNT,
    "invalid_account_fail": PayoutFault.ACCOUNT,
    "invalid_bene_account_or_ifsc": PayoutFault.ACCOUNT,
    "invalid_ifsc_fail": PayoutFault.ACCOUNT,
    "nre_account_fail": PayoutFault.ACCOUNT,
    "imps_mode_fail": PayoutFault.RAIL,
    "insufficient_balance": PayoutFault.BALANCE,
}
_PENNY_DROP_STATES = {"VALID": PennyDropState.VALID, "INVALID": PennyDropState.INVALID}


class Beneficiary(Struct, frozen=True):
    beneficiary_id: Id
    beneficiary_status: object = None

    @property
    def can_be_paid(self) -> bool:
        return self.beneficiary_status not in ("INVALID", "CANCELLED", "FAILED", "DELETED")


class TransferStatus(Struct, frozen=True):
    """All that is sure to be in the reply to a repeated transfer."""

    status_code: object = None

    @property
    def is_duplicate(self) -> bool:
        """The repeat was rejected, which says nothing about the first transfer."""
        return self.status_code == "DUPLICATE_TRANSFER"


class Transfer(TransferStatus, frozen=True, kw_only=True):
    transfer_id: Id
    transfer_amount: Decimal
    status: object
    cf_transfer_id: object = None
    transfer_utr: object = None
    beneficiary_details: object = None
    added_on: object = None
    transfer_service_charge: Decimal | None = None  # without the tax
    transfer_service_tax: Decimal | None = None

    def __post_init__(self) -> None:
        self.to_update()  # a fraction of a paisa is unreadable

    def to_update(self) -> PayoutUpdate:
        status = text(self.status_code if self.is_duplicate else self.status) or ""
        update = PayoutUpdate(
            id=text(self.cf_transfer_id),
            reference=id_text(self.transfer_id),
            state=_STATES.get(status, PayoutState.PENDING),
            amount_paise=paise_from_rupees(self.transfer_amount),
            payee_id=text(pick(self.beneficiary_details, "beneficiary_id")),
            created_at=iso_time(self.added_on),
            utr=text(self.transfer_utr),
            unknown_statuses=()
            if status in _STATES
            else (unknown_status("transfer", self.transfer_id, status),),
        )
        if update.state is not PayoutState.FAILED:
            # Some messages leave the charges out, even of a transfer that has been charged for.
            fee_paise, gst_paise = (
                None if rupees is None else paise_from_rupees(rupees)
                for rupees in (self.transfer_service_charge, self.transfer_service_tax)
            )
            return replace(update, fee_paise=fee_paise, fee_gst_paise=gst_paise)
        reason = code(self.status_code) or status.lower()
        fault = _FAULTS.get(reason, PayoutFault.OTHER)
        return replace(update, is_return=status == "REVERSED", fault=fault, failure_reason=reason)


class Verification(Struct, frozen=True):
    account_status: object
    reference_id: object = None
    account_status_code: object = None
    name_at_bank: object = None
    utr: object = None

    def to_update(self) -> PennyDropUpdate:
        state = _PENNY_DROP_STATES.get(text(self.account_status) or "", PennyDropState.NO_VERDICT)
        update = PennyDropUpdate(id=text(self.reference_id), state=state, utr=text(self.utr))
        if state is PennyDropState.VALID:
            return replace(update, name_at_bank=text(self.name_at_bank))
        return replace(update, reason=code(self.account_status_code) or code(self.account_status))
