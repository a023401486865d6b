"""The journals, events and cases that follow from a decision, and are written in its transaction.

Rules only append to an `Effects`, so they need no database. Payments and payouts each extend it with an `emit` that
builds their own events.
"""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime

from ekbaar.core.runtime import Runtime
from ekbaar.infra.cases import queue
from ekbaar.infra.cases.queue import Case, CaseClosure
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.events import outbox
from ekbaar.infra.events.outbox import Event
from ekbaar.ledger.journals import Journal, Line, net_lines, post


@dataclass(slots=True)
class Effects:
    runtime: Runtime
    now: datetime
    _: KW_ONLY
    # Set if the decision is about a checkout. Its journals and cases then name it.
    checkout_id: str | None = None
    order_id: str | None = None
    journals: list[Journal] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    cases: list[Case | CaseClosure] = field(default_factory=list)

    def book(
        self,
        kind: str,
        cause_id: str,
        lines: Iterable[Line],
        *,
        key: str | None = None,
        reference: str | None = None,
        occurred_at: datetime | None = None,
    ) -> None:
        """Add a journal, unless its lines net to nothing.

        Its unique key is `{kind}:{key or cause_id}`, so a cause that can have a kind twice must pass `key`.
        `reference` is the id or UTR by which reconciliation will find it at the aggregator or the bank.
        """
        if net := net_lines(lines):
            self.journals.append(
                Journal(
                    key=f"{kind}:{key or cause_id}",
                    kind=kind,
                    cause_id=cause_id,
                    checkout_id=self.checkout_id,
                    reference=reference,
                    occurred_at=occurred_at or self.now,
                    recorded_at=self.now,
                    lines=net,
                )
            )

    def open_case(
        self,
        kind: str,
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
                checkout_id=self.checkout_id,
                amount_paise=amount_paise,
                summary=summary,
                ours={"order_id": self.order_id, **ours} if self.checkout_id else ours,
                theirs=theirs,
                opened_at=self.now,
            )
        )

    def close_case(self, kind: str, subject: str, resolution: str) -> None:
        self.cases.append(CaseClosure(kind=kind, subject=subject, closed_at=self.now, resolution=resolution))

    def extend(self, other: "Effects") -> None:
        self.journals += other.journals
        self.events += other.events
        self.cases += other.cases

    async def write(self, connection: Connection) -> None:
        await post(connection, self.journals)
        await outbox.emit(connection, self.events)
        await queue.record(connection, self.cases)
