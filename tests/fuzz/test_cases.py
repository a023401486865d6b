"""The least input for each fault that has been found in a parser."""

import zipfile

import pytest

from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.infra.files.errors import BadFile
from tests.fuzz.targets import TARGETS

ZEROS = "0" * 65_000
LARGEST = "9" * 15


def mt940(*entries, closing="1,"):
    return "\n".join([":20:1", ":25:5020", ":60F:C261201INR0,", *entries, f":62F:C261201INR{closing}"])


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "input").write_text(text)
        return path

    return save


def test_nul_is_dropped_from_mt940_as_from_any_table(saved):
    (line,) = read_statement(saved(mt940(":61:261201C1,NTRFREF\0" + "1", ":86:NE\0FT"))).lines
    assert (line.narration, line.reference) == ("NEFT", "REF1")


@pytest.mark.parametrize(
    "text",
    [
        mt940(*(f":61:261201{side}{LARGEST}" for side in "CD" for _ in range(100)), closing="0,"),
        "Date,Narration,Debit,Credit,Balance\n14/12/2026,NEFT,,1.00,1.00\n"
        + f"14/12/2026,NEFT,,{LARGEST}.00,\n" * 100
        + "15/12/2026,NEFT,,1.00,\n",
    ],
    ids=["mt940", "table"],
)
def test_a_statement_whose_balance_outgrows_the_database_is_refused(saved, text):
    with pytest.raises(BadFile, match="too large"):
        read_statement(saved(text))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_workbook_packed_as_no_spreadsheet_packs_one_is_refused_unopened(tmp_path, method):
    """Python unpacks these with no limit on memory, and has errors of their own for them."""
    with zipfile.ZipFile(path := tmp_path / "input", "w", method) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<worksheet/>")
    with pytest.raises(BadFile, match="compressed in a way"):
        read_statement(path)


# Each takes minutes if the work grows with the square of its length.
SLOW = {
    "an entry of three lines": ("mt940", mt940(f":61:261201C1,{ZEROS}\na\nb"), False),
    "zeros before an entry's amount": ("mt940", mt940(*[f":61:261201C{ZEROS[:-1]}1NTRF"] * 9), False),
    "many empty narrations": (
        "mt940",
        mt940(":61:261201C1,", ":86:" + "a " * 30_000, *[":86:"] * 50_000),
        True,
    ),
    "tags that never end": ("html-statement", "<table><tr><td>" + "<a " * 100_000, False),
    "zeros for an amount": (
        "fees",
        f"Seller id,Reference,Kind,Amount,Description\na,1,b,{ZEROS * 2},c",
        False,
    ),
}


@pytest.mark.timeout(30)
@pytest.mark.parametrize("name", SLOW)
def test_a_long_run_of_the_same_bytes_does_not_hang_its_parser(saved, name):
    target, text, is_read = SLOW[name]
    assert TARGETS[target].reads(saved(text)) is is_read
