"""The fields of a request's form that name an order, a seller or some other thing: finding it, and showing it."""

from collections.abc import Sequence

from ekbaar.app.console.approval_forms import Form
from ekbaar.app.console.context import Fields
from ekbaar.backoffice.approvals.subjects import Subject, describe
from ekbaar.backoffice.queries.payments import get_aggregate
from ekbaar.backoffice.queries.search import name_query
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise, rupees_from_paise
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.payments.records import Payment

_KINDS = {
    "payment_id": "payment",
    "refund_id": "refund",
    "dispute_id": "dispute",
    "seller_order_id": "line",
    "seller_id": "seller",
    "bank_account_id": "bank_account",
    "payout_id": "payout",
    "run_id": "run",
    "bank_file_id": "bank_file",
    "file_id": "file",
    "case_id": "case",
    "bank_line": "bank_line",
}
_PAYMENT_OF_ORDER = """
    SELECT id FROM shard.payments
    WHERE checkout_id = (SELECT id FROM shard.checkouts WHERE order_id = $1) AND status = 'SUCCEEDED'
"""
_SELLERS_NAMED = (
    "SELECT id, name FROM sellers WHERE to_tsvector('simple', name) @@ to_tsquery('simple', $1) LIMIT 5"
)


# Those of the latest batches that have not been received, and journals of amount $1 that no statement has shown.
_TO_MATCH = """
    SELECT id, format('Batch of %s, %s', initcap(provider), settled_on), coalesce(stated_paise, net_paise)
    FROM (SELECT * FROM batches ORDER BY number DESC LIMIT 60) AS latest
    WHERE received_paise = 0 AND NOT is_history AND $1::bigint > 0
    UNION ALL (
        SELECT cause_id, format('%s, %s', initcap(replace(kind, '_', ' ')), day), amount_paise FROM bank_items
        WHERE account = ANY($2) AND cleared_on IS NULL AND amount_paise = $1 LIMIT 20
    )
"""


async def match_choices(
    connection: Connection, line: Subject, bank_accounts: Sequence[str]
) -> list[tuple[str, str]]:
    """What a bank line could be, each with its label."""
    rows = await connection.fetch(_TO_MATCH, line.amount_paise, bank_accounts)
    return [(key, f"{what}, {format_paise(paise)}") for key, what, paise in rows]


async def chosen_subjects(connection: Connection, form: Form, given: Fields) -> dict[str, Subject]:
    """By field, for those that are filled in with the id of something."""
    ids = {
        each.name: given.text(each.name) or ""
        for each in form.fields
        if each.name in _KINDS and each.widget == "text"
    }
    found = {(each.kind, each.id): each for each in await describe(connection, ids.values())}
    return {name: found[key] for name, text in ids.items() if (key := (_KINDS[name], text)) in found}


async def complete(connection: Connection, form: Form, fields: Fields) -> None:
    """Put ids in place of names. A refund's blank amount is filled in, and the form must then be sent again."""
    names = {each.name for each in form.fields}
    if chosen := fields.text("chosen_to"):
        fields["to"] = chosen
    if "seller_id" in names and (typed := fields.text("seller_id")):
        fields["seller_id"] = await _seller_id(connection, typed)
    if "payment_id" in names and (typed := fields.text("payment_id")):
        found = await fetch_all(connection, _PAYMENT_OF_ORDER, typed)
        fields["payment_id"] = payment_id = found[0]["id"] if found else typed
        if "payment_id" not in await chosen_subjects(connection, form, fields):
            raise Invalid("payment_id", "is not that of a paid order")
        if not (fields.text("amount_paise") or fields.text("several")):
            if fields.text("borne_by") == "marketplace":
                raise Invalid("amount_paise", "is required for goodwill")
            aggregate, line = await get_aggregate(connection, payment_id), fields.text("seller_order_id")
            left_paise = aggregate.refundable_paise(aggregate.get(Payment, payment_id))
            paise = min(left_paise, aggregate.undisputed_by_order().get(line or "", left_paise))
            fields["amount_paise"] = str(rupees_from_paise(paise))
            raise Invalid(
                "amount_paise", "is now filled in with all that is left. Check it, and press Refund again"
            )


async def _seller_id(connection: Connection, typed: str) -> str:
    if await connection.fetchval("SELECT true FROM sellers WHERE id = $1", typed):
        return typed
    alike = await connection.fetch(_SELLERS_NAMED, name_query(typed))
    named = [row["id"] for row in alike if row["name"].casefold() == typed.casefold()]
    if len(named) == 1 and len(alike) == 1:
        return str(named[0])
    choices = ", ".join(f"{row['name']} ({row['id']})" for row in alike)
    raise Invalid(
        "seller_id", f"could be {choices}. Give its id" if alike else f"there is none called {typed}"
    )
