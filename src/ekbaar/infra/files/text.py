"""Opening a downloaded file as text, in whichever encoding it was saved."""

from pathlib import Path
from typing import TextIO

import chardet

from ekbaar.infra.files.errors import BadFile

MAX_TEXT_BYTES = 4 * 2**30
# One byte more than chardet examines, which tells it that the last character may be cut short.
HEAD_BYTES = chardet.DEFAULT_MAX_BYTES + 1

# What banks, Excel and Notepad write. Figures and ids read the same in any other code page.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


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
    """Line ends become newlines, a byte-order mark is dropped, and an undecodable byte becomes U+FFFD."""
    head = read_head(path)
    if head.startswith(b"%PDF"):
        raise BadFile("This is a PDF. Download it as Excel or CSV.")
    require_size(path, MAX_TEXT_BYTES, "a text file")
    encoding = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    # An ASCII head may have UTF-8 after it. None means binary, which is how a bank's NUL padding looks.
    return path.open(encoding="utf-8" if encoding in ("ascii", None) else encoding, errors="replace")
