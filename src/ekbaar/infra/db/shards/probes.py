"""Trying to break each rule that a shard's triggers hold, in a transaction that is rolled back.

On Citus a trigger can be in the catalogue and never fire, so only a refusal proves it.
"""

import asyncpg

from ekbaar.infra.db.pool import Connection, rolled_back
from ekbaar.infra.db.shards.queries import InShard

# A paid checkout of ₹1, whose one line is delivered, and whose refund is left to the aggregator.
_SAMPLE = (
    """INSERT INTO shard.checkouts (id, order_id, fingerprint, status, amount_paise, buyer_id, pay_token, created_at,
        expires_at, paid_at) VALUES ('probe', ' probe', '', 'PAID', 100, '', '', now(), now(), now())""",
    """INSERT INTO shard.seller_orders (id, checkout_id, kind, amount_paise, discount_paise, taxable_paise,
        exempt_paise, commission_paise, delivered_at, release_at, is_overdue, released_paise, releases)
        VALUES ('probe', 'probe', 'goods', 100, 0, 0, 0, 0, now(), now(), false, 0, 0)""",
    """INSERT INTO shard.payments (id, checkout_id, attempt_id, method, provider, status, amount_paise, order_state,
        charge_id, wants_full_check, errors, history, created_at)
        VALUES ('probe', 'probe', 'probe', 'card', 'probe', 'SUCCEEDED', 100, '', 'probe', false, 0, '{}', now())""",
    """INSERT INTO shard.refunds (id, checkout_id, payment_id, provider, status, amount_paise, origin, source, errors,
        created_at, is_left_to_aggregator)
        VALUES ('probe', 'probe', 'probe', 'probe', 'PENDING', 1, 'shop', 'sale', 0, now(), true)""",
)
_REFUND = """
    INSERT INTO shard.refunds (id, checkout_id, payment_id, provider, status, amount_paise, origin, source, errors,
        created_at) VALUES ('probe 2', 'probe', 'probe', 'probe', 'PENDING', {}, '{}', 'sale', 0, now())
"""
_CHANGE_LINE = "UPDATE shard.seller_orders SET {} WHERE id = 'probe'"

# By trigger and table: a statement that it must refuse.
PROBES = {
    ("allowed_moves", "payments"): "UPDATE shard.payments SET amount_paise = 99 WHERE id = 'probe'",
    ("approved", "refunds"): _REFUND.format(1, "operator"),
    ("within_capture", "refunds"): _REFUND.format(100, "shop"),
    ("within_store_credit", "refunds"): "UPDATE shard.refunds SET store_credit_paise = 1 WHERE id = 'probe'",
    ("ours_to_send", "refund_attempts"): """
        INSERT INTO shard.refund_attempts (reference, checkout_id, refund_id, number, provider, charge_id, state,
            amount_paise, body, journals, changed_at)
        VALUES ('probe', 'probe', 'probe', 1, 'probe', 'probe', 'PENDING', 1, '', 0, now())
    """,
    (
        "within_the_sale",
        "reversals",
    ): "INSERT INTO shard.reversals VALUES ('probe', 1, 'probe', 'probe', 101, 0, 0, 0)",
    ("delivered_once", "seller_orders"): _CHANGE_LINE.format("delivered_at = '2000-01-01'"),
    ("early_release_approved", "seller_orders"): _CHANGE_LINE.format("release_at = '2000-01-01'"),
    ("waiver_approved", "seller_orders"): _CHANGE_LINE.format("is_settlement_waived = true"),
    ("new_seller_exists", "seller_orders"): _CHANGE_LINE.format("seller_id = ' probe'"),
    ("seller_exists", "seller_orders"): """
        INSERT INTO shard.seller_orders (id, checkout_id, kind, seller_id, amount_paise, discount_paise, taxable_paise,
            exempt_paise, commission_paise, is_overdue, released_paise, releases)
        VALUES ('probe 2', 'probe', 'goods', ' probe', 0, 0, 0, 0, 0, false, 0, 0)
    """,
    **{
        ("append_only", table): f"DELETE FROM shard.{table} WHERE checkout_id = 'probe'"
        for table in ("reversals", "deductions", "approval_copies")
    },
}
# The service's role is refused a DELETE before any trigger is reached.
_REFUSALS = (asyncpg.IntegrityConstraintViolationError, asyncpg.InsufficientPrivilegeError)


async def find_silent_guards(shard: InShard[Connection]) -> list[str]:
    """Those that let their statement through. Call it in a transaction."""
    silent = []
    async with rolled_back(shard.source):
        for statement in _SAMPLE:
            await shard.execute(statement)
        for (trigger, table), statement in PROBES.items():
            await shard.execute("SAVEPOINT probe")
            try:
                await shard.execute(statement)
                silent.append(f"trigger {trigger} on {table}")
            except _REFUSALS:
                pass
            await shard.execute("ROLLBACK TO probe")
    return silent
