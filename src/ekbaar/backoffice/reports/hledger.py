"""The whole ledger as an hledger journal. It ends with balance assertions, so hledger checks our balances too.

One short snapshot notes the balances, and which journals they count. Journals never change, so those are then read in
short transactions, and the export holds up no vacuum however long it takes.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from datetime import date
from tempfile import TemporaryFile
from urllib.parse import quote

from ekbaar.backoffice.reports.model import BATCH_ROWS, ReportContext
from ekbaar.core.money import rupees_from_paise
from ekbaar.ledger.accounts import Nature, nature_of
from ekbaar.ledger.balances import BALANCE_CACHE
from ekbaar.ledger.watermarks import COMMITTED_JOURNAL_IDS

_TYPES = {
    Nature.ASSET: "A",
    Nature.LIABILITY: "L",
    Nature.EQUITY: "E",
    Nature.INCOME: "R",
    Nature.EXPENSE: "X",
}
_BALANCES = f"SELECT account, sum(amount_paise)::bigint FROM {BALANCE_CACHE} AS cache GROUP BY 1 ORDER BY 1"
_COUNTED_IDS = f"SELECT {COMMITTED_JOURNAL_IDS}::text"
_JOURNALS = f"""
    SELECT id, ist_day(posted_at), ist_day(occurred_at), key, kind, checkout_id, reference, ARRAY(
        SELECT (account, amount_paise) FROM entries
        WHERE journal_id = id AND posted_at = journals.posted_at ORDER BY line
    )
    FROM journals WHERE id > $1 AND id < upper($2::text::int8multirange) AND id <@ $2::text::int8multirange
    ORDER BY id LIMIT {BATCH_ROWS}
"""
_BEFORE_ALL_IDS = -(2**63)


async def hledger_journal(
    open_context: Callable[[], AbstractAsyncContextManager[ReportContext]],
) -> AsyncGenerator[str, None]:
    with TemporaryFile("w+") as declarations, TemporaryFile("w+") as assertions:
        async with open_context() as ctx:
            counted_ids, last_day = await ctx.connection.fetchval(_COUNTED_IDS), ctx.today
            async for account, paise in ctx.stream(_BALANCES):
                declarations.write(f"account {_escape(account)}  ; type: {_TYPES[nature_of(account)]}\n")
                assertions.write(f"{_posting(account, 0)} = INR {rupees_from_paise(paise)}\n")
        declarations.seek(0)
        assertions.seek(0)

        yield "commodity INR 1000.00\n\n"
        for line in declarations:
            yield line
        after = _BEFORE_ALL_IDS
        while True:
            async with open_context() as ctx:
                journals = await ctx.connection.fetch(_JOURNALS, after, counted_ids)
            if not journals:
                break
            yield "".join(_transaction(*journal[1:]) for journal in journals)
            after, last_day = journals[-1][0], max(last_day, *(journal[1] for journal in journals))
        yield f"\n{last_day} * balances\n"
        for line in assertions:
            yield line


def _transaction(
    day: date,
    own_day: date,
    key: str,
    kind: str,
    checkout_id: str | None,
    reference: str | None,
    lines: list[tuple[str, int]],
) -> str:
    dates = f"{day}" if own_day == day else f"{day}={own_day}"
    tags = {"checkout": checkout_id, "reference": reference}
    return (
        f"\n{dates} * ({_escape(key)}) {kind}\n"
        + "".join(f"    ; {name}: {_escape(value)}\n" for name, value in tags.items() if value)
        + "".join(_posting(account, paise) + "\n" for account, paise in lines)
    )


def _posting(account: str, paise: int) -> str:
    return f"    {_escape(account):<40}  {f'INR {rupees_from_paise(paise)}':>18}"


def _escape(text: str) -> str:
    """A batch's id and a reference come from outside, and a line break or a bracket in one would be syntax."""
    return quote(text, safe=":")
