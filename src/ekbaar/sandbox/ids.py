"""Ids in the shapes that aggregators and banks use.

Each holds a stored serial number. Randomness alone would not do: a seeded source repeats after a restart.
"""

from string import ascii_letters, digits

from ekbaar.core.sources import Sources
from ekbaar.sandbox.store import Store

_ALPHABET = digits + ascii_letters
_SERIALS = 10**11


class Ids:
    def __init__(self, store: Store, sources: Sources) -> None:
        self._serials = store.table("serials", int)
        self._random = sources.random

    def alphanumeric(self) -> str:
        """Fourteen letters and digits, in both cases."""
        number = self._serial() * 10**13 + self._random.randrange(10**13)
        characters = []
        for _ in range(14):
            number, place = divmod(number, len(_ALPHABET))
            characters.append(_ALPHABET[place])
        return "".join(characters)

    def numeric(self) -> str:
        """Nineteen digits: within a 64-bit integer, and beyond what a float can hold exactly."""
        return f"5{self._random.randrange(10**7):07}{self._serial():011}"

    def utr(self) -> str:
        """A bank's twelve-digit reference."""
        return f"6{self._serial():011}"

    def _serial(self) -> int:
        # A random start keeps two sandboxes that share no file apart.
        serial = (self._serials.get("last") or self._random.randrange(_SERIALS // 2)) + 1
        self._serials.put("last", serial)
        return serial
