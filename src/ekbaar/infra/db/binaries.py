"""Finding the machine's PostgreSQL binaries for the embedded server, and the OS account that runs them."""

import os
import pwd
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ekbaar.core.errors import SetupError

_OLDEST_MAJOR = 15
_PROGRAMS = ("postgres", "initdb", "pg_ctl")
# Packagers keep the server's programs off PATH, so that several versions can be installed at once.
_PACKAGED_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
# Printing a version takes milliseconds, but macOS checks a program's signature on its first run.
_VERSION_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def for_new_cluster(cls) -> Self:
        """This process's account, unless that is root, which PostgreSQL refuses to run as."""
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        for name in ("postgres", "nobody"):
            with suppress(KeyError):
                entry = pwd.getpwnam(name)
                return cls(entry.pw_uid, entry.pw_gid)
        raise SetupError("There is no postgres or nobody account to run PostgreSQL. Run as an ordinary user.")

    @classmethod
    def owning(cls, folder: Path) -> Self:
        status = folder.stat()
        return cls(status.st_uid, status.st_gid)

    @property
    def is_ours(self) -> bool:
        return self.uid == os.geteuid()

    def run(self, *command: str | Path, **options: Any) -> subprocess.CompletedProcess[bytes]:
        """Run a program as this account, in a session of its own, out of the reach of a terminal's Ctrl-C."""
        if not self.is_ours:
            options |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        # The rest of our environment holds secrets, and PG* variables meant for some other server.
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        options["env"] = inherited | {"LC_ALL": "C", "TZ": "UTC"} | options.get("env", {})
        options.setdefault("input", b"")
        return subprocess.run(command, cwd="/", start_new_session=True, **options)


def find_binaries(account: Account, major: int | None = None) -> Path:
    """A folder of server programs that the account can run. An existing cluster needs its own `major`."""
    for folder in _candidates():
        found = _major_version(folder, account)
        if found is not None and found >= _OLDEST_MAJOR and major in (None, found):
            return folder
    wanted = f"{_OLDEST_MAJOR} or later" if major is None else f"{major}, which made this cluster,"
    raise SetupError(f"PostgreSQL {wanted} is not installed. To install it:\n  {_install_line(major)}")


def _candidates() -> Iterator[Path]:
    """Those on PATH first, since somebody chose them; then the packaged ones, newest first."""
    on_path = [Path(entry) for entry in os.get_exec_path()]
    packaged = [each for pattern in _PACKAGED_FOLDERS for each in sorted(Path("/").glob(pattern))[::-1]]
    for folder in on_path + packaged:
        # PATH may hold a link to `postgres` alone, with the others beside the real file.
        real = Path(os.path.realpath(folder / "postgres")).parent
        if all(os.access(real / program, os.X_OK) for program in _PROGRAMS):
            yield real


def _major_version(folder: Path, account: Account) -> int | None:
    try:
        reply = account.run(folder / "postgres", "--version", capture_output=True, timeout=_VERSION_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\(PostgreSQL\) (\d+)", reply.stdout)
    return int(match[1]) if match else None


def _install_line(major: int | None) -> str:
    if sys.platform == "darwin":
        return f"brew install postgresql@{major or 17}"
    sudo = "" if os.geteuid() == 0 else "sudo "
    package = f"postgresql-{major}" if major else "postgresql"
    return f"{sudo}apt-get update && {sudo}apt-get install -y {package}"
