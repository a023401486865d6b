"""Pause payouts for one seller or for all. A pause also holds back payouts that are booked and not yet sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from ekbaar.core.clock import IST
from ekbaar.core.errors import Conflict
from ekbaar.core.fields import Note, Request, SellerId
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table
from ekbaar.payouts.effects import PayoutCaseType
from ekbaar.payouts.gate import Stop
from ekbaar.sellers.directory import Sellers

ALL_SELLERS = "*"

_AUDIT_FAILED = "The audit failed."
WHO_RESUMES = "Two people resume them, by a `resume_payouts` approval."
HOW_TO_RESUME = f"Find the cause with `ekbaar audit`, and mend it. {WHO_RESUMES}"
STOPPED_BY_AUDIT = f"Payouts are stopped because the audit failed. {HOW_TO_RESUME}"


class ResumeRequest(Request):
    seller_id: SellerId | None = None  # every seller, if absent


class PauseRequest(Request):
    reason: Note
    seller_id: SellerId | None = None  # every seller, if absent


class Pause(Struct, frozen=True):
    id: str  # a seller's, or "*"
    reason: str
    paused_at: datetime
    # The last failure. The trigger `resume_approved` lets only a `resume_payouts` approval end such a pause.
    audit_failed_at: datetime | None = None


class ResumeNeedsApproval(Conflict):
    """A failed audit has stopped payouts, so it takes two people to resume them."""

    code = "needs_approval"


class NotStopped(Conflict):
    """No failed audit has stopped payouts, so no approval is needed. One person can end any other pause."""

    code = "not_stopped"


PAUSES = Table("payout_pauses", Pause)


@dataclass(frozen=True, slots=True)
class Pauses:
    database: Database
    runtime: Runtime
    sellers: Sellers

    async def pause(self, actor: str, request: PauseRequest) -> None:
        subject, now = await self._subject(request.seller_id), self.runtime.now()
        async with transaction_as(self.database, actor, now) as connection:
            await connection.execute(
                """
                INSERT INTO payout_pauses AS old (id, reason, paused_at) VALUES ($1, $2, $3)
                ON CONFLICT (id) DO UPDATE SET
                    reason = CASE WHEN old.audit_failed_at IS NULL THEN $2 ELSE $4 || ' Also: ' || $2 END,
                    paused_at = CASE WHEN old.audit_failed_at IS NULL THEN $3 ELSE old.paused_at END
                """,
                subject,
                request.reason,
                now,
                _AUDIT_FAILED,
            )

    async def resume(self, actor: str, request: ResumeRequest) -> None:
        """Resuming everybody leaves the pauses of single sellers in force."""
        subject, now = await self._subject(request.seller_id), self.runtime.now()
        async with transaction_as(self.database, actor, now) as connection:
            if (pause := await _lock(connection, subject)) and pause.audit_failed_at:
                raise ResumeNeedsApproval(STOPPED_BY_AUDIT)
            await _end_pause(connection, request.seller_id, now)

    async def resume_after_audit(self, connection: Connection) -> str:
        """Return the checker's summary. Another audit failure changes it, and so needs a new request."""
        pause, now = await _lock(connection, ALL_SELLERS), self.runtime.now()
        if pause is None or pause.audit_failed_at is None:
            raise NotStopped("No failed audit has stopped payouts. One person can end any other pause.")
        await _end_pause(connection, None, now)
        await queue.close_case(
            connection, PayoutCaseType.STOPPED, ALL_SELLERS, "Two people resumed payouts.", now
        )
        is_unexplained = await connection.fetchval(
            "SELECT true FROM cases WHERE subject = 'books' AND kind = 'audit_failed' AND closed_at IS NULL"
        )
        return (
            f"Resume payouts to every seller. They are paused because: {pause.reason.rstrip('.')}. The last failure "
            f"was at {pause.audit_failed_at.astimezone(IST):%Y-%m-%d %H:%M:%S} IST, and "
            + ("no audit has passed since." if is_unexplained else "its case has been closed.")
        )

    async def page(self, cursor: str | None, limit: int) -> Page[Pause]:
        return await PAUSES.page(self.database, cursor, limit)

    async def _subject(self, seller_id: str | None) -> str:
        return (await self.sellers.require(seller_id)).id if seller_id else ALL_SELLERS


async def find_global_pause(connection: Connection) -> Pause | None:
    return await PAUSES.first(connection, "WHERE id = $1", ALL_SELLERS)


async def stop_for_audit(connection: Connection, now: datetime) -> None:
    """An operator's pause keeps its reason, so that whoever resumes payouts sees both."""
    await connection.execute(
        """
        INSERT INTO payout_pauses AS old (id, reason, paused_at, audit_failed_at) VALUES ($1, $2, $3, $3)
        ON CONFLICT (id) DO UPDATE SET
            reason = CASE WHEN old.audit_failed_at IS NULL THEN $2 || ' Also: ' || old.reason ELSE old.reason END,
            audit_failed_at = $3
        """,
        ALL_SELLERS,
        _AUDIT_FAILED,
        now,
    )


async def _lock(connection: Connection, subject: str) -> Pause | None:
    return await PAUSES.first(connection, "WHERE id = $1 FOR UPDATE", subject)


async def _end_pause(connection: Connection, seller_id: str | None, now: datetime) -> None:
    await connection.execute("DELETE FROM payout_pauses WHERE id = $1", seller_id or ALL_SELLERS)
    await connection.execute(
        f"""
        UPDATE payouts SET due_at = $2, reason = NULL
        WHERE reason = '{Stop.PAUSED}' AND ($1::text IS NULL OR seller_id = $1)
        """,
        seller_id,
        now,
    )


async def lock_pauses(connection: Connection, payout_ids: Sequence[str]) -> set[str]:
    """Keeps a pause from ending while a payout is being set aside for it, which would strand that payout."""
    rows = await connection.fetch(
        """
        SELECT id FROM payout_pauses
        WHERE id = ANY(ARRAY(SELECT seller_id FROM payouts WHERE id = ANY($1)) || $2::text) FOR SHARE
        """,
        payout_ids,
        ALL_SELLERS,
    )
    return {row["id"] for row in rows}
