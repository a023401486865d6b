"""The orders, sellers, cases and other things that a request concerns."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import asdict

from ekbaar.backoffice.approvals import requests
from ekbaar.backoffice.approvals.requests import AnyAction
from ekbaar.backoffice.queries.listing import fetch_records, fetch_records_from_shards
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_by_id
from ekbaar.payments import store
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.records import Dispute, Payment, Refund, SellerOrder
from ekbaar.payments.requests import fingerprint


class Subject(Struct, frozen=True):
    id: str
    kind: str
    name: str  # as a person knows it
    amount_paise: int | None
    status: str | None


_ORDER = "'Order ' || (SELECT order_id FROM shard.checkouts WHERE id = checkout_id)"
_SELLER = "(SELECT name FROM sellers WHERE id = seller_id)"
_IN_SHARDS = f"""
    SELECT id, 'payment' AS kind, {_ORDER} AS name, amount_paise, status FROM shard.payments WHERE id = ANY($1)
    UNION ALL SELECT id, 'refund', {_ORDER}, amount_paise, status FROM shard.refunds WHERE id = ANY($1)
    UNION ALL SELECT id, 'dispute', {_ORDER}, amount_paise, status FROM shard.disputes WHERE id = ANY($1)
"""
_LINES = (
    f"SELECT id, {_ORDER}, seller_id, description, amount_paise FROM shard.seller_orders WHERE id = ANY($1)"
)
_AT_HOME = f"""
    SELECT id, 'seller' AS kind, name, NULL::bigint AS amount_paise, NULL AS status FROM sellers WHERE id = ANY($1)
    UNION ALL SELECT id, 'bank_account', concat_ws(', ', {_SELLER}, masked_number || ' at ' || ifsc), NULL, status
        FROM bank_accounts WHERE id = ANY($1)
    UNION ALL SELECT id, 'payout', 'To ' || coalesce({_SELLER}, 'a buyer'), amount_paise, status
        FROM payouts WHERE id = ANY($1)
    UNION ALL SELECT id, 'run', 'Of ' || ist_day(started_at), amount_paise, status FROM payout_runs WHERE id = ANY($1)
    UNION ALL SELECT id, 'bank_file', coalesce(name, id), amount_paise, status FROM bank_files WHERE id = ANY($1)
    UNION ALL SELECT id, 'file', name, NULL, NULL FROM source_files WHERE id = ANY($1)
    UNION ALL SELECT id, 'case', summary, amount_paise, CASE WHEN closed_at IS NULL THEN 'OPEN' ELSE 'CLOSED' END
        FROM cases WHERE id = ANY($1)
    UNION ALL SELECT 'bln_' || id, 'bank_line', day || ', ' || narration, amount_paise, NULL FROM bank_lines
        WHERE id = ANY(ARRAY(SELECT substring(each FROM '^bln_([0-9]{{1,18}})$')::bigint FROM unnest($1) AS each))
"""


def subject_ids(action: AnyAction) -> set[str]:
    """A UTR, a tax and an adjustment's lines count too, so that two requests for the same thing see each other."""
    return set(_named_by(action))


def _named_by(action: AnyAction) -> Iterator[str]:
    for name, value in asdict(action).items():
        if value and isinstance(value, str) and (name.endswith("_id") or name in ("bank_line", "to", "utr")):
            yield value.upper() if name == "utr" else value
    match action:
        case requests.Adjustment():
            owned = (line.account.partition("seller_payable:")[2] for line in action.lines)
            yield from filter(None, owned)
            yield fingerprint(
                sorted((line.account, line.debit_paise, line.credit_paise) for line in action.lines)
            )
        case requests.TaxDeposit() | requests.InputCredit():
            yield action.account
        case requests.NewTaxRate():
            yield action.name


async def add_subjects(connection: Connection, approval_id: str, ids: Collection[str]) -> None:
    """A bank account's request is its seller's too."""
    await connection.execute(
        """
        INSERT INTO approval_subjects SELECT unnest($2::text[]), $1
        UNION SELECT seller_id, $1 FROM bank_accounts WHERE id = ANY($2) AND seller_id IS NOT NULL
        ON CONFLICT DO NOTHING
        """,
        approval_id,
        list(ids),
    )


async def subjects_of(connection: Connection, approval_id: str) -> list[str]:
    rows = await connection.fetch(
        "SELECT subject_id FROM approval_subjects WHERE approval_id = $1", approval_id
    )
    return [row[0] for row in rows]


async def describe(connection: Connection, ids: Collection[str]) -> list[Subject]:
    subjects = await fetch_records_from_shards(connection, Subject, _IN_SHARDS, list(ids))
    for line_id, order, seller_id, description, paise in await fetch_by_id(connection, _LINES, ids):
        seller = await connection.fetchval("SELECT name FROM sellers WHERE id = $1", seller_id)
        subjects.append(
            Subject(line_id, "line", ", ".join(filter(None, (order, seller, description))), paise, None)
        )
    return subjects + await fetch_records(connection, Subject, _AT_HOME, list(ids))


def ids_in(aggregate: CheckoutAggregate) -> list[str]:
    """A request on any of them concerns the whole order."""
    return [key for kind in (Payment, Refund, Dispute, SellerOrder) for key in aggregate.keys(kind)]


async def with_whole_orders(connection: Connection, ids: Collection[str]) -> set[str]:
    return {
        *ids,
        *(each for aggregate in await store.read(connection, list(ids)) for each in ids_in(aggregate)),
    }
