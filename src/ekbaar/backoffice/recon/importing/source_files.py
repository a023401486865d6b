"""Source files: each imported file, stored byte for byte. Encrypted, since statements hold names and accounts."""

import asyncio
import hashlib
import zlib
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from ekbaar.core.errors import NotFound
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.infra.files.errors import BadFile

_PART_BYTES = 4 * 2**20
_KEY_BYTES = 32
_NONCE_BYTES = 12
_MAX_NAME_LENGTH = 200


class Original(Struct, frozen=True, kw_only=True):
    """A source file. The API's schema has this name."""

    id: str
    name: str
    owner: str  # the aggregator, or bank:{account}
    sha256: str | None = None  # None for an API response, of which only the lines are stored
    size_bytes: int | None = None
    given_by: str
    given_at: datetime
    withdrawn_at: datetime | None = None
    withdrawn_by: str | None = None  # the approval

    @property
    def statement_of(self) -> str | None:
        """Our name for the account, if this is a bank statement."""
        family, _, account = self.owner.partition(":")
        return account if family == "bank" else None

    def is_import(self, aggregators: Collection[str]) -> bool:
        """False for an API response, a bank's response to a bank file, and the sheet of opening balances."""
        return self.sha256 is not None and (self.statement_of is not None or self.owner in aggregators)


_SOURCE_FILES = Table("source_files", Original)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True, slots=True)
class SourceFiles:
    runtime: Runtime
    vault: Vault

    def draft(self, name: str, owner: str, actor: str, sha256: str | None = None) -> Original:
        return Original(
            id=self.runtime.new_id("src"),
            name="".join(filter(str.isprintable, name))[:_MAX_NAME_LENGTH],
            owner=owner,
            sha256=sha256,
            given_by=actor,
            given_at=self.runtime.now(),
        )

    async def draft_file(self, name: str, owner: str, actor: str, path: Path) -> Original:
        return self.draft(name, owner, actor, await asyncio.to_thread(sha256_of, path))

    async def store(self, connection: Connection, draft: Original, path: Path | None) -> Original:
        """A file that is already stored is not stored again. `draft.sha256` is its hash from before it was parsed."""
        if known := await find_source_file(connection, draft.sha256):
            return known
        await _SOURCE_FILES.insert(connection, [draft])
        if path is not None:
            await self._store_content(connection, draft, path)
        return await get_source_file(connection, draft.id)

    async def content(self, connection: Connection, file_id: str) -> AsyncIterator[bytes]:
        encrypted_key = await connection.fetchval(
            "SELECT encrypted_key FROM source_files WHERE id = $1", file_id
        )
        if encrypted_key is None:
            raise NotFound("file", file_id)
        cipher, number = AESGCM(bytes.fromhex(self.vault.decrypt(encrypted_key))), 0
        while part := await connection.fetchval(
            "SELECT content FROM source_file_parts WHERE source_file_id = $1 AND number = $2", file_id, number
        ):
            yield zlib.decompress(cipher.decrypt(number.to_bytes(_NONCE_BYTES), part, None))
            number += 1

    @asynccontextmanager
    async def on_disk(self, connection: Connection, file_id: str) -> AsyncIterator[Path]:
        """A decrypted copy in a temporary file, for readers that need a path."""
        with NamedTemporaryFile(prefix="ekbaar-") as file:
            async for part in self.content(connection, file_id):
                file.write(part)
            file.flush()
            yield Path(file.name)

    async def _store_content(self, connection: Connection, source_file: Original, path: Path) -> None:
        # Each file has its own key, so a part's number can be its nonce, and rotation re-encrypts only the key.
        key, digest = self.runtime.random.randbytes(_KEY_BYTES), hashlib.sha256()
        cipher, number = AESGCM(key), 0
        with path.open("rb") as file:

            def next_part() -> bytes:
                digest.update(plain := file.read(_PART_BYTES))
                return plain and cipher.encrypt(number.to_bytes(_NONCE_BYTES), zlib.compress(plain, 1), None)

            while part := await asyncio.to_thread(next_part):
                await connection.execute(
                    "INSERT INTO source_file_parts VALUES ($1, $2, $3)", source_file.id, number, part
                )
                number += 1
            size_bytes = file.tell()
        if digest.hexdigest() != source_file.sha256:
            raise BadFile("The file changed while it was being read. Is it still downloading?")
        await connection.execute(
            "UPDATE source_files SET size_bytes = $2, encrypted_key = $3 WHERE id = $1",
            source_file.id,
            size_bytes,
            self.vault.encrypt(key.hex()),
        )


async def find_source_file(connection: Connection, sha256: str | None) -> Original | None:
    return await _SOURCE_FILES.first(connection, "WHERE sha256 = $1 AND withdrawn_at IS NULL", sha256)


async def get_source_file(connection: Connection, file_id: str) -> Original:
    return await _SOURCE_FILES.get(connection, "file", file_id)


async def list_source_files(connection: Connection, cursor: str | None, limit: int) -> Page[Original]:
    return await _SOURCE_FILES.page(connection, cursor, limit)
