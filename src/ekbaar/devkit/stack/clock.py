"""A clock that can be advanced, for every process of a dev stack at once."""

import mmap
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

_SIZE = 8
_MICROSECOND = timedelta(microseconds=1)


class DevClock:
    """Real time plus an offset, which lives in a file that each process maps into its memory."""

    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.ftruncate(descriptor, _SIZE)
            self._offset = memoryview(mmap.mmap(descriptor, _SIZE)).cast("q")
        finally:
            os.close(descriptor)

    def now(self) -> datetime:
        return datetime.now(UTC) + self._offset[0] * _MICROSECOND

    def start_behind(self, span: timedelta) -> None:
        """Only for a stack that has stored nothing yet."""
        self._offset[0] = -span // _MICROSECOND

    def move_to(self, time: datetime) -> None:
        """Never backwards."""
        self._offset[0] += max((time - self.now()) // _MICROSECOND, 0)
