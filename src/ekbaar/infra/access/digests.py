"""The hash under which a key, a token or a name is stored, so that it can be looked up and not read back."""

from hashlib import sha256


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
