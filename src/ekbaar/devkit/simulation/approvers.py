"""Two people in finance, who do what takes a maker and a checker."""

from dataclasses import dataclass, field
from itertools import count

from ekbaar.core.runtime import Runtime
from ekbaar.devkit.simulation.environment import Caller, World
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import ApiKeys, Scope
from ekbaar.infra.access.operators import Operators, Role
from ekbaar.infra.db.pool import Database

# What was asked for has been done already, or no longer needs doing.
_MOOT = ("already_decided", "no_longer_the_same", "not_waiting", "not_stopped")


async def hire(database: Database, runtime: Runtime) -> tuple[str, str]:
    """The maker's key and the checker's."""

    async def key_of(name: str) -> str:
        await Operators(database, runtime).put(SYSTEM_ACTOR, name, Role.FINANCE)
        return (await ApiKeys(database, runtime).create(SYSTEM_ACTOR, name, [Scope.READ], name))[1]

    return await key_of("maker"), await key_of("checker")


@dataclass(frozen=True, slots=True)
class Staff:
    world: World
    keys: tuple[str, str]
    _requests: "count[int]" = field(default_factory=count)

    async def approve(self, kind: str, refusals: tuple[str, ...] = (), **request: object) -> None:
        maker, checker = (Caller(self.world, key) for key in self.keys)
        body, refusals = {"kind": kind, "reason": "We have looked into it.", **request}, _MOOT + refusals
        if asked := await maker.api("POST", "/approvals", body, str(next(self._requests)), refusals=refusals):
            await checker.api("POST", f"/approvals/{asked['id']}/approve", {}, refusals=refusals)
