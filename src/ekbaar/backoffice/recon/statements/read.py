"""Reading a statement in any supported format: camt.053, MT940 or a table."""

import re
from pathlib import Path

from ekbaar.backoffice.recon.statements.camt import is_camt, read_camt
from ekbaar.backoffice.recon.statements.mapping import ColumnMapping
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.backoffice.recon.statements.mt940 import is_mt940, read_mt940
from ekbaar.backoffice.recon.statements.tables import read_table
from ekbaar.infra.files.text import HEAD_BYTES, open_text
from ekbaar.infra.files.workbooks import is_workbook

_MIN_SHOWN_DIGITS = 3


def read_statement(path: Path, mapping: ColumnMapping | None = None) -> Statement:
    """The whole file is read and proved before this returns. Raises `BadFile`."""
    if not is_workbook(path):
        with open_text(path) as file:
            sample = file.read(HEAD_BYTES)
        if is_camt(sample):
            return read_camt(path)
        if is_mt940(sample):
            return read_mt940(path)
    return read_table(path, mapping or ColumnMapping())


def is_same_account(shown: str, ours: str) -> bool:
    """Whether a statement's number, perhaps masked as XXXX0001 or padded with zeros, can be ours."""
    shown, ours = (re.sub(r"[\s_'-]", "", each).upper() for each in (shown, ours))
    shown = shown.rpartition("/")[2]  # MT940 may put the bank's code first.
    start, *rest = re.split(r"[X*•.#]+", shown)
    if not rest:
        return bool(shown.strip("0")) and shown.lstrip("0") == ours.lstrip("0")
    # A mask is seldom as long as what it hides.
    pattern = "0*" + ".+".join(map(re.escape, [start.lstrip("0"), *rest]))
    return len(start + "".join(rest)) >= _MIN_SHOWN_DIGITS and re.fullmatch(pattern, ours) is not None
