"""The SQL that loads, locks and saves checkout aggregates.

An aggregate's version is the `xmin` of its row in `checkouts`: the transaction that last wrote that row. Whatever
changes any of a checkout's records must also write that row, even if it leaves each value as it was.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import msgspec

from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import Table, as_json
from ekbaar.payments.aggregate import KEYS, CheckoutAggregate, R, Record, key_of
from ekbaar.payments.change import IdempotencyKey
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

# A table comes after those that it refers to, for a database that writes them one by one, as Citus does.
_NAMES: dict[type[Record], str] = {
    Checkout: "checkouts",
    SellerOrder: "seller_orders",
    Payment: "payments",
    Charge: "charges",
    Dispute: "disputes",
    Refund: "refunds",
    RefundAttempt: "refund_attempts",
    Deduction: DEDUCTIONS.name,
    Reversal: "reversals",
}
TABLES: dict[type[Record], Table[Any]] = {
    kind: Table(name, kind, key=KEYS[kind]) for kind, name in _NAMES.items()
}
_WRITTEN: dict[type[Record], Table[Any]] = {
    **TABLES,
    KeyUse: Table("idempotency_keys", KeyUse, key=("key", "application")),
}

# The kinds of record that have ids of ours.
WITH_IDS: tuple[type[Any], ...] = (Checkout, SellerOrder, Payment, Refund, Dispute)
# These come from a sale, so a checkout that is not paid has none.
_ONLY_IF_PAID = (Reversal, Deduction)

# The checkouts that own some records ($1 to $5, as in WITH_IDS), or that are for some orders ($6). The subqueries
# hide each array's length, which would make PostgreSQL plan each execution afresh.
_OWNERS = """ARRAY(
    SELECT unnest((SELECT $1::text[]))
    UNION ALL SELECT checkout_id FROM seller_orders WHERE id = ANY((SELECT $2::text[])::text[])
    UNION ALL SELECT checkout_id FROM payments WHERE id = ANY((SELECT $3::text[])::text[])
    UNION ALL SELECT checkout_id FROM refunds WHERE id = ANY((SELECT $4::text[])::text[])
    UNION ALL SELECT checkout_id FROM disputes WHERE id = ANY((SELECT $5::text[])::text[])
    UNION ALL SELECT id FROM checkouts WHERE order_id = ANY((SELECT $6::text[])::text[])
)"""
# In id order, so that two batches cannot each wait for the other.
_LOCK = f"SELECT id FROM checkouts WHERE id = ANY({_OWNERS}) ORDER BY id FOR NO KEY UPDATE"
# Rows are sorted in Python. With ORDER BY, PostgreSQL may walk a table's whole primary key if it was once empty.
_PARTS = ", ".join(
    f"(SELECT json_agg(part) FROM {table.name} AS part "
    f"WHERE checkout_id = ANY({'paid_ids' if kind in _ONLY_IF_PAID else 'ids'}))"
    for kind, table in TABLES.items()
    if kind is not Checkout
)
_LOAD = f"""
    SELECT ({ALL_RATES}),
        (SELECT json_agg(used) FROM idempotency_keys AS used WHERE key = ANY((SELECT $7::text[])::text[])),
        versions, checkouts, {_PARTS}
    FROM (
        SELECT json_agg(checkouts) AS checkouts, array_agg(xmin::text) AS versions, array_agg(id) AS ids,
            array_agg(id) FILTER (WHERE status = 'PAID') AS paid_ids
        FROM checkouts WHERE id = ANY({_OWNERS})
    ) AS found
"""
_KEY_USES_DECODER = msgspec.json.Decoder(list[KeyUse])
_DECODERS: list[msgspec.json.Decoder[Any]] = [msgspec.json.Decoder(list[kind]) for kind in TABLES]  # type: ignore[valid-type]

# Finds the checkouts that are not to be written: those that have another version than was read ($1), those that are
# locked, and new ones ($2) whose order has a checkout already. It locks the rest, and gives a new version to those
# whose own row has no change to write ($3).
_CHECK_VERSIONS = f"""
    opened AS (
        {TABLES[Checkout].insert_sql("$2")}
        -- ON CONFLICT alone would wait for any transaction that is changing the order's checkout.
        WHERE (SELECT true FROM checkouts WHERE order_id = given.order_id) IS NULL
        ON CONFLICT (order_id) DO NOTHING RETURNING id
    ),
    stale AS MATERIALIZED (
        SELECT id FROM json_each_text($1) AS seen (id, version) WHERE CASE
            WHEN version IS NULL THEN id NOT IN (TABLE opened)
            ELSE NOT EXISTS (
                SELECT FROM checkouts WHERE id = seen.id AND xmin::text = seen.version FOR NO KEY UPDATE SKIP LOCKED
            )
        END
    ),
    touched AS (
        UPDATE checkouts SET due_at = due_at WHERE id = ANY((SELECT $3::text[])::text[]) AND id NOT IN (TABLE stale)
    )
