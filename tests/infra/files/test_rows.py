import zipfile
from datetime import date, datetime

import pytest
import xlsxwriter
import xlwt

from ekbaar.infra.files.errors import BadFile
from ekbaar.infra.files.headers import find_header
from ekbaar.infra.files.rows import read_rows
from ekbaar.infra.files.text import HEAD_BYTES, MAX_TEXT_BYTES
from ekbaar.infra.files.workbooks import MAX_UNPACKED_BYTES

TABLE = [["Date", "Name", "Amount"], ["02/12/2026", "Café Rao", "1,23,456.50"]]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "download.xls"


def cells_of(file):
    return [row.cells for row in read_rows(file)]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-le", "\n"), ("cp1252", "\r")],
)
def test_text_reads_the_same_however_it_was_saved(file, separator, encoding, line_end):
    quote = '"' if separator == "," else ""
    lines = [separator.join(f"{quote}{cell}{quote}" for cell in row) + line_end for row in TABLE]
    file.write_bytes("".join(lines).encode(encoding))
    assert cells_of(file) == TABLE


def test_rows_keep_a_spreadsheets_numbers_across_blanks_and_cells_of_two_lines(file):
    file.write_text('Title\n\n , \na,"b\nc"\nd,e\x00\n')
    assert [(row.number, row.cells) for row in read_rows(file)] == [
        (1, ["Title"]),
        (4, ["a", "b\nc"]),
        (5, ["d", "e"]),
    ]


@pytest.mark.parametrize("offset", range(3))
def test_a_character_at_the_edge_of_the_sample_does_not_change_the_encoding(file, offset):
    file.write_text("x" * offset + "\n" + ("₹" * 99 + "\n") * (HEAD_BYTES // 250), "utf-8")
    assert cells_of(file)[-1] == ["₹" * 99]


@pytest.mark.parametrize("bytes_before_the_edge", range(1, 4))
def test_a_first_rupee_sign_that_the_sample_cuts_is_read_as_utf_8(file, bytes_before_the_edge):
    start = ("a,b\n" * HEAD_BYTES)[: HEAD_BYTES - bytes_before_the_edge]
    file.write_text(f"{start}₹\n₹5,é\n", "utf-8")
    assert cells_of(file)[-1] == ["₹5", "é"]


@pytest.mark.parametrize("text", ["₹ A", "NEFT ₹ 500", "x€123", "ÉCOLE123"])
def test_utf_8_that_looks_like_noise_is_not_taken_for_a_code_page(file, text):
    file.write_text(f"Date\tNarration\tAmount\n02/12/2026\t{text}\t65309.56\n", "utf-8")
    assert cells_of(file)[1] == ["02/12/2026", text, "65309.56"]


def test_a_file_that_is_ascii_for_the_whole_sample_is_read_as_utf_8(file):
    file.write_text("a,b\n" * HEAD_BYTES + "₹5,é\n", "utf-8")
    assert cells_of(file)[-1] == ["₹5", "é"]


def test_text_that_is_padded_with_nuls_is_not_taken_for_binary(file):
    file.write_text("a,₹5\0\0\0\0\n" * 3 + "\0" * 3000, "utf-8")
    assert cells_of(file) == [["a", "₹5"]] * 3


def test_a_page_saved_as_xls_reads_as_its_table(file):
    file.write_text(
        "<html><style>td {}</style><h1>Account 12</h1><table><tr><th colspan=2>A &amp; B<th>C</tr>"
        "<tr><td>1<br>2</td><td></td><td><b>3</b></td></tr></table>"
    )
    assert cells_of(file) == [["Account 12"], ["A & B", "", "C"], ["1\n2", "", "3"]]


def test_excel_2003_xml_keeps_its_cells_in_their_columns(file):
    file.write_text(
        '<?xml version="1.0"?><Workbook><Worksheet><Table><Row><Cell><Data>a</Data></Cell>'
        '<Cell ss:Index="3"><Data>c</Data></Cell></Row></Table></Worksheet></Workbook>'
    )
    assert cells_of(file) == [["a", "", "c"]]


def test_a_workbooks_numbers_and_dates_come_as_excel_shows_them(file):
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        values = [1234567.89, 0.1 + 0.2, 1000000.1 - 1000000, 633714000456, 1234881617186388204, 159.205]
        workbook.add_worksheet().write_row(
            2, 1, [*values, date(2026, 12, 2), datetime.fromisoformat("2026-12-02T09:14")]
        )
        hidden = workbook.add_worksheet()
        hidden.write(0, 0, "unseen")
        hidden.hide()
        workbook.add_worksheet().write(0, 0, "more")
    first, second = read_rows(file)
    assert (first.number, first.sheet, second.number, second.sheet) == (3, 1, 1, 3)
    assert first.cells == [
        *("", "1234567.89", "0.3", "0.1", "633714000456", "1.23488161718639e+18", "159.205"),
        *("2026-12-02", "2026-12-02T09:14:00"),
    ]


def test_text_past_the_limit_is_refused_unread(file):
    with file.open("wb") as sparse:
        sparse.write(b"a,b\n")
        sparse.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(BadFile, match="limit for a text file is 4,096 MB"):
        cells_of(file)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x" * 2**21, "line is over"), ('a,"b\n' + "c,d\n" * 40_000, "quote")],
    ids=["line", "cell"],
)
def test_a_line_or_a_cell_with_no_end_is_refused(file, text, cause):
    file.write_text(text)
    with pytest.raises(BadFile, match=cause):
        cells_of(file)


def test_a_workbook_that_would_unpack_past_the_limit_is_refused(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<worksheet/>")
        archive.infolist()[0].file_size = MAX_UNPACKED_BYTES + 1
    with pytest.raises(BadFile, match="unpacks to more than"):
        cells_of(file)


def test_a_sheet_with_a_stray_cell_in_its_far_corner_is_refused(file):
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "z")
    with pytest.raises(BadFile, match="5,000,000 cells"):
        cells_of(file)


def test_a_sheet_that_does_not_declare_its_size_is_refused_too(file):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("wide")
    sheet.write(0, 0, "a")
    sheet.write(65535, 255, "z")
    workbook.save(file)
    with pytest.raises(BadFile, match="Save it as CSV"):
        cells_of(file)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"%PDF-1.4", "PDF"),
        (b"PK\x03\x04cut", "damaged"),
        (b"\xd0\xcf\x11\xe0cut", "workbook"),
        (None, "no file"),
    ],
)
def test_a_file_that_is_not_a_table_is_refused_with_the_cause(file, content, cause):
    if content:
        file.write_bytes(content)
    with pytest.raises(BadFile, match=cause):
        cells_of(file)


def test_a_header_is_found_under_titles_by_its_labels(file):
    file.write_text("Our sellers\n\nNAME;Seller ID\n Asha ;s1\n")
    rows = read_rows(file)
    header = find_header(rows, ["seller_id", "name"], ["pan"])
    found = [
        (row.number, *(header.cell(row, label) for label in ("seller_id", "name", "pan"))) for row in rows
    ]
    assert found == [(4, "s1", "Asha", "")]


@pytest.mark.parametrize(
    ("labels", "message"),
    [("name,id", "Row 2: No column is labelled 'pan'"), ("name,PAN,pan", "Row 2: Two columns")],
)
def test_a_header_with_a_label_missing_or_repeated_is_refused(file, labels, message):
    file.write_text(f"Our sellers\n{labels}\n")
    with pytest.raises(BadFile, match=message):
        find_header(read_rows(file), ["name", "pan"])
