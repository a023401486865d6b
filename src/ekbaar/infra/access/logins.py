"""Passwords and authenticator codes. Every role can move some money, so every operator needs both."""

import asyncio
from base64 import b32encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from hmac import compare_digest
from math import ceil

import pyotp
from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from ekbaar.core.errors import ApiError, Invalid
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.keys import digest
from ekbaar.infra.access.operators import active_operator
from ekbaar.infra.db.pool import Database

INVITATION_HOURS = 48
MIN_PASSWORD_LENGTH = 12
_MAX_PASSWORD_LENGTH = 200
_MIN_DISTINCT_CHARACTERS = 5
_TOTP_SECRET_BYTES = 20
_STEP_SECONDS = 30
# After this many attempts each further one must wait: a minute, then twice as long each time, up to an hour.
_FREE_ATTEMPTS = 5
_LONGEST_LOCK_MINUTES = 60
_ATTEMPTS_KEPT = timedelta(days=1)

_HASHER = PasswordHasher()
# A hash takes 64 MB and a core, so a flood of sign-ins gets one thread and leaves the rest to buyers.
_HASHING = ThreadPoolExecutor(1, "passwords")

# Counted before the password is checked, so that concurrent attempts get no more guesses than consecutive ones.
_COUNT_ATTEMPT = f"""
    INSERT INTO sign_in_attempts AS so_far VALUES ($1, 1, $2)
    ON CONFLICT (name_hash) DO UPDATE
    SET attempts = so_far.attempts + 1, locked_until = $2 + interval '1 minute' * CASE
        WHEN so_far.attempts + 1 < {_FREE_ATTEMPTS} THEN 0
        ELSE least(2 ^ least(so_far.attempts + 1 - {_FREE_ATTEMPTS}, 10), {_LONGEST_LOCK_MINUTES})
    END
    WHERE so_far.attempts < {_FREE_ATTEMPTS} OR so_far.locked_until <= $2
    RETURNING true
"""
_ENROL = """
    UPDATE logins SET password_hash = $2, totp_step = $3, invitation_hash = NULL, invited_until = NULL
    WHERE invitation_hash = $1 RETURNING true
"""
_USE_CODE = (
    "UPDATE logins SET totp_step = $2 WHERE id = $1 AND totp_step < $2 AND password_hash = $3 RETURNING true"
)


class WrongLogin(ApiError):
    code = "wrong_login"
    message = "The name, password or code is wrong. A code works only once, so wait for the next."


class TooManySignIns(ApiError):
    code = "too_many_tries"

    def __init__(self, wait: timedelta) -> None:
        minutes = max(ceil(wait / timedelta(minutes=1)), 1)
        super().__init__(f"Too many tries. Try again in {minutes} minute{'s' if minutes > 1 else ''}.")


class InvalidInvitation(ApiError):
    code = "spent_invitation"
    message = "This link has been used, or has expired. Ask for a new one: `ekbaar operators invite NAME`."


@dataclass(frozen=True, slots=True)
class Invitation:
    operator_id: str
    totp_secret: str

    def totp_uri(self, issuer: str) -> str:
        return pyotp.TOTP(self.totp_secret).provisioning_uri(self.operator_id, issuer_name=issuer)


