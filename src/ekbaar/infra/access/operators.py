"""Operators: the marketplace's staff, each with a name and a role."""

import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.errors import ApiError, Invalid, NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.keys import revoke_keys
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table

_USERNAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")


class Role(StrEnum):
    """Each may do all that those before it may."""

    SUPPORT = "support"
    FINANCE = "finance"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Operator(Struct, frozen=True, kw_only=True):
    id: str
    role: Role
    created_at: datetime
    disabled_at: datetime | None = None

    @property
    def actor(self) -> str:
        return f"operator {self.id}"

    def require(self, role: Role) -> None:
        if not self.role.includes(role):
            raise NotAllowed(f"This needs the {role} role, and {self.id} has {self.role}.")


class NotAllowed(ApiError):
    """This needs an operator's own key, a higher role, or a checker who is not the maker. `detail` says which."""

    code = "not_allowed"


_OPERATORS = Table("operators", Operator)


class Operators:
    def __init__(self, database: Database, runtime: Runtime) -> None:
        self._database = database
        self._runtime = runtime

    async def put(self, actor: str, operator_id: str, role: Role) -> Operator:
        """Add an operator, or change one's role. A disabled one is enabled again."""
        if not _USERNAME.fullmatch(operator_id):
            raise Invalid("name", "use up to 64 of a-z 0-9 . _ @ -")
        operator = Operator(id=operator_id, role=role, created_at=self._runtime.now())
        async with transaction_as(self._database, actor, operator.created_at) as connection:
            on_conflict = "ON CONFLICT (id) DO UPDATE SET role = excluded.role, disabled_at = NULL"
            await _OPERATORS.insert(connection, [operator], on_conflict)
            return await active_operator(connection, operator_id)

    async def disable(self, actor: str, operator_id: str) -> None:
        """Revoke their keys, password and sessions. Their pending requests are rejected."""
        now = self._runtime.now()
        async with transaction_as(self._database, actor, now) as connection:
            if not await disable_operators(connection, [operator_id], now):
                raise NotFound("operator", operator_id)

    async def get(self, operator_id: str | None) -> Operator:
        if operator_id is None:
            raise NotAllowed("This needs an operator's own key, and not an application's.")
        return await active_operator(self._database, operator_id)

    async def all(self) -> list[Operator]:
        return await _OPERATORS.select(self._database, "ORDER BY id")


async def active_operator(source: Connection | Database, operator_id: str) -> Operator:
    if operator := await _OPERATORS.first(source, "WHERE id = $1 AND disabled_at IS NULL", operator_id):
        return operator
    raise NotAllowed(f"There is no operator {operator_id}, or they are disabled.")


async def disable_operators(connection: Connection, operator_ids: list[str], now: datetime) -> int:
    """Returns how many of them exist. Deleting a login deletes its sessions, by a cascading foreign key."""
    found = await connection.fetch(
        "UPDATE operators SET disabled_at = coalesce(disabled_at, $2) WHERE id = ANY($1) RETURNING id",
        operator_ids,
        now,
    )
    await connection.execute("DELETE FROM logins WHERE id = ANY($1)", operator_ids)
    await connection.execute(
        "UPDATE approvals SET status = 'REJECTED', note = 'Its maker was disabled.', decided_at = $2 "
        "WHERE decided_at IS NULL AND maker_id = ANY($1)",
        operator_ids,
        now,
    )
    await revoke_keys(connection, "operator_id", operator_ids, now)
    return len(found)
