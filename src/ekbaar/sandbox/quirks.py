"""Flags for behaviour on which an aggregator's documents disagree, or which differs between accounts."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from msgspec import Struct, structs

from ekbaar.sandbox.store import Store
from ekbaar.sandbox.wire import decode, encode

QuirkFlags = TypeVar("QuirkFlags", bound=Struct, covariant=True)


class Quirks(Generic[QuirkFlags]):
    def __init__(self, store: Store, provider: str, defaults: QuirkFlags) -> None:
        self._table = store.table(f"{provider}.quirks", type(defaults))
        self._defaults = defaults

    @property
    def now(self) -> QuirkFlags:
        return self._table.get("now") or self._defaults

    def change(self, flags: Mapping[str, object]) -> QuirkFlags:
        """Flags that are not named stay as they are."""
        merged = {**structs.asdict(self.now), **flags}
        self._table.put("now", decode(encode(merged), type(self._defaults)))
        return self.now
