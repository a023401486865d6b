"""Runs an audit in transactions of about a second. Each saves the plan, so an audit that is cut off can resume.

A full audit checks every part of every subject, and relies on nothing that was saved unless it resumes. An incremental
one checks the parts that failed before, what is new or changed since the checkpoint, and the next slice of the past.
The slices go round and round, so a checkpoint that was forged hides a row for one round at most.
"""

from collections.abc import Awaitable, Callable, Iterable

from ekbaar.backoffice.audit.chain import ChainHead
from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.backoffice.audit.lease import Column, Lease, hold_lease
from ekbaar.backoffice.audit.subjects import WHOLE, Part
from ekbaar.backoffice.audit.tampering import contains_head
from ekbaar.backoffice.audit.tasks import Checkpoint, Plan, Work, make_plan
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Database
from ekbaar.infra.db.shards.queries import each_shard
from ekbaar.payments.draining import drain

# A part's rows are found by index, and may be joined by hashing, whichever kind of pool the connection is from.
_PLANS = """
    SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = on;
    SET LOCAL enable_mergejoin = off
"""
_WAITING = "waiting for another audit"

# Called between transactions, with what the audit is at and how many rows of that it has done.
OnStep = Callable[[str, int], Awaitable[None]]


async def _carry_on(stage: str, rows: int) -> None:
    """The `OnStep` that does nothing."""


async def audit(
    database: Database,
    saved_heads: Iterable[ChainHead] = (),
    *,
    resume: bool = False,
    runtime: Runtime | None = None,
    on_step: OnStep = _carry_on,
) -> list[AuditResult]:
    """Proves everything. With `resume`, it goes on with the last full audit, if that was cut off."""
    async with hold_lease(database, runtime or Runtime(), lambda: on_step(_WAITING, 0)) as lease:
        unfinished = await lease.load("unfinished_full", Plan) if resume else None
        async with database.connection() as connection:
            work = Work(unfinished or await make_plan(connection, Checkpoint(), None))
            await work.start(connection, with_failed_checks=unfinished is not None)
        await _finish(lease, "unfinished_full", work, on_step)
    return [*work.results.values(), *await _check_heads(database, saved_heads)]


async def audit_incrementally(
    database: Database,
    saved_heads: Iterable[ChainHead] = (),
    *,
    recheck_days: int,
    runtime: Runtime,
    on_step: OnStep = _carry_on,
) -> list[AuditResult]:
    """The slices go through all of the past in `recheck_days` such audits. With no checkpoint, everything is new."""
    async with hold_lease(database, runtime, lambda: on_step(_WAITING, 0)) as lease:
        # It may be days old, so it is finished first, and another then brings us up to date.
        if unfinished := await lease.load("unfinished_incremental", Plan):
            await _finish(lease, "unfinished_incremental", Work(unfinished), on_step)
        since = await lease.load("checkpoint", Checkpoint) or Checkpoint()
        async with database.connection() as connection:
            work = Work(await make_plan(connection, since, recheck_days))
            await work.start(connection, with_failed_checks=True)
        await _finish(lease, "unfinished_incremental", work, on_step)
    return [*work.results.values(), *await _check_heads(database, saved_heads)]


async def _finish(lease: Lease, column: Column, work: Work, on_step: OnStep) -> None:
    for shard in (await each_shard(lease.database))[1:]:
        await drain(lease.database, shard)
    while tasks := work.plan.tasks:
        await on_step(tasks[0].part.subject, tasks[0].done)
        async with lease.database.transaction() as connection:
            await connection.execute(_PLANS)
            done = 0.0
            while tasks and done < 1:
                done += await work.step(connection)
            if tasks:
                await lease.save(connection, {column: work.plan})
            else:
                await work.end(connection)
                # An unfinished incremental audit has nothing to add to a full one.
                await lease.save(
                    connection,
                    {"checkpoint": work.plan.reached, column: None, "unfinished_incremental": None},
                )


async def _check_heads(database: Database, heads: Iterable[ChainHead]) -> list[AuditResult]:
    async with database.connection() as connection:
        return [await contains_head(head).check(connection, Part(WHOLE.name)) for head in heads]
