"""A maker and a checker in finance, who request and grant approvals."""

from dataclasses import dataclass, field
from itertools import count

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.simulation.environment import ApiClient, Environment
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
    _requests: "count[int]" = field(default_factory=count)

    async def approve(self, kind: str, tolerate: tuple[str, ...] = (), **request: object) -> None:
        maker, checker = (ApiClient(self.environment, key) for key in self.keys)
        body = {"kind": kind, "reason": "We have looked into it.", **request}
        tolerate += _ALREADY_DONE
        if asked := await maker.api("POST", "/approvals", body, str(next(self._requests)), tolerate=tolerate):
            await checker.api("POST", f"/approvals/{asked['id']}/approve", {}, tolerate=tolerate)
