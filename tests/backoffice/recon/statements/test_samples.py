import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ekbaar.app.cli.bank_statements import app
from ekbaar.backoffice.recon.statements.mapping import build_mapping
from ekbaar.core.errors import Invalid

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_each_banks_download_reads_to_the_same_six_lines(name):
    statement = json.loads(run(SAMPLES / name, "--json"))
    same = ("date", "direction", "amount_paise", "utr")
    assert [[line[key] for key in (*same, "balance_paise")] for line in statement.pop("lines")] == [
        [line[key] for key in (*same, "closing_balance_paise")] for line in EXPECTED["transactions"]
    ]
    assert statement == {
        "account_number": EXPECTED["files"][name]["account_number"],
        "first_day": EXPECTED["period"]["start"],
        "last_day": EXPECTED["period"]["end"],
        "opening_paise": EXPECTED["opening_balance_paise"],
        "closing_paise": EXPECTED["closing_balance_paise"],
        "is_proved": True,
        "line_count": 6,
        "notes": [],
    }


def test_the_readable_table_has_the_lines_and_says_whether_they_are_proved():
    table = run(
        SAMPLES / "kotak.csv", "--column", "debit=Debit", "--column", "Balance=8", "--date-order", "dmy"
    )
    assert "16 2026-12-02 ₹12,34,567.89 ₹14,84,567.89 AXISCN0000012345 NEFT" in " ".join(table.split())
    assert table.endswith("6 lines, proved by the balances.\n")


@pytest.mark.parametrize("options", [["debit"], ["debits=Out"], ["debit="], ["debit=1", "debit=2"]])
def test_an_invalid_column_option_is_refused(options):
    with pytest.raises(Invalid, match="column"):
        build_mapping(options)
