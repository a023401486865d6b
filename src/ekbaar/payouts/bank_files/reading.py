"""Parse the bank's response, and parse one of our own files again, however a spreadsheet has re-saved either."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from msgspec import Struct

from ekbaar.core.fields import mask_identifier, normalize_identifier
from ekbaar.infra.files.amounts import is_blank_cell, read_paise
from ekbaar.infra.files.errors import BadFile, BadValue
from ekbaar.infra.files.headers import MAX_ROWS_ABOVE_HEADER, normalize_label
from ekbaar.infra.files.ids import is_truncated_by_excel, read_id, require_id
from ekbaar.infra.files.rows import Row, read_rows
from ekbaar.payouts.bank_files.layouts import Layout, Verdict
from ekbaar.payouts.bank_files.records import PAYOUT_REFERENCE
from ekbaar.providers.interface.payouts import PayoutFault

# Three times the largest run. Each line is held in memory, in a few hundred bytes.
MAX_LINES = 1_000_000

# What banks call each column of a response, the likeliest first.
_HEADINGS = {
    "reference": (
        "Customer Reference Number, Customer Reference No, Customer Ref No, Customer Reference, CUST_UNIQ_REF, "
        "REF_NO, Reference, Reference No, Reference Number, Payment Reference, Transaction Reference No"
    ),
    "status": "Status, Transaction Status, Txn Status, Payment Status, Status Code",
    "utr": "UTR, UTR No, UTR Number, Transaction UTR No, UTR/RRN, Bank UTR, Bank UTR No",
    "amount": "Amount, Amount (INR), Amount (Rs), Instrument Amount, Transaction Amount, Txn Amount",
    "account": "Account, Beneficiary Account Number, Beneficiary Account No, BENE_ACC_NO, BENE_ACC_NUM",
    "reason": (
        "Reason, Reject Reason, Rejection Reason, Failure Reason, Return Reason, Status Description, "
        "Error Description, Error Message, Status Remarks, Bank Remarks, Remarks"
    ),
}
# Failing those, the reason is in the first column whose heading has one of these, in this order.
_ABOUT_REASON = ("reason", "error", "remark", "message")
_STATUSES: dict[Verdict, str] = {
    "paid": "success, successful, paid, executed, processed, completed, credited",
    "rejected": "rejected, reject, failed, failure, cancelled",
    "returned": "returned, return, reversed",
    "pending": "pending, in process, in progress, processing, initiated, accepted, scheduled, on hold",
}
_NEEDS = {"paid": "utr", "rejected": "reason", "returned": "reason"}

_UTR = re.compile(r"[A-Z0-9]{6,35}")
_MAX_REASON_LENGTH = 200
_DIGITS_KEPT = 15  # by Excel
_NUMBER = re.compile(r"[0-9]{9,}")
_REPEAT = re.compile(r"duplicat|already (?:been )?(?:exist|paid|processed|received|uploaded|used)", re.I)
_OUR_BALANCE = re.compile(r"insufficient|low balance", re.I)
_ACCOUNT = r"(?:account|a/c|acct|ifsc)"
_OURS = r"(?:debit|remitt|sender|source|corporate)"
_OUR_ACCOUNT = re.compile(
    rf"(?<!to )(?<!to the ){_OURS}\S*\s+(?:bank\s+)?{_ACCOUNT}|(?:of|for)\s+(?:the\s+)?{_OURS}|debits?\s+(?:fr|block)",
    re.I,
)
_DEAD = r"(?:invalid|incorrect|wrong|closed|frozen|blocked|dormant|no such|not exist|not found)"
_DEAD_ACCOUNT = re.compile(rf"{_ACCOUNT}.*{_DEAD}|{_DEAD}.*{_ACCOUNT}|\b(?:AC0[146]|R0[13])\b", re.I)


class Result(Struct, frozen=True, kw_only=True, gc=False):
    row: int
    reference: str
    verdict: Verdict
    utr: str | None = None
    amount_paise: int | None = None
    account_end: str | None = None  # the last four characters of the payee's account
    reason: str | None = None

    @property
    def refuses_a_repeat(self) -> bool:
        """The bank rejects this line as a duplicate, which says nothing about the first upload's result."""
        return self.verdict == "rejected" and _REPEAT.search(self.reason or "") is not None

    @property
    def fault(self) -> PayoutFault:
        return classify_fault(self.reason)


