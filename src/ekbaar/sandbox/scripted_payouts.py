"""Scripted actions on payouts: what a control route makes a payee's bank or a payout provider do."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ekbaar.sandbox.scripted_payments import Reason, ScriptedAction, ShortText

PayoutOutcome = Literal["success", "pending", "failure"]


class PayoutMode(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    outcome: PayoutOutcome = "success"
    reason: ShortText = Reason.BANK_DOWN
    times: Annotated[int, Meta(gt=0)] | None = None


class SettlePayout(ScriptedAction, frozen=True, kw_only=True):
    outcome: Literal["success", "failure"]
    reason: ShortText = Reason.BANK_DOWN
    debited: bool = False  # it fails, and yet the merchant's money has left and is not back


class ReturnPayout(ScriptedAction, frozen=True):
    reason: ShortText = Reason.ACCOUNT_CLOSED


class PayeeAccount(Struct, frozen=True, forbid_unknown_fields=True):
    """How the payee's bank answers for this account."""

    account_number: ShortText
    name_at_bank: Annotated[str, Meta(max_length=200)] | None = None  # empty: the bank gives no name
    status: Literal["valid", "invalid", "no_verdict", "no_imps"] = "valid"
    slow: bool = False  # where a penny drop can answer later, it does
    checks_name: bool = False  # it refuses money that is addressed to another name than `name_at_bank`


class Funds(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    amount_paise: Annotated[int, Meta(ge=0, le=10**15)]
