"""One request type for each action that takes a maker and a checker. `kind` tells them apart."""

from datetime import date
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from ekbaar.backoffice.recon.matching_bank.bank_rules import RuleAccount
from ekbaar.backoffice.recon.statements.model import Direction
from ekbaar.core.fields import (
    AccountNumber,
    Ifsc,
    Month,
    Name,
    Note,
    OurId,
    PaiseOrZero,
    Request,
    SellerId,
    StateCode,
    Utr,
    matching,
)
from ekbaar.payments.requests import MAX_SELLER_ORDERS, AssignRequest, BorneBy, RefundLines
from ekbaar.sellers.records import SellerRequest
from ekbaar.sellers.terms import PayoutTermsRequest
from ekbaar.tax.deposits import BsrCode, ChallanNumber
from ekbaar.tax.rates import RateName, RateValue

# Ten thousand crore rupees: a month's tax or a day's payouts, for the largest marketplace.
_MAX_BULK_PAISE = 10**13

BulkPaise = Annotated[int, Meta(gt=0, le=_MAX_BULK_PAISE)]
BulkPaiseOrZero = Annotated[int, Meta(ge=0, le=_MAX_BULK_PAISE)]
Account = Annotated[
    str, matching(r"[a-z_]{1,40}(:[A-Za-z0-9_.-]{1,64})?", "A ledger account, such as suspense.")
]
OurBank = Annotated[str, matching(r"[a-z][a-z0-9_]{0,30}", "A name from the bank_accounts setting.")]


class Action(Request, tag_field="kind", kw_only=True):
    reason: Note


class ManualPayout(Action, tag="payout"):
    seller_id: SellerId
    amount_paise: BulkPaise


class GiveUpPayout(Action, tag="give_up_payout"):
    payout_id: OurId


class LargeRun(Action, tag="large_run"):
    run_id: OurId


class ResumePayouts(Action, tag="resume_payouts"):
    pass


class AdoptPayout(Action, tag="adopt_payout"):
    """With neither a seller nor a refund, it is left for reconciliation to put in suspense."""

    payout_id: OurId
    seller_id: SellerId | None = None
    refund_id: OurId | None = None


class ReleaseBankFile(Action, tag="release_bank_file"):
    bank_file_id: OurId
    last_at_bank: Name | None = None  # after a restore: the last file that the bank has had, or "none"


class GiveUpBankFile(Action, tag="give_up_bank_file"):
    bank_file_id: OurId


class AdoptBankFile(Action, tag="adopt_bank_file"):
    file_id: OurId  # finance's copy of a bank file that a restore lost
    leave_unknown: bool = False  # adopt it even if some lines pay accounts that match no single seller


class LiftFreeze(Action, tag="lift_freeze", omit_defaults=True):
    last_at_bank: Name | None = None  # as for a release, if another provider pays now


class OperatorRefund(Action, tag="refund"):
    payment_id: OurId
    amount_paise: PaiseOrZero
    seller_order_id: OurId | None = None
    in_addition_to: OurId | UnsetType = UNSET
    taxable_paise: PaiseOrZero | UnsetType = UNSET
    lines: RefundLines | UnsetType = UNSET
    borne_by: BorneBy | UnsetType = UNSET


class RefundByTransfer(Action, tag="refund_by_transfer"):
    refund_id: OurId
    holder_name: Name
    account_number: AccountNumber
    ifsc: Ifsc


class CancelRefund(Action, tag="cancel_refund"):
    refund_id: OurId


class AssignRefund(Action, tag="assign_refund"):
    refund_id: OurId
    parts: AssignRequest


class AcceptDispute(Action, tag="accept_dispute"):
    dispute_id: OurId


class AssignDispute(Action, tag="assign_dispute"):
    dispute_id: OurId
    seller_order_ids: Annotated[tuple[OurId, ...], Meta(max_length=MAX_SELLER_ORDERS)]


class NewPayoutTerms(Action, tag="payout_terms"):
    seller_id: SellerId
    payout_terms: PayoutTermsRequest


class ImportSellers(Action, tag="import_sellers"):
    file_id: OurId  # a spreadsheet that was uploaded in the console


class SellerChange(Action, tag="seller_change"):
    seller_id: SellerId
    seller: SellerRequest


class NameOverride(Action, tag="name_override"):
    bank_account_id: OurId


