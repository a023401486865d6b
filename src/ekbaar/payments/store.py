"""The SQL that loads and locks checkout aggregates. `saving.py` has the SQL that writes them.

An aggregate's version is the `xmin` of its row in `checkouts`: the transaction that last wrote that row. Whatever
changes any of a checkout's records must also write that row, even if it leaves each value as it was.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ekbaar.core.paging import Page
from ekbaar.infra.db.pool import Connection, Source
from ekbaar.infra.db.rows import Table
from ekbaar.infra.db.shards.queries import InShard, each_shard, merge_descending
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
    kind: Table(f"shard.{name}", kind, key=KEYS[kind]) for kind, name in _NAMES.items()
}

NO_RATES = Rates(())

# The kinds of record that have ids of ours.
WITH_IDS: tuple[type[Any], ...] = (Checkout, SellerOrder, Payment, Refund, Dispute)
# These come from a sale, so a checkout that is not paid has none.
_ONLY_IF_PAID = (Reversal, Deduction)

# The checkouts that own some records ($1 to $5, as in WITH_IDS), or that are for some orders ($6). The subqueries
# hide each array's length, which would make PostgreSQL plan each execution afresh.
_OWNERS = """ARRAY(
    SELECT unnest((SELECT $1::text[]))
    UNION ALL SELECT checkout_id FROM shard.seller_orders WHERE id = ANY((SELECT $2::text[])::text[])
    UNION ALL SELECT checkout_id FROM shard.payments WHERE id = ANY((SELECT $3::text[])::text[])
    UNION ALL SELECT checkout_id FROM shard.refunds WHERE id = ANY((SELECT $4::text[])::text[])
    UNION ALL SELECT checkout_id FROM shard.disputes WHERE id = ANY((SELECT $5::text[])::text[])
    UNION ALL SELECT id FROM shard.checkouts WHERE order_id = ANY((SELECT $6::text[])::text[])
)"""
# In id order, so that two batches cannot each wait for the other.
_LOCK = f"SELECT id FROM shard.checkouts WHERE id = ANY({_OWNERS}) ORDER BY id FOR NO KEY UPDATE"
# Rows are sorted in Python. With ORDER BY, PostgreSQL may walk a table's whole primary key if it was once empty.
_PARTS = ", ".join(
    f"(SELECT json_agg(part) FROM {table.name} AS part "
    f"WHERE checkout_id = ANY({'paid_ids' if kind in _ONLY_IF_PAID else 'ids'}))"
    for kind, table in TABLES.items()
    if kind is not Checkout
)
_LOADED = f"""
        (SELECT json_agg(used) FROM shard.idempotency_keys AS used WHERE key = ANY((SELECT $7::text[])::text[])),
        versions, checkouts, {_PARTS}
    FROM (
        SELECT json_agg(checkouts) AS checkouts, array_agg(xmin::text) AS versions, array_agg(id) AS ids,
            array_agg(id) FILTER (WHERE status = 'PAID') AS paid_ids
        FROM shard.checkouts WHERE id = ANY({_OWNERS})
    ) AS found
"""
_LOAD = f"SELECT NULL, {_LOADED}"
_LOAD_WITH_RATES = f"SELECT ({ALL_RATES}), {_LOADED}"
_KEY_USES_DECODER = msgspec.json.Decoder(list[KeyUse])
_DECODERS: list[msgspec.json.Decoder[Any]] = [msgspec.json.Decoder(list[kind]) for kind in TABLES]  # type: ignore[valid-type]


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


async def load(shard: InShard[Source], wanted: Wanted, rates: Rates | None = NO_RATES) -> Loaded:
    """It takes no lock. It is one statement, so all that it returns is one consistent snapshot.

    The tax rates are at home, so only in shard 0 can `rates` be None, to have them read too.
    """
    ((all_rates, key_uses, versions, *parts),) = await shard.fetch(
        _LOAD if rates else _LOAD_WITH_RATES, *wanted.owner_arguments(), [each.key for each in wanted.keys]
    )
    return Loaded(
        _parse_aggregates(versions or (), parts),
        _KEY_USES_DECODER.decode(key_uses or "[]"),
        rates or rates_from(all_rates),
    )


async def lock(shard: InShard[Connection], wanted: Wanted) -> list[str]:
    """Waits for the locks, and returns the checkouts' ids. A `load` that follows sees what was committed meanwhile."""
    return [each for (each,) in await shard.fetch(_LOCK, *wanted.owner_arguments())]


async def read(connection: Connection, ids: Collection[str]) -> list[CheckoutAggregate]:
    """Given the ids of records of any kind."""
    return await _read_everywhere(connection, Wanted([(kind, each) for kind in WITH_IDS for each in ids]))


async def page(
    connection: Connection, kind: type[R], cursor: str | None, limit: int, **equal: object
) -> Page[tuple[CheckoutAggregate, R]]:
    """Records of one kind, newest first, each with its aggregate."""
    pages = [
        await TABLES[kind].page(shard, cursor, limit, where="true", order_by=None, within=None, **equal)
        for shard in await each_shard(connection)
    ]
    ids, next_cursor = merge_descending(
        [([record.id for record in each.items], each.next_cursor) for each in pages], limit, str
    )
    return Page(await read_each(connection, kind, ids), next_cursor)


async def read_each(
    connection: Connection, kind: type[R], ids: Sequence[str]
) -> list[tuple[CheckoutAggregate, R]]:
    """In the same order, each with its aggregate."""
    aggregates = await _read_everywhere(connection, Wanted([(kind, each) for each in ids]))
    by_id = {key_of(record): (each, record) for each in aggregates for record in each.all(kind)}
    return [by_id[each] for each in ids]


async def _read_everywhere(connection: Connection, wanted: Wanted) -> list[CheckoutAggregate]:
    return [each for shard in await each_shard(connection) for each in (await load(shard, wanted)).aggregates]


def queue_of(kind: type[Record]) -> QueueTable:
    """A claim changes a record, so it takes the checkout's lock and gives it a new version."""
    return QueueTable(
        TABLES[kind].name,
        where="(SELECT true FROM shard.checkouts WHERE id = due.checkout_id FOR NO KEY UPDATE SKIP LOCKED)",
        also_run="UPDATE shard.checkouts SET due_at = due_at WHERE id = ANY(ARRAY(SELECT checkout_id FROM claimed))",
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
