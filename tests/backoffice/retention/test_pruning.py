import json
from datetime import timedelta

from ekbaar.backoffice.retention import pruning
from tests.backoffice.recon.conftest import Finance
from tests.market import BUYER, DAY

BOOKS = """
    journals entries seals trail checkouts seller_orders payments charges refunds refund_attempts reversals deductions
    payouts bank_accounts source_files source_file_parts batches settlement_lines bank_lines
""".split()  # noqa: SIM905


async def count(market, table):
    return (await market.sql(f"SELECT count(*) FROM {table}"))[0][0]


async def kept(market):
    keys = await market.sql("SELECT key FROM idempotency_keys")
    subjects = await market.sql("SELECT coalesce(subject_id, outcome) FROM inbox")
    return {key for (key,) in keys}, {subject.partition(":")[0] for (subject,) in subjects}


async def test_old_keys_and_webhooks_are_pruned_unless_a_case_or_a_refund_is_open(open_market, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 2)
    market = await open_market(only="razorpay", undelivered_after_days=365)
    plain, owed, disputed = [
        await market.finish(await market.pay(key=key)) for key in ("plain", "owed", "disputed")
    ]
    event = json.dumps(await market.razorpay_event(plain)).encode()
    await market.webhook("razorpay", event)
    await market.reload(await market.refund(plain, 1_00, key="refunded"))
    await market.control("disputes", reference=disputed["id"], status="open")
    await market.webhook("razorpay", b"not JSON")
    await market.control("refunds/mode", provider="razorpay", outcome="pending")
    await market.reload(await market.refund(owed, 1_00, key="pending"))
    await market.stack.services.previews.add("report.csv", b"never imported")
    await market.sql(
        "INSERT INTO inbox (id, week, channel, digest, ciphertext, received_at, outcome, tries, is_redacted)"
        " VALUES ('msg_0', current_date, 'razorpay', '', '', now(), 'waiting', 1, false)"
    )
    await market.sql("INSERT INTO inbox_queue (id, due_at) VALUES ('msg_0', now() + interval '1000 days')")
    keys, subjects = await kept(market)

    await market.skip(29 * DAY)
    assert (await kept(market), await count(market, "previews")) == ((keys, subjects), 0)
    # The slow refund has a case by now. With that closed for a while, the pending refund alone must keep its key.
    await market.sql(
        "UPDATE cases SET closed_at = now(), resolution = '' WHERE checkout_id = $1", owed["checkout_id"]
    )
    await market.sql(
        "UPDATE refunds SET due_at = $1 WHERE due_at IS NOT NULL", market.now() + timedelta(days=9)
    )
    await market.skip(2 * DAY)
    assert await kept(market) == ({"disputed", "pending"}, subjects)

    await market.control("refunds/settle", reference=owed["id"], outcome="success")
    await market.skip(99 * DAY)
    assert await kept(market) == ({"disputed"}, {disputed["checkout_id"], "not handled", "waiting"})

    # Its digest is pruned, so a duplicate is stored again. It is too old to be trusted.
    before = await market.balances(), await market.events(plain)
    await market.webhook("razorpay", event)
    await market.wait()
    assert await market.sql("SELECT FROM inbox WHERE outcome = 'too old: checked'")
    assert (await market.balances(), await market.events(plain)) == before


async def test_the_books_are_intact_after_eight_years_of_pruning(open_market):
    market = await open_market(only="cashfree", taxed=True, each_provider={"pull_settlements": False})
    finance = Finance(market)
    await finance.begin()
    first_day = finance.today
    await market.add_bank_account("silks")
    await market.reload(await market.refund(await market.delivered(), 10_00))
    await market.post("/erasures", {"phone": BUYER["phone"]})
    await market.skip(9 * DAY)
    await market.run_payouts()
    files = [await finance.download(owner) for owner in ("cashfree", "bank")]
    await market.skip(99 * DAY)
    assert [await count(market, table) for table in ("inbox", "idempotency_keys")] == [0, 0]

    for file in files:
        await finance.upload(file)
    assert (await finance.run()).matched >= 2
    assert await count(market, "receivables") == await count(market, "breaks") == 0

    async def books():
        rows = {table: set(await market.sql(f"SELECT t::text FROM {table} AS t")) for table in BOOKS}
        report = await market.get(f"/reports/seller-statement?seller=silks&from={first_day}&to={last_day}")
        return rows, report["rows"]

    last_day = finance.today
    rows, statement = await books()
    assert statement
    assert all(rows.values())
    await market.skip(9 * 366 * DAY)
    rows_now, statement_now = await books()
    assert [table for table in BOOKS if not rows[table] <= rows_now[table]] == []
    assert statement_now == statement
