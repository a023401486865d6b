"""A run far larger than recent ones waits for a checker, and then pays no seller more than the checker was shown.

The trigger `approved` on `payout_runs` refuses to let it go on without a `large_run` approval.
"""

from collections.abc import AsyncIterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import Conflict
from ekbaar.core.money import MIN_TRANSFER_PAISE, format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.infra.db.rows import Table
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.owed import Obstacle, Owed
from ekbaar.payouts.records import RUNS, Run

_LARGEST_NAMED = 3


class PlannedPayout(Struct, frozen=True):
    run_id: str
    seller_id: str
    amount_paise: int


PLANNED_PAYOUTS = Table("planned_payouts", PlannedPayout, key=("run_id", "seller_id"))


class NotWaiting(Conflict):
    """The payout run does not wait for an approval. See `run_status`."""

    code = "not_waiting"


def approval_note(planned_paise: int, limit_paise: int) -> str:
    return (
        f"The run comes to {format_paise(planned_paise)}, and recent runs allow {format_paise(limit_paise)}. "
        "If it is right, ask for a `large_run` approval. If not, pause the sellers in doubt and make another run."
    )


async def hold(
    connection: Connection, effects: PayoutEffects, run: Run, steps: AsyncIterator[list[Owed]]
) -> Run:
    """Store what the run would pay each seller, for the checker to see, and open a case."""
    async for owed in steps:
        payable = (each for each in owed if not each.obstacle)
        planned = [PlannedPayout(run.id, each.seller_id or "", each.amount_paise) for each in payable]
        await PLANNED_PAYOUTS.insert(connection, planned)
    await supersede_others(connection, effects, run)
    planned_paise = run.amount_paise + (await _total(connection, run.id))[1]
    note = approval_note(planned_paise, run.limit_paise or 0)
    facts = {"run_id": run.id, "planned_paise": planned_paise, "limit_paise": run.limit_paise}
    effects.open_case(PayoutCaseType.LARGE_RUN, run.id, planned_paise, note, ours=facts, theirs={})
    return replace(run, status="NEEDS_APPROVAL", note=note, planned_paise=planned_paise, due_at=None)


async def approve(connection: Connection, runtime: Runtime, run_id: str, approval_id: str) -> str:
    """Return the checker's summary. A worker then resumes the run."""
    await advisory_lock(connection, "payouts")
    run = await RUNS.get(connection, "payout run", run_id, "FOR NO KEY UPDATE")
    if run.status != "NEEDS_APPROVAL":
        message = f"Run {run.id} is {run.status}, and does not wait for a checker."
        raise NotWaiting(message, run_status=run.status)
    effects = PayoutEffects(runtime, runtime.now())
    sellers, paise = await _total(connection, run_id)
    named = ", ".join(
        f"{format_paise(each.amount_paise)} to {each.seller_id}"
        for each in await largest(connection, run_id, _LARGEST_NAMED)
    )
    approved = replace(
        run,
        status="RUNNING",
        note=None,
        approval_id=approval_id,
        limit_paise=run.amount_paise + paise,
        due_at=effects.now,
    )
    await RUNS.save(connection, [approved])
    effects.close_case(PayoutCaseType.LARGE_RUN, run_id, f"Approved by {approval_id}.")
    await effects.write(connection)
    return (
        f"Let run {run_id} pay up to {format_paise(paise)} to {sellers:,} seller{'s' * (sellers != 1)}, where recent "
        f"runs allow {format_paise(run.limit_paise or 0)}. The largest: {named}."
    )


async def largest(connection: Connection, run_id: str, limit: int) -> list[PlannedPayout]:
    return await PLANNED_PAYOUTS.select(
        connection, "WHERE run_id = $1 ORDER BY amount_paise DESC, seller_id LIMIT $2", run_id, limit
    )


async def cap_to_approved(connection: Connection, run_id: str, owed: Sequence[Owed]) -> list[Owed]:
    """What has become payable since the run was planned is left for the next."""
    planned = await PLANNED_PAYOUTS.select(
        connection, "WHERE run_id = $1 AND seller_id = ANY($2)", run_id, [each.seller_id for each in owed]
    )
    shown_paise: dict[str | None, int] = {each.seller_id: each.amount_paise for each in planned}

    def capped(each: Owed) -> Owed:
        paise = min(each.amount_paise, shown_paise.get(each.seller_id, 0))
        if paise < MIN_TRANSFER_PAISE:
            return replace(each, obstacle=Obstacle.NOT_APPROVED)
        return replace(each, amount_paise=paise)

    return [each if each.obstacle else capped(each) for each in owed]


async def supersede_others(connection: Connection, effects: PayoutEffects, run: Run) -> None:
    """This run has read every balance since the others were planned, so their approval would pay other money.

    An approved run that is postponed keeps its approval until this one is done.
    """
    rows = await connection.fetch(
        """
        UPDATE payout_runs SET status = 'SUPERSEDED', due_at = NULL, note = $2
        WHERE id <> $1 AND (
            status = 'NEEDS_APPROVAL'
            OR ($3 AND approval_id IS NOT NULL AND due_at IS NOT NULL AND status <> 'RUNNING')
        )
        RETURNING id
        """,
        run.id,
        note := f"Run {run.id} has taken its place.",
        run.status == "DONE",
    )
    superseded = [row["id"] for row in rows]
    for run_id in superseded:
        effects.close_case(PayoutCaseType.LARGE_RUN, run_id, note)
    if superseded := superseded + ([run.id] if run.status == "DONE" and run.approval_id else []):
        await connection.execute("DELETE FROM planned_payouts WHERE run_id = ANY($1)", superseded)


async def _total(connection: Connection, run_id: str) -> tuple[int, int]:
    ((sellers, paise),) = await connection.fetch(
        "SELECT count(*), coalesce(sum(amount_paise), 0)::bigint FROM planned_payouts WHERE run_id = $1",
        run_id,
    )
    return sellers, paise
