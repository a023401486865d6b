"""Console sessions, and the idempotency of their forms. Nothing is cached, so a session ends at once."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from ekbaar.core.errors import Conflict
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.keys import digest
from ekbaar.infra.access.operators import NotAllowed, Operator, active_operator
from ekbaar.infra.db.pool import Database

# Long enough for a call with a bank, and short enough that a screen left unattended locks.
IDLE_LIMIT = timedelta(minutes=30)
# One shift.
ABSOLUTE_LIMIT = timedelta(hours=12)
# A repeated form waits 15 seconds for the first to finish.
_POLLS, _POLL_SECONDS = 150, 0.1

_DELETE_IDLE = "DELETE FROM sessions WHERE operator_id = $1 AND seen_at < $2"
_START = """
    INSERT INTO sessions SELECT $1, id, $3, $3 FROM logins WHERE id = $2 AND password_hash IS NOT NULL RETURNING true
"""
_RESUME = """
    UPDATE sessions SET seen_at = $2 WHERE token_hash = $1 AND seen_at > $3 AND started_at > $4
    RETURNING operator_id, notice
"""
_BEGIN_FORM = "INSERT INTO submissions VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
_FORM_RESULT = "SELECT led_to FROM submissions WHERE token_hash = $1 AND key = $2"
_FINISH_FORM = "UPDATE submissions SET led_to = $3 WHERE token_hash = $1 AND key = $2"
_CANCEL_FORM = "DELETE FROM submissions WHERE token_hash = $1 AND key = $2"


class StillWorking(Conflict):
    code = "still_working"
    message = "This form was sent already, and has not finished. See whether it took effect first."


@dataclass(frozen=True, slots=True)
class Session:
    token_hash: str
    operator: Operator
    notice: str | None


@dataclass(frozen=True, slots=True)
class Sessions:
    database: Database
    runtime: Runtime

    async def start(self, operator_id: str) -> str:
        """The token for their cookie. Only its hash is stored."""
        now, token = self.runtime.now(), self.runtime.new_token()
        await self.database.execute(_DELETE_IDLE, operator_id, now - IDLE_LIMIT)
        if not await self.database.fetchval(_START, digest(token), operator_id, now):
            raise NotAllowed(f"{operator_id} is disabled, or has yet to set a password.")
        return token

    async def resume(self, token: str) -> Session | None:
        token_hash, now = digest(token), self.runtime.now()
        rows = await self.database.fetch(_RESUME, token_hash, now, now - IDLE_LIMIT, now - ABSOLUTE_LIMIT)
        for operator_id, notice in rows:
            return Session(token_hash, await active_operator(self.database, operator_id), notice)
        return None

    async def end(self, token: str) -> None:
        async with self.database.transaction() as connection:
            await connection.execute("DELETE FROM sessions WHERE token_hash = $1", digest(token))

    async def set_notice(self, session: Session, notice: str | None) -> None:
        await self.database.execute(
            "UPDATE sessions SET notice = $2 WHERE token_hash = $1", session.token_hash, notice
        )

    async def begin_form(self, session: Session, key: str) -> str | None:
        """None if the caller is to carry the form out. For a repeat, the URL to which the first one redirected."""
        for _ in range(_POLLS):
            if await self.database.fetchval(_BEGIN_FORM, session.token_hash, key):
                return None
            if led_to := await self.database.fetchval(_FORM_RESULT, session.token_hash, key):
                return str(led_to)
            await asyncio.sleep(_POLL_SECONDS)
        raise StillWorking

    async def finish_form(self, session: Session, key: str, led_to: str) -> None:
        await self.database.execute(_FINISH_FORM, session.token_hash, key, led_to)

    async def cancel_form(self, session: Session, key: str) -> None:
        """For a form that was refused, so that it may be sent again."""
        await self.database.execute(_CANCEL_FORM, session.token_hash, key)
