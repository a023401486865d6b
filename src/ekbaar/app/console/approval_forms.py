"""The form for each kind of approval, and parsing a submitted one into its request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from ekbaar.app.console import line_fields
from ekbaar.app.console.context import Fields
from ekbaar.backoffice.approvals.requests import AnyAction, InputCredit, TaxDeposit
from ekbaar.backoffice.recon.matching_bank.bank_rules import RuleAccount
from ekbaar.core.bodies import build_request
from ekbaar.core.errors import Invalid
from ekbaar.payments.requests import BorneBy
from ekbaar.sellers.identifiers import Taxpayer
from ekbaar.sellers.records import Registration
from ekbaar.tax.rates import RATE_TITLES

JOURNAL_LINES = 6

Widget = Literal[
    "text",
    "number",
    "rupees",
    "rupees_or_zero",
    "percent",
    "percent_or_rupees",
    "day",
    "month",
    "state",
    "weekdays",
    "yes_or_no",
    "our_bank",
    "seller_order",
]


@dataclass(frozen=True, slots=True)
class Field:
    name: str  # as in the request
    label: str
    widget: Widget = "text"
    hint: str = ""
    optional: bool = False
    choices: Sequence[
        str | tuple[str, str]
    ] = ()  # if any, it is a drop-down list. A pair is a value and its label


@dataclass(frozen=True, slots=True)
class Form:
    title: str
    description: str
    fields: Sequence[Field]


def _taxes(request: type) -> list[tuple[str, str]]:
    return [
        (each, each.replace("_payable", "").replace(":", ", ").upper())
        for each in get_args(request.__annotations__["account"])
    ]


_AMOUNT = Field("amount_paise", "Amount", "rupees")
_SELLER = Field("seller_id", "Seller", hint="Its id, or its whole name.")
_ACCOUNT = Field("bank_account_id", "Bank account's id")
_DAY = Field("day", "Day", "day", "Today, if left blank.", optional=True)
_MOVEMENT = (
    Field("bank_account", "From", "our_bank"),
    _AMOUNT,
    Field("utr", "UTR or challan number", hint="Whatever the bank statement will show."),
    _DAY,
)
_TAX_MONTH = Field("month", "For the month", "month", "The one before its day, if left blank.", optional=True)
_RECORDS = "This records what you have done at the bank. It moves nothing."

APPROVAL_FORMS = {
    "refund": Form(
        "Refund a payment",
        "It goes back to the method that paid.",
        [
            Field("payment_id", "Order", hint="Its id in the shop, or its payment's."),
            Field(
                "seller_order_id",
                "Part of the order",
                "seller_order",
                "Needed for part of a cart with several.",
                True,
            ),
            Field(
                "amount_paise",
                "Amount",
                "rupees_or_zero",
                "Leave it blank to be shown all that is left.",
                optional=True,
            ),
            Field(
                "taxable_paise",
                "Taxable value of what came back",
                "rupees_or_zero",
                "Needed for part of a line that has both taxable and exempt goods.",
                True,
            ),
            Field(
                "borne_by",
                "Borne by",
                hint="The seller, if left blank. Goodwill is the marketplace's.",
                optional=True,
                choices=get_args(BorneBy),
            ),
            Field(
                "in_addition_to",
                "In addition to",
                hint="Asked for only after a restore: the id of an earlier refund of the same amount.",
                optional=True,
            ),
        ],
    ),
    "refund_by_transfer": Form(
        "Pay a refund by bank transfer",
        "For a refund that has failed for good. There is no penny drop: you and the checker vouch for the account.",
        [
            Field("refund_id", "Refund's id"),
            Field("holder_name", "Account holder"),
            Field("account_number", "Account number"),
            Field("ifsc", "IFSC"),
        ],
    ),
    "cancel_refund": Form(
        "Cancel a refund",
        "For one that has failed. The buyer will not be paid, and the money goes back to whoever bore it.",
        [Field("refund_id", "Refund's id")],
    ),
    "accept_dispute": Form(
        "Accept a dispute",
        "The buyer keeps the money. Once approved, this cannot be taken back.",
        [Field("dispute_id", "Dispute's id")],
    ),
    "payout": Form(
        "Pay a seller now", "Out of what is payable. Holds and pauses still apply.", [_SELLER, _AMOUNT]
    ),
    "give_up_payout": Form(
        "Give up a payout",
        "For one that is too old to resend, or that the bank dropped from a file. Check the statement first.",
        [Field("payout_id", "Payout's id")],
    ),
    "large_run": Form(
        "Let a large run pay",
        "For a run that is far larger than recent ones. It pays no seller more than its page shows.",
        [Field("run_id", "Run's id")],
    ),
    "resume_payouts": Form(
        "Resume payouts after a failed audit", "First have the cause found, and the audit pass.", []
    ),
    "adopt_payout": Form(
        "Book an orphaned payout",
        "For one that was found after a restore. Name its seller or its refund, or neither to leave it to suspense.",
        [
            Field("payout_id", "Payout's id"),
            Field("seller_id", "Seller", hint=_SELLER.hint, optional=True),
            Field("refund_id", "Refund's id", optional=True),
        ],
    ),
    "release_bank_file": Form(
        "Release a bank file",
        "Once approved it is frozen, and finance can download it for the bank.",
        [
            Field("bank_file_id", "Bank file's id"),
            Field(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if the database may have been restored: its name on the portal, or "none".',
                optional=True,
            ),
        ],
    ),
    "give_up_bank_file": Form(
        "Give up a bank file",
        "Its payouts that have no result are owed again. First see on the bank's portal that it will never pay them.",
        [Field("bank_file_id", "Bank file's id")],
    ),
    "lift_freeze": Form(
        "Lift the freeze",
        "Payouts and refunds go again. Be sure that no other copy of Ekbaar is running.",
        [
            Field(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if you have paid by bank file: its name on the portal, or "none".',
                optional=True,
            )
        ],
    ),
    "seller_change": Form(
        "Change a seller's details",
        "These replace all of the present ones. The PAN and GSTIN are never shown in full, so type them again.",
        [
            _SELLER,
            Field("seller.name", "Name"),
            Field("seller.commission_bps", "Commission", "percent"),
            Field(
                "seller.pan",
                "PAN",
                hint="Left blank with no GSTIN, the seller will have none.",
                optional=True,
            ),
            Field("seller.is_pan_operative", "The PAN is operative", "yes_or_no"),
            Field("seller.gstin", "GSTIN", optional=True),
            Field("seller.state", "State", "state", optional=True),
            Field("seller.taxpayer", "Kind of taxpayer", optional=True, choices=list(Taxpayer)),
            Field("seller.registration", "Registration", optional=True, choices=get_args(Registration)),
            Field("seller.enrolment_number", "Enrolment number", optional=True),
        ],
    ),
    "payout_terms": Form(
        "Change a seller's payout terms",
        "A blank field goes back to the marketplace's default.",
        [
            _SELLER,
            Field("payout_terms.return_window_days", "Return window, in days", "number", optional=True),
            Field("payout_terms.weekdays", "Paid on", "weekdays", "Such as Mon, Thu.", True),
            Field("payout_terms.minimum_paise", "Smallest payout", "rupees_or_zero", optional=True),
            Field("payout_terms.reserve_bps", "Reserve", "percent", "Of each sale that is released.", True),
            Field("payout_terms.reserve_days", "Reserve is kept for, in days", "number", optional=True),
        ],
    ),
    "name_override": Form(
        "Accept a bank account's name", "The bank's name for it is not the seller's.", [_ACCOUNT]
    ),
    "verify_account": Form(
        "Verify a bank account by hand",
        "Copy these from a cancelled cheque or a bank's letter, and say in the reason where the checker can see it.",
        [
            _ACCOUNT,
            Field("name_at_bank", "Account holder"),
            Field("account_number", "Account number"),
            Field("ifsc", "IFSC"),
        ],
    ),
    "end_account_hold": Form(
        "End the hold on a new account", "First make sure that the seller themselves changed it.", [_ACCOUNT]
    ),
    "release_order": Form(
        "Release an order early",
        "Ends a delivered order's return window and any hold, even if its payment is not settled.",
        [Field("seller_order_id", "Seller order's id")],
    ),
    "adjustment": Form(
        "Book an adjustment",
        "Debits and credits must be equal. Held money and payouts in transit cannot be adjusted.",
        [
            Field("case_id", "Case that it closes", optional=True),
            _DAY,
            Field("utr", "UTR", hint="If it moves money on a bank account.", optional=True),
        ],
    ),
    "match": Form(
        "Match a bank line",
        "For a line in suspense that you know to be a certain batch, payout or journal.",
        [
            Field("bank_line", "Bank line"),
            Field("to", "Batch, payout, provider's payable or cause of a journal"),
        ],
    ),
    "withdraw_import": Form(
        "Withdraw an import",
        "For a statement or report that was wrong. All that it booked is reversed, and the true file can be imported.",
        [Field("file_id", "File's id")],
    ),
    "bank_rule": Form(
        "Add a rule for bank lines",
        "It explains such lines that are in suspense, and all that follow.",
        [
            Field("contains", "The narration has"),
            Field("direction", "Direction", choices=("debit", "credit")),
            Field("max_paise", "Up to", "rupees"),
            Field("account", "Book it to", choices=get_args(RuleAccount)),
            Field("provider", "For provider payable, whose", optional=True),
            Field("gst_bps", "GST inside the amount", "percent", optional=True),
        ],
    ),
    "tax_rate": Form(
        "Change a tax rate",
        "It applies to sales that are paid from that day on. It must be approved by the end of that day.",
        [
            Field(
                "name",
                "Rate",
                choices=[(name, title[0].upper() + title[1:]) for name, title in RATE_TITLES.items()],
            ),
            Field("value", "New value", "percent_or_rupees", "A percentage, or rupees for the threshold."),
            Field("effective_from", "From", "day"),
            Field("rule", "Provision or notification", hint="Each posting will cite it."),
        ],
    ),
    "top_up": Form("Record a top-up", _RECORDS, [Field("to_bank_account", "To", "our_bank"), *_MOVEMENT]),
    "tax_deposit": Form(
        "Record a tax deposit",
        _RECORDS,
        [
            Field("account", "Tax", choices=_taxes(TaxDeposit)),
            *_MOVEMENT,
            Field("liability_paise", "Liability", "rupees", "If the challan was rounded.", optional=True),
            _TAX_MONTH,
            Field("state", "For TCS, the registration's state", "state", optional=True),
            Field("bsr_code", "For TDS, the BSR code", optional=True),
            Field("challan_number", "For TDS, the challan's serial number", optional=True),
        ],
    ),
    "input_credit": Form(
        "Record input credit",
        "For GST that your GSTR-3B paid with input credit, and not from the bank.",
        [
            Field("account", "Tax that it paid", choices=_taxes(InputCredit)),
            _AMOUNT,
            _TAX_MONTH,
            _DAY,
        ],
    ),
    "withdrawal": Form("Record a withdrawal", _RECORDS, _MOVEMENT),
}


def parse_action(kind: str, form: Fields) -> AnyAction:
    request: dict[str, Any] = {}
    fields = APPROVAL_FORMS[kind].fields
    if kind == "refund" and form.text("several"):
        fields, request = fields[:1], _refund_of_lines(form)
    for each in fields:
        if (value := _value(each, form)) is not None or each.name.startswith("payout_terms."):
            outer, _, inner = each.name.rpartition(".")
            (request.setdefault(outer, {}) if outer else request)[inner] = value
        elif not each.optional:
            raise Invalid(each.name, "is required")
    if kind == "adjustment":
        request["lines"] = _lines(form)
    return cast(
        AnyAction, build_request(cast(Any, AnyAction), kind=kind, reason=form.required("reason"), **request)
    )


def _value(each: Field, form: Fields) -> object:
    match each.widget:
        case "number":
            text = form.text(each.name)
            return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else text
        case "weekdays":
            return [day[:3] for day in re.findall(r"\w+", (form.text(each.name) or "").lower())] or None
        case "rupees" | "rupees_or_zero" | "percent" | "percent_or_rupees":
            value = form.hundredths(each.name)
            if value == 0 and each.widget == "rupees":
                raise Invalid(each.name, "must be above zero")
            return value
        case "yes_or_no":
            return form.text(each.name) != "no"
        case _:
            return form.text(each.name)


def _refund_of_lines(form: Fields) -> dict[str, Any]:
    if not (lines := line_fields.parse_lines(form)):
        raise Invalid("lines", "give an amount for at least one")
    return {"lines": lines, "amount_paise": line_fields.total_paise(form)}


def _lines(form: Fields) -> list[dict[str, object]]:
    lines: list[dict[str, object]] = []
    for name in (f"lines[{index}]" for index in range(JOURNAL_LINES)):
        sides = {side: form.hundredths(f"{name}.{side}") or 0 for side in ("debit_paise", "credit_paise")}
        if form.text(f"{name}.account") or any(sides.values()):
            lines.append({"account": form.required(f"{name}.account"), **sides})
    if len(lines) < 2:
        raise Invalid("lines", "a journal needs at least two")
    return lines
