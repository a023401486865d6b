"""Each step of a month's end, with whether it is done and when it is due."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from ekbaar.backoffice.invoices.details import describe_missing_details, first_invoiced_month
from ekbaar.backoffice.month_end.locking import MonthNotOver
from ekbaar.backoffice.month_end.loose_ends import not_imported, not_reconciled
from ekbaar.core.clock import day_of, end_of_month, next_month
from ekbaar.core.gst import STATES
from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import TDS_PAYABLE, family_of
from ekbaar.ledger.months import find_covering_lock
from ekbaar.tax.deposits import TaxPosition, read_positions
from ekbaar.tax.dues import is_outdated
from ekbaar.tax.true_up import open_month

StepName = Literal[
    "statements",
    "reconciliation",
    "details",
    "lock",
    "invoices",
    "tds_deposit",
    "gstr8",
    "tcs_deposit",
    "gstr1",
    "gst_deposit",
    "tds_return",
]

# Days of the next month. The books must be locked before the first of them.
_TDS_DAY, _GSTR8_DAY, _GSTR1_DAY, _GSTR3B_DAY = 7, 10, 11, 20
_MARCH = 3
# A challan is in whole rupees.
_ROUNDING_PAISE = 100
_INVOICES = """
    SELECT (SELECT count(*) FROM invoices WHERE month = $1), (SELECT count(*) FROM invoice_drafts WHERE month = $1)