@dataclass(frozen=True, slots=True)
class Logins:
    database: Database
    runtime: Runtime
    vault: Vault

    async def invite(self, actor: str, operator_id: str) -> str:
        """The token for an invitation link. It ends any password, authenticator, link and session that they had."""
        now, token = self.runtime.now(), self.runtime.new_token()
        secret = b32encode(self.runtime.random.randbytes(_TOTP_SECRET_BYTES)).decode()
        async with transaction_as(self.database, actor, now) as connection:
            await active_operator(connection, operator_id)
            await connection.execute("DELETE FROM logins WHERE id = $1", operator_id)
            await connection.execute("DELETE FROM sign_in_attempts WHERE name_hash = $1", digest(operator_id))
            await connection.execute(
                "INSERT INTO logins (id, encrypted_totp_secret, invitation_hash, invited_until) "
                "VALUES ($1, $2, $3, $4)",
                operator_id,
                self.vault.encrypt(secret),
                digest(token),
                now + timedelta(hours=INVITATION_HOURS),
            )
        return token

    async def has_password(self, operator_id: str) -> bool:
        return bool(
            await self.database.fetchval("SELECT password_hash FROM logins WHERE id = $1", operator_id)
        )

    async def invitation(self, token: str) -> Invitation:
        for operator_id, encrypted in await self.database.fetch(
            "SELECT id, encrypted_totp_secret FROM logins WHERE invitation_hash = $1 AND invited_until > $2",
            digest(token),
            self.runtime.now(),
        ):
            return Invitation(operator_id, self.vault.decrypt(encrypted))
        raise InvalidInvitation

    async def enrol(self, token: str, password: str, code: str) -> str:
        """Use up the invitation, and return the operator's id. The code shows that their authenticator is set up."""
        invitation = await self.invitation(token)
        if not MIN_PASSWORD_LENGTH <= len(password) <= _MAX_PASSWORD_LENGTH:
            raise Invalid(
                "password", f"must be {MIN_PASSWORD_LENGTH} to {_MAX_PASSWORD_LENGTH} characters long"
            )
        if len(set(password)) < _MIN_DISTINCT_CHARACTERS or password.lower() in invitation.operator_id:
            raise Invalid("password", "is too easy to guess. A few unrelated words make a good one")
        if (step := self._step_of(invitation.totp_secret, code)) is None:
            raise Invalid("code", "is not the one that your authenticator should be showing")
        password_hash = await asyncio.wrap_future(_HASHING.submit(_HASHER.hash, password))
        actor = f"operator {invitation.operator_id}"
        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            if not await connection.fetchval(_ENROL, digest(token), password_hash, step):
                raise InvalidInvitation
        return invitation.operator_id

    async def check(self, name: str, password: str, code: str) -> str:
        """Returns the operator's id. An error does not say which part was wrong, nor whether the name exists."""
        name = name.strip().lower()
        await self._count_attempt(name)
        async with self.database.connection() as connection:
            login = await connection.fetchrow("SELECT * FROM logins WHERE id = $1", name)
        stored_hash = login["password_hash"] if login else None
        if not await asyncio.wrap_future(_HASHING.submit(_matches, stored_hash, password)) or login is None:
            raise WrongLogin
        step = self._step_of(self.vault.decrypt(login["encrypted_totp_secret"]), code)
        if not await self.database.fetchval(_USE_CODE, name, step, stored_hash):
            raise WrongLogin
        await self.database.execute("DELETE FROM sign_in_attempts WHERE name_hash = $1", digest(name))
        return name

    async def _count_attempt(self, name: str) -> None:
        now = self.runtime.now()
        await self.database.execute(
            "DELETE FROM sign_in_attempts WHERE locked_until < $1", now - _ATTEMPTS_KEPT
        )
        if not await self.database.fetchval(_COUNT_ATTEMPT, digest(name), now):
            query = "SELECT locked_until FROM sign_in_attempts WHERE name_hash = $1"
            raise TooManySignIns((await self.database.fetchval(query, digest(name)) or now) - now)

    def _step_of(self, secret: str, code: str) -> int | None:
        """The code's TOTP time step. The previous and next steps are accepted too, for slow typing and clock drift."""
        totp, now = pyotp.TOTP(secret), int(self.runtime.now().timestamp()) // _STEP_SECONDS
        typed = code.replace(" ", "").encode()
        steps = (now + 1, now, now - 1)
        return next((step for step in steps if compare_digest(totp.generate_otp(step).encode(), typed)), None)


def _matches(stored_hash: str | None, password: str) -> bool:
    if stored_hash is None:
        _HASHER.hash(password)  # So that an unknown name takes just as long.
        return False
    try:
        return _HASHER.verify(stored_hash, password)
    except VerifyMismatchError:
        return False
