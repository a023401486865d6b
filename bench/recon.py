"""A day's settlement: Razorpay's report in no useful order, and the bank's credit for it.

One line in 25 is a refund, and a few are differences. The next two days' sales wait unsettled beside them.
"""

from datetime import timedelta
from functools import partial
from pathlib import Path

from bench.rig import Rig, Timed, expect, progress_note
from ekbaar.app.services import Services
from ekbaar.backoffice.recon.importing.service import Upload
from ekbaar.backoffice.recon.runs import ReconRun
from ekbaar.core.clock import day_of
from ekbaar.core.money import rupees_from_paise
from ekbaar.core.runtime import Runtime, first_id_at
from ekbaar.infra.jobs.definitions import Progress
from ekbaar.ledger.balances import read_balances

_UNKNOWN_LINES = 10
_UTR = "AXISCN0000000001"
_AT_ONCE = 100_000

# Only the rows that reconciliation reads. A real sale also has orders, fees, tax postings and events.
_LOAD = """
    WITH sales AS (
        INSERT INTO day_lines
        SELECT n, n % 25 = 0, 14900 + n::bigint * 7919 % 300000, left(md5(n::text), 14), $3 || lpad(n::text, 8, '0')
        FROM generate_series($1::int, $2::int) AS n RETURNING *
    ), known AS (
        SELECT *, 'chk' || our_id AS checkout_id, now() - interval '2 days' AS at FROM sales WHERE n > $4
    ), checkouts AS (
        INSERT INTO checkouts (
            id, order_id, fingerprint, status, amount_paise, buyer_id, pay_token,
            created_at, expires_at, paid_at
        )
        SELECT checkout_id, n, '', 'PAID', paise, '', '', at, at, at FROM known WHERE NOT is_refund
    ), payments AS (
        INSERT INTO payments (
            id, checkout_id, attempt_id, method, provider, status, amount_paise, provider_order_id, order_state,
            charge_id, wants_full_check, errors, history, created_at
        )
        SELECT 'pmt' || our_id, checkout_id, 'pmt' || our_id, 'upi_intent', 'razorpay', 'SUCCEEDED', paise,
               'order_' || their_id, 'open', 'pay_' || their_id, false, 0, '{}', at
        FROM known WHERE NOT is_refund
    ), posted AS (
        INSERT INTO journals (
            key, kind, cause_id, checkout_id, reference, occurred_at, posted_at, recorded_at, line_count
        )
        SELECT kind || ':' || ours || our_id, kind, ours || our_id, checkout_id, theirs || their_id, at, at, at, 2
        FROM known JOIN (
            VALUES (false, 'capture', 'pmt', 'pay_'), (true, 'refund_done', 'ref', 'rfnd_')
        ) AS kinds (is_refund, kind, ours, theirs) USING (is_refund)
        ORDER BY n RETURNING id, checkout_id
    )
    INSERT INTO entries (journal_id, posted_at, line, account, amount_paise)
    SELECT id, at, line, account, sign * CASE WHEN is_refund THEN -paise ELSE paise END
    FROM posted JOIN known USING (checkout_id),
         (VALUES (1, 'provider_receivable:razorpay', 1), (2, 'platform_revenue', -1)) AS lines (line, account, sign)
    ORDER BY id
"""

_LATER_SALES = """
    INSERT INTO receivables (journal_id, amount_paise, day, provider, kind, reference, checkout_id, cause_id)
    SELECT -journal_id * 2 - later, amount_paise, ist_day(now()), provider, kind, reference || later,
           checkout_id, cause_id
    FROM receivables, generate_series(0, 1) AS later
"""

_PRICED = """(
    SELECT *, CASE WHEN is_refund THEN -paise ELSE paise - fee - gst END AS net
    FROM day_lines, LATERAL (SELECT CASE WHEN is_refund THEN 0 ELSE (paise * 200 + 5000) / 10000 END AS fee) AS fees,
         LATERAL (SELECT (fee * 1800 + 5000) / 10000 AS gst) AS taxes
) AS priced"""

_REPORT = f"""
    SELECT CASE WHEN is_refund THEN 'refund' ELSE 'payment' END AS transaction_entity,
           CASE WHEN is_refund THEN 'rfnd_' ELSE 'pay_' END || their_id AS entity_id,
           round(paise / 100.0, 2) AS amount, 'INR' AS currency, round(fee / 100.0, 2) AS "fee (exclusive tax)",
           round(gst / 100.0, 2) AS tax, round(greatest(-net, 0) / 100.0, 2) AS debit,
           round(greatest(net, 0) / 100.0, 2) AS credit, 'upi' AS payment_method,
           NULL AS card_type, NULL AS issuer_name, at AS entity_created_at, at AS payment_captured_at,
           NULL AS payment_notes, NULL AS refund_notes, NULL AS arn, NULL AS entity_description,
           'order_' || their_id AS order_id, 'pmt' || our_id AS order_receipt, NULL AS order_notes, NULL AS dispute_id,
           NULL AS dispute_created_at, NULL AS dispute_reason, 'setl_00000000000001' AS settlement_id,
           to_char(ist_day(now()), 'DD/MM/YYYY 00:00:00') AS settled_at, '{_UTR}' AS settlement_utr,
           'Razorpay' AS settled_by
    FROM {_PRICED},
         to_char(ist_day(now()) - 2 + n % 86400 * interval '1 second', 'DD/MM/YYYY HH24:MI:SS') AS at
    ORDER BY md5(their_id)
"""


async def job(rig: Rig, lines: int) -> Timed[ReconRun]:
    progress_note(f"Loading a day of {lines:,} lines.")
    report, statement, now = rig.folder / "report.csv", rig.folder / "statement.csv", Runtime().now()
    id_prefix = first_id_at("", now - timedelta(days=2))[:-8]
    async with rig.database.transaction() as connection:
        await connection.execute(
            "CREATE TEMPORARY TABLE day_lines (n int, is_refund bool, paise bigint, their_id text, our_id text) "
            "ON COMMIT DROP; SET LOCAL work_mem = '256MB'"
        )
        for first in range(1, lines + 1, _AT_ONCE):
            await connection.execute(
                _LOAD, first, min(first + _AT_ONCE - 1, lines), id_prefix, _UNKNOWN_LINES
            )
        await connection.execute(_LATER_SALES)
        await connection.copy_from_query(_REPORT, output=report, format="csv", header=True)
        net_paise = await connection.fetchval(f"SELECT sum(net)::bigint FROM {_PRICED}")
    rupees = rupees_from_paise(net_paise)
    statement.write_text(
        "Date,Narration,Debit,Credit,Balance\n"
        f"{day_of(now)},NEFT/{_UTR}/RAZORPAY PAYMENTS PVT LTD/AXIS BANK/,,{rupees},{rupees}\n"
    )

    timed = await rig.timed(partial(_import_and_reconcile, [report, statement]))

    async with rig.database.connection() as connection:
        balances = await read_balances(connection, ["bank:main", "provider_receivable:razorpay"])
    expect("Matched lines, the bank's among them", timed.result.matched, lines - _UNKNOWN_LINES + 1)
    expect("Cases", timed.result.open_cases, _UNKNOWN_LINES)
    expect("The bank, and the receivable", [each.balance_paise for each in balances], [net_paise, 0])
    return timed


async def _import_and_reconcile(files: list[Path], services: Services, progress: Progress) -> ReconRun:
    for file in files:
        await services.imports.import_file(Upload(file, file.name, "bench"), progress)
    return await services.recon.run_now(progress)
