"""Payouts, their webhooks, and the balance that they are paid from."""

import re
from hashlib import sha256
from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta

from ekbaar.sandbox.rails import Rail, Transfer, TransferStatus, carries
from ekbaar.sandbox.razorpay.conventions import Amount, Paging, Receipt, WithNotes, body_of, collection, find
from ekbaar.sandbox.razorpay.errors import invalid, refused, require_a_rupee
from ekbaar.sandbox.razorpay.events import publish
from ekbaar.sandbox.razorpay.state import NAME
from ekbaar.sandbox.razorpay.x.state import LITE, SOURCE, PayoutDetails, PayoutKey, State, require_source
from ekbaar.sandbox.scripted_payments import ActionResult, Reason
from ekbaar.sandbox.webhooks import payout_channel
from ekbaar.sandbox.wire import Json, Request, decode_text_fields

_KEY_LIFETIME_SECONDS = 7 * 24 * 60 * 60
_CURRENT_KIND: Json = {"account_type": "current_account", "bank_name": "Axis Bank", "bank_code": "UTIB"}
_LITE_KIND: Json = {"account_type": "razorpayx_lite", "bank_name": None, "bank_code": None}
_IN_LITE_PAISE = 10_000_00
_STATUSES: dict[TransferStatus, str] = {
    "pending": "processing",
    "paid": "processed",
    "failed": "failed",
    "stranded": "failed",
    "returned": "reversed",
}
_REASONS: dict[str, str] = {
    Reason.ACCOUNT_CLOSED: "bank_account_closed",
    Reason.ACCOUNT_INVALID: "bank_account_invalid",
    Reason.BANK_DOWN: "beneficiary_bank_offline",
    Reason.NO_IMPS: "imps_not_allowed",
    Reason.LOW_BALANCE: "low_balance",
}


class _NewPayout(WithNotes):
    account_number: str
    fund_account_id: str
    amount: Amount
    currency: Literal["INR"]
    mode: Rail
    purpose: Literal["refund", "cashback", "payout", "salary", "utility bill", "vendor bill"]
    queue_if_low_balance: bool = False
    reference_id: Receipt | None = None
    narration: Annotated[str, Meta(pattern=r"^[A-Za-z0-9 ]{0,30}\Z")] | None = None


class _Search(Paging, kw_only=True):
    account_number: str
    reference_id: str | None = None


def create(state: State, request: Request) -> Json:
    key, digest = request.idempotency_key or "", sha256(request.body).hexdigest()
    if earlier := _made_under_key(state, key, digest):
        return _entity(state, earlier)
    asked = body_of(request, _NewPayout)
    require_source(asked.account_number)
    payee = find(state.fund_accounts, asked.fund_account_id).payee
    require_a_rupee(asked.amount)
    if not carries(asked.mode, asked.amount):
        raise invalid(f"{asked.mode} cannot be used for this amount.", "amount")
    rails = state.shared.rails
    is_short = request.balance_is_low or not rails.can_afford(NAME, asked.amount)
    if is_short and not asked.queue_if_low_balance:
        raise refused("Your account does not have enough balance to carry out the payout operation.")

    payout_id, now = state.new_id("pout"), state.shared.runtime.now()
    transfer = Transfer(
        id=payout_id,
        source=SOURCE,
        reference=asked.reference_id or payout_id,
        payee=payee,
        amount_paise=asked.amount,
        rail=asked.mode,
        narration=asked.narration or "Sandbox Fund Transfer",
        created_at=now,
        updated_at=now,
        is_fee_collected_later=state.quirks.now.current_account,
    )
    state.payout_details.put(payout_id, PayoutDetails(asked.purpose, asked.reference_id, asked.notes_given))
    state.payout_keys.put(key, PayoutKey(digest, payout_id, state.now() + _KEY_LIFETIME_SECONDS))
    rails.send(transfer, without_funds="queue" if is_short else None)
    emit_status(state, transfer)
    return _entity(state, transfer)


