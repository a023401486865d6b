"""Ids in the shapes that aggregators and banks use.

Each holds a stored serial number. Randomness alone would not do: a seeded source repeats after a restart.
"""

from itertools import product
from string import ascii_letters, digits

from ekbaar.core.runtime import Runtime
from ekbaar.sandbox.store import Store

_PAIRS = [low + high for high, low in product(digits + ascii_letters, repeat=2)]
_PLACES = [len(_PAIRS) ** place for place in range(7)]
_SERIALS = 10**11


class Ids:
    def __init__(self, store: Store, runtime: Runtime) -> None:
        self._serials = store.table("serials", int)
        self._random = runtime.random

    def alphanumeric(self) -> str:
        """Fourteen letters and digits, in both cases."""
        number = self._serial() * 10**13 + self._random.randrange(10**13)
        return "".join([_PAIRS[number // place % len(_PAIRS)] for place in _PLACES])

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
