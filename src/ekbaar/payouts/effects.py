"""The effects of a decision about a payout or a bank account: the shared journals and cases, and payouts' events."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events.ids import event_id
from ekbaar.infra.events.outbox import Event, EventType
from ekbaar.ledger.effects import Effects
from ekbaar.payouts.records import AccountStatus, BankAccount, BankAccountView, PayoutView, account_view
from ekbaar.providers.freeze import Alarm, raise_alarm


class PayoutCaseType(StrEnum):
    ACCOUNT_DOUBTFUL = "bank_account_doubtful"
    """A seller's bank account could not be verified.

    Have two people verify it, or ask the seller for another account.
    """
    ACCOUNT_DEAD = "bank_account_dead"
    """A payout found a seller's bank account closed.

    Ask the seller for another account.
    """
    PAYOUT_FAILED = "payout_failed"
    """A payout failed, for no fault of the account.

    Its money is owed again, and the next run tries again.
    """
    PAYOUT_STUCK = "payout_stuck"
    """The result of a payout, or of a released bank file, has long been unknown.

    Look for it on the bank statement. For a bank file, import the bank's response or the statement.
    """
    PAYOUT_CONTRADICTED = "payout_contradicted"
    """The provider reports another amount or an unknown status, or has paid a payout that had failed.

    Compare the payout with the provider's dashboard and the bank statement.
    """
    UNPROVED = "balance_unproved"
    """A seller's cached balance, or a payout, is more than the ledger's entries bear out.

    Nothing beyond the entries is paid. Run `ekbaar audit` and find the cause. Then mend a cached balance with
    `ekbaar audit --rebuild-balances`.
    """
    FILE_LAPSED = "bank_file_not_released"
    """A bank file lapsed, since nobody released it in four days. Its money is owed again.

    Release the file that the next run makes. Ask again for any payout or refund that was made by hand.
    """
    UNFUNDED = "payouts_unfunded"
    """The payout account has too little money.

    Top it up.
    """
    LARGE_RUN = "payout_run_large"
    """A payout run is far larger than recent ones, and waits.

    Check its largest payouts in the console. If it is right, have two people approve it. See
    docs/payout-runs.md.
    """
    STOPPED = "payouts_stopped"
    """A failed audit has stopped payouts, and a run is held up.

    Mend what the audit found. Two people can then resume payouts.
    """
    IN_DEBT = "seller_in_debt"
    """A seller has owed you for longer than `debt_case_after_days`.

    Ask the seller for the money. Book what it pays, or what you write off, as an `adjustment`.
    """
    BAD_CREDENTIALS = "bad_credentials"
    """A payout provider refuses your key or your IP address.

    Check its entry under `payout_providers`, and its list of allowed addresses.
    """


@dataclass
class PayoutEffects(Effects):
    # The provider holds a different payout under one of our ids, so another copy of the database has been paying.
    shows_fork: bool = False

    def emit(self, event_type: EventType, seller_id: str | None, data: PayoutView | BankAccountView) -> None:
        # After a restore, an id that never reached its provider may be issued again, for another seller or amount.
        amount_paise = data.amount_paise if isinstance(data, PayoutView) else None
        its_id = event_id(event_type, data.id, seller_id, amount_paise)
        self.events.append(
            Event(id=its_id, type=event_type, seller_id=seller_id, created_at=self.now, data=data)
        )

    def announce(self, event_type: EventType, account: BankAccount) -> BankAccount:
        """An account that the seller has replaced is no longer news."""
        if account.is_current:
            self.emit(event_type, account.seller_id, account_view(account))
        return account

    def reject(self, account: BankAccount, reason: str | None) -> BankAccount:
        rejected = replace(account, status=AccountStatus.REJECTED, reason=reason)
        is_news = account.status is not AccountStatus.REJECTED
        return self.announce(EventType.BANK_ACCOUNT_REJECTED, rejected) if is_news else rejected

    async def write(self, connection: Connection) -> None:
        await super().write(connection)
        if self.shows_fork:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)
