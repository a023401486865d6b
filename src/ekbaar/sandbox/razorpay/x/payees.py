"""Contacts, their fund accounts, and the penny drops that validate those."""

from typing import Annotated, Literal

from msgspec import Meta, structs

from ekbaar.sandbox.rails import IFSC_PATTERN, PENNY_PAISE, Payee
from ekbaar.sandbox.razorpay.conventions import Fields, Receipt, WithNotes, body_of, find
from ekbaar.sandbox.razorpay.errors import refused
from ekbaar.sandbox.razorpay.x.state import (
    LITE,
    SOURCE,
    Contact,
    FundAccount,
    State,
    Validation,
    require_source,
)
from ekbaar.sandbox.wire import Json, Request

# No ampersand and no other script, and no mark at the end but a full stop.
_NAME = r"^[A-Za-z0-9 '_/().-]*[A-Za-z0-9.]\Z"


class _NewContact(WithNotes):
    name: Annotated[str, Meta(min_length=3, max_length=50, pattern=_NAME)]
    email: str | None = None
    contact: str | None = None
    type: Literal["vendor", "customer", "employee", "self"] | None = None
    reference_id: Receipt | None = None


class _BankAccount(Fields):
    name: Annotated[str, Meta(min_length=3, max_length=120, pattern=_NAME)]
    ifsc: Annotated[str, Meta(pattern=IFSC_PATTERN)]
    account_number: Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{5,35}\Z")]


class _NewFundAccount(Fields):
    contact_id: str
    account_type: Literal["bank_account"]
    bank_account: _BankAccount


class _Named(Fields):
    id: str


class _NewValidation(WithNotes):
    account_number: str
    fund_account: _Named
    amount: Literal[100]
    currency: Literal["INR"]


def create_contact(state: State, request: Request) -> Json:
    asked = body_of(request, _NewContact)
    details = asked.name, asked.email, asked.contact, asked.type, asked.reference_id
    contact = Contact(state.new_id("cont"), *details, asked.notes_given, state.now())
    contact = next(iter(state.contacts_by_identity[contact.identity]), contact)
    state.contacts.put(contact.id, contact)
    shown: Json = {"entity": "contact", "batch_id": None, "active": True, "notes": contact.notes or []}
    return structs.asdict(contact) | shown


def create_fund_account(state: State, request: Request) -> Json:
    asked = body_of(request, _NewFundAccount)
    contact, bank = find(state.contacts, asked.contact_id), asked.bank_account
    payee = Payee(state.new_id("fa"), bank.name, bank.account_number, bank.ifsc)
    account = FundAccount(contact.id, payee, state.now())
    account = next(iter(state.fund_accounts_by_identity[account.identity]), account)
    state.fund_accounts.put(account.payee.id, account)
    return _fund_account(account)


def validate(state: State, request: Request) -> Json:
    asked = body_of(request, _NewValidation)
    source = LITE if asked.account_number == LITE.number else SOURCE
    if source == SOURCE:
        require_source(asked.account_number)
        if state.quirks.now.current_account:
            raise refused("Fund account validation is not supported for this account.")
    payee, notes = find(state.fund_accounts, asked.fund_account.id).payee, asked.notes_given
    # The sandbox's own convention, since a fund account cannot hold every name that a bank can.
    name = str(notes.get("name") or payee.name)
    drop = state.shared.rails.drop_penny(source, payee.account_number, name)
    validation = Validation(state.new_id("fav"), payee.id, drop, notes, state.now())
    state.validations.put(validation.id, validation)
    shown = _validation(state, validation)
    if drop.is_slow:
        nothing_yet = {"account_status": None, "registered_name": None}
        return shown | {"status": "created", "results": nothing_yet, "utr": None}
    return shown


def fetch_validation(state: State, request: Request) -> Json:
    return _validation(state, find(state.validations, request.params["id"]))


def _fund_account(account: FundAccount) -> Json:
    payee = account.payee
    return {
        "id": payee.id,
        "entity": "fund_account",
        "contact_id": account.contact_id,
        "account_type": "bank_account",
        "bank_account": {
            "ifsc": payee.ifsc,
            "bank_name": payee.ifsc[:4],
            "name": payee.name,
            "account_number": payee.account_number,
            "notes": [],
        },
        "active": True,
        "batch_id": None,
        "created_at": account.created_at,
    }


def _validation(state: State, validation: Validation) -> Json:
    drop = validation.drop
    results = {
        "valid": {"account_status": "active", "registered_name": drop.name_at_bank},
        "invalid": {"account_status": "invalid", "registered_name": None},
        "no_verdict": {"account_status": "", "registered_name": ""},
    }
    return {
        "id": validation.id,
        "entity": "fund_account.validation",
        "fund_account": _fund_account(state.fund_accounts[validation.fund_account_id]),
        "status": "failed" if drop.finding == "no_verdict" else "completed",
        "amount": PENNY_PAISE,
        "currency": "INR",
        "notes": validation.notes or [],
        "results": results[drop.finding],
        "created_at": validation.created_at,
        "utr": drop.utr,
    }
