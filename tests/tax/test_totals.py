"""The totals that a true-up reads, and what the database refuses of a deduction."""

from datetime import date

import asyncpg
import pytest

from ekbaar.tax import totals
from ekbaar.tax.deductions import DEDUCTIONS, Deduction


def sale(base_paise, **more):
    tds = {"tds_base_paise": base_paise, "tds_paise": 1, "tds_due_paise": 1}
    return Deduction(
        kind="sale",
        cause_id="pay",
        checkout_id="chk",
        number=base_paise,
        day=date(2026, 5, 1),
        seller_id="silks",
        **tds | more,
    )


async def counted(database):
    async with database.transaction() as connection:
        await totals.update_totals(connection)
        return tuple(await connection.fetchrow("SELECT gross_paise, tds_paise FROM tax_totals"))


async def test_a_sale_that_commits_out_of_order_is_counted_once(database, monkeypatch):
    monkeypatch.setattr(totals, "_DEDUCTIONS_AT_ONCE", 3)
    async with database.connection() as connection:
        await DEDUCTIONS.insert(connection, [sale(1), sale(10)])
        async with database.transaction() as slow:
            await DEDUCTIONS.insert(slow, [sale(100)])
            for base_paise in (1000, 10_000):
                await DEDUCTIONS.insert(connection, [sale(base_paise)])
            assert await database.fetchval("SELECT count(*) FROM uncounted_deductions") == 3
            assert await counted(database) == (11_011, 4)
    assert await counted(database) == await counted(database) == (11_111, 5)


@pytest.mark.parametrize("part", [{"tds_due_paise": None}, {"igst_paise": 1}, {"tcs_base_paise": 1}])
async def test_a_deduction_with_a_part_missing_is_refused(database, part):
    async with database.connection() as connection:
        with pytest.raises(asyncpg.CheckViolationError):
            await DEDUCTIONS.insert(connection, [sale(1, **part)])
