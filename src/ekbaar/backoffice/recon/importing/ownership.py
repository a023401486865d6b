"""Check that a file which does not name its account can be ours, before any of it is stored."""

from collections.abc import Sequence
from contextlib import aclosing

from ekbaar.backoffice.recon.importing.booked_days import WITH_BOOKED_DAYS, net_movement
from ekbaar.backoffice.recon.matching_settlements.lookups import with_attempts
from ekbaar.backoffice.recon.statements.model import Statement
from ekbaar.core.money import format_paise
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.files.errors import BadFile
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.providers.interface.settlements import SettlementBatch

# The file opens at the previous statement's closing balance, closes at the next one's opening balance, or shares a line
# with one. Only its neighbours count, since any two accounts have had some balance in common, such as zero.
_CONTINUES = f"""
    {WITH_BOOKED_DAYS}, before AS (
        SELECT * FROM files WHERE opening_paise IS NOT NULL AND first_day <= $2 AND last_day >= (
            SELECT coalesce(max(last_day), $2) FROM files WHERE last_day <= $2 AND closing_paise IS NOT NULL
        )
    ), after AS (
        SELECT * FROM files WHERE first_day = (
            SELECT min(first_day) FROM files WHERE first_day >= $3 AND opening_paise IS NOT NULL
        )
    )
    SELECT EXISTS (
        SELECT FROM before
        WHERE $4::bigint - {net_movement("day < $2")}
              IN (opening_paise - {net_movement("day < first_day")}, closing_paise - {net_movement("day <= last_day")})
           OR (closing_paise = $4 AND last_day BETWEEN $2 AND $3)
    ) OR (
        EXISTS (SELECT FROM after WHERE opening_paise = $5::bigint + {net_movement("day > $3 AND day < first_day")})
        AND NOT EXISTS (SELECT FROM before WHERE closing_paise = $5 AND last_day < $3)
    ) OR EXISTS (SELECT FROM given WHERE is_known AND utr IS NOT NULL) OR EXISTS (
        SELECT FROM given JOIN bank_lines USING (day, amount_paise, balance_paise)
        WHERE is_known AND account = $1 AND day BETWEEN $2 AND $3
    ), (SELECT count(*) FROM files WHERE opening_paise IS NOT NULL)
"""

_LAST_CLOSING = """
    SELECT last_day, closing_paise FROM statements WHERE account = $1 AND closing_paise IS NOT NULL
    ORDER BY last_day DESC, source_file_id DESC LIMIT 1
"""

_HAS_BATCH_OF_OURS = """
    SELECT EXISTS (SELECT FROM batches WHERE provider = $1 AND id = ANY($2))
        OR EXISTS (SELECT FROM bank_lines WHERE utr = ANY($3))
"""
_INCOMING = "SELECT $1::text AS provider, handle, reference FROM incoming"

# Only batches settled since the opening day count. Earlier ones book nothing.
_SINCE_OPENING_DAY = """
    SELECT count(*), bool_and(coalesce(occurred_on < opening_day.day, kind = 'adjustment')),
           coalesce(sum(amount_paise - fee_paise - gst_paise), 0)::bigint,
           min(settled_on) < (SELECT through FROM settlement_pulls WHERE provider = $1 AND error IS NULL)
    FROM incoming JOIN unnest($2::text[], $3::date[]) AS batch (id, settled_on) ON batch.id = batch_id, opening_day
    WHERE settled_on >= opening_day.day
"""


class NotOurAccount(BadFile):
    """The statement or report seems to be of another account. Check the file, and the setting `bank_accounts`."""

    code = "not_our_account"


async def require_continuity(connection: Connection, account: str, statement: Statement, known: int) -> None:
    """For a statement with no account number, after `compare`. An account's first statement always passes."""
    if statement.line_count == known and (known or statement.opening_paise is None):
        return
    ((continues, files),) = await connection.fetch(
        _CONTINUES,
        account,
        statement.opens_on or statement.first_day,
        statement.last_day,
        statement.opening_paise,
        statement.closing_paise,
    )
    if continues or not files:
        return
    ((last_day, closing_paise),) = await connection.fetch(_LAST_CLOSING, account)
    opens = (
        "no balance"
        if statement.opening_paise is None
        else f"opens at {format_paise(statement.opening_paise)} on {statement.first_day}"
    )
    raise NotOurAccount(
        f"This file shows no account number, and {opens}, so it does not continue the statements of {account}, which "
        f"close at {format_paise(closing_paise)} on {last_day}. It may be of another account. If it is not, import "
        'the days in between first, or add a first line such as "Account No: 50200012345678" with its own number.'
    )


async def require_something_of_ours(
    connection: Connection, provider: str, batches: Sequence[SettlementBatch]
) -> None:
    """For a report whose lines are in `incoming`. Sales before the opening day are known only by their total."""
    ids, utrs = [each.id for each in batches], [each.utr.upper() for each in batches if each.utr]
    if not batches or await connection.fetchval(_HAS_BATCH_OF_OURS, provider, ids, utrs):
        return
    async with aclosing(with_attempts(connection, _INCOMING, provider)) as batches_of_lines:
        async for found in batches_of_lines:
            if found:
                return
    why = "If it is from before you began with Ekbaar, move in first."
    if await connection.fetchval("SELECT EXISTS (SELECT FROM opening_day)"):
        ((count, is_earned_before, net_paise, is_fetched),) = await connection.fetch(
            _SINCE_OPENING_DAY, provider, ids, [each.settled_on for each in batches]
        )
        (owed,) = await read_balances(connection, [accounts.opening_receivable(provider)])
        if not count or (is_earned_before and not is_fetched and net_paise <= owed.balance_paise):
            return
        if is_fetched:
            why = f"{provider}'s API lists none of its batches for those days."
        elif is_earned_before:
            why = (
                f"It settles {format_paise(net_paise)} from before moving in, and only "
                f"{format_paise(owed.balance_paise)} of that time is still owed."
            )
        else:
            why = "It has lines from after moving in."
    raise NotOurAccount(
        f"Nothing in this report is ours: no payment, refund or batch. It may be of another {provider} account. {why} "
        "If it is yours, first import the bank statement that has its credit, or download a longer period."
    )
