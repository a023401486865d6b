"""The bank's bulk payment portal. It pays a file at once and, as real banks may, pays a duplicate upload again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from io import BytesIO
from typing import Annotated, Literal, NamedTuple

from aiohttp import web
from msgspec import Meta, Struct

from ekbaar.core.clock import day_of
from ekbaar.core.errors import NotFound
from ekbaar.core.money import paise_from_rupees, rupees_from_paise
from ekbaar.sandbox.books import Entry
from ekbaar.sandbox.control_routes import ControlRoutes
from ekbaar.sandbox.network import response
from ekbaar.sandbox.rails import IFSC_PATTERN, Rail, carries
from ekbaar.sandbox.scripted_payments import CannotHappen, ShortText
from ekbaar.sandbox.sheets import XLSX_TYPE, csv_chunks, xlsx
from ekbaar.sandbox.wire import BadField, decode_text_fields, json_reply

LayoutName = Literal["plain", "hdfc", "icici", "axis"]
Status = Literal["paid", "rejected", "returned"]


class _Layout(NamedTuple):
    """Columns count from 1."""

    width: int
    reference: int
    name: int
    account: int
    ifsc: int
    amount: int
    mode: int
    modes: dict[str, Rail]
    has_headings: bool = False


_LAYOUTS: dict[LayoutName, _Layout] = {
    "plain": _Layout(7, 1, 2, 3, 4, 5, 6, {"NEFT": "NEFT", "RTGS": "RTGS"}, has_headings=True),
    "hdfc": _Layout(28, 14, 5, 3, 25, 4, 1, {"N": "NEFT", "R": "RTGS", "I": "NEFT"}),
    "icici": _Layout(
        14, 14, 4, 5, 6, 7, 2, {"NEFT": "NEFT", "RTGS": "RTGS", "FT": "NEFT"}, has_headings=True
    ),
    "axis": _Layout(45, 4, 9, 11, 19, 8, 2, {"NE": "NEFT", "RT": "RTGS", "FT": "NEFT"}),
}
# Only Axis's response is known from a source. The others are guesses.
_HEADINGS: dict[LayoutName, str] = {
    "plain": "Reference,Account,Amount,Status,UTR,Reason",
    "hdfc": "Customer Reference Number,Beneficiary Account Number,Instrument Amount,Status,UTR No,Reject Reason",
    "icici": "REF_NO,BENE_ACC_NO,AMOUNT,STATUS,UTR NO,Rejection_Reason",
}
_STATUS_TEXTS: dict[LayoutName, dict[Status, str]] = {
    "plain": {"paid": "Paid", "rejected": "Rejected", "returned": "Returned"},
    "hdfc": {"paid": "E", "rejected": "R", "returned": "R"},
    "icici": {"paid": "Success", "rejected": "Failure", "returned": "Reversed"},
    "axis": {"paid": "SUCCESS", "rejected": "REJECTED", "returned": "REJECTED"},
}


class _Line(Struct, kw_only=True):
    reference: str
    name: str
    account_number: str
    ifsc: str
    amount_paise: int
    rail: Rail
    status: Status = "paid"
    reason: str = ""
    utr: str = ""


class _Upload(Struct):
    id: str
    layout: LayoutName
    quotes_references: bool
    lines: list[_Line]


class _UploadOptions(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{0,100}\Z")] = ""
    # One for each line that is paid, one for all that are paid, or one for the whole file with rejections credited.
    debit: Literal["each", "paid", "whole"] = "each"
    narration: Literal["reference", "utr"] = "reference"  # whether it has our reference as well as the UTR
    reject: str = ""  # references, with commas between
    duplicates: Literal["pay", "reject"] = "pay"


class _Return(Struct, forbid_unknown_fields=True):
    reference: ShortText


@dataclass
class BulkFiles(ControlRoutes):
    def __post_init__(self) -> None:
        self._uploads = self.shared.store.table("bank.uploads", _Upload)

    def routes(self) -> list[web.RouteDef]:
        return [
            self.route("POST", "bank/files", self._upload),
            self.route("GET", "bank/files/{id}", self._list_lines),
            self.route("GET", "bank/files/{id}/response", self._respond),
            self.post("bank/returns", _Return, self._return),
        ]

    async def _upload(self, http: web.Request) -> web.Response:
        options = decode_text_fields(http.query, _UploadOptions)
        layout, lines = _read(await http.read())
        upload = _Upload(str(len(self._uploads) + 1), layout, options.narration == "reference", lines)
        refused = dict.fromkeys(options.reject.split(","), "Beneficiary bank offline")
        if options.duplicates == "reject":
            refused |= {line.reference: "Duplicate customer reference" for _, line in self._all_lines()}
        for line in lines:
            is_invalid = self.shared.rails.account(line.account_number).status == "invalid"
            if reason := refused.get(line.reference, "Invalid beneficiary account number" * is_invalid):
                line.status, line.reason = "rejected", reason
            else:
                line.utr = self.shared.rails.new_utr(line.rail)
                self._record(line, line.amount_paise)
        self._debit(upload, options)
        self._uploads.put(upload.id, upload)
        self.shared.store.commit()
        paid = [line.amount_paise for line in lines if line.status == "paid"]
        counts = {"paid": len(paid), "rejected": len(lines) - len(paid), "amount_paise": sum(paid)}
        return response(json_reply({"id": upload.id, "layout": layout, **counts}))

    def _debit(self, upload: _Upload, options: _UploadOptions) -> None:
        paid = [line for line in upload.lines if line.status == "paid"]
        if options.debit == "each":
            for line in paid:
                self._post(-line.amount_paise, f"INB/{line.rail}/{line.utr}/{_payee(upload, line)}")
            return
        debited = upload.lines if options.debit == "whole" else paid
        self._post(-sum(line.amount_paise for line in debited), f"BULK UPLOAD/{upload.id}/{options.name}")
        for line in debited:
            if line.status == "rejected":
                self._post(line.amount_paise, f"BULK REJECT/{line.reference}")

    def _find_upload(self, http: web.Request) -> _Upload:
        if (upload := self._uploads.get(http.match_info["id"])) is None:
            raise NotFound("upload", http.match_info["id"])
        return upload

    async def _list_lines(self, http: web.Request) -> web.Response:
        return response(json_reply({"items": self._find_upload(http).lines}))

    async def _respond(self, http: web.Request) -> web.Response:
        upload = self._find_upload(http)
        words = _STATUS_TEXTS[upload.layout]
        if upload.layout == "axis":
            today = f"{day_of(self.shared.runtime.now()):%Y-%m-%d}"
            text = "".join(_axis_row(line, words[line.status], today) for line in upload.lines)
            return web.Response(text=text)
        rows: list[Sequence[str | Decimal]] = [_HEADINGS[upload.layout].split(",")]
        for line in upload.lines:
            rupees = rupees_from_paise(line.amount_paise)
            rows.append(
                [line.reference, line.account_number, rupees, words[line.status], line.utr, line.reason]
            )
        if upload.layout == "icici":
            return web.Response(body=xlsx(rows), content_type=XLSX_TYPE)
        return web.Response(body=b"".join(csv_chunks(rows)), content_type="text/csv")

    async def _return(self, asked: _Return) -> object:
        """The latest transfer under the reference that has not come back already."""
        reference = asked.reference
        found = [(upload, line) for upload, line in self._all_lines() if line.reference == reference]
        if not found:
            raise NotFound("line of a bank file with the reference", reference)
        for upload, line in found:
            if line.status == "paid":
                line.status, line.reason = "returned", "Account closed"
                self._post(line.amount_paise, f"{line.rail}/RETURN/{line.utr}/AC04/{_payee(upload, line)}")
                self._record(line, 0)
                self._uploads.put(upload.id, upload)
                return {"id": upload.id, "reference": reference, "utr": line.utr}
        raise CannotHappen(f"{reference} was rejected or has come back, so nothing can return.")

    def _all_lines(self) -> Iterator[tuple[_Upload, _Line]]:
        return ((upload, line) for upload in self._uploads.newest_first() for line in upload.lines)

    def _post(self, paise: int, narration: str) -> None:
        self.shared.bank.post("main", self.shared.runtime.now(), paise, narration)

    def _record(self, line: _Line, held_paise: int) -> None:
        entry = Entry("bank_file", line.utr, line.reference, held_paise, line.account_number)
        self.shared.books.write("payouts", entry)


def _payee(upload: _Upload, line: _Line) -> str:
    return f"{line.name.upper()[:20]}/{line.ifsc[:4]}/{line.reference * upload.quotes_references}"


def _axis_row(line: _Line, status: str, day: str) -> str:
    amount = str(rupees_from_paise(line.amount_paise))
    cells = {1: line.reference, 5: line.utr, 7: status, 8: line.reason, 11: day, 13: amount}
    cells[17] = line.account_number
    return "^".join(cells.get(column, "") for column in range(1, 19)) + "\r\n"


def _read(content: bytes) -> tuple[LayoutName, list[_Line]]:
    """One bad line refuses the whole file."""
    rows = _rows(content)
    for name, layout in _LAYOUTS.items():
        if len(rows) > layout.has_headings and len(rows[0]) == layout.width:
            return name, [_line(layout, *each) for each in list(enumerate(rows, 1))[layout.has_headings :]]
    raise BadField("file", f"is in none of the layouts that this bank takes: {', '.join(_LAYOUTS)}")


def _rows(content: bytes) -> list[list[str]]:
    if content.startswith(b"PK\x03\x04"):
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            workbook = CalamineWorkbook.from_filelike(BytesIO(content))
            sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
            return [list(map(str, row)) for row in sheet.to_python()]
        except CalamineError:
            raise BadField("file", "is not a workbook") from None
    if not content.isascii():
        raise BadField("file", "must be ASCII")
    separator = "^" if b"^" in content else ","
    return [line.split(separator) for line in content.decode().splitlines() if line]


def _line(layout: _Layout, number: int, cells: list[str]) -> _Line:
    def cell(column: int, pattern: str) -> str:
        if len(cells) != layout.width or not re.fullmatch(pattern, cells[column - 1]):
            raise BadField("file", f"line {number} has a bad field {column}, or the wrong number of fields")
        return cells[column - 1]

    line = _Line(
        reference=cell(layout.reference, "[A-Za-z0-9]{1,15}"),
        name=cell(layout.name, "[A-Za-z0-9 ]{1,40}"),
        account_number=cell(layout.account, "[A-Z0-9]{1,35}"),
        ifsc=cell(layout.ifsc, IFSC_PATTERN),
        amount_paise=paise_from_rupees(cell(layout.amount, r"[0-9]{1,12}\.[0-9]{1,2}")),
        rail=layout.modes[cell(layout.mode, "|".join(layout.modes))],
    )
    if not line.amount_paise or not carries(line.rail, line.amount_paise):
        raise BadField("file", f"line {number} has an amount that {line.rail} does not carry")
    return line
