"""The bank reconciliation statement: from the ledger's balance to the bank's, through the uncleared items."""

from datetime import date

from ekbaar.backoffice.reports.model import Column, Kind, Parts, Remark, Report, ReportContext, amounts
from ekbaar.backoffice.reports.parameters import ACCOUNT, DAY
from ekbaar.backoffice.reports.tie_out import Working, tie_to_sum
from ekbaar.core.clock import end_of_day
from ekbaar.core.errors import Conflict, Invalid
from ekbaar.core.money import format_paise
from ekbaar.infra.access.operators import Role
from ekbaar.ledger import accounts
from ekbaar.ledger.statements import balance_before

# $3 is the day from which the two are compared. What the ledger had before it is the opening balance.
_ONLY_IN_LEDGER = """
    SELECT day, kind || ' ' || cause_id, reference, -amount_paise FROM bank_items
    WHERE account = $1 AND day <= $2 AND kind <> 'opening' AND (cleared_on > $2 OR (cleared_on IS NULL AND day >= $3))
    ORDER BY day, journal_id
"""
_ONLY_AT_BANK = """
    SELECT day, narration, utr, amount_paise FROM bank_lines
    WHERE account = $1 AND day BETWEEN $3 AND $2 AND (cleared_on > $2 OR cleared_on IS NULL) ORDER BY day, id
"""
_IN_SUSPENSE = """
    SELECT adjusted_by IS NOT NULL AS is_settled_since, count(*), sum(amount_paise)::bigint FROM bank_lines
    WHERE account = $1 AND cleared_on <= $2 AND outcome = 'suspense'
      AND coalesce((SELECT ist_day(posted_at) FROM journal_keys WHERE key = 'adjustment:' || adjusted_by) > $2, true)
    GROUP BY 1 ORDER BY 1
"""
# From the nearest file's opening balance. A file that starts in the middle of a day would count lines twice.
_BANK_BALANCE = """
    WITH earlier AS MATERIALIZED (
        SELECT first_day, opening_paise FROM statements
        WHERE account = $1 AND first_day <= $2 AND opening_paise IS NOT NULL ORDER BY first_day DESC
    )
    SELECT opening_paise + (
        SELECT coalesce(sum(amount_paise), 0)::bigint FROM bank_days WHERE account = $1 AND day BETWEEN first_day AND $2
    )
    FROM (
        SELECT * FROM earlier WHERE NOT EXISTS (
            SELECT FROM bank_lines WHERE account = $1 AND day = first_day AND balance_paise = opening_paise OFFSET 0
        ) UNION ALL TABLE earlier LIMIT 1
    ) AS nearest
"""


class NoStatement(Conflict):
    """No imported statement shows the account's balance on that day. Import one that does."""

    code = "no_statement"


async def _read(ctx: ReportContext) -> Parts:
    connection, name, day = ctx.connection, ctx[ACCOUNT], ctx[DAY]
    if name not in ctx.settings.bank_account_names:
        raise Invalid("account", f"must be one of {', '.join(ctx.settings.bank_account_names)}")
    first_day = await _first_day_compared(ctx, name, day)
    bank_paise = await connection.fetchval(_BANK_BALANCE, name, day)
    if bank_paise is None:
        raise NoStatement(f"No statement of {name} up to {day} shows a balance. Import one that does.")

    ledger_paise, between_paise = await balance_before(connection, accounts.bank(name), end_of_day(day)), 0
    yield "Balance in the ledger", day, accounts.bank(name), None, ledger_paise
    for section, query in ("Not yet at the bank", _ONLY_IN_LEDGER), ("Not yet in the ledger", _ONLY_AT_BANK):
        async for item_day, what, utr, paise in ctx.stream(query, name, day, first_day):
            between_paise += paise
            yield section, item_day, what, utr, paise
    if difference_paise := bank_paise - ledger_paise - between_paise:
        cause = "A statement is missing, or the opening balance differs"
        yield "NOT EXPLAINED", None, cause, None, difference_paise
    yield "Balance at the bank", day, None, None, bank_paise

    workings = (
        Working(f"Balance of {accounts.bank(name)}", ledger_paise),
        Working("Items listed", between_paise),
    )
    yield tie_to_sum("The statement's balance, to the ledger's", bank_paise, workings)
    async for remark in _suspense_remarks(ctx, name, day):
        yield remark


async def _suspense_remarks(ctx: ReportContext, name: str, day: date) -> Parts:
    groups = await ctx.connection.fetch(_IN_SUSPENSE, name, day)
    for is_settled_since, count, paise in groups:
        state = (
            "were in suspense, and that later adjustments settled"
            if is_settled_since
            else "are still in suspense"
        )
        yield Remark(f"Lines in both balances that {state}: {count}, for {format_paise(paise)}.")
    if not groups:
        return
    debit_paise = accounts.nature_of(accounts.SUSPENSE).normal_balance(
        await balance_before(ctx.connection, accounts.SUSPENSE, end_of_day(day))
    )
    if -debit_paise != sum(paise for *_, paise in groups):
        yield Remark(
            f"The ledger's suspense stood at {format_paise(-debit_paise)}, since it also holds other accounts' "
            "lines, differences in settlements, and adjustments that settled no whole case."
        )


async def _first_day_compared(ctx: ReportContext, name: str, day: date) -> date:
    ((first_day, last_day, opened_on),) = await ctx.connection.fetch(
        "SELECT min(first_day), max(last_day), (SELECT day FROM opening_day) FROM statements WHERE account = $1",
        name,
    )
    if first_day is None:
        raise NoStatement(f"No statement of {name} has been imported.")
    if opened_on and day < opened_on:
        raise Invalid("day", f"is before {opened_on}, when these books were opened")
    if not first_day <= day <= last_day:
        raise NoStatement(f"The statements of {name} run from {first_day} to {last_day}, and lack {day}.")
    start: date = max(first_day, opened_on or first_day)
    return start


BANK_RECONCILIATION = Report(
    name="bank-reconciliation",
    title="Bank reconciliation statement",
    about="From the ledger's balance to the bank's at the end of a day, with each item in between.",
    role=Role.FINANCE,  # A narration may hold a name.
    parameters=[ACCOUNT, DAY],
    columns=[Column("Section"), Column("Date", Kind.DAY), Column("Item"), Column("UTR"), *amounts("Amount")],
    read=_read,
)
