import asyncio

import pytest

from ekbaar.infra.db.batching import Batcher, batched_write
from ekbaar.infra.db.pool import DatabaseBusy


async def test_calls_that_arrive_during_a_batch_share_the_next_one():
    batches, first_is_running, finish = [], asyncio.Event(), asyncio.Event()

    async def run(items):
        batches.append(items)
        first_is_running.set()
        await finish.wait()
        return [item * 2 for item in items]

    batcher = Batcher(run)
    first = batcher.submit(1)
    await first_is_running.wait()
    rest = asyncio.gather(*map(batcher.submit, (2, 3, 4)))
    finish.set()
    assert (await first, await rest, batches) == (2, [4, 6, 8], [[1], [2, 3, 4]])


async def test_a_row_that_the_database_refuses_affects_no_other(database):
    async def write(connection, numbers):
        await connection.execute("INSERT INTO numbers SELECT unnest($1::int[])", numbers)

    async with database.connection() as connection:
        await connection.execute("CREATE TABLE numbers (n int CHECK (n <> 13))")
        outcomes = await asyncio.gather(
            *map(batched_write(database, write), range(10, 16)), return_exceptions=True
        )
        stored = await connection.fetchval("SELECT array_agg(n ORDER BY n) FROM numbers")
    assert [outcome is None for outcome in outcomes] == [True, True, True, False, True, True]
    assert stored == [10, 11, 12, 14, 15]


async def test_one_bad_item_costs_its_batch_a_few_runs_on_one_connection():
    runs, running = [], set()

    async def run(items):
        assert not running
        running.add(items[0])
        await asyncio.sleep(0)
        running.clear()
        runs.append(items)
        if 100 in items:
            raise ValueError
        return items

    outcomes = await asyncio.gather(*map(Batcher(run).submit, range(256)), return_exceptions=True)
    assert isinstance(outcomes.pop(100), ValueError)
    assert (outcomes, len(runs)) == ([*range(100), *range(101, 256)], 17)


async def test_a_queue_that_is_full_refuses_at_once():
    finish = asyncio.Event()

    async def run(items):
        await finish.wait()
        return items

    batcher = Batcher(run)
    calls = [batcher.submit(number) for number in range(10_000)]
    with pytest.raises(DatabaseBusy):
        await batcher.submit(10_000)
    finish.set()
    assert await asyncio.gather(*calls) == list(range(10_000))
