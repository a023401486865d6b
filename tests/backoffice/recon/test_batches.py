"""Batches that are pending, that fail, or that have an odd row. None stops a day."""

import pytest
from msgspec.structs import replace

from ekbaar.providers.interface.settlements import SettlementBatch
from ekbaar.sandbox.cashfree import settlements as cashfree_fake
from tests.backoffice.recon.test_bank import statement
from tests.market import order

EACH = pytest.mark.parametrize("provider", ["razorpay", "cashfree"])


async def statuses(market):
    return [each["status"] for each in (await market.get("/recon/batches"))["items"]][::-1]


@EACH
@pytest.mark.parametrize("is_pulled", [True, False])
async def test_an_odd_row_is_one_case_its_net_is_booked_and_the_days_go_on(open_finance, provider, is_pulled):
    finance, market = await open_finance(only=provider, each_provider={"pull_settlements": is_pulled})
    await finance.plant(provider, "wrong_net", await market.paid(), amount_paise=-60_00)
    await market.paid()
    await finance.pass_working_days(1)
    await market.paid()
    await finance.pass_working_days(2)
    if not is_pulled:
        await finance.fetch(provider)
    assert (await finance.morning()).waiting == 0
    assert await finance.found() == [("settlement_net_differs", 60_00)]
    assert (await statuses(market), (await market.balances())["suspense"]) == (["RECEIVED"] * 2, 60_00)

    lines = [{"account": "write_offs", "debit_paise": 60_00}, {"account": "suspense", "credit_paise": 60_00}]
    await market.approved("adjustment", lines=lines, case_id=(await finance.cases())[0]["id"])
    assert (await finance.fetch(provider), (await finance.run()).open_cases) == ((0, 3), 0)


async def test_a_row_that_cannot_be_read_is_a_case_until_the_report_gives_it(open_finance, monkeypatch):
    finance, market = await open_finance(only="cashfree")
    await market.paid(order("silks", 500_00))
    await market.paid()
    event = cashfree_fake._event

    def spoilt(state, line):
        row = event(state, line)
        row["event_details"] |= {"event_amount": "a hundred"} if line.paise == 100_00 else {}
        return row

    monkeypatch.setattr(cashfree_fake, "_event", spoilt)
    await finance.pass_working_days(2)
    assert (await finance.morning()).waiting == 1
    assert await finance.found() == [("batch_sum_differs", 97_64), ("settlement_line_unreadable", 0)]
    assert await statuses(market) == ["RECEIVED"]
    await finance.fetch("cashfree")
    assert ((await finance.run()).open_cases, "suspense" in await market.balances()) == (0, False)


@EACH
async def test_a_pending_batch_is_left_until_it_is_sent(open_finance, provider):
    finance, market = await open_finance(only=provider)
    await finance.plant(provider, "batch_pending", await market.paid())
    await finance.pass_working_days(2)
    assert (await finance.fetch(provider), (await finance.morning()).waiting) == ((0, 0), 1)
    assert await statuses(market) == []
    await finance.pass_working_days(1)
    assert ((await finance.morning()).waiting, await statuses(market)) == (0, ["RECEIVED"])
    assert await finance.cases("all") == []


@EACH
async def test_a_batch_that_fails_is_a_case_until_its_lines_come_in_another(open_finance, provider):
    finance, market = await open_finance(only=provider)
    await finance.plant(provider, "batch_failed", await market.paid())
    await finance.pass_working_days(2)
    assert ((await finance.morning()).waiting, await finance.found()) == (1, [("batch_reversed", 97_64)])
    await finance.pass_working_days(1)
    assert ((await finance.morning()).waiting, await finance.found()) == (0, [])
    assert await statuses(market) == ["REVERSED", "RECEIVED"]


