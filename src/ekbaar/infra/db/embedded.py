"""The embedded database, used when `database_url` is unset: a cluster in a folder, shared between processes.

data/        PostgreSQL's own files
password     generated once
port         the last one used
server.log
users.lock   locked shared by each process that uses the cluster; one that can lock it exclusively is the last
turn.lock    the control lock, held while a process creates, starts or stops the server
"""

import fcntl
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from ekbaar.core.errors import SetupError
from ekbaar.infra.db.file_locks import open_descriptor, try_lock, wait_until
from ekbaar.infra.db.postmaster import HOST, NAME, STEP_SECONDS, Postmaster

# Below the ephemeral range, where an outgoing connection could take our port while the server is down.
_PORTS = range(20_000, 32_768)
# Nearly all of those are free, so this many misses means that the fault lies elsewhere.
_PORT_ATTEMPTS = 20
# At worst its holder creates the cluster, in two steps, and then starts it.
_CONTROL_LOCK_SECONDS = 3 * STEP_SECONDS
# Twice this leaves time for a restart, or a recovery from a crash, that is under way already.
_HEALTH_CHECK_SECONDS = 5


def cluster_folder(data_dir: Path) -> Path:
    return data_dir / "postgres"


class EmbeddedCluster:
    """Entering creates and starts the server if needed. The last process to exit stops it."""

    url: str  # the owner's, set on entry. `roles.service_url` gives the service's.

    def __init__(self, folder: Path, *, fsync: bool = True) -> None:
        """Without `fsync`, it is only for data that need not outlive the machine's next crash."""
        self._folder = folder.absolute()
        self._server = Postmaster(self._folder / "data", self._folder / "server.log", fsync=fsync)
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as exit_stack:
            with self._control_lock():
                users = exit_stack.enter_context(open_descriptor(self._folder / "users.lock"))
                fcntl.flock(users, fcntl.LOCK_SH | fcntl.LOCK_NB)
                exit_stack.callback(self._leave, users)
                password = self._create_if_missing()
                self._port = self._server.serving_port() or self._start_on_a_free_port()
            self.url = f"postgresql://{NAME}:{password}@{HOST}:{self._port}/{NAME}"
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def stop(self) -> None:
        """Stop the server although it is in use, as an outage would."""
        with self._control_lock():
            self._server.stop()

    def start(self) -> None:
        """Restart it at the same URL."""
        with self._control_lock():
            if self._server.serving_port() != self._port:
                self._server.stop()
                self._server.start(self._port)

    @contextmanager
    def auto_restart(self) -> Iterator[None]:
        """For a long-running command: restart the server if two checks in a row find it down."""
        is_stopping = threading.Event()

        def supervise() -> None:
            was_down = False
            while not is_stopping.wait(_HEALTH_CHECK_SECONDS):
                is_down = self._server.serving_port() is None
                if is_down and was_down:
                    with suppress(SetupError):
                        self.start()
                was_down = is_down

        supervisor = threading.Thread(target=supervise)
        supervisor.start()
        try:
            yield
        finally:
            is_stopping.set()
            supervisor.join()

    @contextmanager
    def _control_lock(self) -> Iterator[None]:
        try:
            make_private_folder(self._folder)
            with open_descriptor(self._folder / "turn.lock") as lock:
                if not wait_until(lambda: try_lock(lock), _CONTROL_LOCK_SECONDS):
                    raise SetupError(f"Another process is stuck starting or stopping {self._folder}.")
                yield
        except OSError as error:
            raise SetupError(f"The database in {self._folder} cannot be used: {error}") from error

    def _leave(self, users: int) -> None:
        if not self._server.exists():
            return
        with self._control_lock():
            # Unlock under the control lock, or two processes that exit together would each see the other as a user.
            fcntl.flock(users, fcntl.LOCK_UN)
            if try_lock(users):
                fcntl.flock(users, fcntl.LOCK_UN)
                self._server.stop()

    def _create_if_missing(self) -> str:
        """Returns the password, which is on disk before there is a cluster that needs it."""
        file = self._folder / "password"
        if not self._server.exists():
            _write_private(file, secrets.token_hex(24))
            _write_private(self._folder / "server.log", "")
            self._server.create(file.read_text())
        return file.read_text().strip()

    def _start_on_a_free_port(self) -> int:
        self._server.stop()
        for port in self._ports_to_try():
            if not _is_free(port):
                continue
            _write_private(self._folder / "port", str(port))
            try:
                self._server.start(port)
            except SetupError:
                self._server.stop()
                if _is_free(port):  # Otherwise somebody took it between our check and the server's start.
                    raise
            else:
                return port
        raise SetupError(f"PostgreSQL found no port to listen on at {HOST}.")

    def _ports_to_try(self) -> Iterator[int]:
        with suppress(FileNotFoundError, ValueError):
            yield int((self._folder / "port").read_text())
        for _ in range(_PORT_ATTEMPTS):
            yield secrets.choice(_PORTS)


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        return False
    return True


def make_private_folder(folder: Path) -> None:
    """`mkdir(parents=True)` would give the mode to the last folder only."""
    for each in [*reversed(folder.parents), folder]:
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)


def _write_private(file: Path, text: str) -> None:
    with open_descriptor(file) as descriptor:
        os.ftruncate(descriptor, 0)
        os.write(descriptor, text.encode())
        os.fsync(descriptor)
