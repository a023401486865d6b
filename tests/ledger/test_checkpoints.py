import json
from datetime import UTC, datetime

from ekbaar.ledger import accounts
from ekbaar.ledger.checkpoints import Payable, checkpoint_task, read_payable
from ekbaar.ledger.journals import Journal, credit, debit, post

NOW = datetime(2027, 5, 2, tzinfo=UTC)


async def earn(connection, numbers):
    lines = (debit(accounts.SUSPENSE, 1), credit(accounts.seller_payable("silks"), 1))
    journals = [
        Journal(key=f"test:{n}", kind="test", cause_id="test", occurred_at=NOW, recorded_at=NOW, lines=lines)
        for n in numbers
    ]
    await post(connection, journals)


async def test_an_entry_that_commits_after_later_ones_were_counted_is_not_missed(database):
    async with database.transaction() as slow:
        await earn(slow, [1])
        async with database.transaction() as quick:
            await earn(quick, [2, 3])
        await checkpoint_task(database).run()
    for _ in ("before it is counted", "after"):
        async with database.connection() as connection:
            found = await read_payable(connection, ["silks", "nobody"])
        assert found == {"silks": Payable(3, 3), "nobody": Payable(0, 0)}
        await checkpoint_task(database).run()


async def test_proved_payable_reads_no_more_for_a_long_history(database):
    async def pages_read(numbers):
        async with database.connection() as connection:
            await earn(connection, numbers[1:])
            while await checkpoint_task(database).run():
                pass
            await connection.execute("VACUUM (INDEX_CLEANUP ON) entries_after_checkpoint")
            await earn(connection, numbers[:1])
            assert await connection.fetchval("SELECT proved_payable('silks')") == numbers.stop
            plan = await connection.fetchval(
                "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT proved_payable('silks')"
            )
        return json.loads(plan)[0]["Plan"]["Shared Hit Blocks"]

    short, long = await pages_read(range(10)), await pages_read(range(10, 12_000))
    # Its indexes are a level deeper.
    assert 0 < long <= short + 5
