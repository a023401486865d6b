"""Why a file is refused."""

from ekbaar.core.errors import ApiError, Invalid


class BadFile(Invalid):
    """None of the file is to be believed. `row` counts from 1, and is None if no one row is at fault."""

    code = "bad_file"

    def __init__(self, cause: str, row: int | None = None) -> None:
        ApiError.__init__(self, cause if row is None else f"Row {row}: {cause}", row=row)
        self.cause = cause
        self.row = row


class BadValue(ValueError):
    """A cell does not hold what it should. Whoever knows its row makes a `BadFile` of this."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(f"{cell[:60]!r} {problem}")
