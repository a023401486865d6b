"""A sale's rows in and out of the database."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ekbaar.cases import queue
from ekbaar.core.paging import Page
from ekbaar.db.pool import Connection
from ekbaar.db.rows import GIVEN, Table, write_together
from ekbaar.events.outbox import emit
from ekbaar.ledger.journals import post
from ekbaar.payments.change import Change, IdempotencyKey
from ekbaar.payments.records import (
    Charge,
    Checkout,
    Dispute,
    KeyUse,
    Payment,
    Refund,
    RefundTry,
    Reversal,
    SellerOrder,
)
from ekbaar.payments.sale import KEYS, R, Record, Sale, key_of
from ekbaar.providers.jobs import Queue
from ekbaar.tax.assessments import ASSESSMENTS, Assessment
from ekbaar.tax.rates import ALL_RATES, Rates, rates_from

_NAMES: dict[type[Record], str] = {
    Checkout: "checkouts",
    SellerOrder: "seller_orders",
    Payment: "payments",
    Charge: "charges",
    Refund: "refunds",
    RefundTry: "refund_tries",
    Dispute: "disputes",
    Reversal: "reversals",
    Assessment: ASSESSMENTS.name,
}
TABLES: dict[type[Record], Table[Any]] = {
    kind: Table(_NAMES[kind], kind, key=key) for kind, key in KEYS.items()
}
_KEY_USES = Table("idempotency_keys", KeyUse, key=("key", "application"))

# The checkouts that own any of some ids ($1), or that are for any of some orders ($2).
_OWNERS = """ARRAY(
    SELECT unnest($1::text[])
    UNION ALL SELECT checkout_id FROM seller_orders WHERE id = ANY($1)
    UNION ALL SELECT checkout_id FROM payments WHERE id = ANY($1)
    UNION ALL SELECT checkout_id FROM refunds WHERE id = ANY($1)
    UNION ALL SELECT checkout_id FROM disputes WHERE id = ANY($1)
    UNION ALL SELECT id FROM checkouts WHERE order_id = ANY($2::text[])
)"""
# In id order, so that two batches cannot each wait for the other.
_LOCK = f"SELECT id, order_id, true FROM checkouts WHERE id = ANY({_OWNERS}) ORDER BY id FOR NO KEY UPDATE"
_LOCK_OR_SKIP = f"""
    SELECT id, order_id, (SELECT true FROM checkouts WHERE id = wanted.id FOR NO KEY UPDATE SKIP LOCKED)
    FROM checkouts AS wanted WHERE id = ANY({_OWNERS})
"""
# They are put in order afterwards. Asked to, PostgreSQL may walk a table's whole primary key if it was once empty.
_PARTS = ", ".join(
    f"ARRAY(SELECT part FROM {table.name} AS part WHERE checkout_id = checkouts.id)"
    for kind, table in TABLES.items()
    if kind is not Checkout
)
_LOAD = f"SELECT json_build_array(ARRAY[checkouts], {_PARTS}) FROM checkouts WHERE id = ANY({{}})"
_LOAD_LOCKED = f"""
    SELECT ARRAY({_LOAD.format(GIVEN)}),
           to_json(ARRAY(SELECT used FROM idempotency_keys AS used WHERE key = ANY($2))), ({ALL_RATES})
"""
_KEY_USES_DECODER = msgspec.json.Decoder(list[KeyUse])
_DECODER = msgspec.json.Decoder(tuple[*(list[kind] for kind in KEYS)])  # type: ignore[misc,valid-type]


async def read(connection: Connection, ids: Collection[str]) -> list[Sale]:
    """One statement, so each sale is as it stood at one instant."""
    return _decoded(row[0] for row in await connection.fetch(_LOAD.format(_OWNERS), list(ids), []))


async def page(
    connection: Connection, kind: type[R], cursor: str | None, limit: int, **equal: object
) -> Page[tuple[Sale, R]]:
    """Records of one kind, newest first, each with its sale."""
    found = await TABLES[kind].page(connection, cursor, limit, where="true", **equal)
    sales = await read(connection, [record.id for record in found.items])
    by_id = {key_of(record): (sale, record) for sale in sales for record in sale.all(kind)}
    return Page([by_id[record.id] for record in found.items], found.next_cursor)


@dataclass(frozen=True, slots=True)
class Locked:
    sales: list[Sale]
    held_elsewhere: set[str]  # the orders of those that another transaction holds, if we were not to wait
    key_uses: list[KeyUse]
    rates: Rates


async def lock(
    connection: Connection,
    ids: Collection[str],
    order_ids: Collection[str],
    keys: Collection[IdempotencyKey],
    *,
    wait: bool,
) -> Locked:
    rows = await connection.fetch(_LOCK if wait else _LOCK_OR_SKIP, list(ids), list(order_ids))
    locked = [checkout_id for checkout_id, _, is_ours in rows if is_ours]
    # A statement of its own, so that it sees whatever was committed before we had the locks.
    ((sales, key_uses, rates),) = await connection.fetch(_LOAD_LOCKED, locked, [each.key for each in keys])
    return Locked(
        _decoded(sales),
        {order_id for _, order_id, is_ours in rows if not is_ours},
        _KEY_USES_DECODER.decode(key_uses),
        rates_from(rates),
    )


async def write(connection: Connection, changes: Sequence[Change], new_key_uses: Sequence[KeyUse]) -> None:
    latest: dict[type[Record], dict[object, Record]] = {kind: {} for kind in TABLES}
    overwritten = set[type[Record]]()
    for change in changes:
        for record in change.sale.changes_since(change.before):
            kind, key = type(record), key_of(record)
            if key not in latest[kind] and change.before.find(kind, key):
                overwritten.add(kind)
            latest[kind][key] = record
    # A plain insert is cheaper, and an append-only table refuses even the possibility of an update.
    writes = [
        table.writing(latest[kind].values(), overwrite=kind in overwritten) for kind, table in TABLES.items()
    ]
    await write_together(connection, [*writes, _KEY_USES.writing(new_key_uses, overwrite=False)])
    await post(connection, [journal for change in changes for journal in change.journals])
    await emit(connection, [event for change in changes for event in change.events])
    await queue.record(connection, [case for change in changes for case in change.cases])


def queue_of(kind: type[Record]) -> Queue:
    # With the checkout's lock too, or a change in progress would write the old `due_at` back.
    return Queue(
        _NAMES[kind], "(SELECT true FROM checkouts WHERE id = due.checkout_id FOR NO KEY UPDATE SKIP LOCKED)"
    )


def _decoded(sales: Iterable[str]) -> list[Sale]:
    return [Sale.stored(_DECODER.decode(each)) for each in sales]
