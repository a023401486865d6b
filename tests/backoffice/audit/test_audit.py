import asyncpg
import pytest

from ekbaar.backoffice.audit import payouts, recon, tax
from ekbaar.backoffice.audit.tasks import INVARIANTS
from ekbaar.devkit.stack.client import Client
from tests.backoffice.audit.faults import find_faults
from tests.market import DAY, order


async def pay_refund_and_pay_again(market):
    payment = await market.paid(order("silks", 100_00))
    await market.reload(await market.refund(payment, 10_00))
    await market.finish(payment, again=True)


async def assert_each_is_found(market, damages, invariants):
    async with market.database.connection() as connection:
        for damage, named in damages.items():
            await connection.execute(f"BEGIN; SET LOCAL session_replication_role = replica; {damage}")
            faults = await find_faults(connection, invariants)
            await connection.execute("ROLLBACK")
            assert any(named in fault for fault in faults), (damage, faults)


@pytest.mark.one_shard
async def test_the_audit_names_each_kind_of_damage(market):
    await pay_refund_and_pay_again(market)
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
        "UPDATE refund_attempts SET amount_paise = 1": "in buyer_payable, not",
        "UPDATE seller_orders SET seller_id = 'wool'": "in seller_held:wool, not",
        "DELETE FROM events": "said so 0 times",
        "DELETE FROM journal_keys WHERE key ^@ 'fees'": "could be booked again",
        "UPDATE journal_keys SET key = 'another' WHERE key ^@ 'fees'": "could be booked again",
        """
        DROP INDEX one_success_per_checkout;
        UPDATE payments SET status = 'SUCCEEDED', surplus_reason = NULL
        """: "with 2 successful payments",
    }
    await assert_each_is_found(market, damages, INVARIANTS)


async def test_each_invariant_of_tax_and_payouts_can_fail(open_market):
    market = await open_market(taxed=True, return_window_days=0)
    await market.start_in_may()
    await market.add_bank_account("silks")
    await market.refund(await market.earn("silks", 1000_00), 100_00)
    await market.earn("wool", 6_00_000_00)
    await market.approved("payout", seller_id="silks", amount_paise=1_00)
    await market.run_payouts()
    await market.earn("wool", 100_00)  # which no true-up has counted
    sale, refund = (f"seller_id = 'silks' AND kind = '{kind}'" for kind in ("sale", "refund"))
    damages = {
        f"UPDATE deductions SET tds_base_paise = 118000 WHERE {sale}": "has 100 for 118000 at 10 bps",
        f"UPDATE deductions SET tds_rate_id = 3 WHERE {sale}": "has 100 for 100000 at 10 bps",
        f"UPDATE deductions SET tds_rate_id = NULL WHERE {sale}": "has 100 for 100000 at 0 bps",
        f"UPDATE deductions SET tds_paise = -101 WHERE {refund}": "is left with -1 of tds",
        # No invariant depends on the view, which could be replaced unnoticed.
        f"""
        UPDATE deductions SET tds_base_paise = 119000 WHERE {sale};
        DROP VIEW tax_postings
        """: "has 100 for 119000 at 10 bps",
        "UPDATE reversals SET refunded_paise = 100000": "is left with 90 of tds",
        "DELETE FROM journals WHERE kind = 'tax_true_up'": "has 0 in tds_payable, not -60000",
        "DELETE FROM tax_totals": "does not equal its postings",
        "UPDATE tax_totals SET pan_key = 'another' WHERE seller_id = 'wool'": "does not equal its postings",
        "UPDATE tax_totals SET due_paise = waivable_paise, waivable_paise = due_paise": "does not equal its postings",
        "DELETE FROM tax_totals; UPDATE counted_deductions SET checksum = 0": "does not equal its postings",
        "DELETE FROM tax_totals; DELETE FROM counted_deductions": "counts 0 times in its tax totals",
        "DELETE FROM uncounted_deductions": "counts 0 times in its tax totals",
        """
        WITH hidden AS (DELETE FROM uncounted_deductions RETURNING ids)
        INSERT INTO counted_deductions (ids, checksum) SELECT ids, 0 FROM hidden
        """: "counts 0 times in its tax totals",
        """
        INSERT INTO uncounted_deductions SELECT DISTINCT lower(ids), 1, ids FROM counted_deductions
        """: "counts 2 times in its tax totals",
        "UPDATE payouts SET status = 'RETURNED'": "in seller_payable:silks, not 0",
        "DELETE FROM journals WHERE kind = 'payout_fee'": "has 0 in gst_input, not 36",
        "UPDATE bank_accounts SET hold_until = 'infinity'": "went to ban_",
        "UPDATE bank_accounts SET seller_id = 'wool'": "went to ban_",
        "UPDATE seller_orders SET hold_reason = 'A return'": "released",
        "UPDATE refunds SET payout_id = 'x'": "does not agree with payout",
        "DELETE FROM approvals": "has no such approval",
    }
    await assert_each_is_found(market, damages, [*tax.INVARIANTS, *payouts.INVARIANTS])


async def test_each_invariant_of_reconciliation_can_fail(market):
    await market.paid()
    await market.skip(7 * DAY)
    await market.paid()
    await Client(market.session, market.addresses).import_statement()
    await market.stack.services.recon.run_now()
    damages = {
        "DELETE FROM receivables": "what is unsettled comes to 0",
        "DELETE FROM settlement_lines": "has totals that its lines do not",
        "DELETE FROM bank_lines": "on its statements, and they have 0",
    }
    await assert_each_is_found(market, damages, recon.INVARIANTS)


@pytest.mark.one_shard
async def test_the_database_enforces_the_payment_rules_too(market):
    await pay_refund_and_pay_again(market)
    for statement in [
        "UPDATE payments SET status = 'SUCCEEDED', surplus_reason = NULL WHERE status = 'SURPLUS'",
        "UPDATE payments SET status = 'FAILED', charge_id = NULL WHERE status = 'SUCCEEDED'",
        "UPDATE payments SET amount_paise = 1",
        "UPDATE payments SET history = '{}'",
        """
        INSERT INTO refunds (
            id, checkout_id, payment_id, provider, status, amount_paise, origin, source, errors, created_at
        )
        SELECT 'x', checkout_id, id, provider, 'PENDING', 9001, 'shop', 'sale', 0, now()
        FROM payments WHERE status = 'SUCCEEDED'
        """,
        "INSERT INTO deductions (checkout_id, number, day, is_waivable, is_late, kind, cause_id) "
        "SELECT checkout_id, number, day, false, false, kind, cause_id FROM deductions",
        "INSERT INTO reversals SELECT checkout_id, 9, id, 'x', 9001, 0, 0, 0 FROM seller_orders",
        "INSERT INTO reversals SELECT checkout_id, 9, id, 'x', 0, 0, 0, 8101 FROM seller_orders",
        "INSERT INTO events (id, type, checkout_id, created_at, key, body) "
        "SELECT 'x', 'payment.succeeded', id, now(), id, '{}' FROM checkouts",
    ]:
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await market.sql(statement)
