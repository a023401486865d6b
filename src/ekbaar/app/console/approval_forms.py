"""The form for each kind of approval, and reading one back as a request."""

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
class Input:
    name: str  # as in the request
    label: str
    shape: Literal[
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
class Ask:
    title: str
    about: str
    inputs: Sequence[Input]


_AMOUNT = Input("amount_paise", "Amount", "rupees")
_SELLER = Input("seller_id", "Seller's id")
_ACCOUNT = Input("bank_account_id", "Bank account's id")
_DAY = Input("day", "Day", "day", "Today, if left blank.", is_optional=True)
_MOVEMENT = (
    Input("bank_account", "From", "our_bank"),
    _AMOUNT,
    Input("utr", "UTR or challan number", hint="Whatever the bank statement will show."),
    _DAY,
)
_RECORDS = "This records what you have done at the bank. It moves nothing."

ASKS = {
    "refund": Ask(
        "Refund a payment",
        "It goes back to the method that paid.",
        [
            Input("payment_id", "Payment's id"),
            _AMOUNT,
            Input(
                "seller_order_id",
                "Part of the order",
                "seller_order",
                "Needed for part of a cart with several.",
                True,
            ),
            Input(
                "in_addition_to",
                "In addition to",
                hint="Asked for only after a restore: the id of an earlier refund of the same amount.",
                is_optional=True,
            ),
        ],
    ),
    "refund_by_transfer": Ask(
        "Pay a refund by bank transfer",
        "For a refund that has failed for good. There is no penny drop: you and the checker vouch for the account.",
        [
            Input("refund_id", "Refund's id"),
            Input("holder_name", "Account holder"),
            Input("account_number", "Account number"),
            Input("ifsc", "IFSC"),
        ],
    ),
    "cancel_refund": Ask(
        "Cancel a refund",
        "For one that has failed. The buyer will not be paid, and the money goes back to whoever bore it.",
        [Input("refund_id", "Refund's id")],
    ),
    "accept_dispute": Ask(
        "Accept a dispute",
        "The buyer keeps the money. Once approved, this cannot be taken back.",
        [Input("dispute_id", "Dispute's id")],
    ),
    "payout": Ask(
        "Pay a seller now", "Out of what is payable. Holds and pauses still apply.", [_SELLER, _AMOUNT]
    ),
    "give_up_payout": Ask(
        "Give up a payout",
        "For one that is too old to resend, or that the bank dropped from a file. Check the statement first.",
        [Input("payout_id", "Payout's id")],
    ),
    "large_run": Ask(
        "Let a large run pay",
        "For a run that is far larger than recent ones. It pays no seller more than its page shows.",
        [Input("run_id", "Run's id")],
    ),
    "resume_payouts": Ask(
        "Resume payouts after a failed audit", "First find the cause, and see `ekbaar audit` pass.", []
    ),
    "adopt_payout": Ask(
        "Book a forgotten payout",
        "For one that was found after a restore. Name its seller or its refund, or neither to leave it to suspense.",
        [
            Input("payout_id", "Payout's id"),
            Input("seller_id", "Seller's id", is_optional=True),
            Input("refund_id", "Refund's id", is_optional=True),
        ],
    ),
    "release_bank_file": Ask(
        "Release a bank file",
        "Once approved it is frozen, and finance can download it for the bank.",
        [
            Input("bank_file_id", "Bank file's id"),
            Input(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if the database may have been restored: its name on the portal, or "none".',
                is_optional=True,
            ),
        ],
    ),
    "give_up_bank_file": Ask(
        "Give up a bank file",
        "Its payouts that have no result are owed again. First see on the bank's portal that it will never pay them.",
        [Input("bank_file_id", "Bank file's id")],
    ),
    "lift_freeze": Ask(
        "Lift the freeze",
        "Payouts and refunds go again. Be sure that no other copy of Ekbaar is running.",
        [
            Input(
                "last_at_bank",
                "Last file at the bank",
                hint='Asked for only if you have paid by bank file: its name on the portal, or "none".',
                is_optional=True,
            )
        ],
    ),
    "seller_change": Ask(
        "Change a seller's details",
        "These replace all of the present ones. The PAN and GSTIN are never shown in full, so type them again.",
        [
            _SELLER,
            Input("seller.name", "Name"),
            Input("seller.commission_bps", "Commission", "percent"),
            Input(
                "seller.pan",
                "PAN",
                hint="Left blank with no GSTIN, the seller will have none.",
                is_optional=True,
            ),
            Input("seller.is_pan_operative", "The PAN is operative", "yes_or_no"),
            Input("seller.gstin", "GSTIN", is_optional=True),
            Input("seller.state", "State's GST code", is_optional=True),
            Input("seller.taxpayer", "Kind of taxpayer", "choice", is_optional=True, choices=list(Taxpayer)),
            Input(
                "seller.registration",
                "Registration",
                "choice",
                is_optional=True,
                choices=get_args(Registration),
            ),
            Input("seller.enrolment_number", "Enrolment number", is_optional=True),
        ],
    ),
    "name_override": Ask(
        "Accept a bank account's name", "The bank's name for it is not the seller's.", [_ACCOUNT]
    ),
    "verify_account": Ask(
        "Verify a bank account by hand",
        "Copy these from a cancelled cheque or a bank's letter, and say in the reason where the checker can see it.",
        [
            _ACCOUNT,
            Input("name_at_bank", "Account holder"),
            Input("account_number", "Account number"),
            Input("ifsc", "IFSC"),
        ],
    ),
    "end_account_hold": Ask(
        "End the hold on a new account", "First make sure that the seller themselves changed it.", [_ACCOUNT]
    ),
    "release_order": Ask(
        "Release an order early",
        "Ends a delivered order's return window and any hold, even if its payment is not settled.",
        [Input("seller_order_id", "Seller order's id")],
    ),
    "adjustment": Ask(
        "Book an adjustment",
        "Debits and credits must be equal. Held money and payouts in transit cannot be adjusted.",
        [
            Input("case_id", "Case that it closes", is_optional=True),
            _DAY,
            Input("utr", "UTR", hint="If it moves money on a bank account.", is_optional=True),
        ],
    ),
    "match": Ask(
        "Match a bank line",
        "For a line in suspense that you know to be a certain batch, payout or journal.",
        [
            Input("bank_line", "Bank line"),
            Input("to", "Batch, payout, provider's payable or cause of a journal"),
        ],
    ),
    "withdraw_import": Ask(
        "Withdraw an import",
        "For a statement or report that was wrong. All that it booked is reversed, and the true file can be imported.",
        [Input("file_id", "File's id")],
    ),
    "bank_rule": Ask(
        "Add a rule for bank lines",
        "It explains such lines that are in suspense, and all that follow.",
        [
            Input("contains", "The narration has"),
            Input("direction", "Direction", "choice", choices=("debit", "credit")),
            Input("max_paise", "Up to", "rupees"),
            Input("account", "Book it to", "choice", choices=get_args(RuleAccount)),
            Input("provider", "For provider payable, whose", is_optional=True),
            Input("gst_bps", "GST inside the amount", "percent", is_optional=True),
        ],
    ),
    "tax_rate": Ask(
        "Change a tax rate",
        "It applies to sales that are paid from that day on. It must be approved by the end of that day.",
        [
            Input("name", "Rate", "choice", choices=list(RateName)),
            Input("value", "New value", "percent_or_rupees", "A percentage, or rupees for the threshold."),
            Input("effective_from", "From", "day"),
            Input("rule", "Provision or notification", hint="Each posting will cite it."),
        ],
    ),
    "top_up": Ask("Record a top-up", _RECORDS, [Input("to_bank_account", "To", "our_bank"), *_MOVEMENT]),
    "tax_deposit": Ask(
        "Record a tax deposit",
        _RECORDS,
        [
            Input("account", "Tax", "choice", choices=get_args(TaxDeposit.__annotations__["account"])),
            *_MOVEMENT,
            Input("liability_paise", "Liability", "rupees", "If the challan was rounded.", is_optional=True),
        ],
    ),
    "withdrawal": Ask("Record a withdrawal", _RECORDS, _MOVEMENT),
}


def read_action(kind: str, form: Fields) -> AnyAction:
    request: dict[str, Any] = {}
    for each in ASKS[kind].inputs:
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


def _value(each: Input, form: Fields) -> object:
    match each.shape:
        case "rupees" | "percent" | "percent_or_rupees":
            value = form.hundredths(each.name)
            if value == 0 and each.shape == "rupees":
                raise Invalid(each.name, "must be above zero")
            return value
        case "yes_or_no":
            return form.text(each.name) != "no"
        case _:
            return form.text(each.name)


def _lines(form: Fields) -> list[dict[str, object]]:
    lines: list[dict[str, object]] = []
    for name in (f"lines[{place}]" for place in range(JOURNAL_LINES)):
        sides = {side: form.hundredths(f"{name}.{side}") or 0 for side in ("debit_paise", "credit_paise")}
        if form.text(f"{name}.account") or any(sides.values()):
            lines.append({"account": form.required(f"{name}.account"), **sides})
    if len(lines) < 2:
        raise Invalid("lines", "a journal needs at least two")
    return lines
