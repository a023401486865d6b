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
    ACCOUNT_DEAD = "bank_account_dead"
    PAYOUT_FAILED = "payout_failed"
    PAYOUT_STUCK = "payout_stuck"
    PAYOUT_CONTRADICTED = "payout_contradicted"
    UNPROVED = "balance_unproved"
    FILE_LAPSED = "bank_file_not_released"
    UNFUNDED = "payouts_unfunded"
    LARGE_RUN = "payout_run_large"
    STOPPED = "payouts_stopped"
    IN_DEBT = "seller_in_debt"
    BAD_CREDENTIALS = "bad_credentials"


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
