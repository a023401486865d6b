from itertools import product

import msgspec

from ekbaar.ledger.balances import balance_compaction_task
from ekbaar.ledger.liabilities import BalanceSummary, balance_summary_sql


async def test_the_summary_from_family_totals_equals_netting_each_seller(database):
    """One seller for each mix of debits and credits, compacted or pending, in its two accounts."""
    sellers = list(product((-50, 0, 30), (-20, 0, 70), (-40, 0, 60), (-80, 0, 10)))
    async with database.connection() as connection:
        for table, held in ("balances", 0), ("balance_changes (account, amount_paise)", 2):
            rows = [
                (f"{family}:s{number}", amounts[place])
                for number, amounts in enumerate(sellers)
                for family, place in (("seller_held", held), ("seller_payable", held + 1))
                if amounts[place]
            ]
            rows += [
                ("payout_in_transit", -1),
                ("payout_in_transit:s1", -2),
                ("bank:main", 5),
                ("rounding", 0),
            ]
            await connection.executemany(f"INSERT INTO {table} VALUES ($1, $2)", rows)
    summary = await database.fetchval(f"SELECT {balance_summary_sql()}")
    await balance_compaction_task(database).run()
    assert await database.fetchval(f"SELECT {balance_summary_sql()}") == summary

    # What each is owed in all, and on its payable account alone.
    owed = [(-sum(amounts), -amounts[1] - amounts[3]) for amounts in sellers]
    payable_paise = sum(max(min(each), 0) for each in owed)
    assert msgspec.json.decode(summary, type=BalanceSummary) == BalanceSummary(
        held_paise=sum(max(total, 0) for total, _ in owed) - payable_paise,
        payable_paise=payable_paise,
        debt_paise=sum(max(-total, 0) for total, _ in owed),
        sellers_in_debt=sum(total < 0 for total, _ in owed),
        debits={"bank:main": 10, "payout_in_transit": -6},
    )
