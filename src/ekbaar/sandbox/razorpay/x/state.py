"""The fake RazorpayX's state. The transfers themselves are in `rails`."""

from msgspec import Struct

from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.rails import Payee, PennyDrop, SourceAccount
from ekbaar.sandbox.razorpay.errors import invalid
from ekbaar.sandbox.razorpay.state import NAME, Notes, QuirkFlags
from ekbaar.sandbox.shared_state import SharedState

SOURCE = SourceAccount(NAME, "main")
LITE = SourceAccount(NAME, "lite")


class Contact(Struct, frozen=True):
    id: str
    name: str
    email: str | None
    contact: str | None
    type: str | None
    reference_id: str | None
    notes: Notes
    created_at: int

    @property
    def identity(self) -> str:
        return repr((self.name, self.email, self.contact, self.type, self.reference_id))


class FundAccount(Struct, frozen=True):
    contact_id: str
    payee: Payee
    created_at: int

    @property
    def identity(self) -> str:
        return repr((self.contact_id, self.payee.name, self.payee.ifsc, self.payee.account_number))


class Validation(Struct, frozen=True):
    id: str
    fund_account_id: str
    drop: PennyDrop
    notes: Notes
    created_at: int


class PayoutDetails(Struct, frozen=True):
    """The fields of a payout that RazorpayX holds and a `Transfer` does not."""

    purpose: str
    reference_id: str | None
    notes: Notes


class PayoutKey(Struct, frozen=True):
    request_digest: str
    payout_id: str
    kept_until: int


class State:
    def __init__(self, shared: SharedState, quirks: Quirks[QuirkFlags]) -> None:
        self.shared = shared
        self.quirks = quirks
        self.contacts = shared.store.table(f"{NAME}.contacts", Contact)
        self.fund_accounts = shared.store.table(f"{NAME}.fund_accounts", FundAccount)
        self.validations = shared.store.table(f"{NAME}.validations", Validation)
        self.payout_details = shared.store.table(f"{NAME}.payouts", PayoutDetails)
        self.payout_keys = shared.store.table(f"{NAME}.payout_keys", PayoutKey)
        self.contacts_by_identity = self.contacts.index(lambda each: each.identity)
        self.fund_accounts_by_identity = self.fund_accounts.index(lambda each: each.identity)

    def now(self) -> int:
        return int(self.shared.runtime.now().timestamp())

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self.shared.ids.alphanumeric()}"


def require_source(account_number: str) -> None:
    if account_number != SOURCE.number:
        raise invalid("The RazorpayX Account number is invalid.", "account_number")
