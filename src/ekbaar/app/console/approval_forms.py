"""The form for each kind of approval, and parsing a submitted one into its request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from ekbaar.app.console.context import Fields
from ekbaar.backoffice.approvals.requests import AnyAction, TaxDeposit
from ekbaar.backoffice.recon.matching_bank.bank_rules import RuleAccount
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.sellers.identifiers import Taxpayer
from ekbaar.sellers.records import Registration
from ekbaar.tax.rates import RateName

JOURNAL_LINES = 6


@dataclass(frozen=True, slots=True)
class FormField:
    name: str  # as in the request
    label: str
    widget: Literal[
        "text",
        "rupees",
        "percent",
        "percent_or_rupees",
        "day",
        "choice",
        "yes_or_no",
        "our_bank",
        "seller_order",
    ] = "text"
    hint: str = ""
    is_optional: bool = False
    choices: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class ApprovalForm:
    title: str
    description: str
    fields: Sequence[FormField]


_AMOUNT = FormField("amount_paise", "Amount", "rupees")
_SELLER = FormField("seller_id", "Seller's id")
_ACCOUNT = FormField("bank_account_id", "Bank account's id")
_DAY = FormField("day", "Day", "day", "Today, if left blank.", is_optional=True)
_MOVEMENT = (
    FormField("bank_account", "From", "our_bank"),
    _AMOUNT,
    FormField("utr", "UTR or challan number", hint="Whatever the bank statement will show."),
    _DAY,
)
_RECORDS = "This records what you have done at the bank. It moves nothing."

APPROVAL_FORMS = {
    "refund": ApprovalForm(
        "Refund a payment",
        "It goes back to the method that paid.",
        [
            FormField("payment_id", "Payment's id"),
            _AMOUNT,
            FormField(
                "seller_order_id",
                "Part of the order",
                "seller_order",
                "Needed for part of a cart with several.",
                True,
            ),
            FormField(
                "in_addition_to",
                "In addition to",
                hint="Asked for only after a restore: the id of an earlier refund of the same amount.",
                is_optional=True,
            ),
        ],
    ),
    "refund_by_transfer": ApprovalForm(
        "Pay a refund by bank transfer",
        "For a refund that has failed for good. There is no penny drop: you and the checker vouch for the account.",
        [
            FormField("refund_id", "Refund's id"),
            FormField("holder_name", "Account holder"),
            FormField("account_number", "Account number"),
            FormField("ifsc", "IFSC"),
        ],
    ),
    "cancel_refund": ApprovalForm(
        "Cancel a refund",
        "For one that has failed. The buyer will not be paid, and the money goes back to whoever bore it.",
        [FormField("refund_id", "Refund's id")],
    ),
    "accept_dispute": ApprovalForm(
        "Accept a dispute",
        "The buyer keeps the money. Once approved, this cannot be taken back.",
        [FormField("dispute_id", "Dispute's id")],
    ),
    "payout": ApprovalForm(
        "Pay a seller now", "Out of what is payable. Holds and pauses still apply.", [_SELLER, _AMOUNT]
    ),
    "give_up_payout": ApprovalForm(
        "Give up a payout",
        "For one that is too old to resend, or that the bank dropped from a file. Check the statement first.",
        [FormField("payout_id", "Payout's id")],
    ),
    "large_run": ApprovalForm(
        "Let a large run pay",
        "For a run that is far larger than recent ones. It pays no seller more than its page shows.",
        [FormField("run_id", "Run's id")],
    ),
    "resume_payouts": ApprovalForm(
        "Resume payouts after a failed audit", "First find the cause, and see `ekbaar audit` pass.", []
    ),
    "adopt_payout": ApprovalForm(
        "Book a forgotten payout",
        "For one that was found after a restore. Name its seller or its refund, or neither to leave it to suspense.",
        [
            FormField("payout_id", "Payout's id"),
            FormField("seller_id", "Seller's id", is_optional=True),
            FormField("refund_id", "Refund's id", is_optional=True),
        ],
    ),
    "release_bank_file": ApprovalForm(
        "Release a bank file",
        "Once approved it is frozen, and finance can download it for the bank.",
        [
            FormField("bank_file_id", "Bank file's id"),
            FormField(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if the database may have been restored: its name on the portal, or "none".',
                is_optional=True,
            ),
        ],
    ),
    "give_up_bank_file": ApprovalForm(
        "Give up a bank file",
        "Its payouts that have no result are owed again. First see on the bank's portal that it will never pay them.",
        [FormField("bank_file_id", "Bank file's id")],
    ),
    "lift_freeze": ApprovalForm(
        "Lift the freeze",
        "Payouts and refunds go again. Be sure that no other copy of Ekbaar is running.",
        [
            FormField(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if you have paid by bank file: its name on the portal, or "none".',
                is_optional=True,
            )
        ],
    ),
    "seller_change": ApprovalForm(
        "Change a seller's details",
        "These replace all of the present ones. The PAN and GSTIN are never shown in full, so type them again.",
        [
            _SELLER,
            FormField("seller.name", "Name"),
            FormField("seller.commission_bps", "Commission", "percent"),
            FormField(
                "seller.pan",
                "PAN",
                hint="Left blank with no GSTIN, the seller will have none.",
                is_optional=True,
            ),
            FormField("seller.is_pan_operative", "The PAN is operative", "yes_or_no"),
            FormField("seller.gstin", "GSTIN", is_optional=True),
            FormField("seller.state", "State's GST code", is_optional=True),
            FormField(
                "seller.taxpayer", "Kind of taxpayer", "choice", is_optional=True, choices=list(Taxpayer)
            ),
            FormField(
                "seller.registration",
                "Registration",
                "choice",
                is_optional=True,
                choices=get_args(Registration),
            ),
            FormField("seller.enrolment_number", "Enrolment number", is_optional=True),
        ],
    ),
    "name_override": ApprovalForm(
        "Accept a bank account's name", "The bank's name for it is not the seller's.", [_ACCOUNT]
    ),
    "verify_account": ApprovalForm(
        "Verify a bank account by hand",
        "Copy these from a cancelled cheque or a bank's letter, and say in the reason where the checker can see it.",
        [
            _ACCOUNT,
            FormField("name_at_bank", "Account holder"),
            FormField("account_number", "Account number"),
            FormField("ifsc", "IFSC"),
        ],
    ),
    "end_account_hold": ApprovalForm(
        "End the hold on a new account", "First make sure that the seller themselves changed it.", [_ACCOUNT]
    ),
    "release_order": ApprovalForm(
        "Release an order early",
        "Ends a delivered order's return window and any hold, even if its payment is not settled.",
        [FormField("seller_order_id", "Seller order's id")],
    ),
    "adjustment": ApprovalForm(
        "Book an adjustment",
        "Debits and credits must be equal. Held money and payouts in transit cannot be adjusted.",
        [
            FormField("case_id", "Case that it closes", is_optional=True),
            _DAY,
            FormField("utr", "UTR", hint="If it moves money on a bank account.", is_optional=True),
        ],
    ),
    "match": ApprovalForm(
        "Match a bank line",
        "For a line in suspense that you know to be a certain batch, payout or journal.",
        [
            FormField("bank_line", "Bank line"),
            FormField("to", "Batch, payout, provider's payable or cause of a journal"),
        ],
    ),
    "withdraw_import": ApprovalForm(
        "Withdraw an import",
        "For a statement or report that was wrong. All that it booked is reversed, and the true file can be imported.",
        [FormField("file_id", "File's id")],
    ),
    "bank_rule": ApprovalForm(
        "Add a rule for bank lines",
        "It explains such lines that are in suspense, and all that follow.",
        [
            FormField("contains", "The narration has"),
            FormField("direction", "Direction", "choice", choices=("debit", "credit")),
            FormField("max_paise", "Up to", "rupees"),
            FormField("account", "Book it to", "choice", choices=get_args(RuleAccount)),
            FormField("provider", "For provider payable, whose", is_optional=True),
            FormField("gst_bps", "GST inside the amount", "percent", is_optional=True),
        ],
    ),
    "tax_rate": ApprovalForm(
        "Change a tax rate",
        "It applies to sales that are paid from that day on. It must be approved by the end of that day.",
        [
            FormField("name", "Rate", "choice", choices=list(RateName)),
            FormField(
                "value", "New value", "percent_or_rupees", "A percentage, or rupees for the threshold."
            ),
            FormField("effective_from", "From", "day"),
            FormField("rule", "Provision or notification", hint="Each posting will cite it."),
        ],
    ),
    "top_up": ApprovalForm(
        "Record a top-up", _RECORDS, [FormField("to_bank_account", "To", "our_bank"), *_MOVEMENT]
    ),
    "tax_deposit": ApprovalForm(
        "Record a tax deposit",
        _RECORDS,
        [
            FormField("account", "Tax", "choice", choices=get_args(TaxDeposit.__annotations__["account"])),
            *_MOVEMENT,
            FormField(
                "liability_paise", "Liability", "rupees", "If the challan was rounded.", is_optional=True
            ),
        ],
    ),
    "withdrawal": ApprovalForm("Record a withdrawal", _RECORDS, _MOVEMENT),
}


def parse_action(kind: str, form: Fields) -> AnyAction:
    request: dict[str, Any] = {}
    for each in APPROVAL_FORMS[kind].fields:
        if (value := _value(each, form)) is not None:
            outer, _, inner = each.name.rpartition(".")
            (request.setdefault(outer, {}) if outer else request)[inner] = value
        elif not each.is_optional:
            raise Invalid(each.name, "is required")
    if kind == "adjustment":
        request["lines"] = _lines(form)
    return cast(
        AnyAction, build_request(cast(Any, AnyAction), kind=kind, reason=form.required("reason"), **request)
    )


def _value(each: FormField, form: Fields) -> object:
    match each.widget:
        case "rupees" | "percent" | "percent_or_rupees":
            value = form.hundredths(each.name)
            if value == 0 and each.widget == "rupees":
                raise Invalid(each.name, "must be above zero")
            return value
        case "yes_or_no":
            return form.text(each.name) != "no"
        case _:
            return form.text(each.name)


def _lines(form: Fields) -> list[dict[str, object]]:
    lines: list[dict[str, object]] = []
    for name in (f"lines[{index}]" for index in range(JOURNAL_LINES)):
        sides = {side: form.hundredths(f"{name}.{side}") or 0 for side in ("debit_paise", "credit_paise")}
        if form.text(f"{name}.account") or any(sides.values()):
            lines.append({"account": form.required(f"{name}.account"), **sides})
    if len(lines) < 2:
        raise Invalid("lines", "a journal needs at least two")
    return lines
