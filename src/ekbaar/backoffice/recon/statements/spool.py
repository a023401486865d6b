"""Lines kept in a temporary file, so that a statement of any length can be read again, and backwards."""

import weakref
from bisect import bisect_right
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from msgspec import msgpack

from ekbaar.backoffice.recon.statements.model import BankStatementLine
from ekbaar.infra.files.errors import BadFile

_LINES_PER_BLOCK = 2000
_MAX_BLOCK_LENGTH = 2**20  # of its narrations
_MAX_BYTES_IN_MEMORY = 2**22
# No balance is further than this from one that the file states, so each fits in PostgreSQL's bigint.
_MAX_MOVED_PAISE = 10**18
_DECODER = msgpack.Decoder(list[BankStatementLine])


class Spool:
    def __init__(self) -> None:
        self.is_newest_first = False  # as the lines were added. They always come out oldest first.
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115 (it lives as long as we do)
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, int]] = []  # where each starts, and its size
        self._latest: list[BankStatementLine] = []
        self._latest_length = self._moved_paise = 0
        self._first_indexes = [0]  # of each block, and lastly of the lines not yet written
        self._loaded: tuple[int, list[BankStatementLine]] = -1, []

    def __len__(self) -> int:
        return self._first_indexes[-1] + len(self._latest)

    def __getitem__(self, index: int) -> BankStatementLine:
        """In the order of adding. The last block read is cached."""
        block = bisect_right(self._first_indexes, index) - 1
        return self._load(block)[index - self._first_indexes[block]]

    def add(self, line: BankStatementLine) -> None:
        self._moved_paise += line.amount_paise
        if self._moved_paise > _MAX_MOVED_PAISE:
            raise BadFile("The amounts up to here add up to a sum that is too large to be rupees.", line.row)
        self._latest.append(line)
        self._latest_length += len(line.narration) + len(line.reference or "")
        if len(self._latest) == _LINES_PER_BLOCK or self._latest_length > _MAX_BLOCK_LENGTH:
            start = self._file.seek(0, 2)
            self._blocks.append((start, self._file.write(msgpack.encode(self._latest))))
            self._first_indexes.append(len(self))
            self._latest, self._latest_length = [], 0

    def __iter__(self) -> Iterator[BankStatementLine]:
        blocks = range(len(self._blocks) + 1)
        for block in reversed(blocks) if self.is_newest_first else blocks:
            yield from reversed(self._load(block)) if self.is_newest_first else self._load(block)

    def _load(self, block: int) -> list[BankStatementLine]:
        if block == len(self._blocks):
            return self._latest
        if self._loaded[0] != block:
            start, size = self._blocks[block]
            self._file.seek(start)
            self._loaded = block, _DECODER.decode(self._file.read(size))
        return self._loaded[1]
