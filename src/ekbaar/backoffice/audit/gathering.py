"""Bringing one part's rows from every shard together with the books, so that an invariant is still one statement.

Each other shard's rows, and the effects that it has yet to drain, come from one snapshot of that shard. The rows go
into temporary tables and the effects into the books, while no drain runs. All of it is rolled back afterwards.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ekbaar.backoffice.audit.subjects import CAUSES, CHECKOUTS, Part, Subject
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.drain_locks import drains_paused
from ekbaar.infra.db.shards.queries import HOME, InShard, Shard, each_shard
from ekbaar.payments import pending_effects

_TABLES = (
    *("checkouts", "seller_orders", "payments", "refunds", "refund_attempts", "disputes", "reversals"),
    "approval_copies",
)
# Its tables are temporary views, of home's own rows and those that were copied.
_GATHERED = Shard(-1, "pg_temp")


def _select(conditions: dict[str, str]) -> str:
    copies = (
        f"(SELECT json_agg(copied)::text FROM shard.{table} AS copied WHERE {conditions.get(table, 'false')})"
        for table in _TABLES
    )
    return f"SELECT ARRAY(SELECT effects FROM shard.pending_effects ORDER BY position), {', '.join(copies)}"


_OF_CHECKOUTS = _select(
    {each: CHECKOUTS.in_part("id" if each == "checkouts" else "checkout_id") for each in _TABLES}
)
_OF_REFUNDS = _select({"refunds": "id = ANY($1)"})
_REFUNDS_PAID = (
    f"SELECT ARRAY(SELECT refund_id FROM payouts WHERE {CAUSES.in_part('id')} AND refund_id IS NOT NULL)"
)


@asynccontextmanager
async def gathered(
    connection: Connection, subject: Subject, part: Part
) -> AsyncIterator[InShard[Connection]]:
    """Call it in a transaction. In what it gives, `shard.payments` has the part's payments from every shard."""
    others = (await each_shard(connection))[1:] if subject in (CHECKOUTS, CAUSES) else []
    # What is booked outside a checkout concerns one only if it pays a refund.
    refund_ids = (
        await connection.fetchval(_REFUNDS_PAID, *part.arguments) if others and subject is CAUSES else None
    )
    if not others or refund_ids == []:
        yield InShard(HOME, connection)
        return
    query, arguments = (_OF_REFUNDS, (refund_ids,)) if refund_ids else (_OF_CHECKOUTS, part.arguments)
    async with drains_paused(connection):
        await connection.execute(
            "".join(f"CREATE TEMPORARY TABLE copied_{each} (LIKE {each});" for each in _TABLES)
        )
        for shard in others:
            ((pending, *copied),) = await shard.fetch(query, *arguments)
            await pending_effects.book(connection, pending)
            for table, rows in zip(_TABLES, copied, strict=True):
                if rows:
                    await connection.execute(
                        f"INSERT INTO copied_{table} SELECT * FROM json_populate_recordset(NULL::copied_{table}, $1)",
                        rows,
                    )
        await connection.execute("".join(map(_index_and_view, _TABLES)))
        yield InShard(_GATHERED, connection)


def _index_and_view(table: str) -> str:
    columns = {"checkouts": ["id"], "seller_orders": ["id", "checkout_id"], "refunds": ["id", "checkout_id"]}
    indexes = (f"CREATE INDEX ON copied_{table} ({each});" for each in columns.get(table, ["checkout_id"]))
    view = HOME.sql(f"CREATE TEMPORARY VIEW {table} AS TABLE shard.{table} UNION ALL TABLE copied_{table};")
    return "".join(indexes) + view
