"""A seller who stays in debt becomes a case, since no later sale may come to recover it."""

from datetime import timedelta

from ekbaar.core.money import format_paise
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.balances import cached_balance_sql
from ekbaar.ledger.positions import Position
from ekbaar.ledger.running_balances import balance_at_sql
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects

# Those in debt, and those with a case. Money that is still held for a seller counts against its debt.
_DEBTS = f"""
    SELECT id, bool_or(has_case), {cached_balance_sql("'seller_payable:' || id")}
               + {cached_balance_sql("'seller_held:' || id")},
           {balance_at_sql("'seller_payable:' || sellers.id", Position("$1::timestamptz", "0", "0"))} + (
               SELECT least(min(change_paise), 0) FROM (
                   SELECT sum(amount_paise) OVER (ORDER BY posted_at) AS change_paise FROM entries
                   WHERE account = 'seller_payable:' || sellers.id AND posted_at >= $1
               ) AS since
           ) > 0  -- at its lowest
    FROM (
        SELECT seller_id AS id, false AS has_case FROM sellers_in_debit WHERE payable_paise > 0
        UNION ALL SELECT subject, true FROM cases WHERE kind = '{PayoutCaseType.IN_DEBT}' AND closed_at IS NULL
    ) AS sellers GROUP BY id
"""


async def update_debt_cases(connection: Connection, settings: Settings, effects: PayoutEffects) -> None:
    days = settings.debt_case_after_days
    for seller_id, has_case, debt_paise, was_in_debt in await connection.fetch(
        _DEBTS, effects.now - timedelta(days=days)
    ):
        if has_case and debt_paise <= 0:
            effects.close_case(PayoutCaseType.IN_DEBT, seller_id, "The seller no longer owes us.")
        elif not has_case and debt_paise > 0 and was_in_debt:
            summary = (
                f"{seller_id} has owed us for over {days} days, and now owes {format_paise(debt_paise)}. "
                "Ask the seller for it. Book what it pays, or what you write off, as an `adjustment`."
            )
            effects.open_case(PayoutCaseType.IN_DEBT, seller_id, debt_paise, summary, ours={}, theirs={})
