"""The rows of a recovery: the freeze, its searches, and the items that they find."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct, field

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table
from ekbaar.providers.interface.gateway import ListedTransaction
from ekbaar.providers.interface.payouts import PayoutUpdate


class RecoveryCaseType(StrEnum):
    FROZEN = "money_frozen"
    """Payouts and refunds are frozen, since the database may have lost some of its past.

    Run `ekbaar recovery status`, which says what the freeze waits for.
    """
    RESTORED = "database_restored"
    """The database was restored, and lost what happened after a certain time.

    Payments, refunds and payouts are found again. Make any deliveries, holds, pauses and changes to sellers and
    bank accounts again before the freeze is lifted. See docs/disaster-recovery.md.
    """
    ORPHANED_PAYMENT = "payment_forgotten"
    """An aggregator took a payment for an order whose checkout the database has lost. It is not refunded.

    Have the shop open the checkout again, with the same `order_id` and total. The payment then pays it.
    """
    ORPHANED_PAYOUT = "payout_forgotten"
    """The database has lost a payout, and Ekbaar cannot tell whom it paid.

    Find it on the provider's dashboard, and book it with an `adopt_payout` approval. The freeze cannot be
    lifted until then.
    """

    LOST_ERASURE = "erasure_forgotten"
    """The database has lost the erasure of a buyer, whose details are back.

    Find the buyer's request in your own records, and erase them again.
    """
    SEARCH_INCOMPLETE = "search_incomplete"
    """An aggregator could not list all that happened in the time that was lost.

    Compare that time on its dashboard with the console.
    """


class Recovery(Struct, frozen=True, kw_only=True):
    id: str
    cause: str
    consistent_at: datetime  # the database has all that was sent before this
    began_at: datetime
    is_held: bool = False  # only two operators can lift it, which the trigger `lift_approved` enforces
    is_searching: bool = True
    has_lost: bool = False  # something was found that the database lacked
    lifted_at: datetime | None = None
    # Until then, each refund is looked up at its aggregator before it is sent.
    check_before_send_until: datetime | None = None
    last_at_bank: str | None = None  # the last bank file uploaded, as the operators who lifted it found


class Search(Struct, frozen=True, kw_only=True):
    id: str  # its channel
    since: datetime
    until: datetime
    payouts: int  # how many ids of the provider's series the database had issued
    cursor: str | None = None
    errors: int = 0
    error: str | None = None
    due_at: datetime | None  # None once it has finished


class Evidence(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A transaction at a gateway, or else a payout's id. An orphaned payout also has the provider's update."""

    transaction: ListedTransaction | None = field(name="movement", default=None)
    reference: str | None = None
    payout: PayoutUpdate | None = None


class RecoveryItem(Struct, frozen=True, kw_only=True):
    """It is deleted once the books have it."""

    id: str
    channel: str
    evidence: Evidence
    is_orphan: bool = False
    is_excused: bool = False  # two operators have lifted a freeze in spite of it
    order_id: str | None = None
    amount_paise: int | None = None
    errors: int = 0
    error: str | None = None
    due_at: datetime | None


RECOVERIES = Table("recoveries", Recovery)
SEARCHES = Table("searches", Search)
RECOVERY_ITEMS = Table("recovery_items", RecoveryItem)


def item_id(channel: str, key: str | None) -> str:
    return f"{channel} {key}"


def new_item(channel: str, key: str | None, evidence: Evidence, due_at: datetime | None) -> RecoveryItem:
    return RecoveryItem(id=item_id(channel, key), channel=channel, evidence=evidence, due_at=due_at)


async def add_items(connection: Connection, items: list[RecoveryItem]) -> None:
    """One that exists becomes due again. A refund's evidence replaces its payment's, since it causes a fuller check."""
    refunds_last = sorted(items, key=_is_return)
    await RECOVERY_ITEMS.insert(
        connection,
        sorted({item.id: item for item in refunds_last}.values(), key=lambda item: item.id),
        """
        ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at, evidence = CASE
            WHEN (excluded.evidence #> '{movement,is_return}')::boolean AND NOT recovery_items.is_orphan
                THEN excluded.evidence
            ELSE recovery_items.evidence
        END
        """,
    )


async def record_loss(connection: Connection) -> None:
    """The current freeze then needs two operators to lift it."""
    await connection.execute(
        "UPDATE recoveries SET has_lost = true, is_held = true WHERE lifted_at IS NULL AND NOT has_lost"
    )


def _is_return(item: RecoveryItem) -> bool:
    return bool(item.evidence.transaction and item.evidence.transaction.is_return)
