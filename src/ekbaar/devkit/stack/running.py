"""The API, a worker and the sandbox in one process, on loopback."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta

from msgspec.structs import replace
from pydantic import SecretStr

from ekbaar.app.api.server import listen, serving
from ekbaar.app.services import Services, open_services
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import new_encryption_key
from ekbaar.devkit.stack.folder import (
    HOST,
    Addresses,
    DevFolder,
    DevState,
    SandboxAccount,
    dev_settings,
    with_notifier,
)
from ekbaar.devkit.stack.logins import console_with_links, make_logins
from ekbaar.devkit.stack.restart import catch_up
from ekbaar.devkit.stack.time_travel import TimeMachine
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR
from ekbaar.infra.access.keys import InvalidApiKey, Scope
from ekbaar.infra.db.embedded import EmbeddedCluster, cluster_folder, make_private_folder
from ekbaar.infra.db.file_locks import open_descriptor, try_lock
from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.jobs.worker import Worker
from ekbaar.sandbox import SAMPLE_ACCOUNTS, SAMPLE_BANK_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS, Sandbox


class AlreadyRunning(SetupError):
    def __init__(self, folder: DevFolder) -> None:
        super().__init__(
            f"A dev stack is already running in {folder.path}. Its address is in dev.json there."
        )


@dataclass(frozen=True, slots=True)
class Stack:
    addresses: Addresses
    services: Services
    sandbox: Sandbox
    time: TimeMachine


@asynccontextmanager
async def dev_stack(settings: Settings, port: int, behind: timedelta = timedelta()) -> AsyncIterator[Stack]:
    """On the folder's own database, whatever `database_url` says: play money stays out of real books.

    In a new folder, the clock starts `behind` by that much.
    """
    folder = DevFolder(settings.data_dir)
    with (
        _locked(folder, behind),
        EmbeddedCluster(cluster_folder(folder.path)) as cluster,
        cluster.auto_restart(),
    ):
        async with open_database(cluster.url, bulk=True) as database:
            state = folder.read_state()
            await migrate(
                database, keys=[SecretStr(state.encryption_key)] if state else [], shards=settings.shards
            )
        async with running_stack(
            folder, cluster.url, with_notifier(settings), port, with_logins=True, catching_up=True
        ) as stack:
            yield stack


@asynccontextmanager
async def running_stack(
    folder: DevFolder,
    database_url: str,
    settings: Settings,
    port: int = 0,
    *,
    adjust: Callable[[Settings], Settings] = lambda settings: settings,
    with_logins: bool = False,
    catching_up: bool = False,
    is_working: bool = True,
) -> AsyncIterator[Stack]:
    """`database_url` is the owner's, in an embedded cluster. The services run as the restricted role.

    Port 0 is the one used last time if that is free, and otherwise any. A stack that is `catching_up` ends the freeze
    of a restart before it is ready. Unless it `is_working`, its worker runs only when its clock is advanced.
    """
    state = folder.read_state() or new_state()
    clock = folder.clock()
    runtime = Runtime(clock)
    async with AsyncExitStack() as parts:
        listener = parts.enter_context(listen(HOST, port) if port else _listen_preferring(state.api_port))
        state = replace(state, api_port=listener.getsockname()[1])
        api_url = f"http://{HOST}:{state.api_port}"

        async def advance_clock(seconds: float) -> None:
            await time.advance(seconds)

        sandbox = Sandbox(
            runtime=runtime,
            webhook_url=f"{api_url}/v1/webhooks",
            state_file=folder.sandbox_file,
            advance_clock=advance_clock,
        )
        with _listen_preferring(state.sandbox_port) as free:
            state = replace(state, sandbox_port=free.getsockname()[1])
        await sandbox.start(state.sandbox_port)
        parts.push_async_callback(sandbox.stop)

        settings = adjust(dev_settings(settings, state).model_copy(update={"data_dir": folder.path}))
        services = await parts.enter_async_context(
            open_services(service_url(database_url), runtime, settings, is_dev=True)
        )
        state = replace(state, api_key=await _api_key(services, state.api_key))
        if with_logins and not state.logins:
            state = replace(state, logins=await make_logins(services))
        folder.write_state(state)

        worker = Worker(services.jobs, services.periodic_tasks)
        time = TimeMachine(clock, worker, sandbox)
        await parts.enter_async_context(
            serving(
                services,
                listener,
                sandbox_bank_url=f"{sandbox.url}/control/buyer",
                console=console_with_links(state.logins) if state.logins else None,
            )
        )
        if catching_up:
            await catch_up(services, sandbox)
        if is_working:
            await parts.enter_async_context(worker.running())

        addresses = Addresses(
            api_url=api_url,
            api_key=state.api_key,
            sandbox_url=sandbox.url,
            database_url=database_url,
            logins=state.logins,
        )
        folder.write_addresses(addresses)
        parts.callback(folder.addresses_file.unlink, missing_ok=True)
        yield Stack(addresses, services, sandbox, time)


@contextmanager
def _locked(folder: DevFolder, behind: timedelta) -> Iterator[None]:
    """The lock dies with its process, so a stack that was killed leaves nothing in the way."""
    try:
        make_private_folder(folder.path)
    except OSError as error:
        raise SetupError(f"The data folder {folder.path} cannot be used: {error}") from None
    with open_descriptor(folder.lock_file) as lock:
        if not try_lock(lock):
            raise AlreadyRunning(folder)
        if folder.read_state() is None:
            if cluster_folder(folder.path).exists():
                raise SetupError(
                    f"{folder.path} holds a real database. Point EKBAAR_DATA_DIR elsewhere for dev."
                )
            folder.clock().start_behind(behind)
            folder.write_state(new_state())
        folder.addresses_file.unlink(missing_ok=True)
        yield


def new_state() -> DevState:
    accounts = {name: SandboxAccount(**asdict(account)) for name, account in SAMPLE_ACCOUNTS.items()}
    return DevState(
        encryption_key=new_encryption_key(),
        accounts=accounts,
        payout_accounts=SAMPLE_PAYOUT_ACCOUNTS,
        bank_accounts=dict(SAMPLE_BANK_ACCOUNTS),
    )


def _listen_preferring(port: int) -> socket.socket:
    try:
        return listen(HOST, port)
    except SetupError:
        return listen(HOST, 0)


async def _api_key(services: Services, remembered: str) -> str:
    try:
        await services.keys.authenticate(remembered)
    except InvalidApiKey:
        return (await services.keys.create(SYSTEM_ACTOR, "dev", [Scope.ADMIN]))[1]
    return remembered
