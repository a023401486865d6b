"""The SQL that saves checkouts, each only if it is still at the version that was read. `store.py` says what that is."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table, as_json
from ekbaar.infra.db.shards.queries import InShard
from ekbaar.payments.aggregate import CheckoutAggregate, Record, key_of
from ekbaar.payments.records import Checkout, KeyUse
from ekbaar.payments.store import TABLES

_WRITTEN: dict[type[Record], Table[Any]] = {
    **TABLES,
    KeyUse: Table("shard.idempotency_keys", KeyUse, key=("key", "application")),
}

# `changed` has the checkouts that are locked, or have another version than was read ($1). The rest are locked by it,
# and those whose own row has no change to write ($2) are given a new version. `taken` has the new orders ($3) that have
# a checkout already: ON CONFLICT alone would wait for any transaction that is changing it.
_CHECK_VERSIONS = """
    changed AS MATERIALIZED (
        SELECT id FROM json_each_text($1) AS seen (id, version) WHERE NOT EXISTS (
            SELECT FROM shard.checkouts WHERE id = seen.id AND xmin::text = seen.version FOR NO KEY UPDATE SKIP LOCKED
        )
    ), touched AS (
        UPDATE shard.checkouts SET due_at = due_at
        WHERE id = ANY((SELECT $2::text[])::text[]) AND id NOT IN (TABLE changed)
    ), taken AS MATERIALIZED (
        SELECT order_id FROM shard.checkouts WHERE order_id = ANY((SELECT $3::text[])::text[])
    )
"""
_VERSION = "pg_current_xact_id()::xid::text"
_UNLESS_TAKEN = "ON CONFLICT (order_id) DO NOTHING RETURNING id"


class Update(NamedTuple):
    """What is to be saved of one checkout."""

    before: CheckoutAggregate  # as it was read, or empty if it is new
    after: CheckoutAggregate
    records: list[Record]  # those that differ
    key_uses: list[KeyUse]


class _Rows(NamedTuple):
    check_arguments: tuple[str, list[str], list[str]]
    opened: list[Checkout]
    others: dict[type[Record], list[Any]]  # a table comes after those that it refers to
    overwritten: frozenset[type[Record]]


async def write(shard: InShard[Connection], updates: Sequence[Update]) -> set[str]:
    """Save each checkout that is unchanged since it was read, and set `after.version`.

    Returns the ids of the others, of which nothing is written. It waits for no checkout's lock. It is one statement,
    except on a Citus worker node, where it needs a transaction.

    Triggers do more: those on `payments` feed the success-rate rollups, and those on home's `deductions` feed the
    sellers' tax totals. The primary key of `idempotency_keys` fails the loser of a race for one key.
    """
    if not updates:
        return set()
    version, stale = await (_write_by_table if shard.shard.is_distributed else _write_at_once)(
        shard, _rows_of(updates)
    )
    for each in updates:
        if each.after.checkout.id not in stale:
            each.after.version = version
    return stale


def _rows_of(updates: Sequence[Update]) -> _Rows:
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
    versions = {each.after.checkout.id: each.before.version for each in updates if each.before.version}
    return _Rows(
        (as_json(versions), touched, [each.order_id for each in opened]),
        opened,
        {kind: its_rows for kind, its_rows in rows.items() if its_rows},
        frozenset(overwritten),
    )


async def _write_at_once(shard: InShard[Connection], rows: _Rows) -> tuple[str, set[str]]:
    ((version, stale),) = await shard.fetch(
        _one_statement(tuple(rows.others), rows.overwritten),
        *rows.check_arguments,
        [each.id for each in rows.opened],
        *map(as_json, (rows.opened, *rows.others.values())),
    )
    return version, set(stale)


@cache
def _one_statement(kinds: tuple[type[Record], ...], overwritten: frozenset[type[Record]]) -> str:
    parts = [
        _CHECK_VERSIONS,
        f"opened AS ({TABLES[Checkout].insert_sql('$5')} WHERE order_id NOT IN (TABLE taken) {_UNLESS_TAKEN})",
        """stale AS MATERIALIZED (
            TABLE changed UNION ALL SELECT id FROM unnest((SELECT $4::text[])) AS id WHERE id NOT IN (TABLE opened)
        )""",
    ]
    for number, kind in enumerate(kinds, start=6):
        insert = f"{_WRITTEN[kind].insert_sql(f'${number}')} WHERE {_owner_column(kind)} NOT IN (TABLE stale)"
        parts.append(f"w{number} AS ({insert} {_on_conflict(kind, overwritten)})")
    return f"WITH {', '.join(parts)} SELECT {_VERSION}, ARRAY(TABLE stale)"


async def _write_by_table(shard: InShard[Connection], rows: _Rows) -> tuple[str, set[str]]:
    """Citus sends whatever an INSERT reads from a WITH query to every node, and then commits on them all."""
    ((version, changed, taken),) = await shard.fetch(
        f"WITH {_CHECK_VERSIONS} SELECT {_VERSION}, ARRAY(TABLE changed), ARRAY(TABLE taken)",
        *rows.check_arguments,
    )
    stale = {*changed, *(each.id for each in rows.opened)}
    if new := [each for each in rows.opened if each.order_id not in taken]:
        opened = await shard.fetch(f"{TABLES[Checkout].insert_sql('$1')} {_UNLESS_TAKEN}", as_json(new))
        stale -= {each for (each,) in opened}
    for kind, its_rows in rows.others.items():
        current = [each for each in its_rows if getattr(each, _owner_column(kind)) not in stale]
        await _WRITTEN[kind].insert(shard, current, _on_conflict(kind, rows.overwritten))
    return version, stale


def _owner_column(kind: type[Record]) -> str:
    return "id" if kind is Checkout else "checkout_id"


def _on_conflict(kind: type[Record], overwritten: frozenset[type[Record]]) -> str:
    """A plain insert is cheaper, and an append-only table refuses even the possibility of an update."""
    return _WRITTEN[kind].overwrite_sql if kind in overwritten else ""
