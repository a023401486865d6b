"""What the checkouts' own records say of settlement lines. The lines are at home, and the records are in the shards."""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from asyncpg import Record

from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import in_batches
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.payments.attempt_lookup import attempt_id_sql

_IS_CAPTURED = """
    (SELECT id FROM shard.payments WHERE provider = line.provider AND charge_id = line.reference) IS NOT NULL
"""

# An aggregator may use our reference as its order's id, and a report may name only the payment.
_ATTEMPT = attempt_id_sql(
    "line.provider", order_id="handle", reference="handle", charge_ids=["handle", "line.reference"]
)
_ATTEMPTS = f"""
    WITH named AS MATERIALIZED (
        SELECT place, provider, reference, {_ATTEMPT} AS found_id
        FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY AS line (provider, handle, reference, place)
    )
    SELECT place - 1, found_id, (SELECT checkout_id FROM shard.payments WHERE id = found_id), {_IS_CAPTURED}
    FROM named AS line WHERE found_id IS NOT NULL
"""

_BREAKS = """
    SELECT line_id, checkout_id, provider, reference, amount_paise FROM breaks WHERE checkout_id IS NOT NULL
"""
_FACTS = f"""
    SELECT * FROM (
        SELECT line_id,
            (SELECT true FROM shard.disputes WHERE checkout_id = line.checkout_id LIMIT 1) IS TRUE AS is_disputed,
            {_IS_CAPTURED} AS is_captured,
            (
                SELECT sum(amount_paise)::bigint FROM shard.refund_attempts
                WHERE checkout_id = line.checkout_id AND state = 'PENDING' AND sent_at IS NOT NULL
                  AND amount_paise = -line.amount_paise
            ) AS pending_paise,
            (
                SELECT true FROM shard.refunds
                WHERE checkout_id = line.checkout_id AND source = 'dispute' AND amount_paise = -line.amount_paise
                LIMIT 1
            ) IS TRUE AS pays_dispute
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bigint[])
            AS line (line_id, checkout_id, provider, reference, amount_paise)
        OFFSET 0
    ) AS facts WHERE is_disputed OR is_captured OR pending_paise IS NOT NULL OR pays_dispute
"""


class Attempt(NamedTuple):
    id: str
    checkout_id: str
    has_lines_charge: bool  # the line's own charge is among our captures


class BreakFacts(NamedTuple):
    line_id: int
    is_disputed: bool  # its checkout has a dispute
    is_captured: bool
    pending_paise: int | None  # of the refunds of its amount that are sent, and not yet paid
    pays_dispute: bool  # a refund of its amount has paid a dispute


async def with_attempts(
    connection: Connection, lines: str, *arguments: object
) -> AsyncGenerator[list[tuple[Record, Attempt]], None]:
    """In batches, those of the query's rows that name an attempt of ours by `provider`, `handle` and `reference`."""
    async for batch in in_batches(connection, lines, *arguments):
        columns = ([line[name] for line in batch] for name in ("provider", "handle", "reference"))
        found = {
            place: Attempt(*attempt) for place, *attempt in await fetch_all(connection, _ATTEMPTS, *columns)
        }
        yield [(batch[place], attempt) for place, attempt in found.items()]


async def facts_of_breaks(connection: Connection) -> Sequence[BreakFacts]:
    """For those of which any is true."""
    facts = []
    async for batch in in_batches(connection, _BREAKS):
        facts += [BreakFacts(*row) for row in await fetch_all(connection, _FACTS, *zip(*batch, strict=True))]
    return list({each.line_id: each for each in facts}.values())
