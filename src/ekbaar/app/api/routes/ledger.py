"""Balances, statements and journals."""

from litestar import get
from litestar.params import FromPath, FromQuery

from ekbaar.app.api.request import (
    DEFAULT_LIMIT,
    ApiRequest,
    Cursor,
    FirstDay,
    LastDay,
    Limit,
    OptionalLimit,
    needs,
    page_of,
)
from ekbaar.core.errors import Invalid
from ekbaar.core.paging import Page
from ekbaar.infra.access.keys import Scope
from ekbaar.ledger import balances, statements
from ekbaar.ledger.balances import Balance, TrialBalance
from ekbaar.ledger.journals import Journal
from ekbaar.ledger.posted_journals import find_journals
from ekbaar.ledger.statements import Period, StatementLine


@get("/ledger/trial-balance", opt=needs(Scope.READ))
async def get_trial_balance(request: ApiRequest) -> TrialBalance:
    """One row for each family of accounts."""
    async with request.reading() as connection:
        return await balances.trial_balance(connection)


@get("/ledger/accounts", opt=needs(Scope.READ))
async def list_accounts(
    request: ApiRequest, prefix: FromQuery[str] = "", cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Balance]:
    """Balances in order of account name. `prefix=seller_held:` gives the sellers'."""
    async with request.reading() as connection:
        return await balances.list_balances(connection, prefix, cursor, limit)


@get("/ledger/accounts/{account:str}", opt=needs(Scope.READ))
async def get_account(request: ApiRequest, account: FromPath[str]) -> Balance:
    """Exact at the instant of reading."""
    async with request.reading() as connection:
        return (await balances.read_balances(connection, [account]))[0]


@get("/ledger/accounts/{account:str}/statement", opt=needs(Scope.READ))
async def get_statement(
    request: ApiRequest,
    account: FromPath[str],
    first: FirstDay = None,
    last: LastDay = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[StatementLine]:
    """Oldest first, each line with the balance after it."""
    async with request.services.reads.snapshot_by_key() as connection:
        return await statements.statement_page(connection, account, Period(first, last), cursor, limit)


@get("/ledger/journals", opt=needs(Scope.READ))
async def list_journals(
    request: ApiRequest,
    checkout_id: FromQuery[str | None] = None,
    cause_id: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: OptionalLimit = None,
) -> Page[Journal]:
    """The journals of one checkout, or of one payout or other cause. Oldest first, and a debit is positive."""
    if not (checkout_id or cause_id):
        raise Invalid("checkout_id", "is required, unless cause_id is given")
    async with request.reading() as connection:
        found = await find_journals(connection, checkout_id=checkout_id, cause_id=cause_id)
    return page_of([each.as_journal() for each in found], cursor, limit)
