"""A payout run: every seller is owed money, and one in ten has just crossed the TDS threshold."""

from bench.rig import Rig, Timed, expect, load_sellers, progress_note
from ekbaar.app.services import Services
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.ledger.balances import trial_balance
from ekbaar.payouts.records import Run

_CATCH_UP_PAISE = 500_00

# Straight into the tables: only the run is measured. Nothing is sent, so nothing is ever decrypted.
_LOAD = f"""
    SET LOCAL ekbaar.actor = 'bench';
    CREATE TEMPORARY TABLE bench_sellers ON COMMIT DROP AS
    SELECT n, id, pan_key, 60000 + n * 7919 % 4000000 AS paise
    FROM (SELECT row_number() OVER (ORDER BY name) AS n, id, pan_key FROM sellers) AS numbered;

    INSERT INTO bank_accounts (
        id, seller_id, is_current, holder_name, encrypted_number, masked_number, number_hash, ifsc, status, takes_imps,
        verified_at, provider, payee_ids, drops, errors, created_at
    )
    SELECT 'bnk_' || md5(id), id, true, 'Seller ' || n, '', 'XXXXXX0000', md5(id), 'HDFC0000001', 'VERIFIED', true,
           now(), 'razorpay', '{{}}', 1, 0, now()
    FROM bench_sellers;

    -- This month's totals, and a day's sales that are not yet counted in them.
    INSERT INTO tax_totals
    SELECT CASE WHEN n % 10 = 0 THEN 49999900 ELSE paise END, 0, {_CATCH_UP_PAISE}, 0,
           date_trunc('month', ist_day(now())), id, pan_key
    FROM bench_sellers;
    INSERT INTO deductions (
        kind, cause_id, checkout_id, number, day, seller_id, pan_key, seller_state, gstin_suffix, is_waivable, is_late,
        tds_base_paise, tds_paise, tds_due_paise, tcs_base_paise, tcs_igst_paise
    )
    SELECT 'sale', 'pay_' || sale, 'chk_' || sale, 1, ist_day(now()), id, pan_key, '29', '1Z5', true, false,
           100000, 0, 0, 100000, 0
    FROM generate_series(1, 7) AS round, bench_sellers, md5(id || round) AS sale;

    WITH posted AS (
        INSERT INTO journals (key, kind, cause_id, occurred_at, posted_at, recorded_at, line_count)
        SELECT 'release:' || id, 'release', id, now(), now(), now(), 2 FROM bench_sellers RETURNING id, cause_id
    )
    INSERT INTO entries (journal_id, posted_at, line, account, amount_paise)
    SELECT posted.id, now(), line, family || cause_id, sign * paise
    FROM posted JOIN bench_sellers ON bench_sellers.id = cause_id,
         (VALUES (1, 'seller_held:', 1), (2, 'seller_payable:', -1)) AS lines (line, family, sign);
    WITH taken AS (DELETE FROM balance_changes RETURNING *)
    INSERT INTO balances SELECT account, sum(amount_paise) FROM taken GROUP BY account;
    SELECT advance_checkpoints((SELECT count(*)::int FROM bench_sellers));

    -- The heartbeat that a worker would have left. Without one, payouts are frozen.
    INSERT INTO heartbeat (consistent_at, database_oid)
    SELECT now(), oid FROM pg_database WHERE datname = current_database();
"""


async def job(rig: Rig, sellers: int) -> Timed[Run]:
    progress_note(f"Loading {sellers:,} sellers.")
    await load_sellers(rig, sellers)
    async with rig.database.transaction() as connection:
        await connection.execute(_LOAD)
    owed_paise = (await _credits(rig))["seller_payable"]

    timed = await rig.timed(_run)

    credits_paise, tds_paise = await _credits(rig), sellers // 10 * _CATCH_UP_PAISE
    expect("Payouts", timed.result.payouts, sellers)
    expect("TDS caught up", credits_paise["tds_payable"], tds_paise)
    expect("In transit", credits_paise["payout_in_transit"], owed_paise - tds_paise)
    expect("Still payable", credits_paise["seller_payable"], 0)
    return timed


async def _run(services: Services, progress: Progress) -> Run:
    progress("Truing up and planning", 0, None)
    return await services.runs.run_now(lambda run: progress("Booking", run.amount_paise, run.needed_paise))


async def _credits(rig: Rig) -> dict[str, int]:
    async with rig.database.snapshot() as connection:
        return {row.account: row.credit_paise for row in (await trial_balance(connection)).rows}
