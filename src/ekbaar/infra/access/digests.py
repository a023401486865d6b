"""How a key, a token or a name is stored, so that it can be recognised and not read."""

from hashlib import sha256


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
