"""Why a file is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from ekbaar.core.errors import ApiError, Invalid


class BadFile(Invalid):
    """The whole file is refused. Correct it and send it again. `row` counts from 1, and is null if no single
    row is at fault.
    """

    code = "bad_file"

    def __init__(self, cause: str, row: int | None = None) -> None:
        ApiError.__init__(self, cause if row is None else f"Row {row}: {cause}", row=row)
        self.cause = cause
        self.row = row


class BadValue(ValueError):
    """A cell cannot be parsed. `at_row` turns this into a `BadFile`."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(f"{cell[:60]!r} {problem}")


@contextmanager
def at_row(number: int) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise BadFile(str(error), number) from error
