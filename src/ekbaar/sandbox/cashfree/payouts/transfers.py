"""Transfers and their webhooks. One that fails is still answered with a 200."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from ekbaar.core.clock import IST
from ekbaar.core.money import rupees_from_paise
from ekbaar.sandbox.cashfree.conventions import body_of, paise_of
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.cashfree.events import publish
from ekbaar.sandbox.cashfree.payouts.state import SOURCE, State, utc_time
from ekbaar.sandbox.cashfree.state import NAME
from ekbaar.sandbox.rails import Rail, Transfer, TransferStatus, carries
from ekbaar.sandbox.scripted_payments import ActionResult, Reason
from ekbaar.sandbox.webhooks import payout_channel
from ekbaar.sandbox.wire import BadField, Json, MissingField, Request

_RAILS: dict[str, Rail] = {"banktransfer": "NEFT", "imps": "IMPS", "neft": "NEFT", "rtgs": "RTGS"}
_STATUSES: dict[TransferStatus, str] = {
    "pending": "RECEIVED",
    "paid": "SUCCESS",
    "failed": "FAILED",
    "stranded": "FAILED",
    "returned": "REVERSED",
}
_STATUS_CODES: dict[str, str] = {
    Reason.ACCOUNT_CLOSED: "ACCOUNT_BLOCKED",
    Reason.ACCOUNT_INVALID: "INVALID_ACCOUNT_FAIL",
    Reason.BANK_DOWN: "BENE_BANK_DECLINED",
    Reason.NAME_DIFFERS: "BENE_NAME_DIFFERS",
    Reason.NO_IMPS: "IMPS_MODE_FAIL",
    Reason.LOW_BALANCE: "INSUFFICIENT_BALANCE",
}


class _Named(Struct):
    beneficiary_id: str


class _NewTransfer(Struct):
    transfer_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]{1,40}\Z")]
    transfer_amount: Raw
    beneficiary_details: _Named
    transfer_currency: Literal["INR"] = "INR"
    transfer_mode: Literal["banktransfer", "imps", "neft", "rtgs"] = "banktransfer"
    transfer_remarks: Annotated[str, Meta(pattern=r"^[A-Za-z0-9 ]{0,70}\Z")] | None = None


def create(state: State, request: Request) -> Json:
    asked = body_of(request, _NewTransfer)
    amount_paise, rail = paise_of(asked.transfer_amount, "transfer_amount"), _RAILS[asked.transfer_mode]
    if _find_by_transfer_id(state, asked.transfer_id):
        if state.quirks.now.duplicate_transfer == "refuse":
            raise refused(409, "transfer_id_already_exists", "transfer_id already exists")
        return {"transfer_id": asked.transfer_id, "status": "REJECTED", "status_code": "DUPLICATE_TRANSFER"}
    beneficiary = state.beneficiaries.get(asked.beneficiary_details.beneficiary_id)
    if beneficiary is None:
        raise not_found("beneficiary")
    if not carries(rail, amount_paise):
        raise BadField("transfer_amount", f"cannot be sent by {asked.transfer_mode}")

    transfer = Transfer(
        id=state.shared.ids.numeric(),
        source=SOURCE,
        reference=asked.transfer_id,
        payee=beneficiary.payee,
        amount_paise=amount_paise,
        rail=rail,
        narration=asked.transfer_remarks or "",
        created_at=state.now(),
        updated_at=state.now(),
    )
    is_short = request.balance_is_low or not state.shared.rails.can_afford(NAME, amount_paise)
    state.shared.rails.send(transfer, without_funds="fail" if is_short else None)
    if transfer.status != "pending":
        emit_status(state, transfer)
    return _entity(transfer)


def fetch(state: State, request: Request) -> Json:
    if "transfer_id" in request.query:
        field, transfer = "transfer_id", _find_by_transfer_id(state, request.query["transfer_id"])
    elif "cf_transfer_id" in request.query:
        field, transfer = "cf_transfer_id", state.shared.rails.transfers.get(request.query["cf_transfer_id"])
    else:
        raise MissingField("transfer_id")
    if transfer is None or transfer.source != SOURCE:
        raise not_found(field)
    return _entity(transfer)


def emit_status(state: State, transfer: Transfer) -> ActionResult:
    status = _status(transfer)
    entity = _entity(transfer)
    events = [(f"TRANSFER_{status}", entity)]
    if transfer.status == "paid" and state.quirks.now.success_without_charges:
        bare = {name: value for name, value in entity.items() if not name.startswith("transfer_service_")}
        events = [("TRANSFER_ACKNOWLEDGED", entity), ("TRANSFER_SUCCESS", bare)]
    for kind, data in events:
        event = {"data": data, "event_time": f"{state.now().astimezone(IST):%Y-%m-%dT%H:%M:%S}", "type": kind}
        publish(state.shared, payout_channel(NAME), transfer.reference, event)
    return ActionResult(transfer.id, status, transfer.utr)


def _find_by_transfer_id(state: State, transfer_id: str) -> Transfer | None:
    return next(
        (each for each in state.shared.rails.by_reference[transfer_id] if each.source == SOURCE), None
    )


def _status(transfer: Transfer) -> str:
    return "REJECTED" if transfer.reason == Reason.LOW_BALANCE else _STATUSES[transfer.status]


def _entity(transfer: Transfer) -> Json:
    payee = transfer.payee
    usual = "COMPLETED" if transfer.status == "paid" else "RECEIVED"
    status_code = _STATUS_CODES.get(transfer.reason, transfer.reason) if transfer.reason else usual
    entity: Json = {
        "transfer_id": transfer.reference,
        "cf_transfer_id": transfer.id,
        "status": _status(transfer),
        "status_code": status_code,
        "status_description": f"{status_code.replace('_', ' ').capitalize()}.",
        "beneficiary_details": {
            "beneficiary_id": payee.id,
            "beneficiary_instrument_details": {
                "bank_account_number": payee.account_number,
                "ifsc": payee.ifsc,
            },
        },
        "transfer_amount": rupees_from_paise(transfer.amount_paise),
        "transfer_mode": "BANK",
        "fundsource_id": "CASHFREE_WALLET",
        "added_on": utc_time(transfer.created_at),
        "updated_on": utc_time(transfer.updated_at),
    }
    if transfer.utr is not None:
        entity["transfer_utr"] = transfer.utr
        entity["transfer_service_charge"] = rupees_from_paise(transfer.fee.fee_paise)
        entity["transfer_service_tax"] = rupees_from_paise(transfer.fee.gst_paise)
    return entity
