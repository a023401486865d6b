"""The installation that a command works on (a real one, or a dev stack), and how to open its database."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points

import asyncpg

from ekbaar.app.services import Services, open_services
from ekbaar.backoffice.recovery.witness import Witness
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings, load_settings
from ekbaar.core.vault import Vault
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder
from ekbaar.infra.db.key_checks import require_keys
from ekbaar.infra.db.migrate import require_current_schema
from ekbaar.infra.db.pool import Database, open_database, require_prompt_notices
from ekbaar.infra.db.roles import require_restricted_role, service_url
from ekbaar.infra.db.shards.queries import list_shards
from ekbaar.infra.db.shards.router import ShardRouter
from ekbaar.payments.draining import Drainer

_DEV_STATE_FILE = "dev-state.json"  # marks a data folder as a dev stack's
# For the audit log. Whoever can run a command can reach the database, so this is a record and not a check.
ACTOR = f"command line ({os.environ.get('SUDO_USER') or os.environ.get('USER') or os.getuid()})"


@dataclass(frozen=True, slots=True)
class Installation:
    settings: Settings
    runtime: Runtime
    is_dev: bool
    # A stopped dev stack has no sandbox running to answer the recovery search, so it supplies a way to start one.
    before_payout_run: Callable[[Services], Awaitable[None]] | None = None

    @contextmanager
    def database_url(self, *, to_migrate: bool = False) -> Iterator[str]:
        """In an embedded or dev database, only a migration runs as the owner."""
        if self.settings.database_url is not None:
            url = self.settings.database_url.get_secret_value()
            yield service_url(url) if self.is_dev and not to_migrate else url
            return
        folder = cluster_folder(self.settings.data_dir)
        if not to_migrate and not folder.exists():
            raise SetupError(
                f"There is no database in {self.settings.data_dir}. Run `ekbaar dev` or `ekbaar migrate`, "
                "or set EKBAAR_DATA_DIR or EKBAAR_DATABASE_URL."
            )
        with EmbeddedCluster(folder) as cluster, cluster.auto_restart():
            yield cluster.url if to_migrate else service_url(cluster.url)

    @asynccontextmanager
    async def database(self) -> AsyncIterator[Database]:
        with self.database_url() as url:
            async with open_database(url, bulk=True, is_service=True) as database:
                await require_current_schema(database)
                await require_prompt_notices(database)
                await Drainer(ShardRouter(database, await list_shards(database))).catch_up()
                yield database

    @asynccontextmanager
    async def as_owner(self, remedy: str) -> AsyncIterator[Database]:
        """`remedy` is what to do if the role turns out to lack a privilege."""
        with self.database_url(to_migrate=True) as url:
            async with open_database(url, bulk=True) as owner:
                await require_current_schema(owner)
                try:
                    yield owner
                except asyncpg.InsufficientPrivilegeError as error:
                    raise SetupError(f"This role cannot do that: {error}. {remedy}") from None

    async def vault(self, database: Database) -> Vault:
        """For a command that writes secrets without the services."""
        vault = Vault(self.settings.encryption_keys)
        await require_keys(database, vault)
        return vault

    @asynccontextmanager
    async def witnessed_database(self) -> AsyncIterator[Database]:
        """For a change that a restore must not undo unnoticed, even if no other process is running as a witness."""
        async with (
            self.database() as database,
            Witness(database, self.runtime, self.settings.data_dir).running(
                is_dev=self.is_dev, is_command=True
            ),
        ):
            yield database

    @asynccontextmanager
    async def services(self, *, is_command: bool = True) -> AsyncIterator[Services]:
        if not self.is_dev:
            self.settings.require_real_secrets()
        elif load_settings().providers:
            raise SetupError(
                f"Real aggregators are configured, but {self.settings.data_dir} is a dev stack's folder. "
                "Set EKBAAR_DATABASE_URL, or point EKBAAR_DATA_DIR elsewhere."
            )
        with self.database_url() as url:
            async with open_services(
                url, self.runtime, self.settings, is_dev=self.is_dev, is_command=is_command
            ) as services:
                yield services

    @asynccontextmanager
    async def restricted_services(self) -> AsyncIterator[Services]:
        """For a long-running process, which takes untrusted input and so must not connect as the owner."""
        async with self.services(is_command=False) as services:
            await require_restricted_role(services.database, allow_owner=self.settings.allow_owner_role)
            yield services


def find_installation() -> Installation:
    """The `ekbaar.dev_stacks` entry point is loaded only if the data folder is a dev stack's."""
    settings = load_settings()
    if (settings.data_dir / _DEV_STATE_FILE).exists():
        for entry_point in entry_points(group="ekbaar.dev_stacks"):
            installation: Installation | None = entry_point.load()(settings)
            if installation is not None:
                return installation
    return Installation(settings, Runtime(), is_dev=False)
