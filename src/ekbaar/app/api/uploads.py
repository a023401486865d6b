"""A request's body as a file on disk, so that a large one is never held in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

ANY_FILE = "application/octet-stream"
# Reading a file takes the server's own time. The command line takes larger ones.
MAX_UPLOAD_BYTES = 100 * 2**20


@asynccontextmanager
async def on_disk(parts: AsyncIterator[bytes]) -> AsyncIterator[Path]:
    with NamedTemporaryFile() as file:
        async for part in parts:
            file.write(part)
        file.flush()
        yield Path(file.name)