class VerifyAccount(Action, tag="verify_account"):
    """The last three are as a document from the bank shows them."""

    bank_account_id: OurId
    name_at_bank: Name
    account_number: AccountNumber
    ifsc: Ifsc


class EndAccountHold(Action, tag="end_account_hold"):
    bank_account_id: OurId


class ReleaseOrder(Action, tag="release_order"):
    seller_order_id: OurId


class LineRequest(Request):
    account: Account
    debit_paise: BulkPaiseOrZero = 0
    credit_paise: BulkPaiseOrZero = 0


class Adjustment(Action, tag="adjustment"):
    lines: Annotated[list[LineRequest], Meta(min_length=2, max_length=100)]
    day: date | None = None  # today, if absent
    utr: Utr | None = None  # if it explains a line of a bank statement
    case_id: OurId | None = None  # which it then closes


class BankMovement(Action):
    amount_paise: BulkPaise
    utr: Utr  # or the challan's number: whatever the bank statement will show
    bank_account: OurBank = "main"  # the one that it leaves
    day: date | None = None


class TopUp(BankMovement, tag="top_up", kw_only=True):
    to_bank_account: OurBank


class TaxDeposit(BankMovement, tag="tax_deposit", kw_only=True):
    """`amount_paise` is what left the bank. Challans are in whole rupees, so the rest goes to `rounding`."""

    account: Literal[
        "tds_payable",
        "tcs_payable:cgst",
        "tcs_payable:sgst",
        "tcs_payable:igst",
        "gst_payable:cgst",
        "gst_payable:sgst",
        "gst_payable:igst",
    ]
    liability_paise: BulkPaise | None = None  # the same as the amount, if absent
    month: Month | UnsetType = UNSET  # the one before its day, if absent
    state: StateCode | UnsetType = UNSET
    bsr_code: BsrCode | UnsetType = UNSET
    challan_number: ChallanNumber | UnsetType = UNSET


class InputCredit(Action, tag="input_credit"):
    """GST that a return paid with input credit, and not from the bank."""

    account: Literal["gst_payable:cgst", "gst_payable:sgst", "gst_payable:igst"]
    amount_paise: BulkPaise
    month: Month | UnsetType = UNSET  # the one before its day, if absent
    day: date | None = None


class Withdrawal(BankMovement, tag="withdrawal"):
    pass


class MatchBankLine(Action, tag="match"):
    bank_line: OurId  # the subject of its case
    to: Annotated[str, matching(r"[!-~]{1,100}", "A batch's id, a provider's payable, or a journal's cause.")]


class WithdrawImport(Action, tag="withdraw_import"):
    file_id: OurId  # a bank statement or a settlement report


class NewBankRule(Action, tag="bank_rule"):
    contains: Annotated[
        str, matching(r"(?=(?:\s*\S){4})[^\x00-\x1f]{4,100}", "4 to 100 characters of a narration.")
    ]
    direction: Direction
    max_paise: BulkPaise
    account: RuleAccount
    gst_bps: Annotated[int, Meta(ge=0, le=5000)] = 0  # included in the amount
    provider: Annotated[str, matching(r"[!-~]{1,100}", "Whose `provider_payable`.")] | None = None


class NewTaxRate(Action, tag="tax_rate"):
    name: RateName
    effective_from: date  # in IST: the day on which it is approved, or later
    value: RateValue
    rule: Name  # the provision or notification, which each posting will cite


class Opening(Action, tag="opening"):
    file_id: OurId  # an uploaded sheet of opening balances
    day: date


AnyAction = (
    ManualPayout
    | GiveUpPayout
    | LargeRun
    | ResumePayouts
    | AdoptPayout
    | ReleaseBankFile
    | GiveUpBankFile
    | AdoptBankFile
    | LiftFreeze
    | OperatorRefund
    | RefundByTransfer
    | CancelRefund
    | AssignRefund
    | AcceptDispute
    | AssignDispute
    | NewPayoutTerms
    | ImportSellers
    | SellerChange
    | NameOverride
    | VerifyAccount
    | EndAccountHold
    | ReleaseOrder
    | Adjustment
    | TopUp
    | TaxDeposit
    | InputCredit
    | Withdrawal
    | MatchBankLine
    | WithdrawImport
    | NewBankRule
    | NewTaxRate
    | Opening
)


def kind_of(action: Action) -> str:
    return str(action.__struct_config__.tag)


class Decision(Request):
    note: Note | None = None
