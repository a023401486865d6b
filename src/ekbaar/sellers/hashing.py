"""A keyed hash by which a PAN or an account number can be recognised without being stored in the clear."""

import hmac

from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Database


class Hasher:
    """Its own key is stored encrypted, so hashes stay the same when the encryption keys are rotated."""

    def __init__(self, database: Database, runtime: Runtime, vault: Vault) -> None:
        self._database = database
        self._runtime = runtime
        self._vault = vault
        self._key: bytes | None = None

    async def hash(self, text: str) -> str:
        if self._key is None:
            async with self._database.transaction() as connection:
                await connection.execute(
                    "INSERT INTO hashing_key (encrypted_key) VALUES ($1) ON CONFLICT DO NOTHING",
                    self._vault.encrypt(self._runtime.new_token()),
                )
                encrypted_key = await connection.fetchval("SELECT encrypted_key FROM hashing_key")
            self._key = self._vault.decrypt(encrypted_key).encode()
        return hmac.digest(self._key, text.encode(), "sha256")[:12].hex()
