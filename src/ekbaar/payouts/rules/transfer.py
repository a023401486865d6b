"""What a payout rule works on: the payout, its bank account, the gate's facts and the effects so far."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ekbaar.infra.events.outbox import EventType
from ekbaar.ledger import accounts
from ekbaar.payouts import gate
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.gate import GateFacts, Stop
from ekbaar.payouts.records import BankAccount, Payout, payout_view


@dataclass(slots=True)
class Transfer:
    payout: Payout
    account: BankAccount
    facts: GateFacts | None  # None once the payout has ended, or its provider is known to hold it
    effects: PayoutEffects

    def update(self, **fields: Any) -> None:
        self.payout = replace(self.payout, **fields)

    def emit(self, event_type: EventType) -> None:
        self.effects.emit(event_type, self.payout.seller_id, payout_view(self.payout))

    def check_gate(self) -> Stop | None:
        """Only for a pending payout that its provider is not known to hold."""
        assert self.facts is not None  # The unit of work reads them for every such payout.
        return gate.obstacle_to(self.payout, self.account, self.facts)

    @property
    def freed_paise(self) -> int:
        """How much this decision adds to what the payee is owed."""
        lines = (line for journal in self.effects.journals for line in journal.lines)
        return -sum(line.amount_paise for line in lines if line.account == payable_account(self.payout))


def payable_account(payout: Payout) -> str:
    return accounts.seller_payable(payout.seller_id) if payout.seller_id else accounts.BUYER_PAYABLE
