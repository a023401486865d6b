"""The fake Cashfree Payouts' state. The transfers themselves are in `rails`."""

from datetime import UTC, datetime

from msgspec import Struct

from ekbaar.sandbox.cashfree.state import NAME, QuirkFlags
from ekbaar.sandbox.quirks import Quirks
from ekbaar.sandbox.rails import Payee, SourceAccount
from ekbaar.sandbox.shared_state import SharedState

SOURCE = SourceAccount(NAME, "cashfree")


class Beneficiary(Struct, frozen=True):
    payee: Payee
    added_on: datetime


class State:
    def __init__(self, shared: SharedState, quirks: Quirks[QuirkFlags]) -> None:
        self.shared = shared
        self.quirks = quirks
        self.beneficiaries = shared.store.table(f"{NAME}.beneficiaries", Beneficiary)
        self._by_account = self.beneficiaries.index(lambda each: each.payee.account_number)

    def now(self) -> datetime:
        return self.shared.runtime.now()

    def holder_of(self, account_number: str, ifsc: str) -> Beneficiary | None:
        return next((each for each in self._by_account[account_number] if each.payee.ifsc == ifsc), None)


def utc_time(instant: datetime) -> str:
    """Payouts uses UTC, whereas the gateway uses IST."""
    return f"{instant.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
