"""A request's body as a file on disk, so that a large one is never held in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

ANY_FILE = "application/octet-stream"
# Parsing a file uses the server's own CPU. The command line accepts larger files.
MAX_UPLOAD_BYTES = 100 * 2**20


@asynccontextmanager
async def on_disk(chunks: AsyncIterator[bytes]) -> AsyncIterator[Path]:
    with NamedTemporaryFile() as file:
        async for chunk in chunks:
            file.write(chunk)
        file.flush()
        yield Path(file.name)