def fetch(state: State, request: Request) -> Json:
    find(state.payout_details, request.params["id"])
    return _entity(state, state.shared.rails.transfers[request.params["id"]])


def search(state: State, request: Request) -> Json:
    asked = decode_text_fields(request.query, _Search)
    require_source(asked.account_number)
    rails = state.shared.rails
    reference = asked.reference_id
    newest_first = reversed(rails.by_reference[reference]) if reference else rails.transfers.newest_first()
    found = (
        each
        for each in newest_first
        if each.source == SOURCE and asked.since <= int(each.created_at.timestamp()) <= asked.until
    )
    return collection([_entity(state, each) for each in islice(found, asked.skip, asked.skip + asked.count)])


def balances(state: State, request: Request) -> Json:
    def balance(account_number: str, paise: int, kind: Json) -> Json:
        shown: Json = {"entity": "banking_balance", "currency": "INR", "account_number": account_number}
        return shown | kind | {"amount": paise, "available_amount": paise, "refreshed_at": state.now()}

    funds_paise = state.shared.rails.funds_paise(NAME)
    if state.quirks.now.current_account:
        found = [
            balance(LITE.number, _IN_LITE_PAISE, _LITE_KIND),
            balance(SOURCE.number, funds_paise, _CURRENT_KIND),
        ]
    else:
        found = [balance(SOURCE.number, funds_paise, _LITE_KIND)]
    return collection(found[decode_text_fields(request.query, Paging).skip :])


def emit_status(state: State, transfer: Transfer) -> ActionResult:
    status = _status(transfer)
    event = "payout.initiated" if status == "processing" else f"payout.{status}"
    contents = {"payout": _entity(state, transfer)}
    publish(state.shared, payout_channel(NAME), transfer.reference, event, contents)
    return ActionResult(transfer.id, status, transfer.utr)


def _made_under_key(state: State, key: str, digest: str) -> Transfer | None:
    if not re.fullmatch(r"[A-Za-z0-9_ -]{4,36}", key):
        raise invalid("X-Payout-Idempotency must be 4 to 36 letters, digits, hyphens, underscores or spaces.")
    used = state.payout_keys.get(key)
    if used is None or state.now() > used.kept_until:
        return None
    if used.request_digest != digest:
        raise refused("Different request body sent for the same Idempotency Header")
    return state.shared.rails.transfers[used.payout_id]


def _status(transfer: Transfer) -> str:
    is_queued = transfer.status == "pending" and transfer.reason == Reason.LOW_BALANCE
    return "queued" if is_queued else _STATUSES[transfer.status]


def _entity(state: State, transfer: Transfer) -> Json:
    """As in Razorpay's samples, a reversed payout still shows the fees that were given back."""
    payout_details, status = state.payout_details[transfer.id], _status(transfer)
    usual = "payout_processed" if transfer.status == "paid" else "payout_bank_processing"
    reason = _REASONS.get(transfer.reason, transfer.reason) if transfer.reason else usual
    return {
        "id": transfer.id,
        "entity": "payout",
        "fund_account_id": transfer.payee.id,
        "amount": transfer.amount_paise,
        "currency": "INR",
        "notes": payout_details.notes or [],
        "fees": 0 if status == "queued" else transfer.fee.total_paise,
        "tax": 0 if status == "queued" else transfer.fee.gst_paise,
        "status": status,
        "purpose": payout_details.purpose,
        "utr": transfer.utr,
        "mode": transfer.rail,
        "reference_id": payout_details.reference_id,
        "narration": transfer.narration,
        "debit_account_number": SOURCE.number,
        "batch_id": None,
        "status_details": {
            "description": f"{reason.replace('_', ' ').capitalize()}.",
            "source": "business" if transfer.reason == Reason.LOW_BALANCE else "beneficiary_bank",
            "reason": reason,
        },
        "created_at": int(transfer.created_at.timestamp()),
    }
