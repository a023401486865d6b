"""The SQL that locks, loads and saves checkout aggregates."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import KEYS_PARAM, Table, write_together
from ekbaar.payments.aggregate import KEYS, CheckoutAggregate, R, Record, key_of
from ekbaar.payments.change import CheckoutChange, IdempotencyKey
from ekbaar.payments.records import (
    Charge,
    Checkout,
    Dispute,
    KeyUse,
    Payment,
    Refund,
    RefundAttempt,
    Reversal,
    SellerOrder,
)
from ekbaar.providers.jobs import QueueTable
from ekbaar.tax.deductions import DEDUCTIONS, Deduction
from ekbaar.tax.rates import ALL_RATES, Rates, rates_from

_NAMES: dict[type[Record], str] = {
    Checkout: "checkouts",
    SellerOrder: "seller_orders",
    Payment: "payments",
    Charge: "charges",
    Refund: "refunds",
    RefundAttempt: "refund_tries",
    Dispute: "disputes",
    Reversal: "reversals",
    Deduction: DEDUCTIONS.name,
}
TABLES: dict[type[Record], Table[Any]] = {
    kind: Table(_NAMES[kind], kind, key=key) for kind, key in KEYS.items()
}
_KEY_USES = Table("idempotency_keys", KeyUse, key=("key", "application"))

# The kinds of record that have ids of ours.
WITH_IDS: tuple[type[Any], ...] = (Checkout, SellerOrder, Payment, Refund, Dispute)

# The checkouts that own some records ($1 to $5, as in WITH_IDS), or that are for some orders ($6).
_OWNERS = """ARRAY(
    SELECT unnest($1::text[])
    UNION ALL SELECT checkout_id FROM seller_orders WHERE id = ANY($2::text[])
    UNION ALL SELECT checkout_id FROM payments WHERE id = ANY($3::text[])
    UNION ALL SELECT checkout_id FROM refunds WHERE id = ANY($4::text[])
    UNION ALL SELECT checkout_id FROM disputes WHERE id = ANY($5::text[])
    UNION ALL SELECT id FROM checkouts WHERE order_id = ANY($6::text[])
)"""
# In id order, so that two batches cannot each wait for the other.
_LOCK = f"SELECT id, order_id, true FROM checkouts WHERE id = ANY({_OWNERS}) ORDER BY id FOR NO KEY UPDATE"
_LOCK_OR_SKIP = f"""
    SELECT id, order_id, (SELECT true FROM checkouts WHERE id = wanted.id FOR NO KEY UPDATE SKIP LOCKED)
    FROM checkouts AS wanted WHERE id = ANY({_OWNERS})
"""
# Rows are sorted in Python. With ORDER BY, PostgreSQL may walk a table's whole primary key if it was once empty.
_PARTS = ", ".join(
    f"(SELECT json_agg(part) FROM {table.name} AS part WHERE {'id' if kind is Checkout else 'checkout_id'} = ANY(ids))"
    for kind, table in TABLES.items()
)
_LOAD = f"SELECT {_PARTS} FROM (SELECT {_OWNERS} AS ids OFFSET 0) AS wanted"
_LOAD_LOCKED = f"""
    SELECT ({ALL_RATES}), to_json(ARRAY(SELECT used FROM idempotency_keys AS used WHERE key = ANY($2))), {_PARTS}
    FROM (SELECT {KEYS_PARAM} AS ids OFFSET 0) AS wanted
