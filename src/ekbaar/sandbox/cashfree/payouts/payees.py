"""Beneficiaries, and penny drops, which need no beneficiary."""

from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.sandbox.cashfree.conventions import body_of
from ekbaar.sandbox.cashfree.errors import not_found, refused
from ekbaar.sandbox.cashfree.payouts.state import SOURCE, Beneficiary, State, utc_time
from ekbaar.sandbox.rails import IFSC_PATTERN, Payee
from ekbaar.sandbox.wire import Json, Reply, Request, json_reply

_Ifsc = Annotated[str, Meta(pattern=IFSC_PATTERN)]


class _Instrument(Struct):
    bank_account_number: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{4,25}\Z")]
    bank_ifsc: _Ifsc


class _NewBeneficiary(Struct):
    beneficiary_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.|]{1,50}\Z")]
    beneficiary_name: Annotated[str, Meta(pattern=r"^[A-Za-z ]{1,100}\Z")]
    beneficiary_instrument_details: _Instrument


class _NewVerification(Struct):
    bank_account: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{6,40}\Z")]
    ifsc: _Ifsc
    name: str | None = None


def create(state: State, request: Request) -> Reply:
    asked = body_of(request, _NewBeneficiary)
    instrument = asked.beneficiary_instrument_details
    number, ifsc = instrument.bank_account_number, instrument.bank_ifsc
    if state.beneficiaries.get(asked.beneficiary_id):
        raise refused(409, "beneficiary_id_already_exists", "Beneficiary already exists with this id")
    if state.holder_of(number, ifsc):
        raise refused(409, "beneficiary_already_exists", "Beneficiary already exists with this account")
    beneficiary = Beneficiary(Payee(asked.beneficiary_id, asked.beneficiary_name, number, ifsc), state.now())
    state.beneficiaries.put(asked.beneficiary_id, beneficiary)
    return json_reply(_entity(beneficiary), 201)


def fetch(state: State, request: Request) -> Json:
    query = request.query
    if query.keys() == {"beneficiary_id"}:
        beneficiary = state.beneficiaries.get(query["beneficiary_id"])
    elif query.keys() == {"bank_account_number", "bank_ifsc"}:
        beneficiary = state.holder_of(query["bank_account_number"], query["bank_ifsc"])
    else:
        message = "give beneficiary_id alone, or bank_account_number with bank_ifsc"
        raise refused(400, "beneficiary_identifiers_missing", message)
    if beneficiary is None:
        raise not_found("beneficiary")
    return _entity(beneficiary)


def verify(state: State, request: Request) -> Json:
    """An account that does not exist is still a 200. Only "no verdict" is an error."""
    asked = body_of(request, _NewVerification)
    holder = state.holder_of(asked.bank_account, asked.ifsc)
    name = asked.name or (holder.payee.name if holder else "Account Holder")
    drop = state.shared.rails.drop_penny(SOURCE, asked.bank_account, name)
    if drop.finding == "no_verdict":
        raise refused(422, "npci_unavailable", "NPCI is unavailable", "validation_error")
    is_valid = drop.finding == "valid"
    score, result = None, None
    if asked.name and drop.name_at_bank:
        is_same = asked.name.casefold() == drop.name_at_bank.casefold()
        score, result = ("100.00", "DIRECT_MATCH") if is_same else ("0.00", "NO_MATCH")
    return {
        "reference_id": int(state.shared.ids.utr()),
        "account_status": "VALID" if is_valid else "INVALID",
        "account_status_code": "ACCOUNT_IS_VALID" if is_valid else "INVALID_ACCOUNT_FAIL",
        "name_at_bank": drop.name_at_bank,
        "name_match_score": score,
        "name_match_result": result,
        "utr": drop.utr,
        "bank_name": asked.ifsc[:4] if is_valid else None,
        **dict.fromkeys(("branch", "city", "micr")),
    }


def _entity(beneficiary: Beneficiary) -> Json:
    payee = beneficiary.payee
    return {
        "beneficiary_id": payee.id,
        "beneficiary_name": payee.name,
        "beneficiary_instrument_details": {
            "bank_account_number": payee.account_number,
            "bank_ifsc": payee.ifsc,
        },
        "beneficiary_status": "VERIFIED",  # although the payee's bank has not been asked
        "added_on": utc_time(beneficiary.added_on),
    }
