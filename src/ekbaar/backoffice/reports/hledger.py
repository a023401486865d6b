"""The whole ledger as an hledger journal. It ends with balance assertions, so hledger checks our balances too."""

from collections.abc import AsyncGenerator
from datetime import date
from urllib.parse import quote

from ekbaar.backoffice.reports.model import ReportContext
from ekbaar.core.money import rupees_from_paise
from ekbaar.ledger.accounts import Nature, nature_of
from ekbaar.ledger.balances import BALANCE_CACHE

_TYPES = {
    Nature.ASSET: "A",
    Nature.LIABILITY: "L",
    Nature.EQUITY: "E",
    Nature.INCOME: "R",
    Nature.EXPENSE: "X",
}
_BALANCES = f"SELECT account, sum(amount_paise)::bigint FROM {BALANCE_CACHE} AS cache GROUP BY 1 ORDER BY 1"
_JOURNALS = """
    SELECT ist_day(posted_at), ist_day(occurred_at), key, kind, checkout_id, reference,
           ARRAY(SELECT (account, amount_paise) FROM entries WHERE journal_id = id ORDER BY line)
    FROM journals ORDER BY posted_at, id
"""


async def hledger_journal(ctx: ReportContext) -> AsyncGenerator[str, None]:
    yield "commodity INR 1000.00\n\n"
    async for account, _ in ctx.stream(_BALANCES):
        yield f"account {_escape(account)}  ; type: {_TYPES[nature_of(account)]}\n"

    day = date.min
    async for day, own_day, key, kind, checkout_id, reference, lines in ctx.stream(_JOURNALS):
        dates = f"{day}" if own_day == day else f"{day}={own_day}"
        tags = {"checkout": checkout_id, "reference": reference}
        yield f"\n{dates} * ({_escape(key)}) {kind}\n"
        yield "".join(f"    ; {name}: {_escape(value)}\n" for name, value in tags.items() if value)
        yield "".join(_posting(account, paise) + "\n" for account, paise in lines)

    yield f"\n{max(day, ctx.today)} * balances\n"
    async for account, paise in ctx.stream(_BALANCES):
        yield f"{_posting(account, 0)} = INR {rupees_from_paise(paise)}\n"


def _posting(account: str, paise: int) -> str:
    return f"    {_escape(account):<40}  {f'INR {rupees_from_paise(paise)}':>18}"


def _escape(text: str) -> str:
    """A batch's id and a reference come from outside, and a line break or a bracket in one would be syntax."""
    return quote(text, safe=":")
