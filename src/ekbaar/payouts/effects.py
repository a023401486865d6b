"""What a decision about a payout or a bank account entails, to be written with it in one transaction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from ekbaar.core.runtime import Runtime
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events.ids import event_id
from ekbaar.infra.events.outbox import Event, EventType, emit
from ekbaar.ledger.journals import Journal, Line, net_lines, post
from ekbaar.payouts.records import BankAccountView, PayoutView
from ekbaar.providers.freeze import Alarm, raise_alarm


class PayoutCaseType(StrEnum):
    """The kinds of case that paying out opens."""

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


@dataclass(slots=True)
class Effects:
    runtime: Runtime
    now: datetime
    journals: list[Journal] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    cases: list[Case | CaseClosure] = field(default_factory=list)
    # An aggregator holds another payout under an id of ours: some other copy of the database has been paying.
    shows_fork: bool = False

    def book(
        self,
        kind: str,
        cause_id: str,
        lines: Iterable[Line],
        *,
        utr: str | None = None,
        turn: int = 1,
        occurred_at: datetime | None = None,
    ) -> None:
        if moves := net_lines(lines):
            self.journals.append(
                Journal(
                    key=f"{kind}:{cause_id}" + (f":{turn}" if turn > 1 else ""),
                    kind=kind,
                    cause_id=cause_id,
                    reference=utr,
                    occurred_at=occurred_at or self.now,
                    recorded_at=self.now,
                    lines=moves,
                )
            )

    def emit(self, event_type: EventType, seller_id: str | None, data: PayoutView | BankAccountView) -> None:
        # An id that never reached its provider may be given to another payout after a restore.
        amount_paise = data.amount_paise if isinstance(data, PayoutView) else None
        its_id = event_id(event_type, data.id, seller_id, amount_paise)
        self.events.append(
            Event(id=its_id, type=event_type, seller_id=seller_id, created_at=self.now, data=data)
        )

    def open_case(
        self,
        kind: PayoutCaseType,
        subject: str,
        amount_paise: int | None,
        summary: str,
        *,
        ours: Mapping[str, object],
        theirs: Mapping[str, object],
    ) -> None:
        self.cases.append(
            Case(
                id=self.runtime.new_id("case"),
                kind=kind,
                subject=subject,
                amount_paise=amount_paise,
                summary=summary,
                ours=ours,
                theirs=theirs,
                opened_at=self.now,
            )
        )

    def close_case(self, kind: PayoutCaseType, subject: str, resolution: str) -> None:
        self.cases.append(CaseClosure(kind=kind, subject=subject, closed_at=self.now, resolution=resolution))

    def absorb(self, other: "Effects") -> None:
        self.journals += other.journals
        self.events += other.events
        self.cases += other.cases
        self.shows_fork |= other.shows_fork

    async def write(self, connection: Connection) -> None:
        await post(connection, self.journals)
        await emit(connection, self.events)
        await queue.record(connection, self.cases)
        if self.shows_fork:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)
