"""Write a bank file's bytes, and store them. They hold account numbers, so they are encrypted."""

import asyncio
import zlib
from collections.abc import Iterable
from decimal import Decimal
from hashlib import sha256
from io import BytesIO

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import as_json
from ekbaar.payouts.bank_files.layouts import Layout
from ekbaar.payouts.bank_files.records import BankFile

_KEY_BYTES = 32
_NONCE = bytes(12)  # A key encrypts one file, once. Rotation re-encrypts only the key.


_RELEASE = """
    UPDATE bank_files SET status = 'RELEASED', sha256 = $3, encrypted_key = $4,
        (payouts, amount_paise, left_out, name, approval_id, released_at, due_at) = (
            SELECT payouts, amount_paise, left_out, name, approval_id, released_at, due_at
            FROM json_populate_record(NULL::bank_files, $2)
        )
    WHERE id = $1
"""


def write(layout: Layout, rows: Iterable[list[str]]) -> bytes:
    file = BytesIO()
    if layout.is_workbook:
        _write_workbook(layout, rows, file)
        return file.getvalue()
    if layout.headings:
        file.write(_line(layout, layout.headings))
    file.writelines(_line(layout, cells) for cells in rows)
    return file.getvalue()


def _line(layout: Layout, cells: list[str]) -> bytes:
    """No cell can hold the separator, so none is quoted: banks' readers know nothing of quotes."""
    return (layout.separator.join(cells) + "\r\n").encode("ascii")


def _write_workbook(layout: Layout, rows: Iterable[list[str]], file: BytesIO) -> None:
    """Only the amount is a number. An account would lose its leading zeros."""
    import xlsxwriter  # type: ignore[import-untyped, unused-ignore]  # slow to import, and seldom wanted

    amount = layout.place_of("amount")
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        as_text, as_rupees = (workbook.add_format({"num_format": code}) for code in ("@", "0.00"))
        for place, heading in enumerate(layout.headings):
            sheet.write_string(0, place, heading, as_text)
        for number, cells in enumerate(rows, bool(layout.headings)):
            for place, cell in enumerate(cells):
                if place == amount:
                    sheet.write_number(number, place, Decimal(cell), as_rupees)
                elif cell:
                    sheet.write_string(number, place, cell, as_text)


async def store_released(
    connection: Connection, runtime: Runtime, vault: Vault, file: BankFile, content: bytes
) -> None:
    """Update the draft to `file`, as released, and store its contents."""
    key = runtime.random.randbytes(_KEY_BYTES)
    digest, encrypted = await asyncio.to_thread(
        lambda: (sha256(content).hexdigest(), AESGCM(key).encrypt(_NONCE, zlib.compress(content, 1), None))
    )
    await connection.execute(_RELEASE, file.id, as_json(file), digest, vault.encrypt(key.hex()))
    await connection.execute("INSERT INTO bank_file_contents VALUES ($1, $2)", file.id, encrypted)


async def load_content(connection: Connection, vault: Vault, file: BankFile) -> bytes:
    ((encrypted_key, encrypted),) = await connection.fetch(
        "SELECT encrypted_key, content FROM bank_files JOIN bank_file_contents USING (id) WHERE id = $1",
        file.id,
    )
    cipher = AESGCM(bytes.fromhex(vault.decrypt(encrypted_key)))
    content = await asyncio.to_thread(lambda: zlib.decompress(cipher.decrypt(_NONCE, encrypted, None)))
    if sha256(content).hexdigest() != file.sha256:
        raise SetupError(f"Bank file {file.id} no longer has the contents that were released.")
    return content
