"""The effects of a decision about a payout or a bank account: the shared journals and cases, and payouts' events."""

from dataclasses import dataclass
from enum import StrEnum

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events.ids import event_id
from ekbaar.infra.events.outbox import Event, EventType
from ekbaar.ledger.effects import Effects
from ekbaar.payouts.records import BankAccountView, PayoutView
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

    async def write(self, connection: Connection) -> None:
        await super().write(connection)
        if self.shows_fork:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)
