import asyncio

from ekbaar.infra.jobs.definitions import Job, PeriodicTask
from ekbaar.infra.jobs.worker import Worker


async def test_work_that_its_own_loop_begins_and_ends_meanwhile_counts_as_done():
    """That work may have made more due, so whoever waits for quiet must look again."""
    due, handled = [], asyncio.Event()

    async def claim(_):
        return [due.pop()] if due else []

    async def handle(_):
        asyncio.get_running_loop().call_later(0.01, handled.set)

    async def slow_task():
        if asyncio.current_task() is caller:
            due.append("row")
            await handled.wait()
        return 0

    caller = asyncio.current_task()
    worker = Worker([Job("work", claim, handle, None, 1)], [PeriodicTask("slow", slow_task)])
    async with worker.running():
        assert await worker.run_due() == 1
