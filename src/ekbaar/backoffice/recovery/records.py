"""A freeze, the searches that it starts, and what they turn up."""

from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from ekbaar.core.runtime import Runtime
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.providers.interface.errors import ProviderError, RetryableError
from ekbaar.providers.interface.gateway import ListedTransaction
from ekbaar.providers.interface.payouts import PayoutUpdate

# Money waits for these calls, so they are repeated sooner than others, and for as long as it takes.
_FIRST_RETRY_SECONDS = 2
_MOST_RETRY_SECONDS = 60


class CaseType(StrEnum):
    """The kinds of case that recovery opens."""

    FROZEN = "money_frozen"
    RESTORED = "database_restored"
    PAYMENT_STRAY = "payment_forgotten"
    PAYOUT_STRAY = "payout_forgotten"
    LATE_IN_DOUBT = "late_payment_in_doubt"
    ERASURE_FORGOTTEN = "erasure_forgotten"
    SEARCH_INCOMPLETE = "search_incomplete"


class Recovery(Struct, frozen=True, kw_only=True):
    id: str
    cause: str
    vouched_at: datetime
    began_at: datetime
    is_held: bool = False
    is_searching: bool = True
    has_lost: bool = False
    lifted_at: datetime | None = None
    wary_until: datetime | None = None
    last_at_bank: str | None = None


class Search(Struct, frozen=True, kw_only=True):
    id: str  # its channel
    since: datetime
    until: datetime
    payouts: int
    cursor: str | None = None
    errors: int = 0
    error: str | None = None
    due_at: datetime | None


class Evidence(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A movement, at a gateway, or else a payout's id, with the aggregator's word on it once it is a stray."""

    movement: ListedTransaction | None = None
    reference: str | None = None
    payout: PayoutUpdate | None = None


class RecoveryItem(Struct, frozen=True, kw_only=True):
    id: str
    channel: str
    clue: Evidence
    is_stray: bool = False
    is_excused: bool = False
    order_id: str | None = None
    amount_paise: int | None = None
    errors: int = 0
    error: str | None = None
    due_at: datetime | None


RECOVERIES = Table("recoveries", Recovery)
SEARCHES = Table("searches", Search)
RECOVERY_ITEMS = Table("leads", RecoveryItem)


def lead_id(channel: str, handle: str | None) -> str:
    return f"{channel} {handle}"


def pause_after(error: ProviderError, errors: int, runtime: Runtime) -> timedelta:
    if isinstance(error, RetryableError) and error.retry_after_seconds:
        return runtime.jittered(error.retry_after_seconds)
    return runtime.backoff(errors, first_seconds=_FIRST_RETRY_SECONDS, max_seconds=_MOST_RETRY_SECONDS)


async def add_leads(connection: Connection, leads: list[RecoveryItem]) -> None:
    """One that is being followed is followed again. A refund's clue outranks its payment's, since it asks more."""
    by_rank = sorted(leads, key=lambda lead: bool(lead.clue.movement and lead.clue.movement.is_return))
    await RECOVERY_ITEMS.insert(
        connection,
        sorted({lead.id: lead for lead in by_rank}.values(), key=lambda lead: lead.id),
        """
        ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at, clue = CASE
            WHEN (excluded.clue #> '{movement,is_return}')::boolean AND NOT leads.is_stray THEN excluded.clue
            ELSE leads.clue
        END
        """,
    )


async def note_loss(connection: Connection) -> None:
    await connection.execute(
        "UPDATE recoveries SET has_lost = true, is_held = true WHERE lifted_at IS NULL AND NOT has_lost"
    )
