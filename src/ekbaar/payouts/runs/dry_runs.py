"""What a run would do now, without changing anything."""

from collections.abc import Callable
from contextlib import suppress
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Database
from ekbaar.payouts.pauses import find_global_pause
from ekbaar.payouts.records import Run, RunStatus
from ekbaar.payouts.runs import large_runs, planning, size_limit, waiting
from ekbaar.providers.freeze import read_freeze
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProvider
from ekbaar.tax.true_up import true_up

_SELLERS_LISTED = 1000


class DryRunLine(Struct, frozen=True):
    seller_id: str | None
    amount_paise: int
    left_out: str | None


class DryRun(Struct, frozen=True, kw_only=True):
    dry_run: bool = True
    status: RunStatus  # DONE, unless something would make it wait
    note: str | None
    payouts: int
    amount_paise: int
    limit_paise: int | None
    fees_paise: int
    needed_paise: int
    funds_paise: int | None
    is_paused: bool
    left_out: dict[str, int]
    sellers: list[DryRunLine]  # the 1,000 who are owed most


async def dry_run(
    database: Database,
    runtime: Runtime,
    settings: Settings,
    provider: PayoutProvider,
    show: Callable[[DryRunLine], None],
) -> DryRun:
    """`show` is called for every seller who is owed. The tax true-up is applied, and rolled back."""
    totals, largest = planning.RunTotals(), list[DryRunLine]()
    run = Run(id="", provider=provider.name, started_at=runtime.now())
    async with database.transaction() as connection:
        await connection.execute("SAVEPOINT dry_run")
        await true_up(connection, runtime)
        async for owed in planning.remaining_steps(connection, runtime, settings, run):
            totals.add(owed)
            lines = [DryRunLine(each.seller_id, each.amount_paise, each.obstacle) for each in owed]
            for line in lines:
                show(line)
            largest = nlargest(_SELLERS_LISTED, largest + lines, lambda line: line.amount_paise)
        await connection.execute("ROLLBACK TO dry_run")
        run = await planning.with_plan(connection, run, totals)
        is_frozen, pause = await read_freeze(connection), await find_global_pause(connection)

    status: RunStatus = "FUNDS_UNKNOWN"
    note: str | None = waiting.funds_unknown_note(run)
    with suppress(ProviderError):
        run = replace(run, funds_paise=await planning.fetch_funds_paise(provider))
        status, note = (
            ("UNFUNDED", waiting.unfunded_note(run)) if waiting.is_unfunded(run) else ("DONE", None)
        )
    if is_frozen:
        status, note = "FROZEN", waiting.FROZEN_NOTE
    elif pause:
        status, note = "PAUSED", waiting.paused_note(pause)
    elif size_limit.is_exceeded(run, run.planned_paise):
        status, note = "NEEDS_APPROVAL", large_runs.approval_note(run.planned_paise, run.limit_paise or 0)
    return DryRun(
        status=status,
        note=note,
        payouts=totals.payouts,
        amount_paise=totals.amount_paise,
        limit_paise=run.limit_paise,
        fees_paise=run.fees_paise,
        needed_paise=run.needed_paise,
        funds_paise=run.funds_paise,
        is_paused=pause is not None,
        left_out=dict(totals.left_out),
        sellers=largest,
    )
