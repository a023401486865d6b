"""XLS and XLSX workbooks.

A sheet is unpacked whole, and a small file can expand to any size. So a workbook's declared sizes are checked
first, and a child process with capped memory then unpacks it, in case those sizes are false.
"""

import json
import re
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Generator
from pathlib import Path

from ekbaar.infra.files import unpacker
from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.text import read_head, require_size

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"  # also an XLSX with a password
_ZIP_MAGIC = b"PK\x03\x04"
# All that XLSX allows. Python unpacks the others a block at a time, and a small block can hold gigabytes.
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)

MAX_FILE_BYTES = 32 * 2**20
MAX_UNPACKED_BYTES = 100 * 2**20

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,10})"')


def is_workbook(path: Path) -> bool:
    return read_head(path).startswith((_XLS_MAGIC, _ZIP_MAGIC))


def read_workbook(path: Path) -> Generator[tuple[int, list[str], int], None, None]:
    """The number, cells and sheet of each row that is not blank."""
    require_size(path, MAX_FILE_BYTES, "a workbook")
    if read_head(path).startswith(_ZIP_MAGIC):
        _check_declared_sizes(path)
    command = [sys.executable, "-P", unpacker.__file__]
    with (
        path.open("rb") as file,
        subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child,
    ):
        try:
            for line in child.stdout or ():
                if not line.endswith(b"\n"):
                    break
                record = json.loads(line)
                if isinstance(record, str):
                    raise BadFile(record)
                yield record
            if child.wait():
                raise BadFile("The workbook is damaged, or too large to unpack. Save it as CSV.")
        finally:
            child.kill()


def _check_declared_sizes(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
            if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES // 2**20
                raise BadFile(f"The workbook unpacks to more than the limit of {limit} MB. Save it as CSV.")
            for part in parts:
                if part.compress_type not in _COMPRESSIONS:
                    raise BadFile("This archive is compressed in a way that no workbook is. Unpack it first.")
                if "worksheets/" in part.filename:
                    with archive.open(part) as sheet:
                        _check_dimension(sheet.read(4096))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BadFile("The workbook is damaged or cut short. Download it again.") from error


def _check_dimension(start_of_sheet: bytes) -> None:
    if match := _DIMENSION.search(start_of_sheet):
        columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(match[1][::-1]))
        if columns * int(match[2]) > unpacker.MAX_CELLS:
            raise BadFile(unpacker.TOO_MANY_CELLS)
