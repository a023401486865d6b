"""A restart freezes money until the recovery search has run. A dev stack runs it at once, so nobody waits."""

from ekbaar.app.services import Services
from ekbaar.core.errors import SetupError
from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.infra.db.file_locks import open_descriptor, try_lock
from ekbaar.providers.freeze import FreezeState
from ekbaar.sandbox import Sandbox


async def catch_up(services: Services, sandbox: Sandbox) -> None:
    """Faults injected before the restart are kept for the calls that they were meant for."""
    with sandbox.faults_suspended():
        await services.recovery.catch_up(is_alone=True)


async def catch_up_if_stopped(services: Services, folder: DevFolder) -> None:
    """For a command. The sandbox is started only to answer the search."""
    if await services.recovery.freeze_check.read_state() is not FreezeState.SEARCHING:
        return
    with open_descriptor(folder.lock_file) as lock:
        if (state := folder.read_state()) is None or not try_lock(lock):
            return
        sandbox = Sandbox(
            runtime=services.runtime,
            webhook_url=f"{services.settings.public_url}/v1/webhooks",
            state_file=folder.sandbox_file,
        )
        try:
            await sandbox.start(state.sandbox_port, ticking=False)
        except OSError as error:
            raise SetupError(
                f"The sandbox's port, {state.sandbox_port}, cannot be used: {error.strerror}. Start `ekbaar dev`."
            ) from None
        try:
            await catch_up(services, sandbox)
        finally:
            await sandbox.stop()
