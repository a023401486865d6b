"""What operators do with a case: assign it, add notes and close it."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.core.fields import Note, Request
from ekbaar.core.runtime import Runtime
from ekbaar.infra.cases.queue import CaseClosed, close_by_hand, get_case
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.rows import Table


class NoteRequest(Request):
    text: Note


class CaseNote(Struct, frozen=True):
    id: str
    case_id: str
    author_id: str
    text: str
    written_at: datetime


_NOTES = Table("case_notes", CaseNote)


@dataclass(frozen=True, slots=True)
class Casework:
    database: Database
    runtime: Runtime

    async def assign(self, case_id: str, owner_id: str | None) -> None:
        assign = "UPDATE cases SET owner_id = $2 WHERE id = $1 AND closed_at IS NULL RETURNING true"
        if not await self.database.fetchval(assign, case_id, owner_id):
            raise CaseClosed(await get_case(self.database, case_id))

    async def add_note(self, case_id: str, author_id: str, request: NoteRequest) -> None:
        """A note is never changed or removed. A closed case takes them too."""
        note = CaseNote(self.runtime.new_id("cnt"), case_id, author_id, request.text, self.runtime.now())
        async with self.database.connection() as connection:
            await get_case(connection, case_id)
            await _NOTES.insert(connection, [note])

    async def notes(self, case_id: str) -> list[CaseNote]:
        """Oldest first."""
        return await _NOTES.select(self.database, "WHERE case_id = $1 ORDER BY id", case_id)

    async def close(self, case_id: str, operator_id: str, note: str) -> None:
        async with self.database.transaction() as connection:
            await close_by_hand(connection, case_id, f"Closed by {operator_id}: {note}", self.runtime.now())
