"""A maker and a checker in finance, who request and grant approvals."""

from dataclasses import dataclass, field
from itertools import count

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.simulation.environment import ApiClient, Environment, Json
from ekbaar.devkit.simulation.request_log import RequestLog
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.operators import Operators, Role
from ekbaar.infra.db.pool import Database

# The errors for a request that is done already, or is no longer needed.
_ALREADY_DONE = ("already_decided", "no_longer_the_same", "not_waiting", "not_stopped")


async def create_approvers(database: Database, runtime: Runtime) -> tuple[str, str]:
    """The maker's key and the checker's."""

    async def key_of(name: str) -> str:
        await Operators(database, runtime).put(SYSTEM_ACTOR, name, Role.FINANCE)
        return (await ApiKeys(database, runtime).create(SYSTEM_ACTOR, name, [Scope.READ], name))[1]

    return await key_of("maker"), await key_of("checker")


@dataclass(frozen=True, slots=True)
class Approvers:
    environment: Environment
    keys: tuple[str, str]
    requests: RequestLog = field(default_factory=RequestLog)
    _serials: "count[int]" = field(default_factory=count)

    @property
    def maker(self) -> ApiClient:
        return ApiClient(self.environment, self.keys[0], self.requests)

    @property
    def checker(self) -> ApiClient:
        return ApiClient(self.environment, self.keys[1], self.requests)

    async def ask(self, kind: str, tolerate: tuple[str, ...] = (), **request: object) -> Json | None:
        body, key = {"kind": kind, "reason": "We have looked into it.", **request}, str(next(self._serials))
        return await self.maker.api("POST", "/approvals", body, key, tolerate=tolerate + _ALREADY_DONE)

    async def approve(self, kind: str, tolerate: tuple[str, ...] = (), **request: object) -> Json | None:
        """The approval, if it was carried out."""
        if not (approval := await self.ask(kind, tolerate, **request)):
            return None
        if approval["status"] == "PENDING":
            path = f"/approvals/{approval['id']}"
            decided = await self.checker.api("POST", f"{path}/approve", {}, tolerate=tolerate + _ALREADY_DONE)
            approval = decided or await self.checker.get(path)
        return approval if approval["status"] in ("APPROVED", "UNCHECKED") else None
