"""Stopping payouts for one seller or for all. A pause also holds back what is booked and not yet sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.access.trail import acting
from ekbaar.core.fields import Note, Request, SellerId
from ekbaar.core.paging import Page
from ekbaar.core.sources import Sources
from ekbaar.db.pool import Connection, Database
from ekbaar.db.rows import Table
from ekbaar.payouts.rules import PAUSED
from ekbaar.sellers.directory import Sellers

EVERYBODY = "*"


class ResumeRequest(Request):
    seller_id: SellerId | None = None  # every seller, if absent


class PauseRequest(Request):
    reason: Note
    seller_id: SellerId | None = None  # every seller, if absent


class Pause(Struct, frozen=True):
    id: str  # a seller's, or "*"
    reason: str
    paused_at: datetime


PAUSES = Table("payout_pauses", Pause)


@dataclass(frozen=True, slots=True)
class Pauses:
    database: Database
    sources: Sources
    sellers: Sellers

    async def pause(self, actor: str, request: PauseRequest) -> None:
        pause = Pause(await self._subject(request.seller_id), request.reason, self.sources.now())
        async with acting(self.database, actor, pause.paused_at) as connection:
            await PAUSES.save(connection, [pause])

    async def resume(self, actor: str, request: ResumeRequest) -> None:
        """Resuming everybody leaves the pauses of single sellers in force."""
        subject, now = await self._subject(request.seller_id), self.sources.now()
        async with acting(self.database, actor, now) as connection:
            await connection.execute("DELETE FROM payout_pauses WHERE id = $1", subject)
            await connection.execute(
                f"""
                UPDATE payouts SET due_at = $2, reason = NULL
                WHERE reason = '{PAUSED}' AND ($1::text IS NULL OR seller_id = $1)
                """,
                request.seller_id,
                now,
            )

    async def page(self, cursor: str | None, limit: int) -> Page[Pause]:
        async with self.database.connection() as connection:
            return await PAUSES.page(connection, cursor, limit)

    async def _subject(self, seller_id: str | None) -> str:
        return (await self.sellers.require(seller_id)).id if seller_id else EVERYBODY


async def lock_pauses(connection: Connection, payout_ids: Sequence[str]) -> set[str]:
    """So that a payout cannot be set aside for a pause that has just ended, and then be forgotten."""
    rows = await connection.fetch(
        """
        SELECT id FROM payout_pauses
        WHERE id = ANY(ARRAY(SELECT seller_id FROM payouts WHERE id = ANY($1)) || $2::text) FOR SHARE
        """,
        payout_ids,
        EVERYBODY,
    )
    return {row["id"] for row in rows}
