"""Reading a statement in whichever format it came."""

import re
from pathlib import Path

from ekbaar.files.errors import BadFile
from ekbaar.statements.mapping import ColumnMapping, Role
from ekbaar.statements.model import Statement, StatementLine

__all__ = ["ColumnMapping", "Role", "Statement", "StatementLine", "is_same_account", "read_statement"]

_MIN_SHOWN_DIGITS = 3


def read_statement(path: Path, mapping: ColumnMapping | None = None) -> Statement:
    """The whole file is read and proved before this returns. Raises `BadFile`."""
    raise BadFile("Statements cannot be read yet.")


def is_same_account(shown: str, ours: str) -> bool:
    """Whether a statement's number, perhaps masked as XXXXXX0001 or padded with zeros, can be this account's."""
    shown, ours = (re.sub(r"[\s_'-]", "", each).upper() for each in (shown, ours))
    shown = shown.rpartition("/")[2]  # MT940 may put the bank's code first.
    start, *rest = re.split(r"[X*•.#]+", shown)
    if not rest:
        return bool(shown.strip("0")) and shown.lstrip("0") == ours.lstrip("0")
    # A mask is seldom as long as what it hides.
    pattern = "0*" + ".+".join(map(re.escape, [start.lstrip("0"), *rest]))
    return len(start + "".join(rest)) >= _MIN_SHOWN_DIGITS and re.fullmatch(pattern, ours) is not None
