"""The files that a witness keeps in the data folder. The processes of one machine share them."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ekbaar.backoffice.recovery.revocations import Revocations
from ekbaar.providers.freeze import SHORT_GAP

# The longest that a write may take after the clock was read for it.
_WRITE_SECONDS = 2


class Marker(Struct, frozen=True, kw_only=True):
    """A row that was committed. A database that has it also has every earlier commit."""

    witness: str
    number: int
    is_sure: bool  # there was no restore signal at the time
    made_at: datetime
    written_at: datetime  # by the server's clock
    timeline: int
    is_synchronous: bool  # commits waited for a standby
    issued: dict[str, int]  # how many payouts each provider's series had


class _MarkerFile(Struct, frozen=True):
    marker: Marker = field(name="mark")
    saved_at: float


@dataclass(frozen=True, slots=True)
class SavedMarker:
    marker: Marker
    is_copy: bool
    is_old: bool  # so it may have been rolled back with its disk, which leaves no other sign


@dataclass(frozen=True, slots=True)
class WitnessFiles:
    """Reading never fails: a file that is missing or damaged proves nothing, either way."""

    folder: Path

    def read_marker(self) -> SavedMarker | None:
        try:
            with _locked(self.folder / "mark.json", os.O_RDONLY, fcntl.LOCK_SH) as file:
                stored, status = _read_file(file), os.fstat(file)
        except OSError:
            return None
        if stored is None:
            return None
        # A copy can preserve a file's mtime, but not its ctime.
        is_copy = (
            status.st_ctime_ns != status.st_mtime_ns
            or abs(status.st_ctime - stored.saved_at) > _WRITE_SECONDS
        )
        return SavedMarker(
            stored.marker, is_copy, is_old=time.time() - stored.saved_at > SHORT_GAP.total_seconds()
        )

    def save_marker(self, marker: Marker, checked: SavedMarker | None, *, or_earlier: bool) -> bool:
        """Replace the marker that was `checked` against the database, and never a later one. True if it was saved."""
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(self.folder / "mark.json", os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as file:
            current = _read_file(file)
            is_checked = current is None or (checked is not None and current.marker == checked.marker)
            is_earlier = current is not None and current.marker.written_at < marker.written_at
            if may_replace := is_checked or (or_earlier and is_earlier):
                # Padded, so that one write replaces it whole.
                content = msgspec.json.encode(_MarkerFile(marker, time.time()))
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
    """A process that was suspended while it held the lock must not stop the others for long."""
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


def _read_file(file: int) -> _MarkerFile | None:
    try:
        return msgspec.json.decode(os.pread(file, os.fstat(file).st_size, 0), type=_MarkerFile)
    except msgspec.DecodeError:
        return None
