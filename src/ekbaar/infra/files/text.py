"""A file's first bytes, and its bytes as text."""

from math import inf
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from ekbaar.infra.files.errors import BadFile

MAX_TEXT_BYTES = 4 * 2**30
HEAD_BYTES = 2**16

# What banks, Excel and Notepad write, strictest first. Figures and ids read the same in any other code page.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
_ENDS = range(HEAD_BYTES - 4, 0, -4)


def read_head(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise BadFile(f"There is no file at {path}.")
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError as error:
        raise BadFile(f"{path} cannot be read: {error.strerror}.") from error


def require_size(path: Path, max_bytes: int, kind: str) -> None:
    if path.stat().st_size > max_bytes:
        raise BadFile(f"The limit for {kind} is {max_bytes // 2**20:,} MB. Download a shorter period.")


def open_text(path: Path) -> TextIO:
    """Every kind of line end comes out as a newline. A byte that fits no character comes out as U+FFFD."""
    head = read_head(path)
    if head.startswith(b"%PDF"):
        raise BadFile("This is a PDF. Download it as Excel or CSV.")
    require_size(path, MAX_TEXT_BYTES, "a text file")
    if len(head) == HEAD_BYTES:  # The sample must not end within a character.
        head = head[: next((end for end in _ENDS if not 0x80 <= head[end] < 0xC0), None)]
    # A column of ₹ signs looks like noise to the library's judge of prose, so that judge is given no say.
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding, errors="replace")
