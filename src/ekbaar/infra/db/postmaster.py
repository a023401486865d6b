"""The PostgreSQL server of one data folder: creating, starting and stopping it, and cleaning up after a crash.

A pid file cannot be trusted after a crash, so two other things are used:

- Every process of the server has the folder's identity in its process title. Only those are ever signalled.
- Every program started here inherits a lock on the folder, so getting that lock shows that all have exited.
"""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ekbaar.core.errors import SetupError
from ekbaar.core.settings import SERVICE_ROLE
from ekbaar.infra.db.binaries import Account, find_binaries
from ekbaar.infra.db.file_locks import open_descriptor, try_lock, wait_until
from ekbaar.infra.db.roles import service_password

NAME = "ekbaar"  # of the superuser, and of the database
HOST = "127.0.0.1"

# The slowest steps replay or write one checkpoint's worth of WAL, 1 GB, which a poor disk does in a minute.
STEP_SECONDS = 120
# A killed process is gone at once, unless it must first finish a write to disk.
_KILL_SECONDS = 10
_LOG_TAIL_LINES = 15


class Postmaster:
    """Not safe for concurrent use. `EmbeddedCluster` holds a lock around each change."""

    def __init__(self, data: Path, log: Path, *, fsync: bool = True) -> None:
        self._data = data
        self._log = log
        self._fsync = fsync

    def exists(self) -> bool:
        return self._data.exists()

    def create(self, password: str) -> None:
        """Builds the cluster under another name and renames it, so that creation is atomic."""
        account = Account.for_new_cluster()
        binaries = find_binaries(account)
        draft = self._data.with_suffix(".draft")
        if draft.exists():
            with _locked(draft):
                shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        if not account.is_ours:
            os.chown(draft, account.uid, account.gid)
        self._run(
            draft,
            binaries / "initdb",
            f"--username={NAME} --encoding=UTF8 --locale=C --auth-local=reject --auth-host=scram-sha-256",
        )
        self._run(
            draft,
            binaries / "postgres",
            # A failed statement would otherwise be logged, and the password with it.
            "--single -c exit_on_error=on -c log_min_error_statement=panic postgres",
            sql=f"ALTER ROLE {NAME} PASSWORD '{password}'\n"
            f"CREATE ROLE {SERVICE_ROLE} LOGIN PASSWORD '{service_password(password)}'\n"
            f"CREATE DATABASE {NAME}\n",
        )
        draft.rename(self._data)
        with open_descriptor(self._data.parent) as parent:
            os.fsync(parent)

    def start(self, port: int) -> None:
        """Returns once the server accepts connections. Whatever ran before must have been stopped."""
        major = self._read("PG_VERSION").strip()
        if not major.isdecimal():
            raise SetupError(f"{self._data} is not a PostgreSQL cluster, or its PG_VERSION is damaged.")
        binaries = find_binaries(Account.owning(self._data), int(major))
        settings = {
            "cluster_name": self._title(),
            "listen_addresses": HOST,
            "port": port,
            "unix_socket_directories": "",
            "fsync": "on" if self._fsync else "off",
            "log_error_verbosity": "terse",  # The detail of an error quotes the row, contacts and all.
        }
        flags = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self._run(self._data, binaries / "pg_ctl", f"start --silent --timeout={STEP_SECONDS} -o", flags)

    def serving_port(self) -> int | None:
        """None unless the server is up and has finished starting."""
        match self._live_pid_file():
            case [_pid, _folder, _started, port, _sockets, _host, _memory, "ready"]:
                return int(port)
        return None

    def stop(self) -> None:
        """Stop the server, cleanly if it is healthy, and remove whatever a crash left."""
        with open_descriptor(self._data) as lock:

            def ended() -> bool:
                return try_lock(lock) and not self._pids()

            def killed() -> bool:
                # A backend that is busy when its postmaster dies keeps running, and blocks the next start.
                for pid in self._pids():
                    _signal(pid, signal.SIGKILL)
                return ended()

            if lines := self._live_pid_file():
                _signal(int(lines[0]), signal.SIGINT)  # "fast": roll back, write a checkpoint and exit
                wait_until(ended, STEP_SECONDS)
            if not wait_until(killed, _KILL_SECONDS):
                raise SetupError(f"{self._data} is in use by a server out of reach, as in another container.")
            if not self._was_started_by_hand():
                # PostgreSQL would take a zombie, or an unrelated process with the same pid, for a running server.
                (self._data / "postmaster.pid").unlink(missing_ok=True)

    def _title(self) -> str:
        """By inode, so that a copy of the folder never takes the original's processes for its own."""
        status = self._data.stat()
        return f"{NAME}-{status.st_dev}-{status.st_ino}"

    def _pids(self) -> list[int]:
        title = self._title()
        ours = re.compile(rf"postgres: {title}: |/.*/postgres -c cluster_name={title} ")
        return [pid for pid, command in _command_lines() if ours.match(command)]

    def _live_pid_file(self) -> list[str]:
        """The lines of `postmaster.pid`, or none if the process that wrote them is gone."""
        lines = [line.strip() for line in self._read("postmaster.pid").splitlines()]
        return lines if lines and lines[0] in map(str, self._pids()) else []

    def _was_started_by_hand(self) -> bool:
        last_command = self._read("postmaster.opts")
        return bool(last_command) and f"cluster_name={NAME}-" not in last_command

    def _read(self, name: str) -> str:
        try:
            return (self._data / name).read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def _run(self, data: Path, program: Path, options: str, *arguments: str, sql: str = "") -> None:
        account = Account.owning(data)
        with _locked(data) as descriptor, self._log.open("a+b") as log:
            log_start = log.tell()
            try:
                account.run(
                    program,
                    *options.split(),
                    *arguments,
                    env={"PGDATA": str(data) if account.is_ours else _path_through(descriptor)},
                    pass_fds=[descriptor],
                    input=sql.encode(),
                    stdout=log,
                    stderr=log,
                    timeout=STEP_SECONDS,
                    check=True,
                )
            except subprocess.SubprocessError as error:
                log.seek(log_start)
                tail = log.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
                outcome = "took too long" if isinstance(error, subprocess.TimeoutExpired) else "failed"
                heading = f"PostgreSQL's {program.name} {outcome}. {self._log} ends:"
                raise SetupError("\n  ".join([heading, *tail])) from None


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Waits for any `initdb` that is still running there after its parent was killed."""
    with open_descriptor(folder) as descriptor:
        if not wait_until(lambda: try_lock(descriptor), STEP_SECONDS):
            raise SetupError(f"An earlier PostgreSQL process is still at work in {folder}.")
        yield descriptor


def _path_through(descriptor: int) -> str:
    """A path to an open folder that skips the folders above it, which another account may not enter."""
    path = f"/proc/self/fd/{descriptor}"
    if not Path(path).exists():
        raise SetupError("Root can run the embedded PostgreSQL only on Linux. Run as an ordinary user.")
    return path


def _command_lines() -> Iterator[tuple[int, str]]:
    """Every process's pid and command line. A zombie's is empty, so it is never taken for a server."""
    if Path("/proc/self/cmdline").exists():  # Slim Linux images have no `ps`, and macOS has no /proc.
        for process in Path("/proc").iterdir():
            with suppress(OSError, ValueError):  # It has just ended, or is no process.
                yield int(process.name), os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ")
    else:
        listing = subprocess.check_output(["/bin/ps", "-Aww", "-o", "pid=,args="], timeout=_KILL_SECONDS)
        for line in listing.splitlines():
            pid, _, command = line.strip().partition(b" ")
            yield int(pid), os.fsdecode(command.strip())


def _signal(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
