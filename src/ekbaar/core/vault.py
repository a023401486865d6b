"""Encryption and keyed hashes, for what we store and must not store in the clear.

    Secrets     Few. Fernet text under the first of `encryption_keys`, in columns named `encrypted_*`.
                Key rotation rewrites them.
    Bulk data   Billions of rows. AES-SIV under a data key, in columns named `*ciphertext`.
                Key rotation rewrites none: it keeps the old data key, as a secret.

Each of `encryption_keys` has one data key, which is derived from it.
"""

import hmac
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import SecretStr

from ekbaar.core.errors import SetupError

# 96 bits, so that no two of billions of values collide.
_HASH_BYTES = 12


def new_encryption_key() -> str:
    return Fernet.generate_key().decode()


class Vault:
    """Hashing, and decrypting what predates a rotation, need the keys that `infra.db.key_checks` loads."""

    def __init__(self, keys: Sequence[SecretStr]) -> None:
        try:
            self._fernets = [Fernet(key.get_secret_value()) for key in keys]
            self._fernet = MultiFernet(self._fernets)
        except ValueError:
            raise SetupError("encryption_keys needs at least one key made by `ekbaar secret`.") from None
        self.data_keys = [_derive_data_key(key) for key in keys]
        self._ciphers = [AESSIV(bytes.fromhex(each)) for each in self.data_keys]
        self._hashing_key: bytes | None = None

    def load(self, hashing_key: str, retired_data_keys: Iterable[str]) -> None:
        self._hashing_key = hashing_key.encode()
        self._ciphers = [AESSIV(bytes.fromhex(each)) for each in (*self.data_keys, *retired_data_keys)]

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def reencrypt(self, ciphertext: str) -> str:
        """With the first key, for key rotation."""
        return self.encrypt(self.decrypt(ciphertext))

    def decrypt(self, ciphertext: str) -> str:
        try:
            return self._fernet.decrypt(ciphertext).decode()
        except InvalidToken:
            raise SetupError(
                "A stored secret was encrypted with a key that is not in encryption_keys."
            ) from None

    def is_under_first_key(self, ciphertext: str) -> bool:
        try:
            self._fernets[0].decrypt(ciphertext)
        except InvalidToken:
            return False
        return True

    def encrypt_bulk(self, plaintext: bytes, row_id: str) -> bytes:
        """The result is 16 bytes longer. It decrypts only with the same `row_id`, so it cannot be moved to another row.

        AES-SIV has no nonce that could repeat, so one key is good for 2**48 messages, where AES-GCM's is for 2**32.
        """
        return self._ciphers[0].encrypt(plaintext, [row_id.encode()])

    def decrypt_bulk(self, ciphertext: bytes, row_id: str) -> bytes:
        for cipher in self._ciphers:
            try:
                return cipher.decrypt(ciphertext, [row_id.encode()])
            except InvalidTag:
                continue
        raise SetupError(f"{row_id} was altered, or encrypted with a key that is not in encryption_keys.")

    def hash(self, value: bytes) -> bytes:
        """Recognises a value that could be guessed from a plain hash. Key rotation leaves the result the same."""
        if self._hashing_key is None:
            raise RuntimeError("The stored keys have not been loaded.")
        return hmac.digest(self._hashing_key, value, "sha256")[:_HASH_BYTES]

    def short_hash(self, value: bytes) -> int:
        """As a bigint, for searching. Among 100 crore values, a search finds a wrong one about once in 1,800 crore."""
        return int.from_bytes(self.hash(value)[:8], signed=True)


def _derive_data_key(key: SecretStr) -> str:
    """In hex. AES-256-SIV takes two keys of 32 bytes."""
    derivation = HKDF(SHA256(), length=64, salt=None, info=b"ekbaar data key")
    return derivation.derive(urlsafe_b64decode(key.get_secret_value())).hex()