"""
_KEY_USES_DECODER = msgspec.json.Decoder(list[KeyUse])
_DECODERS: list[msgspec.json.Decoder[Any]] = [msgspec.json.Decoder(list[kind]) for kind in TABLES]  # type: ignore[valid-type]


async def read(connection: Connection, ids: Collection[str]) -> list[CheckoutAggregate]:
    """Given the ids of records of any kind. It is one statement, so each aggregate is a consistent snapshot."""
    (parts,) = await connection.fetch(_LOAD, *[list(ids)] * len(WITH_IDS), [])
    return _parse_aggregates(parts)


async def page(
    connection: Connection, kind: type[R], cursor: str | None, limit: int, **equal: object
) -> Page[tuple[CheckoutAggregate, R]]:
    """Records of one kind, newest first, each with its aggregate."""
    found = await TABLES[kind].page(connection, cursor, limit, where="true", order_by=None, **equal)
    aggregates = await read(connection, [record.id for record in found.items])
    by_id = {
        key_of(record): (aggregate, record) for aggregate in aggregates for record in aggregate.all(kind)
    }
    return Page([by_id[record.id] for record in found.items], found.next_cursor)


@dataclass(frozen=True, slots=True)
class Locked:
    aggregates: list[CheckoutAggregate]
    locked_elsewhere: set[str]  # order ids of the checkouts that were skipped, if we were not to wait
    key_uses: list[KeyUse]
    rates: Rates


async def lock(
    connection: Connection,
    records: Collection[tuple[type[Record], str]],
    order_ids: Collection[str],
    keys: Collection[IdempotencyKey],
    *,
    wait: bool,
) -> Locked:
    ids = [[record_id for its_kind, record_id in records if its_kind is kind] for kind in WITH_IDS]
    rows = await connection.fetch(_LOCK if wait else _LOCK_OR_SKIP, *ids, list(order_ids))
    locked = [checkout_id for checkout_id, _, is_locked in rows if is_locked]
    # A statement of its own, so that it sees whatever was committed before we had the locks.
    ((rates, key_uses, *parts),) = await connection.fetch(_LOAD_LOCKED, locked, [each.key for each in keys])
    return Locked(
        _parse_aggregates(parts),
        {order_id for _, order_id, is_locked in rows if not is_locked},
        _KEY_USES_DECODER.decode(key_uses),
        rates_from(rates),
    )


async def write(
    connection: Connection, changes: Sequence[CheckoutChange], new_key_uses: Sequence[KeyUse]
) -> None:
    """Save the records that changed. Triggers on these tables do more in the same statement.

    `tally_begun` and `tally_ended` on `payments` append to `attempt_changes`, for the success-rate rollups.
    `in_totals` on `assessments` appends to `tax_changes`. The primary key of `idempotency_keys` fails the loser of a
    race for one key, and the batcher runs it again.
    """
    latest: dict[type[Record], dict[object, Record]] = {kind: {} for kind in TABLES}
    overwritten = set[type[Record]]()
    for change in changes:
        for record in change.aggregate.changes_since(change.before):
            kind, key = type(record), key_of(record)
            if key not in latest[kind] and change.before.find(kind, key):
                overwritten.add(kind)
            latest[kind][key] = record
    # A plain insert is cheaper, and an append-only table refuses even the possibility of an update.
    writes = [
        table.as_write(latest[kind].values(), overwrite=kind in overwritten) for kind, table in TABLES.items()
    ]
    await write_together(connection, [*writes, _KEY_USES.as_write(new_key_uses, overwrite=False)])


def queue_of(kind: type[Record]) -> QueueTable:
    # With the checkout's lock too, or a change in progress would write the old `due_at` back.
    return QueueTable(
        _NAMES[kind], "(SELECT true FROM checkouts WHERE id = due.checkout_id FOR NO KEY UPDATE SKIP LOCKED)"
    )


def _parse_aggregates(parts: Iterable[str | None]) -> list[CheckoutAggregate]:
    """Given a JSON array of each kind's rows, in the order of `TABLES`."""
    checkouts, *others = (
        decoder.decode(rows or "[]") for decoder, rows in zip(_DECODERS, parts, strict=True)
    )
    aggregates = {checkout.id: CheckoutAggregate.of([checkout]) for checkout in checkouts}
    for records in others:
        for record in sorted(records, key=key_of):
            aggregates[record.checkout_id].put(record)
    return list(aggregates.values())
