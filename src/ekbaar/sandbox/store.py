"""Tables in memory, and an append-only log from which they are rebuilt after a crash.

Each commit is one line of the log, so a crash keeps all of a call's changes or none. The line is flushed
but not fsynced, which is enough to survive `kill -9`.

Table names and the records' field names (or field order, if `array_like`) are the saved format. Class names are not.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from ekbaar.core.errors import SetupError

T = TypeVar("T")

# A change is a table, a key and the whole record, or null for a deletion.
_LINE = msgspec.json.Decoder(list[tuple[str, str, msgspec.Raw]])


class Store:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._changes: dict[tuple[str, str], object] = {}
        self._saved: defaultdict[str, dict[str, msgspec.Raw]] = defaultdict(dict)
        if path is not None and path.exists():
            self._read(path)

    def table(self, name: str, record_type: type[T]) -> "Table[T]":
        try:
            saved = self._saved.pop(name, {})
            records = {key: msgspec.json.decode(raw, type=record_type) for key, raw in saved.items()}
        except msgspec.ValidationError as error:
            raise SetupError(f"{self._path} was written by another version ({name}: {error}).") from None
        return Table(self, name, records)

    def record_change(self, table: str, key: str, record: object) -> None:
        if self._path is not None:
            self._changes[table, key] = record

    def commit(self) -> None:
        if self._path is None or not self._changes:
            return
        if self._file is None:
            self._file = _open_privately(self._path)
        line = msgspec.json.encode([(table, key, record) for (table, key), record in self._changes.items()])
        self._changes.clear()
        self._file.write(line + b"\n")
        self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read(self, path: Path) -> None:
        with path.open("r+b") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    # A torn write, which was never acknowledged. The next line must not be joined to it.
                    file.truncate(file.tell() - len(line))
                    return
                try:
                    changes = _LINE.decode(line)
                except ValueError:
                    raise SetupError(f"Line {number} of {path} is damaged.") from None
                for table, key, raw in changes:
                    if bytes(raw) == b"null":
                        self._saved[table].pop(key, None)
                    else:
                        self._saved[table][key] = raw


class Table(Generic[T]):
    """Records by key, oldest first. One that is changed in place must be `put` again to be saved."""

    def __init__(self, store: Store, name: str, records: dict[str, T]) -> None:
        self._store = store
        self._name = name
        self._records = records
        self._indexes: list[Index[T]] = []

    def __getitem__(self, key: str) -> T:
        return self._records[key]

    def __len__(self) -> int:
        return len(self._records)

    def values(self) -> Iterable[T]:
        return self._records.values()

    def get(self, key: str) -> T | None:
        return self._records.get(key)

    def items(self) -> list[tuple[str, T]]:
        return list(self._records.items())

    def newest_first(self) -> Iterator[T]:
        return reversed(self._records.values())

    def put(self, key: str, record: T) -> None:
        if key not in self._records:
            for index in self._indexes:
                index.add(key, record)
        self._records[key] = record
        self._store.record_change(self._name, key, record)

    def delete(self, key: str) -> None:
        if self._records.pop(key, None) is not None:
            self._store.record_change(self._name, key, None)

    def index(self, by: Callable[[T], str]) -> "Index[T]":
        """Group by a field that never changes, in a table from which nothing is deleted."""
        self._indexes.append(Index(self._records, by))
        return self._indexes[-1]


class Index(Generic[T]):
    def __init__(self, records: Mapping[str, T], by: Callable[[T], str]) -> None:
        self._records = records
        self._by = by
        self._keys: dict[str, list[str]] = {}
        self.longest_value = 0
        for key, record in records.items():
            self.add(key, record)

    def __getitem__(self, value: str) -> list[T]:
        """Oldest first, and empty if there are none."""
        return [self._records[key] for key in self._keys.get(value, ())]

    def add(self, key: str, record: T) -> None:
        value = self._by(record)
        self._keys.setdefault(value, []).append(key)
        self.longest_value = max(self.longest_value, len(value))


def _open_privately(path: Path) -> BinaryIO:
    """The file holds buyers' contacts and payment sessions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.fchmod(descriptor, 0o600)
    return os.fdopen(descriptor, "ab")
