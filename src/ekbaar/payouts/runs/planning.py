"""Work out what a run would pay, and the limit and funds that apply to it."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE, Settings
from ekbaar.infra.db.pool import Connection
from ekbaar.payouts.owed import Obstacle, Owed, list_owed
from ekbaar.payouts.records import Run
from ekbaar.payouts.runs import large_runs, size_limit
from ekbaar.payouts.terms import apply_terms
from ekbaar.providers.interface.errors import BadCredentials, Rejected
from ekbaar.providers.payout_providers import PayoutProvider

# A step of this many takes under a second, and a few tens of megabytes.
_SELLERS_AT_ONCE = 5000


# Until a provider has charged for a payout, each is taken to cost ₹10 and GST.
_FIRST_FEE_PAISE = 11_80
_PAYOUTS_READ = 1000

_NEEDS = f"""
    SELECT count(*), coalesce(sum(amount_paise), 0)::bigint, (
        SELECT max(fee_paise + fee_gst_paise)
        FROM (SELECT * FROM payouts ORDER BY serial DESC LIMIT {_PAYOUTS_READ}) AS latest
        WHERE provider = $1 AND status = 'PAID' AND due_at IS NULL
    )
    FROM payouts WHERE sent_at IS NULL AND status = 'PENDING' AND provider = $1
"""


@dataclass(slots=True)
class RunTotals:
    payouts: int = 0
    amount_paise: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    left_out_paise: int = 0
    on_hold_paise: int = 0  # kept apart, since a change of account must not raise a later run's limit

    def add(self, owed: list[Owed]) -> None:
        for each in owed:
            if each.obstacle:
                self.left_out[each.obstacle.value] += 1
                if each.obstacle is Obstacle.ON_HOLD:
                    self.on_hold_paise += each.amount_paise
                else:
                    self.left_out_paise += each.amount_paise
            else:
                self.payouts += 1
                self.amount_paise += each.amount_paise


async def next_step(
    connection: Connection, runtime: Runtime, settings: Settings, run: Run, after_seller_id: str
) -> tuple[list[Owed], str | None]:
    """One step's sellers, and the cursor of the next step if there is one."""
    owed, cursor = await list_owed(connection, after_seller_id, _SELLERS_AT_ONCE, runtime.now())
    owed = await apply_terms(
        connection, settings, owed, run.scheduled_for or day_of(run.started_at), runtime.now()
    )
    if run.approval_id:
        owed = await large_runs.cap_to_approved(connection, run.id, owed)
    return owed, cursor


async def remaining_steps(
    connection: Connection, runtime: Runtime, settings: Settings, run: Run
) -> AsyncIterator[list[Owed]]:
    cursor: str | None = run.last_seller_id
    while cursor is not None:
        owed, cursor = await next_step(connection, runtime, settings, run, cursor)
        yield owed


async def with_plan(connection: Connection, run: Run, totals: RunTotals) -> Run:
    fees_paise, unsent_paise = await _fees_and_unsent_paise(connection, run.provider, totals.payouts)
    if not run.approval_id:
        unpaid_paise = totals.left_out_paise + totals.on_hold_paise
        run = replace(run, limit_paise=await size_limit.limit_paise(connection, run, unpaid_paise))
    return replace(
        run,
        planned_paise=totals.amount_paise,
        fees_paise=totals.amount_paise and fees_paise,
        needed_paise=totals.amount_paise and totals.amount_paise + unsent_paise + fees_paise,
    )


async def _fees_and_unsent_paise(connection: Connection, provider: str, payouts: int) -> tuple[int, int]:
    """Fees for that many new payouts and the unsent ones, at the highest recent price; and the unsent total."""
    ((unsent, unsent_paise, fee_paise),) = await connection.fetch(_NEEDS, provider)
    if fee_paise is None:
        fee_paise = 0 if provider == BANK_FILE else _FIRST_FEE_PAISE
    return (payouts + unsent) * fee_paise, unsent_paise


async def fetch_funds_paise(payer: PayoutProvider) -> int | None:
    """None if the provider twice refuses to give its balance. Raises `ProviderError` if a retry may succeed."""
    for _ in range(2):
        with suppress(Rejected, BadCredentials):
            if (funds_paise := await payer.funds_paise()) is not None:
                return funds_paise
    return None