class Response(Struct, frozen=True):
    results: list[Result]
    other_rows: int  # with no reference of ours: other payments from the account, titles and totals
    unread: set[str]  # "utr" or "reason", if a row needed that column and none was found


class SentLine(Struct, frozen=True, kw_only=True, gc=False):
    row: int
    reference: str
    account_number: str
    ifsc: str
    amount_paise: int


def classify_fault(reason: str | None) -> PayoutFault:
    reason = reason or ""
    if _OUR_BALANCE.search(reason):
        return PayoutFault.BALANCE
    is_dead = _DEAD_ACCOUNT.search(reason) and not _OUR_ACCOUNT.search(reason)
    return PayoutFault.ACCOUNT if is_dead else PayoutFault.OTHER


def read_response(path: Path, layout: Layout) -> Response:
    """Columns are found by heading if there are headings, and otherwise by the layout's positions."""
    headings = {
        role: [normalize_label(each) for each in labels.split(", ")] for role, labels in _HEADINGS.items()
    }
    places: dict[str, int] | None = None
    for role, column in layout.response_columns.items():
        if str(column).isdecimal():
            places = {**(places or {}), role: int(column) - 1}
        else:
            headings[role].insert(0, normalize_label(str(column)))
    verdicts = {
        normalize_label(word): verdict for verdict, words in _STATUSES.items() for word in words.split(", ")
    }
    verdicts |= {normalize_label(word): verdict for word, verdict in layout.response_statuses.items()}

    results, other_rows, width, unread = [], 0, None, set()
    for count, row in enumerate(_rows(path)):
        if places and (reference := _our_reference(row.cell(places["reference"]))):
            if width and any(map(str.strip, row.cells[width:])):
                raise BadFile(
                    "The row has more cells than the header. A cell may lack its quotes.", row.number
                )
            with _at_row(row.number):
                results.append(result := _parse_result(row, reference, places, verdicts))
            if (needed := _NEEDS.get(result.verdict)) and needed not in places:
                unread.add(needed)
        elif found := _find_columns(row, headings):
            places, width = found, len(row.cells)
        elif places and any(map(_our_reference, row.cells)):
            raise BadFile(
                f"A payout's reference is here, but not in column {places['reference'] + 1}. "
                "If this is the bank's response, set response_columns.",
                row.number,
            )
        elif places:
            other_rows += 1
        elif count >= MAX_ROWS_ABOVE_HEADER:
            break
    if places is None:
        raise BadFile(
            "No row has headings for both the reference and the status. If this is the bank's response, "
            "and not the file that went to the bank, set response_columns."
        )
    if not results:
        raise BadFile("No row has the reference of a payout of ours.")
    return Response(results, other_rows, unread)


def read_sent_lines(path: Path, layout: Layout) -> list[SentLine]:
    reference, account, ifsc, amount = map(layout.place_of, ("reference", "account", "ifsc", "amount"))
    lines: dict[str, SentLine] = {}
    for row in _rows(path):
        if (ours := _our_reference(row.cell(reference))) is None:
            if any(map(_our_reference, row.cells)):
                raise BadFile("The columns are not those of the layout in the settings.", row.number)
            continue
        if ours in lines:
            raise BadFile(f"{ours} is on row {lines[ours].row} too.", row.number)
        with _at_row(row.number):
            lines[ours] = SentLine(
                row=row.number,
                reference=ours,
                account_number=normalize_identifier(require_id(row.cell(account))),
                ifsc=normalize_identifier(row.cell(ifsc)),
                amount_paise=read_paise(row.cell(amount)),
            )
            if lines[ours].amount_paise <= 0:
                raise BadValue(row.cell(amount), "is not an amount that can be paid.")
    if not lines:
        raise BadFile("No row has the reference of a payout of ours.")
    return list(lines.values())