async def test_a_failed_batch_that_is_sent_again_under_its_own_id_is_booked(open_finance):
    finance, market = await open_finance(only="cashfree")
    await market.paid()
    await finance.pass_working_days(2)
    apis = market.stack.services.recon.pulls._apis
    api = apis["cashfree"]

    class Failing:
        list_batches = api.list_batches

        async def fetch(self, day):
            async for each in api.fetch(day):
                if isinstance(each, SettlementBatch):
                    yield replace(each, utr=None, is_reversed=True)

    apis["cashfree"] = Failing()
    await finance.run()
    assert await finance.found() == [("batch_reversed", 97_64)]
    apis["cashfree"] = api
    assert ((await finance.morning()).waiting, await finance.found()) == (0, [])
    assert await statuses(market) == ["RECEIVED"]


async def test_with_no_list_of_batches_the_lines_are_booked_and_a_case_says_so(open_finance, monkeypatch):
    finance, market = await open_finance(only="cashfree")
    for _ in range(2):
        await market.paid()
        await finance.pass_working_days(1)
    await finance.pass_working_days(1)
    with monkeypatch.context() as patch:
        patch.setattr(cashfree_fake, "_in_list", lambda batch: {"batch": batch.id})
        assert ((await finance.morning()).waiting, await statuses(market)) == (0, ["RECEIVED"] * 2)
        (case,) = await finance.cases()
        assert (case["kind"], "no list of batches" in case["summary"]) == ("settlements_not_fetched", True)
    assert (await finance.run()).open_cases == 0


async def test_cashfrees_webhook_reports_a_batch_that_comes_back_after_we_have_stopped_polling(open_finance):
    finance, market = await open_finance(only="cashfree")
    await finance.plant("cashfree", "batch_reversed", await market.paid(), working_days=10)
    await finance.pass_working_days(2)
    await finance.run()
    await finance.pass_working_days(10)
    await finance.run()
    assert await finance.found() == [("batch_reversed", 97_64)]
    assert (await market.balances())["provider_receivable:cashfree"] == 100_00


@pytest.fixture
async def same_id(open_finance):
    """Razorpay has settled ₹97.64 and Cashfree ₹292.92, in batches with one id. No statement is imported."""
    finance, market = await open_finance(each_provider={"pull_settlements": False})
    await market.paid(order("silks", 100_00), method="upi_intent")
    await market.paid(order("silks", 300_00), method="upi_qr")
    await finance.pass_working_days(4)
    for provider in "razorpay", "cashfree":
        await finance.fetch(provider)
    await market.sql("UPDATE batches SET id = '5550001111'")
    return finance, market


async def batches_by_provider(market):
    return {each["provider"]: each for each in (await market.get("/recon/batches"))["items"]}


async def received(market):
    return {name: each["received_paise"] for name, each in (await batches_by_provider(market)).items()}


async def test_two_aggregators_batches_with_one_id_each_receive_only_their_own_credit(same_id):
    finance, market = same_id
    await finance.morning()
    assert await received(market) == {"razorpay": 97_64, "cashfree": 292_92}
    assert await finance.found() == []


async def test_a_line_with_a_shared_batch_id_goes_by_its_utr_and_is_withdrawn_from_that_batch_alone(same_id):
    finance, market = same_id
    batches = await batches_by_provider(market)
    first = statement(finance, 0, (1, 97, f"NEFT/{batches['razorpay']['utr']}/5550001111"))
    await finance.upload(first)
    second = await finance.upload(
        statement(finance, 97, (0, 292, f"NEFT/{batches['cashfree']['utr']}/5550001111"))
    )
    await finance.run()
    assert await received(market) == {"razorpay": 97_00, "cashfree": 292_00}
    assert await finance.found() == [("batch_short", 64 + 92)]

    await market.approved("withdraw_import", file_id=second["file_id"])
    assert await received(market) == {"razorpay": 97_00, "cashfree": 0}


async def test_a_manual_match_with_a_shared_batch_id_takes_the_batch_that_lacks_that_amount(same_id):
    finance, market = same_id
    await market.sql("UPDATE batches SET utr = 'UNKNOWN' || number WHERE provider = 'cashfree'")
    await finance.morning()
    line = next(case for case in await finance.cases() if case["kind"] == "bank_line_unknown")
    await market.approved("match", bank_line=line["subject"], to="5550001111")
    assert await received(market) == {"razorpay": 97_64, "cashfree": 292_92}
