"""What a witness keeps in the data folder. The processes of one machine share it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from ekbaar.backoffice.recovery.revocations import Revocations
from ekbaar.providers.freeze import SHORT_GAP

# Between reading the clock and the write that follows it.
_WRITE_SECONDS = 2


class Mark(Struct, frozen=True, kw_only=True):
    """A commit. A database that has it has every earlier one."""

    witness: str
    number: int
    is_sure: bool  # the database was in no doubt at the time
    made_at: datetime
    written_at: datetime  # by the server's clock
    timeline: int
    is_synchronous: bool  # commits waited for a standby
    issued: dict[str, int]  # how many payouts each provider's series had


class _Note(Struct, frozen=True):
    mark: Mark
    saved_at: float


@dataclass(frozen=True, slots=True)
class Saved:
    mark: Mark
    is_copy: bool
    is_old: bool  # as one would be that was rolled back with its disk, which leaves no other sign


@dataclass(frozen=True, slots=True)
class WitnessFiles:
    """Reading never fails: a file that is missing or damaged proves nothing, either way."""

    folder: Path

    def read_mark(self) -> Saved | None:
        try:
            with _locked(self.folder / "mark.json", os.O_RDONLY, fcntl.LOCK_SH) as file:
                note, status = _read_note(file), os.fstat(file)
        except OSError:
            return None
        if note is None:
            return None
        # No copy can keep the time at which a file was last changed, as it can the time at which it was written.
        is_copy = (
            status.st_ctime_ns != status.st_mtime_ns or abs(status.st_ctime - note.saved_at) > _WRITE_SECONDS
        )
        return Saved(note.mark, is_copy, is_old=time.time() - note.saved_at > SHORT_GAP.total_seconds())

    def save_mark(self, mark: Mark, checked: Saved | None, *, or_earlier: bool) -> bool:
        """In place of the one that was `checked` against the database, and of no later one. True if it was saved."""
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(self.folder / "mark.json", os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as file:
            there = _read_note(file)
            is_checked = there is None or (checked is not None and there.mark == checked.mark)
            is_earlier = there is not None and there.mark.written_at < mark.written_at
            if may_replace := is_checked or (or_earlier and is_earlier):
                # Padded, so that one write replaces it whole.
                content = msgspec.json.encode(_Note(mark, time.time()))
                os.pwrite(file, content.ljust(os.fstat(file).st_size), 0)
            fcntl.flock(file, fcntl.LOCK_UN)
            os.fsync(file)
        return may_replace

    def read_revocations(self) -> Revocations:
        try:
            return msgspec.json.decode((self.folder / "revoked.json").read_bytes(), type=Revocations)
        except (OSError, msgspec.DecodeError):
            return Revocations()

    def save_revocations(self, revocations: Revocations) -> None:
        if revocations == self.read_revocations():
            return
        with _locked(self.folder / "mark.json", os.O_RDONLY, fcntl.LOCK_EX):
            with (draft := self.folder / "revoked.draft").open("wb") as file:
                file.write(msgspec.json.encode(revocations))
                file.flush()
                os.fsync(file)
            draft.replace(self.folder / "revoked.json")


@contextmanager
def _locked(path: Path, flags: int, lock: int) -> Iterator[int]:
    """A process that was frozen while it held the lock must not stop the others for long."""
    file, deadline = os.open(path, flags, 0o600), time.monotonic() + _WRITE_SECONDS
    try:
        while True:
            try:
                fcntl.flock(file, lock | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.001)
        yield file
    finally:
        os.close(file)


def _read_note(file: int) -> _Note | None:
    try:
        return msgspec.json.decode(os.pread(file, os.fstat(file).st_size, 0), type=_Note)
    except msgspec.DecodeError:
        return None
