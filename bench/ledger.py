"""Nine-line journals through `post`, all on the same accounts, with balance compaction and the sealer keeping up."""

import asyncio
from itertools import count
from time import perf_counter

from msgspec import Struct

from bench.rig import expect, open_rig, progress_note
from ekbaar.app.services import open_services
from ekbaar.backoffice.audit.run import audit
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.jobs.worker import Worker
from ekbaar.ledger.balances import read_balances
from ekbaar.ledger.journals import Journal, credit, debit, post

_WRITERS = 2
_CALLERS_OF_A_WRITER = 512
_TOTAL_PAISE = 1798_00
_LINES = (
    # The audit would want a checkout for each line of provider_receivable.
    debit("promotions", _TOTAL_PAISE),
    credit("seller_held:first", 875_14),
    credit("seller_held:second", 699_91),
    credit("commission", 179_80),
    credit("gst_payable:cgst", 16_18),
    credit("gst_payable:sgst", 16_18),
    credit("tcs_payable:cgst", 4_50),
    credit("tcs_payable:sgst", 4_50),
    credit("tds_payable", 1_79),
)
_WAITING = "SELECT (SELECT count(*) FROM balance_changes) + (SELECT count(*) FROM unsealed)"


class Figures(Struct, frozen=True, kw_only=True):
    journals: int
    per_second: int
    yardstick_per_second: int
    times_yardstick: float
    catching_up_seconds: float  # after the last posting. The rate counts it too


async def measure(seconds: int, yardstick_seconds: int) -> Figures:
    async with open_rig() as rig:
        yardstick = await rig.yardstick(yardstick_seconds)
        await rig.vacuum_and_checkpoint()
        progress_note("Posting.")
        async with (
            open_services(service_url(rig.url), Runtime(), rig.settings) as services,
            Worker([], services.periodic_tasks).running(),
        ):
            began = perf_counter()
            journals = await post_until(began + seconds, services.database)
            posted = perf_counter()
            async with rig.database.connection() as connection:
                while await connection.fetchval(_WAITING):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                ended = perf_counter()
                (debited,) = await read_balances(connection, [_LINES[0].account])
        progress_note("Auditing.")
        expect("The debited account", debited.balance_paise, journals * _TOTAL_PAISE)
        expect("The audit's faults", [each for v in await audit(rig.database) for each in v.faults], [])
    return Figures(
        journals=journals,
        per_second=round(journals / (ended - began)),
        yardstick_per_second=yardstick,
        times_yardstick=round(journals / (ended - began) / yardstick, 2),
        catching_up_seconds=round(ended - posted, 1),
    )


async def post_until(deadline: float, database: Database) -> int:
    """Each caller posts one journal and waits for its commit. They share transactions, as captures do."""
    numbers, runtime = count(), Runtime()

    async def write(journals: list[Journal]) -> list[None]:
        async with database.transaction() as connection:
            await post(connection, journals)
        return [None] * len(journals)

    async def keep_posting(writer: Batcher[Journal, None]) -> None:
        while perf_counter() < deadline:
            cause_id, now = f"bench_{next(numbers):026}", runtime.now()
            await writer.submit(
                Journal(
                    key=f"bench:{cause_id}",
                    kind="bench",
                    cause_id=cause_id,
                    occurred_at=now,
                    recorded_at=now,
                    lines=_LINES,
                )
            )

    writers = [Batcher(write) for _ in range(_WRITERS)]
    await asyncio.gather(*(keep_posting(each) for each in writers * _CALLERS_OF_A_WRITER))
    return next(numbers)
