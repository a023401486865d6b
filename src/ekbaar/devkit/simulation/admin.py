"""What no API call does: damage to the database, an administrator's commands, and stopping every host."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ekbaar.app.services import Services
from ekbaar.backoffice.audit.results import apply_results
from ekbaar.backoffice.audit.run import audit
from ekbaar.backoffice.recovery.freezes import RecoveryStatus
from ekbaar.core.runtime import Runtime
from ekbaar.devkit.simulation.cluster import Cluster
from ekbaar.devkit.simulation.fault_injection import SimulatedIO
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import rebuild_cache
from ekbaar.providers.freeze import Alarm, raise_alarm


@dataclass(frozen=True, slots=True)
class AdminAccess:
    """No fault is injected into any of this."""

    cluster: Cluster
    runtime: Runtime

    async def corrupt(self, seller_id: str, paise: int) -> None:
        async with self._io.loop.io_slot():
            await self._io.database.bulk.execute(
                "INSERT INTO balance_changes (account, amount_paise) VALUES ($1, $2)",
                accounts.seller_payable(seller_id),
                -paise,
            )

    async def freeze(self) -> None:
        async with self._io.loop.io_slot(), self._io.database.bulk.connection() as connection:
            await raise_alarm(connection, Alarm.PAYOUT_ID_TAKEN)

    async def audit_and_rebuild(self) -> None:
        async with self._io.loop.io_slot():
            database = self._io.database.bulk
            verdicts = await audit(database)
            async with database.transaction() as connection:
                await apply_results(connection, self.runtime, verdicts)
            await rebuild_cache(database)

    async def back_up(self) -> None:
        await self.cluster.run_heartbeat()
        async with self._io.loop.io_slot():
            await self._io.database.back_up()

    async def restore(self, down_seconds: float) -> None:
        self.cluster.take_all_down(down_seconds)
        async with self._io.loop.io_slot():
            await self._io.database.restore()

    async def recovery_status(self) -> RecoveryStatus:
        """As `ekbaar recovery status` gives it, once a worker has had its heartbeat."""
        await self.cluster.run_heartbeat()
        async with self._io.loop.io_slot():
            return await self._services().recovery.freezes.status()

    async def store_bank_file(self, maker_key: str, name: str, content: bytes) -> str:
        """The first step of `ekbaar bank-files recover`. Returns the id for `adopt_bank_file`."""
        with TemporaryDirectory(prefix="ekbaar-simulation-") as folder:
            (path := Path(folder) / name).write_bytes(content)
            async with self._io.loop.io_slot():
                services = self._services()
                maker = await services.operators.get(
                    (await services.keys.authenticate(maker_key)).operator_id
                )
                return (await services.bank_file_actions.store_copy(maker, path, name)).id

    def _services(self) -> Services:
        io, cluster = self._io, self.cluster
        service, session = io.database.service, io.session
        shards = ShardRouter(service, io.shards)
        return Services(
            service, io.database.bulk, self.runtime, cluster.settings, cluster.vault, session, shards=shards
        )

    @property
    def _io(self) -> SimulatedIO:
        return self.cluster.io