@contextmanager
def _at_row(number: int) -> Iterator[None]:
    """Masks numbers in the error, since any cell may hold an account number if a column is mislabelled."""
    try:
        yield
    except BadValue as error:
        raise BadFile(_mask_numbers(str(error)), number) from None


def _rows(path: Path) -> Iterator[Row]:
    with closing(read_rows(path)) as rows:
        yield from islice(rows, MAX_LINES)
        if next(rows, None):
            raise BadFile(f"The limit is {MAX_LINES:,} rows.")


def _our_reference(cell: str) -> str | None:
    """Strips the quotes and `=` that stop a spreadsheet from converting a cell."""
    text = cell.strip().strip("=\"'").upper()
    return text if PAYOUT_REFERENCE.fullmatch(text) else None


def _find_columns(row: Row, headings: Mapping[str, list[str]]) -> dict[str, int] | None:
    labels = [normalize_label(cell) for cell in row.cells]
    found = {
        role: label
        for role, known in headings.items()
        if (label := next((each for each in known if each in labels), None))
    }
    if not found.keys() >= {"reference", "status"}:
        return None
    # A bank may echo our own remarks beside its reason.
    if found.get("reason", "remarks") == "remarks":
        free = [each for each in labels if each == "remarks" or each not in found.values()]
        for reason in islice((each for word in _ABOUT_REASON for each in free if word in each), 1):
            found["reason"] = reason
    for label in found.values():
        if labels.count(label) > 1:
            raise BadFile(
                f"Two columns are labelled {row.cell(labels.index(label))!r}. Remove one.", row.number
            )
    return {role: labels.index(label) for role, label in found.items()}


def _parse_result(
    row: Row, reference: str, places: Mapping[str, int], verdicts: Mapping[str, Verdict]
) -> Result:
    def cell(role: str) -> str:
        return row.cell(places.get(role))

    if (verdict := verdicts.get(normalize_label(cell("status")))) is None:
        raise BadValue(
            _sanitize(cell("status")), "is not a status that we know. Say what it means in response_statuses."
        )
    utr = normalize_identifier(read_id(cell("utr")) or "") or None
    if utr and not _UTR.fullmatch(utr):
        raise BadValue(utr, "is not a UTR.")
    amount_paise = None if is_blank_cell(cell("amount")) else read_paise(cell("amount"))
    return Result(
        row=row.number,
        reference=reference,
        verdict=verdict,
        utr=utr if utr and utr.strip("0") else None,
        # A bank may give what it paid, which for any other verdict is nothing.
        amount_paise=amount_paise if verdict == "paid" else amount_paise or None,
        account_end=_end_of_account(cell("account")),
        reason=None if is_blank_cell(cell("reason")) else _sanitize(cell("reason")),
    )


def _end_of_account(cell: str) -> str | None:
    """None if it is absent or masked, or a spreadsheet may have rounded it."""
    number = "" if is_truncated_by_excel(cell) else normalize_identifier(read_id(cell) or "")
    may_be_rounded = len(number) > _DIGITS_KEPT and number.endswith("0")
    return number[-4:] if re.search(r"[0-9]{4}\Z", number) and not may_be_rounded else None


def _sanitize(text: str) -> str:
    """Mask and shorten a bank's reason, which goes into events and cases and may quote the account."""
    words = "".join(filter(str.isprintable, " ".join(text.split())))
    return _mask_numbers(words)[:_MAX_REASON_LENGTH]


def _mask_numbers(text: str) -> str:
    return _NUMBER.sub(lambda found: mask_identifier(found[0]), text)
