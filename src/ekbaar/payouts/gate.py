"""The gate: whether a transfer may leave. `obstacle_to` decides, just before each send and resend, for any provider.

The trigger `proved` on `payouts` (`60_gate.sql`) checks the amount against the ledger's entries a second time.
"""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.payouts.records import AccountStatus, BankAccount, Payout


class Stop(StrEnum):
    """Why a payout may not leave, as its `reason` shows it."""

    FROZEN = "frozen"
    PAUSED = "paused"
    ACCOUNT_REJECTED = "account_rejected"
    ACCOUNT_CHANGED = "account_changed"
    NOT_BOOKED = "not_booked"
    NOT_PROVED = "not_proved"
    NO_LONGER_OWED = "no_longer_owed"


class GateFacts(Struct, frozen=True, kw_only=True):
    """Read in the transaction that records the send."""

    is_frozen: bool
    is_paused: bool
    # What the payout's own journals have set aside.
    booked_paise: int
    # What the payee is owed beyond all booked payouts: by the cached balance, and by the sum of the entries. Negative
    # if more is booked than is owed.
    cached_paise: int
    proved_paise: int

    def after(self, freed_paise: int) -> "GateFacts":
        """The facts once another payout to the same payee has returned that much."""
        return replace(
            self, cached_paise=self.cached_paise + freed_paise, proved_paise=self.proved_paise + freed_paise
        )


def _not_frozen(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    return Stop.FROZEN if facts.is_frozen else None


def _not_paused(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    return Stop.PAUSED if facts.is_paused else None


def _same_verified_account(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    if account.status is not AccountStatus.VERIFIED:
        return Stop.ACCOUNT_REJECTED
    # The old account may be the very reason for the change. A buyer's serves one transfer, and is never current.
    if account.seller_id != payout.seller_id or (payout.seller_id and not account.is_current):
        return Stop.ACCOUNT_CHANGED
    return None


def _proved_by_entries(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    if facts.booked_paise != payout.amount_paise:
        return Stop.NOT_BOOKED
    return Stop.NOT_PROVED if facts.proved_paise < min(facts.cached_paise, 0) else None


def _still_owed(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    return Stop.NO_LONGER_OWED if facts.cached_paise < 0 else None


# In order. Nothing is decided during a freeze or a pause, and a payout that was never booked must not be failed.
CHECKS: dict[str, Callable[[Payout, BankAccount, GateFacts], Stop | None]] = {
    "not_frozen": _not_frozen,
    "not_paused": _not_paused,
    "proved_by_entries": _proved_by_entries,
    "same_verified_account": _same_verified_account,
    "still_owed": _still_owed,
}


def obstacle_to(payout: Payout, account: BankAccount, facts: GateFacts) -> Stop | None:
    """None if it may leave now, by a call or in a file."""
    return next(filter(None, (check(payout, account, facts) for check in CHECKS.values())), None)
