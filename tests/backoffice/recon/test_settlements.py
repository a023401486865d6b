from datetime import date, datetime

import pytest

from ekbaar.core.clock import IST
from ekbaar.core.working_days import DEFAULT_CALENDAR
from tests.market import DAY, HOUR, MINUTE, order

EACH = pytest.mark.parametrize("provider", ["razorpay", "cashfree"])
BY_FILE = {"pull_settlements": False}


@EACH
@pytest.mark.parametrize("ways", [("api", "xlsx"), ("csv", "api")])
async def test_the_api_and_the_report_give_the_same_books_and_both_together_book_nothing_twice(
    open_finance, provider, ways
):
    finance, market = await open_finance(only=provider)
    pulls = market.stack.services.recon.pulls._apis
    api = pulls.pop(provider)
    payment = await market.paid(order("silks", 159_20))
    await market.reload(await market.refund(payment, 59_20))
    await finance.pass_working_days(2)
    await finance.fetch("bank")

    for way in ways:
        if way == "api":
            pulls[provider] = api
        else:
            assert await finance.fetch(provider, format=way) == ((2, 0) if way == ways[0] else (0, 2))
        done = await finance.run()
        assert (done.matched, done.waiting, done.open_cases) == (3, 0, 0)
        assert await market.balances() == {
            "bank:main": 96_25,
            "provider_fees": 3_18,
            "gst_input": 57,
            "seller_held:silks": 90_00,
            "commission": 10_00,
        }
    assert [
        (each["status"], each["sent_paise"]) for each in (await market.get("/recon/batches"))["items"]
    ] == [("RECEIVED", 96_25)]


