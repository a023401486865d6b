"""Opening a downloaded file as text, in whichever encoding it was saved."""

from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from ekbaar.infra.files.errors import BadFile

MAX_TEXT_BYTES = 4 * 2**30
HEAD_BYTES = 2**16

# If it may choose a code page too, the library takes a column of UTF-8 ₹ signs for Windows-1252.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_SAMPLE_ENDS = range(HEAD_BYTES - 4, 0, -4)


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
    if len(head) == HEAD_BYTES:  # The sample must not end within a character.
        head = head[: next((end for end in _SAMPLE_ENDS if not 0x80 <= head[end] < 0xC0), None)]
    match = from_bytes(head, cp_isolation=_UNICODE).best()
    encoding = match.encoding if match else "cp1252"  # what Excel's plain "CSV" is
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding, errors="replace")
