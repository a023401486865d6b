"""A report's tie-out: its totals against the ledger's. An account includes all that are under it.

`Tie` and `Working` are also the names of OpenAPI schemas.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.accounts import nature_of
from ekbaar.ledger.balances import IS_UNDER, total_balance
from ekbaar.ledger.statements import balance_before

# Journals that no sale, batch or payout is behind. Each kind's keys are one range of an index.
_MANUAL = """
    unnest('{adjustment,tax_deposit,opening}'::text[]) AS manual, LATERAL (
        SELECT journal_id, posted_at FROM journal_keys
        WHERE key >= manual || ':' AND key < manual || ';' AND tstzrange($2, $3) @> posted_at OFFSET 0
    ) AS found,
    LATERAL (SELECT * FROM journals WHERE (id, posted_at) = (found.journal_id, found.posted_at) OFFSET 0) AS journal,
    LATERAL (SELECT * FROM entries WHERE (journal_id, posted_at) = (journal.id, journal.posted_at) OFFSET 0) AS entry
"""


class Working(Struct, frozen=True):
    label: str
    paise: int


class Tie(Struct, frozen=True):
    """A control total: one figure, computed independently by the report and from the ledger."""

    claim: str
    report_paise: int
    ledger_paise: int
    workings: Sequence[Working] = ()  # how the ledger's figure is made up, where it is not just a balance

    @property
    def holds(self) -> bool:
        return self.report_paise == self.ledger_paise


async def tie_to_balance(connection: Connection, claim: str, report_paise: int, account: str) -> Tie:
    return Tie(claim, report_paise, await total_balance(connection, account))


async def read_adjusted_paise(connection: Connection, account: str) -> int:
    """What manual journals have added to the account's balance."""
    return -sum(working.paise for working in await _less_manual(connection, account, None, None))


async def tie_to_movement(
    connection: Connection,
    claim: str,
    report_paise: int,
    account: str,
    start: datetime,
    end: datetime,
    others: Sequence[Working] = (),
) -> Tie:
    """Tie a figure to the account's movement in a period, excluding tax deposits and other manual journals."""
    workings = [
        Working(f"Closing balance of {account}", await balance_before(connection, account, end)),
        Working("Less its opening balance", -await balance_before(connection, account, start)),
    ]
    workings += await _less_manual(connection, account, start, end)
    return tie_to_sum(claim, report_paise, [*workings, *others])


async def _less_manual(
    connection: Connection, account: str, start: datetime | None, end: datetime | None
) -> list[Working]:
    rows = await connection.fetch(
        f"""
        SELECT CASE kind
            WHEN 'tax_deposit' THEN format('Add the deposit of %s, UTR %s', ist_day(occurred_at), reference)
            WHEN 'opening' THEN 'Less what was brought in on moving in'
            ELSE 'Less adjustments'
        END, sum(amount_paise)::bigint
        FROM {_MANUAL} WHERE {IS_UNDER} GROUP BY 1 ORDER BY 1
        """,
        account,
        start,
        end,
    )
    return [Working(label, -nature_of(account).normal_balance(debit_paise)) for label, debit_paise in rows]


def tie_to_sum(claim: str, report_paise: int, workings: Sequence[Working]) -> Tie:
    ledger_paise = sum(working.paise for working in workings)
    return Tie(claim, report_paise, ledger_paise, workings if len(workings) > 1 else ())
