import asyncpg
import pytest

from ekbaar.audit.run import PROOFS
from tests.market import order


async def trade(market):
    payment = await market.paid(order("silks", 100_00))
    await market.fresh(await market.refund(payment, 10_00))
    await market.finish(payment, again=True)


async def test_the_audit_names_each_kind_of_damage(market):
    await trade(market)
    damages = {
        "UPDATE entries SET amount_paise = 10001 WHERE amount_paise = 10000": "which sum to 1",
        "DELETE FROM entries": "has 0 of 2 lines",
        "DELETE FROM journals WHERE kind = 'fees'": "journal #",
        "INSERT INTO balance_changes (account, amount_paise) VALUES ('commission', 1)": "is cached as",
        "DELETE FROM journals WHERE kind = 'capture'": "should have 1 such journals, and has 0",
        "DELETE FROM journals WHERE kind = 'surplus'": "should have 1 such journals, and has 0",
        "DELETE FROM journals WHERE kind = 'refund_asked'": "should have 1 such journals, and has 0",
        "DELETE FROM journals WHERE kind = 'refund_done'": "should have 1 such journals, and has 0",
        "DELETE FROM payments WHERE status = 'SUCCEEDED'": "should have 0 such journals, and has 1",
        "DELETE FROM refunds": "should have 0 such journals, and has 1",
        "UPDATE refund_tries SET amount_paise = 1": "in buyer_payable, not",
        "UPDATE seller_orders SET seller_id = 'wool'": "in seller_held:wool, not",
        "DELETE FROM events": "said so 0 times",
        """
        DROP INDEX one_success_per_checkout;
        UPDATE payments SET status = 'SUCCEEDED', surplus_reason = NULL
        """: "with 2 successful payments",
    }
    async with market.database.connection() as connection:
        for damage, named in damages.items():
            await connection.execute(f"BEGIN; SET LOCAL session_replication_role = replica; {damage}")
            faults = [row[0] for proof in PROOFS for row in await connection.fetch(proof.faults)]
            await connection.execute("ROLLBACK")
            assert any(named in fault for fault in faults), (damage, faults)


async def test_the_database_holds_pay_ins_rules_a_second_time(market):
    await trade(market)
    for statement in [
        "UPDATE payments SET status = 'SUCCEEDED', surplus_reason = NULL WHERE status = 'SURPLUS'",
        "UPDATE payments SET status = 'FAILED', charge_id = NULL WHERE status = 'SUCCEEDED'",
        "UPDATE payments SET amount_paise = 1",
        "UPDATE payments SET history = '[]'",
        """
        INSERT INTO refunds (
            id, checkout_id, payment_id, provider, status, amount_paise, origin, source, errors, created_at
        )
        SELECT 'x', checkout_id, id, provider, 'PENDING', 9001, 'shop', 'sale', 0, now()
        FROM payments WHERE status = 'SUCCEEDED'
        """,
        "INSERT INTO reversals SELECT checkout_id, 9, id, 'x', 9001, 0, 0, 0 FROM seller_orders",
        "INSERT INTO reversals SELECT checkout_id, 9, id, 'x', 0, 0, 0, 8101 FROM seller_orders",
        "INSERT INTO events (id, type, checkout_id, created_at, data) "
        "SELECT 'x', 'payment.succeeded', id, now(), '{}' FROM checkouts",
    ]:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await market.sql(statement)