async def test_a_fraction_of_a_paisa_refuses_the_whole_report_and_the_source_file_is_kept(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    empty = await finance.download("razorpay")
    await market.paid(order("silks", 100_00))
    await market.paid(order("silks", 159_20))
    await finance.pass_working_days(2)
    report = await finance.download("razorpay")

    problem = await finance.refused(report.replace(b"159.20", b"159.205"))
    assert (problem["code"], problem["row"], "159.205" in problem["detail"]) == ("bad_file", 3, True)
    assert (await finance.upload(empty))["added"] == 0
    imported = await finance.upload(report, filename="june.csv")
    assert (await finance.upload(report))["file_id"] == imported["file_id"]
    async with market.database.connection() as connection:
        parts = market.stack.services.source_files.content(connection, imported["file_id"])
        assert b"".join([part async for part in parts]) == report
    assert [
        tuple(row) for row in await market.sql("SELECT row, amount_paise FROM settlement_lines ORDER BY 1")
    ] == [
        (2, 100_00),
        (3, 159_20),
    ]
    assert b"pay_" not in b"".join(
        row[0] for row in await market.sql("SELECT content FROM source_file_parts")
    )


async def test_a_row_listed_twice_is_a_duplicate_and_a_changed_one_keeps_its_first_figures(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    await market.paid(order("silks", 100_00))
    await finance.pass_working_days(2)
    report = await finance.download("razorpay")
    await finance.upload(report)
    assert (await finance.upload(report.replace(b"100.00", b"110.00").replace(b"97.64", b"107.64")))[
        "added"
    ] == 0
    twice = await finance.upload(report + report.splitlines(keepends=True)[1])
    assert (twice["added"], twice["already_known"]) == (1, 1)
    await finance.run()
    assert await finance.found() == [("settlement_line_duplicate", 100_00), ("settlement_restated", None)]
    assert (await market.balances())["suspense"] == -100_00


@EACH
async def test_a_success_that_no_webhook_or_check_reported_is_found_booked_and_refunded_once(
    open_finance, provider
):
    finance, market = await open_finance(only=provider)
    await market.paid(order("silks", 500_00))
    payment = await market.finish(await market.pay(method="card"), "failure")
    await market.fault("order", "http_500")  # so that its order stays open
    await market.fault("status", "http_400")
    await market.control("pay", reference=payment["id"], outcome="success", webhooks=False)
    await finance.pass_working_days(2)
    await market.wait(HOUR)  # past its daily status check, which would otherwise race the run

    await finance.morning()
    assert await finance.found() == [("settlement_line_unconfirmed", 100_00)]
    await market.clear_faults()
    await finance.run()
    payment = await market.reload(payment)
    assert (payment["status"], payment["history"][-1]["cause"]) == ("SURPLUS", "reconciliation")
    await market.wait(HOUR)
    assert await market.provider_amounts("refunds", payment) == [100_00]
    assert (await finance.found(), "suspense" in await market.balances()) == ([], False)


@EACH
async def test_a_refund_and_a_chargeback_that_no_webhook_reported_are_found(open_finance, provider):
    finance, market = await open_finance(only=provider)
    payment = await market.paid(order("silks", 500_00))
    await market.control("refunds", reference=payment["id"], amount_paise=40_00, webhooks=False)
    await market.control(
        "disputes", reference=payment["id"], amount_paise=60_00, status="lost", webhooks=False
    )
    await finance.pass_working_days(2)
    assert (await finance.morning()).matched == 4
    assert await finance.cases("all") == []
    assert {"refund_done", "chargeback"} <= set(await market.journals(payment))


async def test_refunds_that_outweigh_sales_wait_for_a_later_batch_with_no_case(open_finance):
    finance, market = await open_finance(only="razorpay")
    payment = await market.paid()
    await finance.pass_working_days(2)
    await market.reload(await market.refund(payment, 100_00))
    await finance.pass_working_days(5)
    assert ((await finance.morning()).waiting, await finance.cases("all")) == (1, [])


async def test_a_missing_report_is_one_case_however_many_payments_it_holds(open_finance, monkeypatch):
    monkeypatch.setattr("ekbaar.backoffice.recon.checks.findings.GROUP_ABOVE", 2)
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    for _ in range(3):
        await market.paid()
    await finance.pass_working_days(2)
    assert (await finance.run()).open_cases == 0
    await finance.pass_working_days(1)
    await finance.run()
    assert await finance.found() == [("not_settled", 300_00)]
    await finance.fetch("razorpay")
    assert (await finance.run()).open_cases == 0


async def test_a_holiday_that_the_user_adds_gives_the_aggregator_a_day_more(open_finance):
    june = [date(datetime.now(IST).year + 1, 6, day) for day in range(1, 31)]
    monday = next(day for day in june if not day.weekday() and DEFAULT_CALENDAR.is_working_day(day))
    holidays = {"add": [DEFAULT_CALENDAR.working_days_after(monday, 1)]}
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE, bank_holidays=holidays)
    await market.paid()
    open_cases = []
    for days in (3, 1):
        await finance.pass_working_days(days)
        open_cases.append((await finance.run()).open_cases)
    assert open_cases == [0, 1]


async def test_a_reversed_batch_is_owed_again_and_its_lines_can_settle_in_another(open_finance):
    finance, market = await open_finance(only="razorpay", each_provider=BY_FILE)
    await finance.plant("razorpay", "batch_reversed", await market.paid())
    await finance.pass_working_days(2)
    await finance.fetch("razorpay")
    await finance.morning()
    await finance.pass_working_days(1)
    await finance.morning()
    assert await finance.found() == [("batch_reversed", 97_64)]
    assert (await market.balances())["provider_receivable:razorpay"] == 100_00

    (batch,) = (await market.get("/recon/batches"))["items"]
    again = (await finance.download("razorpay")).decode().replace(batch["id"], "setl_again")
    await finance.upload(again.replace(batch["utr"], "AXISCN0000000001"))
    await market.control(
        "bank/lines", direction="credit", amount_paise=97_64, narration="RZP", utr="AXISCN0000000001"
    )
    await finance.morning()
    balances = await market.balances()
    assert (await finance.found(), balances["bank:main"], balances["provider_fees"]) == ([], 97_64, 2_00)


async def test_each_morning_runs_by_itself_and_an_aggregator_that_is_down_is_not_blamed_for_lines(
    open_finance,
):
    finance, market = await open_finance(only="razorpay", reconcile_daily=True)
    await market.paid()
    await market.fault("any", "http_500")
    await finance.pass_working_days(4)
    assert await finance.found() == [("settlements_not_fetched", None)]
    await market.clear_faults()
    await market.skip(HOUR + MINUTE)
    run = (await market.get("/recon/runs"))["items"][0]
    assert (run["scheduled_for"], run["matched"], run["open_cases"]) == (str(finance.today), 1, 0)


async def test_one_lost_page_does_not_lose_the_days_settlements(open_finance):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    await finance.pass_working_days(3)
    await market.fault("settlement", "http_502", times=2)
    assert (await finance.run()).matched == 1


async def test_a_paid_order_that_the_order_service_has_not_acknowledged_is_a_case_until_it_is(
    open_finance, open_receiver
):
    finance, market = await open_finance(only="razorpay")
    orders, sms = await open_receiver(), await open_receiver()
    orders.status = sms.status = 500
    await market.post("/subscribers", {"name": "orders", "url": orders.url, "is_order_service": True})
    await market.post("/subscribers", {"name": "sms", "url": sms.url})
    await market.paid()
    await market.refund(await market.paid(), 100_00)
    await market.skip(HOUR)
    await finance.run()
    assert await finance.found() == [("order_unacknowledged", 100_00)]
    orders.status = 200
    await market.skip(DAY)
    assert (await finance.run()).open_cases == 0


async def test_a_success_with_no_journal_is_a_case(open_finance):
    finance, market = await open_finance(only="razorpay")
    await market.paid()
    rename = "SET LOCAL session_replication_role = replica; UPDATE journals SET key = reverse(key)"
    async with market.database.connection() as connection:
        await connection.execute(rename)
        await finance.run()
        assert await finance.found() == [("journal_missing", 100_00)]
        await connection.execute(rename)
    assert (await finance.run()).open_cases == 0
