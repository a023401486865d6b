"""What every report is made of: columns, rows, ties to the ledger and remarks.

`Column`, `Kind` and `Preview` are also the names of OpenAPI schemas.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import Any, TypeVar, cast

from msgspec import Struct

from ekbaar.backoffice.reports.parameters import Parameter
from ekbaar.backoffice.reports.tie_out import Tie
from ekbaar.core.clock import day_of
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import Connection

T = TypeVar("T")

BATCH_ROWS = 1000

Cell = str | int | date | None
Row = tuple[Cell, ...]


class Kind(StrEnum):
    TEXT = "text"
    PAISE = "paise"
    COUNT = "count"
    DAY = "day"


class Column(Struct, frozen=True):
    label: str
    kind: Kind = Kind.TEXT

    def show(self, cell: Cell) -> str:
        """The cell as display text."""
        if self.kind is Kind.PAISE and isinstance(cell, int):
            return format_paise(cell)
        return "" if cell is None else str(cell)


def amounts(*labels: str) -> list[Column]:
    return [Column(label, Kind.PAISE) for label in labels]


class Remark(Struct, frozen=True):
    """What a reader must know before relying on the rows."""

    text: str
    is_omission: bool = False  # the report lacks something that it should have


Parts = AsyncGenerator[Row | Tie | Remark, None]


@dataclass(frozen=True, slots=True)
class ReportContext:
    """What a report reads from. The connection is a snapshot. Index it with a `Parameter` for that argument."""

    connection: Connection
    settings: Settings
    vault: Vault
    now: datetime
    arguments: Mapping[str, object]

    def __getitem__(self, parameter: Parameter[T]) -> T:
        return cast(T, self.arguments[parameter.name])

    @property
    def today(self) -> date:
        return day_of(self.now)

    async def stream(self, query: str, *arguments: object) -> AsyncIterator[Any]:
        async for record in self.connection.cursor(query, *arguments, prefetch=BATCH_ROWS):
            yield record


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    name: str
    title: str
    about: str
    role: Role = Role.SUPPORT  # the lowest role that may read it
    parameters: Sequence[Parameter[Any]] = ()
    columns: Sequence[Column] = ()  # With none, it is a file, and each row is one piece of its text.
    read: Callable[[ReportContext], Parts]


class ReportSummary(Struct, frozen=True, kw_only=True):
    """All of a report but its rows."""

    name: str
    title: str
    arguments: dict[str, str]  # with the defaults filled in
    made_at: datetime
    columns: Sequence[Column]
    row_count: int
    ties: list[Tie]
    ties_out: bool
    remarks: list[str]
    omissions: list[str] = []  # those of the remarks that say what it lacks


class Preview(ReportSummary, frozen=True, kw_only=True):
    # The first of `row_count`. A JSON schema cannot tell a `Cell`'s day from its text.
    rows: list[tuple[Any, ...]]
