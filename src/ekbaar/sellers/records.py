"""A seller, and the facts that its tax depends on."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from ekbaar.core.errors import Invalid
from ekbaar.core.fields import Name, Request, StateCode, matching
from ekbaar.core.gst import (
    PIN_CODE,
    PRINTABLE_IN_WORDS,
    STATES,
    is_pin_in_state,
    printable,
    require_current_state,
)
from ekbaar.sellers.identifiers import Taxpayer, parse_gstin, parse_pan, split_gstin, taxpayer_of
from ekbaar.sellers.terms import OwnTerms, PayoutTerms, PayoutTermsRequest

Registration = Literal["regular", "composition", "unregistered"]

_TypedIdentifier = Annotated[str, Meta(min_length=1, max_length=40)]


_CommissionBps = Annotated[int, Meta(ge=0, le=10_000, description="Hundredths of a percent: 1000 is 10%.")]
_EnrolmentNumber = Annotated[str, matching("[A-Za-z0-9]{5,20}", "Of a seller with no GSTIN.")]


def _printable(most: int) -> Meta:
    return matching(printable(most), f"3 to {most} {PRINTABLE_IN_WORDS}.")


_LegalName = Annotated[str, _printable(100)]


class Address(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    street: Annotated[str, _printable(200)]
    city: Annotated[str, _printable(50)]
    pin: Annotated[str, matching(PIN_CODE, "Six digits, as text.")]

    def __str__(self) -> str:
        return f"{self.street}, {self.city} {self.pin}"


class InvoiceDetails(Request):
    legal_name: _LegalName | None = None
    address: Address | None = None


class SellerRequest(Request):
    name: Name  # as in its KYC: the bank's name for its account must match
    commission_bps: _CommissionBps
    pan: _TypedIdentifier | None = None
    gstin: _TypedIdentifier | None = None
    # These three are read from the PAN and the GSTIN unless they are given.
    state: StateCode | None = None
    taxpayer: Taxpayer | None = None
    registration: Registration | None = None
    is_pan_operative: bool = True
    enrolment_number: _EnrolmentNumber | None = None
    # These three are left as they are, if absent.
    payout_terms: PayoutTermsRequest | UnsetType = UNSET
    legal_name: _LegalName | UnsetType = UNSET
    address: Address | UnsetType = UNSET


class SellerPatch(Request):
    """Only what is given changes."""

    name: Name | UnsetType = UNSET
    commission_bps: _CommissionBps | UnsetType = UNSET
    pan: _TypedIdentifier | UnsetType | None = UNSET
    gstin: _TypedIdentifier | UnsetType | None = UNSET
    state: StateCode | UnsetType | None = UNSET
    taxpayer: Taxpayer | UnsetType | None = UNSET
    registration: Registration | UnsetType | None = UNSET
    is_pan_operative: bool | UnsetType = UNSET
    enrolment_number: _EnrolmentNumber | UnsetType | None = UNSET
    payout_terms: PayoutTermsRequest | UnsetType = UNSET
    legal_name: _LegalName | UnsetType = UNSET
    address: Address | UnsetType = UNSET


class Identity(Struct, frozen=True, kw_only=True):
    """A request's tax identity, validated, with what can be derived from the PAN and GSTIN filled in."""

    pan: str | None
    state: str | None
    gstin_suffix: str | None
    taxpayer: Taxpayer | None
    registration: Registration


class Seller(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    commission_bps: int
    pan_key: str | None = None  # the same for sellers who share a PAN
    masked_pan: str | None = None
    is_pan_operative: bool = True
    taxpayer: Taxpayer | None = None
    state: str | None = None
    gstin_suffix: str | None = None
    registration: Registration = "unregistered"
    enrolment_number: str | None = None
    legal_name: str | None = None
    address: Address | None = None
    payout_terms: OwnTerms = OwnTerms()
    verified_at: datetime | None = None  # when a bank first confirmed its name
    created_at: datetime
    updated_at: datetime

    @property
    def has_tds_threshold(self) -> bool:
        return self.taxpayer in (Taxpayer.INDIVIDUAL, Taxpayer.HUF)

    def with_invoice_details_of(self, old: "Seller") -> "Seller":
        """Those that it lacks. A legal name does not outlast its PAN, nor an address its state."""
        legal_name = old.legal_name if old.pan_key in (None, self.pan_key) else None
        address = old.address if old.state == self.state else None
        return replace(self, legal_name=self.legal_name or legal_name, address=self.address or address)


class SellerView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    commission_bps: int
    pan: str | None  # masked
    is_pan_operative: bool
    taxpayer: Taxpayer | None
    gstin: str | None  # with the PAN inside it masked
    state: str | None
    registration: Registration
    enrolment_number: str | None
    legal_name: str | None
    address: Address | None
    payout_terms: PayoutTerms  # with the marketplace's defaults filled in
    verified_at: datetime | None
    created_at: datetime
    updated_at: datetime


def patched(seller: Seller, pan: str | None, patch: SellerPatch) -> SellerRequest:
    """The whole request that a patch comes to. Whatever was read from a PAN or GSTIN is read again if that changes."""
    given = {name: value for name, value in asdict(patch).items() if value is not UNSET}
    kept: dict[str, Any] = {name: getattr(seller, name, None) for name in SellerRequest.__struct_fields__}
    kept |= {"pan": pan, "gstin": seller.gstin_suffix and f"{seller.state}{pan}{seller.gstin_suffix}"}
    kept |= dict.fromkeys(("payout_terms", "legal_name", "address"), UNSET)
    if patch.gstin:
        kept |= {"state": None, "pan": None, "registration": seller.gstin_suffix and seller.registration}
    elif patch.gstin is None:
        kept["registration"] = None
    request = SellerRequest(**kept | given)
    if parse_identity(request).pan != pan and "taxpayer" not in given:
        return replace(request, taxpayer=None)
    return request


def require_in_state(address: Address, state: str | None) -> None:
    if state is None:
        raise Invalid("state", "is required with an address, unless there is a gstin")
    if not is_pin_in_state(address.pin, state):
        raise Invalid("address.pin", f"is not in {STATES[state].name}, which is the seller's state")


def parse_identity(request: SellerRequest) -> Identity:
    pan = parse_pan(request.pan) if request.pan else None
    state, suffix = request.state, None
    if request.gstin:
        state, its_pan, suffix = split_gstin(parse_gstin(request.gstin))
        if pan not in (None, its_pan):
            raise Invalid("gstin", "holds a different PAN from the one in pan")
        if request.state not in (None, state):
            raise Invalid("state", f"is {state} by the GSTIN")
        pan = its_pan
    registration = request.registration or ("regular" if suffix else "unregistered")
    if (registration == "unregistered") != (suffix is None):
        raise Invalid("registration", "is `unregistered` if, and only if, there is no gstin")
    require_current_state("gstin" if suffix else "state", state)
    if request.address:
        require_in_state(request.address, state)
    return Identity(
        pan=pan,
        state=state,
        gstin_suffix=suffix,
        taxpayer=request.taxpayer or (taxpayer_of(pan) if pan else None),
        registration=registration,
    )