"""
_HAS_DRAFTS = "SELECT true FROM invoice_drafts WHERE month = $1 LIMIT 1"


class MonthStep(Struct, frozen=True, kw_only=True):
    name: StepName
    state: str | None = None  # of the TCS registration
    title: str
    is_done: bool
    due_on: date
    detail: str


class MonthEnd(Struct, frozen=True):
    month: str
    steps: list[MonthStep]

    def step(self, name: StepName) -> MonthStep:
        return next(each for each in self.steps if each.name == name)


async def read_month_end(connection: Connection, settings: Settings, month: date, now: datetime) -> MonthEnd:
    if month >= open_month(now):
        raise MonthNotOver(f"{month:%Y-%m} has not ended.")
    steps = await _book_steps(connection, settings, month) + await _tax_steps(connection, settings, month)
    return MonthEnd(f"{month:%Y-%m}", steps)


async def is_filed_elsewhere(connection: Connection, month: date) -> bool:
    """The first release locked it, so it has no invoices and no GST files."""
    return await is_outdated(connection, month) and await find_covering_lock(connection, month) is not None


async def _book_steps(connection: Connection, settings: Settings, month: date) -> list[MonthStep]:
    def step(
        name: StepName, title: str, problems: Sequence[str], done: str, day: int = _TDS_DAY
    ) -> MonthStep:
        due_on, detail = next_month(month).replace(day=day), " ".join(problems) or done
        return MonthStep(name=name, title=title, is_done=not problems, due_on=due_on, detail=detail)

    lacking, lock = (
        await not_imported(connection, settings, month),
        await find_covering_lock(connection, month),
    )
    unreconciled = await not_reconciled(connection, month) or ["It waits for the statements."] * bool(lacking)
    missing = await describe_missing_details(connection, settings, month)
    ((issued, waiting),) = await connection.fetch(_INVOICES, month) if lock else [(0, 0)]
    unissued, invoiced = ["They are issued when the month is locked."] * (not lock), f"Issued: {issued:,}."
    if month < first_invoiced_month(settings) or await is_filed_elsewhere(connection, month):
        missing, unissued, invoiced = [], [], "This month is invoiced outside Ekbaar."
    elif await is_outdated(connection, month):
        missing = missing or [
            "This month ended before the upgrade. Try the lock, which says what is missing."
        ]
    elif lock and waiting:
        unissued = [f"Issued: {issued:,}. Waiting: {waiting:,}."]
    locked = f"On {day_of(lock.locked_at)}." if lock else ""
    return [
        step("statements", "Import the statements", lacking, "They reach the end of the month."),
        step("reconciliation", "Reconcile", unreconciled, "It has run on every file."),
        step("details", "Give legal names and addresses", missing, "None is missing."),
        step("lock", "Lock the month", ["Its figures can still change."] * (not lock), locked),
        step("invoices", "Issue invoices and credit notes", unissued, invoiced, _GSTR1_DAY),
    ]


async def _tax_steps(connection: Connection, settings: Settings, month: date) -> list[MonthStep]:
    following, positions = next_month(month), defaultdict[tuple[str, str | None], list[TaxPosition]](list)
    for each in await read_positions(connection, month):
        positions[family_of(each.account), each.state].append(each)
    rows = await connection.fetch(
        "SELECT name, state, exported_at, omissions FROM exported_returns WHERE month = $1", month
    )
    exported = {(name, state): (at, omissions) for name, state, at, omissions in rows}
    is_locked, is_elsewhere = (
        await find_covering_lock(connection, month),
        await is_filed_elsewhere(connection, month),
    )
    waiting = await connection.fetchval(_HAS_DRAFTS, month)

    def export(name: StepName, title: str, due_on: date, state: str | None = None) -> MonthStep:
        at, omissions = exported.get((name.removesuffix("_return"), state or ""), (None, []))
        is_done, detail = False, "Not exported yet." if is_locked else "It counts once the month is locked."
        if at:
            is_done, detail = not omissions, " ".join([f"Exported on {day_of(at)}.", *omissions])
        elif name != "tds_return" and is_elsewhere:
            is_done, detail = True, "This month is filed outside Ekbaar."
        elif state and not (settings.company and settings.company.tcs_gstin(state)):
            detail = "The setting company.tcs_gstins has none for this state."
        elif name == "gstr1" and is_locked and waiting and month >= first_invoiced_month(settings):
            detail += " Once it is, the invoices that still wait will go into a later month's."
        return MonthStep(name=name, state=state, title=title, is_done=is_done, due_on=due_on, detail=detail)

    def deposit(
        name: StepName, title: str, due_on: date, owed: list[TaxPosition], state: str | None = None
    ) -> MonthStep:
        due_paise, paid_paise = (
            sum(each.due_paise for each in owed),
            sum(each.deposited_paise for each in owed),
        )
        detail = f"Due: {format_paise(due_paise)}. Deposited: {format_paise(paid_paise)}."
        if paid_paise - due_paise >= _ROUNDING_PAISE:
            detail += f" That is {format_paise(paid_paise - due_paise)} too much."
        is_done = all(_is_paid(each) for each in owed)
        return MonthStep(name=name, state=state, title=title, is_done=is_done, due_on=due_on, detail=detail)

    tds_due_on = end_of_month(following) if month.month == _MARCH else following.replace(day=_TDS_DAY)
    steps = [deposit("tds_deposit", "Deposit TDS", tds_due_on, positions[TDS_PAYABLE, None])]
    for state in sorted(state for _, state in positions if state):
        due_on, where = following.replace(day=_GSTR8_DAY), STATES[state].name
        steps += [
            export("gstr8", f"Export GSTR-8 for {where}", due_on, state),
            deposit(
                "tcs_deposit", f"Deposit TCS for {where}", due_on, positions["tcs_payable", state], state
            ),
        ]

    steps += [
        export("gstr1", "Export GSTR-1", following.replace(day=_GSTR1_DAY)),
        deposit("gst_deposit", "Pay GST", following.replace(day=_GSTR3B_DAY), positions["gst_payable", None]),
    ]
    if month.month % 3 == 0:
        due_on = end_of_month(next_month(following) if month.month == _MARCH else following)
        steps.append(export("tds_return", "Export the quarter's TDS return", due_on))
    return steps


def _is_paid(position: TaxPosition) -> bool:
    allowed_paise = _ROUNDING_PAISE - 1 if position.deposited_paise else 0
    return position.due_paise - position.deposited_paise <= allowed_paise
