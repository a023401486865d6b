import csv
import io
from datetime import UTC, datetime
from zipfile import ZipFile

from ekbaar.backoffice.reports import writers
from ekbaar.backoffice.reports.model import Column, Kind, ReportSummary
from ekbaar.backoffice.reports.writers import Format, open_writer
from tests.backoffice.reports.conftest import sheets_of

COLUMNS = [Column("Name"), Column("Amount", Kind.PAISE)]
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", " =1+1", '=HYPERLINK("x","a,b")', "\uff1d1+1"]
PLAIN = ["{=1+1}", "007", "http://shop.example", "a\n=1+1", "<r></r></is><f>1+1</f><is><r></r>"]


def written(form, rows):
    file = io.BytesIO()
    with open_writer(form, file, COLUMNS) as writer:
        writer.add(rows)
        writer.finish(
            ReportSummary(
                name="test",
                title="Test",
                arguments={},
                made_at=datetime(2027, 1, 1, tzinfo=UTC),
                columns=COLUMNS,
                row_count=len(rows),
                ties=[],
                ties_out=True,
                remarks=[],
                omissions=[],
            )
        )
    return io.BytesIO(file.getvalue())


def test_in_csv_a_formula_is_escaped_and_a_negative_amount_is_still_a_number():
    file = written(Format.CSV, [(text, -5) for text in FORMULAS + PLAIN])
    _, *rows = csv.reader(io.TextIOWrapper(file, "utf-8-sig", newline=""))
    assert rows == [[f"'{text}", "-0.05"] for text in FORMULAS] + [[text, "-0.05"] for text in PLAIN]


def test_in_a_workbook_text_is_never_a_formula_a_link_or_a_number():
    file = written(Format.XLSX, [(text, 9_99_99_99_99_999_99) for text in FORMULAS + PLAIN])
    _, *rows = sheets_of(file.getvalue())["Report"]
    assert [(text.rstrip(), rupees) for text, rupees in rows] == [
        (text, 9_99_99_99_99_999.99) for text in FORMULAS + PLAIN
    ]
    sheet = ZipFile(file).read("xl/worksheets/sheet1.xml")
    assert (b"<f>" in sheet, b"<f " in sheet, b"<hyperlink" in sheet) == (False, False, False)


def test_rows_past_a_sheets_limit_go_on_to_another(monkeypatch):
    monkeypatch.setattr(writers, "SHEET_ROWS", 3)
    sheets = sheets_of(written(Format.XLSX, [(name, 100) for name in "abcde"]).getvalue())
    assert list(sheets) == ["Report", "Report 2", "Report 3", "Tie-out"]
    names = [[row[0] for row in rows] for rows in sheets.values()]
    assert names[:3] == [["Name", "a", "b"], ["Name", "c", "d"], ["Name", "e"]]
