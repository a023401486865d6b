"""Console sessions, and the idempotency of their forms. Nothing is cached, so a session ends at once."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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
# For this long a sign-in form may be repeated. It covers that wait, and is no longer than an authenticator code's step.
_REPEAT_LIMIT = timedelta(seconds=30)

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
_BEGIN_SIGN_IN = "INSERT INTO sign_in_forms VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true"
_FINISHED_SIGN_IN = "SELECT salt FROM sign_in_forms WHERE key_hash = $1 AND token_hash IS NOT NULL"
_FINISH_SIGN_IN = "UPDATE sign_in_forms SET token_hash = $2 WHERE key_hash = $1"
_STARTED_BY = "SELECT true FROM sign_in_forms WHERE token_hash = $1 AND form_id_hash = $2"


class StillWorking(Conflict):
    """A form of the console was sent again before it had finished. See whether it took effect first."""

    code = "still_working"
    message = "This form was sent already, and has not finished. See whether it took effect first."


@dataclass(frozen=True, slots=True)
class Session:
    token_hash: str
    operator: Operator
    notice: str | None


@dataclass(frozen=True, slots=True)
class SignIn:
    token: str
    is_repeat: bool  # so the token's session has been started already


@dataclass(frozen=True, slots=True)
class Sessions:
    database: Database
    runtime: Runtime

    async def start(self, operator_id: str, token: str | None = None) -> str:
        """The token for their cookie. Only its hash is stored."""
        now, token = self.runtime.now(), token or self.runtime.new_token()
        await self.database.execute(_DELETE_IDLE, operator_id, now - IDLE_LIMIT)
        if not await self.database.fetchval(_START, digest(token), operator_id, now):
            raise NotAllowed(f"{operator_id} is disabled, or has yet to set a password.")
        return token

    @asynccontextmanager
    async def signing_in(self, key: str, form_id: str) -> AsyncIterator[SignIn]:
        """Unless it is a repeat, the caller checks the credentials and starts the token's session, or raises.

        `key` is a secret that only the same browser has, with the same form and values. The token is derived from it,
        so that a repeat gets the same one, though neither is stored.
        """
        sign_in = await self._begin_sign_in(key, form_id)
        if sign_in.is_repeat:
            yield sign_in
            return
        try:
            yield sign_in
            await self.database.execute(_FINISH_SIGN_IN, digest(key), digest(sign_in.token))
        except Exception:
            await self.database.execute("DELETE FROM sign_in_forms WHERE key_hash = $1", digest(key))
            raise

    async def _begin_sign_in(self, key: str, form_id: str) -> SignIn:
        def token_with(salt: str) -> str:
            return hmac.digest(key.encode(), salt.encode(), "sha256").hex()

        now, salt = self.runtime.now(), self.runtime.new_token()
        await self.database.execute("DELETE FROM sign_in_forms WHERE sent_at < $1", now - _REPEAT_LIMIT)
        for _ in range(_POLLS):
            if await self.database.fetchval(_BEGIN_SIGN_IN, digest(key), digest(form_id), salt, now):
                return SignIn(token_with(salt), is_repeat=False)
            if first_salt := await self.database.fetchval(_FINISHED_SIGN_IN, digest(key)):
                return SignIn(token_with(first_salt), is_repeat=True)
            await asyncio.sleep(_POLL_SECONDS)
        raise StillWorking

    async def was_started_by(self, token: str, form_id: str) -> bool:
        return bool(await self.database.fetchval(_STARTED_BY, digest(token), digest(form_id)))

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
