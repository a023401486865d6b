import re
from datetime import timedelta

import pytest

from ekbaar.backoffice.queries import listing, payments
from ekbaar.backoffice.queries.cover import read_cover
from ekbaar.backoffice.rollups import totals
from ekbaar.core.clock import day_of
from ekbaar.ledger.balances import BALANCE_CACHE, trial_balance
from ekbaar.ledger.statements import Period, statement_page
from tests.market import BUYER, DAY, order
from tests.operators import Tab


async def test_search_finds_every_kind_of_reference_and_keeps_a_phone_out_of_urls(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    payment = await market.paid(buyer=BUYER | {"phone": "+91 98765-43210"})
    refund, checkout = (
        await market.reload(await market.refund(payment, 10_00)),
        await market.checkout_of(payment),
    )
    await market.paid(), await market.paid()
    for page, references in {
        f"/payments/{payment['id']}": [
            *(payment[name] for name in ("id", "utr", "provider_payment_id", "provider_order_id")),
            "098765 43210",
        ],
        f"/payments/{checkout['id']}": [
            checkout["id"],
            checkout["order_id"],
            checkout["seller_orders"][0]["id"],
        ],
        f"/refunds/{refund['id']}": [refund["id"], refund["provider_refund_id"]],
        "/sellers/silks": ["silks", " mysuru sil "],
    }.items():
        for reference in references:
            assert (await tab.search(reference)).url == f"/console{page}", reference

    boss = await Tab(market).sign_in_as("boss", "finance")
    links = (await boss.get(f"/payments/{payment['id']}")).links
    webhook = await boss.get(next(link for link in links if "/webhooks/" in link))
    assert payment["provider_payment_id"] in webhook.text
    assert not re.search(r"43210|@", webhook.text)

    several = await tab.search(BUYER["phone"])
    assert sum("/payments/pmt_" in link for link in several.links) == 2
    assert BUYER["phone"] not in several.url
    for odd in ("'; --", "a:* & !(", "\\", "%", "bln_99999999999999999999", "नमस्ते"):
        assert "Nothing has that reference" in (await tab.search(odd)).text
    for bad in (
        "/payments?until=0001-01-01",
        "/payments?status=x",
        "/recon/bank?cursor=x",
        "/sellers?name=%00",
    ):
        assert (await tab.get(bad)).status == 400
    for absent in ("/journals/x", "/ledger/nothing", "/payments/pmt_1", "/ask/nothing", "/nothing"):
        assert (await tab.get(absent)).status == 404


async def test_a_failed_debit_gives_the_banks_deadline_and_then_what_it_owes(open_market):
    market = await open_market(only="razorpay")
    year, tab = await market.start_in_may(), await Tab(market).sign_in_as("helper", "support")
    payment = await market.finish(await market.pay(), "returned")
    page = await tab.search(payment["utr"])
    assert f"must return it by 7 May {year}. After that, it owes you ₹100.00 for each day" in page.text
    assert f"Give your bank the reference {payment['utr']}." in page.text
    await market.skip(5 * DAY)
    assert "Compensation so far ₹0.00" in (await tab.get(page.url)).text
    await market.skip(3 * DAY)
    assert "Compensation so far ₹300.00" in (await tab.get(page.url)).text

    by_bank = await market.finish(await market.pay(method="netbanking"), "failure")
    assert "₹100.00 for each day" not in (await tab.get(f"/payments/{by_bank['id']}")).text


async def test_totals_agree_with_the_rows_before_and_after_compaction(open_market):
    market = await open_market(taxed=True)
    await market.start_in_may()
    services, start = market.stack.services, market.now() - timedelta(hours=1)
    await market.pay()
    await market.skip(1800)
    await market.refund(await market.paid(order("silks", 500_00), order("wool", 200_00)), 700_00)
    await market.finish(await market.finish(await market.pay(method="upi_qr"), "failure"))
    await market.finish(await market.pay(method="upi_qr"), "failure")
    await market.pay()
    ((paid, failed),) = await market.sql(
        "SELECT count(charge_id), count(*) FILTER (WHERE status = 'FAILED') FROM payments"
    )
    starts = [totals.start_of_slot(market.now() - timedelta(minutes=age)) for age in (15, 60)]

    async with market.database.connection() as connection:
        await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        # An uncommitted change, which no worker can compact, and which flips the sign of a balance.
        await connection.execute("INSERT INTO balance_changes VALUES ('seller_held:silks', 99900)")
        by_family = await connection.fetch(
            f"""
            SELECT split_part(account, ':', 1), sum(greatest(paise, 0)), sum(greatest(-paise, 0))
            FROM (SELECT account, sum(amount_paise) AS paise FROM {BALANCE_CACHE} AS cache GROUP BY 1) AS accounts
            GROUP BY 1
            """
        )
        rows = (await trial_balance(connection)).rows
        assert {(row.account, row.debit_paise, row.credit_paise) for row in rows} == set(
            map(tuple, by_family)
        )
        await connection.execute("ROLLBACK")

        await market.wait()
        attempts = await totals.attempts_since(connection, start, timedelta(days=1))
        assert (sum(each.paid for each in attempts), sum(each.failed for each in attempts)) == (paid, failed)
        assert (paid, failed) == (2, 1)
        assert await totals.pending_since(connection, starts) == dict.fromkeys(starts, 1)
        (flow,) = await totals.daily_cash_flows(connection, [day_of(market.now())])
        assert (flow.paise["in"], flow.paise["out"]) == (800_00, 700_00)
        cover = await read_cover(connection, services.settings)
    rows = (await market.get("/reports/cover"))["rows"]
    assert next(paise for section, *_, paise in rows if section == "Cover") == cover.surplus_paise


@pytest.mark.one_shard
async def test_paging_misses_nothing_when_a_filter_must_look_further_back(market, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_ROWS", 2)
    monkeypatch.setattr(listing, "MAX_SCAN_ROWS", 4)
    methods = ["card", *["upi_qr"] * 5, "card", "card", "card"]
    paid = [await market.finish(await market.pay(method=method)) for method in methods]

    async def pages(read):
        found = [await read(None)]
        while found[-1].next_cursor:
            found.append(await read(found[-1].next_cursor))
        return found

    async with market.database.snapshot_by_key() as connection:
        cards = await pages(
            lambda cursor: payments.list_payments(connection, cursor, payments.PaymentFilters(method="card"))
        )
        entries = await pages(
            lambda cursor: statement_page(
                connection, "provider_receivable:razorpay", Period(), cursor, 2, newest_first=True
            )
        )
    assert [row.id for page in cards for row in page.items] == [
        each["id"] for each in reversed(paid) if each["method"] == "card"
    ]
    assert [isinstance(page, listing.PartialPage) for page in cards] == [False, True, False]
    balances = [entry.balance_paise for page in entries for entry in page.items]
    assert balances == list(range(900_00, 0, -100_00))


async def test_a_debit_that_is_never_confirmed_or_is_followed_by_a_good_try_has_a_deadline_too(open_market):
    market = await open_market(only="razorpay")
    year, tab = await market.start_in_may(), await Tab(market).sign_in_as("helper", "support")
    silent, retried = await market.pay(), await market.pay(method="card")
    lost = await market.finish(retried, "returned")
    await market.finish(retried, again=True)

    page = await tab.search(lost["utr"])
    assert f"Your payment has been received. If your try on 2 May {year} took money" in page.text
    assert f"Give your bank the reference {lost['utr']}." in page.text

    page = await tab.get(f"/payments/{silent['id']}")
    assert f"and is never confirmed, your bank must return it by 7 May {year}." in page.text
    await market.skip(7 * DAY)
    assert (await market.reload(silent))["status"] == "PENDING"
    page = await tab.get(page.url)
    assert "which is ₹200.00 so far" in page.text
    assert "waiting for your bank" not in page.text
    assert "Latest status check of attempt 1 Razorpay has answered 1 in all 9 May" in page.text


async def test_money_that_a_dispute_took_back_is_not_said_to_be_ours(market):
    tab, payment = await Tab(market).sign_in_as("helper", "support"), await market.paid()
    for status, expected in {
        "open": "dispute over ₹100.00, which is not decided yet",
        "lost": "has taken ₹100.00 back over a dispute",
        "won": "It paid for the order",
    }.items():
        await market.control("disputes", reference=payment["id"], status=status)
        await market.wait()
        page = await tab.get(f"/payments/{payment['id']}")
        assert expected in page.text
        assert ("went your way" in page.text) == (status == "lost")


async def test_the_list_of_events_names_the_order_of_each(market):
    await market.paid(order_id="order-for-a-shawl")
    tab = await Tab(market).sign_in_as("helper", "support")
    page = await tab.get("/events?type=payment.succeeded")
    assert page.status == 200
    assert "order-for-a-shawl" in page.text
