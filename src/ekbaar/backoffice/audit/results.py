"""Acts on an audit's results, whoever ran it. A failure stops payouts, and opens a case until an audit passes."""

from collections.abc import Sequence

from msgspec import to_builtins

from ekbaar.backoffice.audit.invariant import AuditResult
from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, set_actor
from ekbaar.infra.cases import queue
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.pauses import ALL_SELLERS, HOW_TO_RESUME, PAUSES, stop_for_audit

_KIND = "audit_failed"
"""The audit found a fault in the books, and has stopped payouts.

Run `ekbaar audit` to see the fault, and follow docs/runbook.md.
"""
_SUBJECT = "books"


async def apply_results(connection: Connection, runtime: Runtime, results: Sequence[AuditResult]) -> bool:
    """Call it in a transaction. Returns whether payouts are stopped: after a pass, two people must resume them."""
    now = runtime.now()
    await set_actor(connection, SYSTEM_ACTOR, now)
    if failures := [result for result in results if result.faults]:
        await stop_for_audit(connection, now)
        summary = f"The audit of {day_of(now)} failed: {failures[0].faults[0]}. Payouts are stopped. {HOW_TO_RESUME}"
        ours = {"failures": to_builtins(failures)}
        await queue.open_case(connection, runtime, _KIND, _SUBJECT, summary, ours=ours)
    elif await _covers_the_case(connection, results):
        await queue.close_case(connection, _KIND, _SUBJECT, f"The audit of {day_of(now)} passed.", now)
    return bool(await PAUSES.select(connection, "WHERE id = $1 AND audit_failed_at IS NOT NULL", ALL_SELLERS))


async def _covers_the_case(connection: Connection, results: Sequence[AuditResult]) -> bool:
    """Whether it checked all that had failed. One that was not given the same chain head proves nothing about it."""
    page = await queue.list_cases(connection, status="open", kind=_KIND, limit=1)
    failed = {failure["claim"] for case in page.items for failure in case.ours["failures"]}
    return failed <= {result.claim for result in results}
