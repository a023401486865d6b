"""Encryption for the secrets that we store and must read back. Columns that hold its output are named `encrypted_*`."""

from collections.abc import Sequence

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from pydantic import SecretStr

from ekbaar.core.errors import SetupError


def new_encryption_key() -> str:
    return Fernet.generate_key().decode()


class Vault:
    def __init__(self, keys: Sequence[SecretStr]) -> None:
        try:
            self._fernet = MultiFernet([Fernet(key.get_secret_value()) for key in keys])
        except ValueError:
            raise SetupError("encryption_keys needs at least one key made by `ekbaar secret`.") from None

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