"""


@dataclass(frozen=True, slots=True)
class Wanted:
    records: Collection[tuple[type[Record], str]]
    order_ids: Collection[str] = ()
    keys: Collection[IdempotencyKey] = ()

    def owner_arguments(self) -> list[list[str]]:
        ids = [[record_id for its_kind, record_id in self.records if its_kind is kind] for kind in WITH_IDS]
        return [*ids, list(self.order_ids)]


@dataclass(frozen=True, slots=True)
class Loaded:
    aggregates: list[CheckoutAggregate]
    key_uses: list[KeyUse]
    rates: Rates


async def load(source: Connection | Database, wanted: Wanted) -> Loaded:
    """It takes no lock. It is one statement, so all that it returns is one consistent snapshot."""
    ((rates, key_uses, versions, *parts),) = await source.fetch(
        _LOAD, *wanted.owner_arguments(), [each.key for each in wanted.keys]
    )
    return Loaded(
        _parse_aggregates(versions or (), parts),
        _KEY_USES_DECODER.decode(key_uses or "[]"),
        rates_from(rates),
    )


async def lock(connection: Connection, wanted: Wanted) -> None:
    """Waits for the locks. A `load` that follows sees whatever was committed meanwhile."""
    await connection.execute(_LOCK, *wanted.owner_arguments())


async def read(connection: Connection, ids: Collection[str]) -> list[CheckoutAggregate]:
    """Given the ids of records of any kind."""
    return (await load(connection, Wanted([(kind, each) for kind in WITH_IDS for each in ids]))).aggregates


async def page(
    connection: Connection, kind: type[R], cursor: str | None, limit: int, **equal: object
) -> Page[tuple[CheckoutAggregate, R]]:
    """Records of one kind, newest first, each with its aggregate."""
    found = await TABLES[kind].page(connection, cursor, limit, where="true", order_by=None, **equal)
    return Page(await read_each(connection, kind, [record.id for record in found.items]), found.next_cursor)


async def read_each(
    connection: Connection, kind: type[R], ids: Sequence[str]
) -> list[tuple[CheckoutAggregate, R]]:
    """In the same order, each with its aggregate."""
    aggregates = (await load(connection, Wanted([(kind, each) for each in ids]))).aggregates
    by_id = {key_of(record): (each, record) for each in aggregates for record in each.all(kind)}
    return [by_id[each] for each in ids]


class Update(NamedTuple):
    """What is to be saved of one checkout."""

    before: CheckoutAggregate  # as it was read, or empty if it is new
    after: CheckoutAggregate
    records: list[Record]  # those that differ
    key_uses: list[KeyUse]


async def write(connection: Connection, updates: Sequence[Update]) -> set[str]:
    """Save each checkout that is unchanged since it was read, in one statement, and set `after.version`.

    Returns the ids of the others, of which nothing is written. It waits for no checkout's lock.

    Triggers do more in the same statement: those on `payments` feed the success-rate rollups, and those on
    `deductions` feed the sellers' tax totals. The primary key of `idempotency_keys` fails the loser of a race for
    one key.
    """
    if not updates:
        return set()
    opened: list[Checkout] = []
    touched: list[str] = []
    rows: dict[type[Record], list[Record]] = {kind: [] for kind in _WRITTEN}
    overwritten = set[type[Record]]()
    for before, after, records, key_uses in updates:
        if before.version is None:
            opened.append(after.checkout)
        elif after.checkout is before.checkout:
            touched.append(after.checkout.id)
        for record in records:
            kind = type(record)
            if before.find(kind, key_of(record)):
                overwritten.add(kind)
            elif kind is Checkout:
                continue
            rows[kind].append(record)
        rows[KeyUse] += key_uses
    opened.sort(key=lambda checkout: checkout.order_id)  # so that two batches cannot each wait for the other
    kinds = tuple(kind for kind in rows if rows[kind])
    ((version, stale),) = await connection.fetch(
        _write_statement(kinds, frozenset(overwritten)),
        as_json({each.after.checkout.id: each.before.version for each in updates}),
        as_json(opened),
        touched,
        *(as_json(rows[kind]) for kind in kinds),
    )
    for each in updates:
        if each.after.checkout.id not in stale:
            each.after.version = version
    return set(stale)


@cache
def _write_statement(kinds: tuple[type[Record], ...], overwritten: frozenset[type[Record]]) -> str:
    parts = [_CHECK_VERSIONS]
    for number, kind in enumerate(kinds, start=4):
        table, owner = _WRITTEN[kind], "id" if kind is Checkout else "checkout_id"
        insert = f"{table.insert_sql(f'${number}')} WHERE {owner} NOT IN (TABLE stale)"
        # A plain insert is cheaper, and an append-only table refuses even the possibility of an update.
        parts.append(f"w{number} AS ({insert} {table.overwrite_sql if kind in overwritten else ''})")
    return f"WITH {', '.join(parts)} SELECT pg_current_xact_id()::xid::text, ARRAY(TABLE stale)"


def queue_of(kind: type[Record]) -> QueueTable:
    """A claim changes a record, so it takes the checkout's lock and gives it a new version."""
    return QueueTable(
        _NAMES[kind],
        where="(SELECT true FROM checkouts WHERE id = due.checkout_id FOR NO KEY UPDATE SKIP LOCKED)",
        also_run="UPDATE checkouts SET due_at = due_at WHERE id = ANY(ARRAY(SELECT checkout_id FROM claimed))",
    )


def _parse_aggregates(versions: Iterable[str], parts: Iterable[str | None]) -> list[CheckoutAggregate]:
    """Given a JSON array of each kind's rows, in the order of `TABLES`."""
    checkouts, *others = (
        decoder.decode(rows) if rows else () for decoder, rows in zip(_DECODERS, parts, strict=True)
    )
    aggregates = {
        checkout.id: CheckoutAggregate.of([checkout], version)
        for checkout, version in zip(checkouts, versions, strict=True)
    }
    for records in others:
        for record in sorted(records, key=key_of):
            aggregates[record.checkout_id].put(record)
    return list(aggregates.values())
