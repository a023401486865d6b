import asyncio
from datetime import date, datetime

import asyncpg
import pytest

from ekbaar.core.clock import IST, day_of
from ekbaar.ledger.journals import Journal, credit, debit, post
from tests.backoffice.reports.conftest import Books, goods
from tests.market import bearer, eventually


async def test_a_month_is_locked_only_when_over_and_late_items_keep_their_own_date(open_market):
    market = await open_market(taxed=True, only="razorpay")
    books, year = Books(market), await market.start_in_may()
    asha, june = bearer(await market.operator("asha", "finance")), {"month": f"{year}-06"}
    sale = await market.paid(goods("silks", 1000))
    await books.plant("razorpay", "batch_short", sale)
    await books.noon_of(date(year, 6, 10))
    await books.morning()
    ((*_, due_paise, note, attention),) = [
        row for row in await books.rows("morning") if row[0] == "Due at the bank"
    ]
    assert (due_paise, note[:5], attention) == (10_00, "Short", "Look")
    await market.refund(sale, 1180_00)
    await books.noon_of(date(year, 6, 29))
    await market.control("bank/lines", direction="credit", amount_paise=77_00, narration="CASH DEPOSIT")

    for month, code in (june["month"], "month_not_over"), ("June", "invalid_field"):
        problem = await market.refused("POST", "/month-locks", {"month": month, "despite": "Why not"}, **asha)
        assert problem["code"] == code
    await books.noon_of(date(year, 7, 2))
    assert (await market.refused("POST", "/month-locks", june, **asha))["loose_ends"] == [
        f"No statement of main reaches the end of {year}-06-30.",
        f"The settlements of razorpay do not reach {year}-06-30.",
    ]
    lock = await market.post("/month-locks", {**june, "despite": "The bank's portal is down"}, **asha)
    assert await market.post("/month-locks", {"month": f"{year}-05"}, **asha) == lock
    assert (await market.get("/month-locks"))["items"] == [lock]
    (entry,) = (await market.get(f"/trail?subject_id={year}-06"))["items"]
    assert (entry["actor"], entry["after"]["despite"]) == ("operator asha", "The bank's portal is down")

    # An open case is no bar to a lock.
    assert ("batch_short", 10_00) in await books.found()

    # The true-up is inside the month: its returns exceed its sales, so its TCS is nothing.
    assert [row[5:12] for row in await books.rows("gstr8")] == [["29", 0, 1000_00, -1000_00, 0, 0, 0]]

    before = await books.rows("summary-journal")
    await books.morning()
    assert await books.rows("summary-journal") == before
    (late,) = await market.sql("SELECT occurred_at, posted_at FROM journals WHERE kind = 'bank_line_unknown'")
    assert tuple(map(day_of, late)) == (date(year, 6, 29), date(year, 7, 1))
    _, item, _ = await books.rows("bank-reconciliation", day=f"{year}-06-30")
    assert (item[0], item[1], item[4]) == ("Not yet in the ledger", f"{year}-06-29", 77_00)
    assert len(await books.rows("bank-reconciliation", day=f"{year}-07-01")) == 2

    # July starts from the balances that the lock kept, and reads nothing older.
    async with books.tampered(
        f"UPDATE entries SET amount_paise = amount_paise + $1 WHERE posted_at < '{year}-06-20'"
    ):
        assert (await books.report("summary-journal", month=f"{year}-07"))["ties_out"]

    (short,) = [case for case in await books.cases() if case["kind"] == "batch_short"]
    lines = [
        {"account": "write_offs", "debit_paise": 10_00},
        {"account": "settlement_in_transit:razorpay", "credit_paise": 10_00},
    ]
    await market.approved("adjustment", lines=lines, case_id=short["id"])
    assert [(row[1], row[-1]) for row in await books.rows("morning") if row[0] == "Due at the bank"] == [
        ("Batches whose cases are closed", None),
        ("Adjustments", None),
    ]

    for statement, error in [
        ("DELETE FROM month_locks", asyncpg.RestrictViolationError),
        (
            f"""
            WITH journal AS (
                INSERT INTO journals (key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
                VALUES ('x', 'x', 'x', '{year}-06-15', '{year}-06-15', now(), 2) RETURNING id, posted_at
            )
            INSERT INTO entries SELECT id, posted_at, 3 - 2 * line, line, 'rounding'
            FROM journal, generate_series(1, 2) AS line
            """,
            asyncpg.CheckViolationError,
        ),
    ]:
        with pytest.raises(error, match=r"append-only|locked month"):
            await market.sql(statement)


async def test_a_lock_waits_for_a_journal_that_is_being_posted_into_its_month(market):
    year = await market.start_in_may()
    lines = debit("rounding", 1), credit("other_income", 1)
    at = datetime(year, 4, 15, tzinfo=IST)
    journal = Journal(key="x", kind="x", cause_id="x", occurred_at=at, recorded_at=market.now(), lines=lines)
    async with market.database.transaction() as connection:
        await post(connection, [journal])
        locking = asyncio.create_task(
            market.post("/month-locks", {"month": f"{year}-04", "despite": "A test"})
        )
        await eventually(
            lambda: market.sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
        )
        assert not locking.done()
    assert (await locking)["id"] == f"{year}-04"
    assert [row[0] for row in await market.sql("SELECT posted_at FROM journals")] == [at]


async def test_a_statement_taken_during_the_last_day_does_not_make_the_month_ready(market):
    books, year = Books(market), await market.start_in_may()
    await books.noon_of(date(year, 6, 30))
    await market.control("bank/lines", direction="credit", amount_paise=77_00, narration="CASH DEPOSIT")
    await books.morning()
    await books.noon_of(date(year, 7, 1))
    june = {"month": f"{year}-06"}
    assert (await market.refused("POST", "/month-locks", june))["code"] == "month_not_ready"
    await books.morning()
    assert (await market.post("/month-locks", june))["loose_ends"] == []
