import csv
from datetime import date, timedelta
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ekbaar.backoffice.recon.statements.read import read_statement
from ekbaar.core.money import format_paise, rupees_from_paise
from ekbaar.infra.files.errors import BadFile
from tests.backoffice.recon.statements.test_layouts import BANKS
from tests.backoffice.recon.statements.test_sections import CAMT, MT940

QUICK = settings(max_examples=150, derandomize=True, database=None, deadline=None)

SAMPLES = Path(__file__).parent / "samples"
TEXTS = [text.encode() for text in (*BANKS.values(), MT940, CAMT)]
TEXTS += [(SAMPLES / name).read_bytes() for name in ("axis.csv", "kotak.csv", "sbi.xls")]

SPELLINGS = [
    lambda paise: str(rupees_from_paise(paise)),
    lambda paise: f"{rupees_from_paise(paise).normalize():f}",
    lambda paise: str(rupees_from_paise(paise)).replace(".", ","),
    format_paise,
]
SHAPES = [
    lambda paise, spell: {
        "Debit": spell(-paise) if paise < 0 else "",
        "Credit": spell(paise) if paise > 0 else "",
    },
    lambda paise, spell: {"Paid Out": spell(max(-paise, 0)), "Paid In": spell(max(paise, 0))},
    lambda paise, spell: {"Amount": spell(abs(paise)), "Cr/Dr": "CR" if paise > 0 else "DR"},
    lambda paise, spell: {"Amount": spell(abs(paise)) + (" Cr" if paise > 0 else " Dr")},
    lambda paise, spell: {"Amount": spell(paise)},
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("generated") / "statement"


@QUICK
@given(
    moves=st.lists(
        st.tuples(st.integers(0, 3), st.integers(-(10**9), 10**9).filter(bool)), min_size=2, max_size=8
    ),
    opening=st.integers(-(10**9), 10**10),
    spell=st.sampled_from(SPELLINGS),
    shape=st.sampled_from(SHAPES),
    date_format=st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d-%b-%y", "%Y-%m-%d %H:%M:%S", "%d.%m.%y"]),
    separator=st.sampled_from(",;\t|"),
    is_newest_first=st.booleans(),
    random=st.randoms(use_true_random=True),
)
def test_any_statement_reads_back_exactly(
    file, moves, opening, spell, shape, date_format, separator, is_newest_first, random
):
    gaps, amounts = zip(*moves, strict=True)
    days = [date(2026, 12, 13) + timedelta(days) for days in accumulate([0, 1, *gaps[2:]])]
    lines = list(zip(days, amounts, list(accumulate(amounts, initial=opening))[1:], strict=True))
    rows = [
        {
            "No": n,
            "Date": f"{day:{date_format}}",
            "Details": f"Paid, to {n}",
            "Balance": spell(balance),
            **shape(paise, spell),
        }
        for n, (day, paise, balance) in enumerate(lines, 1)
    ]
    with file.open("w", encoding="utf-8") as out:
        writer = csv.DictWriter(out, random.sample(list(rows[0]), len(rows[0])), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows[::-1] if is_newest_first else rows)

    statement = read_statement(file)
    assert [(line.date, line.signed_paise, line.balance_paise) for line in statement.lines] == lines
    assert (statement.opening_paise, statement.is_proved) == (opening, True)


@st.composite
def damaged(draw, originals):
    content = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        patch = draw(st.binary(max_size=4) | st.sampled_from([b",", b'"', b"\n", b"-", b"9", b".", b"<"]))
        content = content[:start] + patch + content[start + draw(st.sampled_from([0, 1, 5, 60, 9999])) :]
    return content


def check_is_refused_or_adds_up(file, content):
    file.write_bytes(content)
    try:
        statement = read_statement(file)
    except BadFile:
        return
    if statement.opening_paise is not None:
        moved_paise = sum(line.signed_paise for line in statement.lines)
        assert statement.opening_paise + moved_paise == statement.closing_paise


@settings(QUICK, max_examples=300)
@given(st.binary(max_size=200) | damaged(TEXTS) | damaged(TEXTS))
def test_any_bytes_are_refused_or_add_up(file, content):
    check_is_refused_or_adds_up(file, content)


@settings(QUICK, max_examples=10)
@given(damaged([(SAMPLES / name).read_bytes() for name in ("hdfc.xls", "icici.xlsx")]))
def test_a_damaged_workbook_is_refused_or_adds_up(file, content):
    check_is_refused_or_adds_up(file, content)
