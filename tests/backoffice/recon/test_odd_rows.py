"""One odd row, or one day that cannot be fetched, holds up nothing else."""

import pytest

from ekbaar.providers.connectors.cashfree import settlement_api as cashfree
from ekbaar.providers.connectors.cashfree.settlement_api import CashfreeSettlements
from ekbaar.providers.connectors.razorpay.settlement_api import RazorpaySettlements
from ekbaar.providers.interface.errors import OutcomeUnknown
from tests.market import order

ABSENT = object()


def spoil(monkeypatch, provider, paise, path, value):
    """Changes one field in the API's rows of that amount."""

    def spoilt(row, key, *rest):
        changed = spoilt(row[key], *rest) if rest else value
        return {name: each for name, each in (row | {key: changed}).items() if each is not ABSENT}

    events, rows = cashfree._rows, RazorpaySettlements._rows

    async def cashfree_rows(*arguments):
        async for row in events(*arguments):
            is_meant = row.get("event_details", {}).get("event_amount") == paise // 100
            yield spoilt(row, *path.split(".")) if is_meant else row

    async def razorpay_rows(self, day):
        async for row in rows(self, day):
            yield spoilt(row, path) if row["amount"] == paise else row

    if provider == "cashfree":
        monkeypatch.setattr(cashfree, "_rows", cashfree_rows)
    else:
        monkeypatch.setattr(RazorpaySettlements, "_rows", razorpay_rows)


async def kinds(finance):
    return [kind for kind, _ in await finance.found()]


async def statuses(market):
    return [batch["status"] for batch in (await market.get("/recon/batches"))["items"]]


@pytest.mark.parametrize(
    ("provider", "path", "value"),
    [
        ("cashfree", "settlement_details", ABSENT),
        ("cashfree", "settlement_details.cf_settlement_id", None),
        ("cashfree", "settlement_details.settlement_charge", "NA"),
        ("cashfree", "settlement_details.settlement_tax", "1.005"),
        ("razorpay", "settlement_id", ABSENT),
        ("razorpay", "settlement_id", None),
    ],
)
async def test_a_row_whose_batch_cannot_be_read_is_a_case_until_the_report_gives_it(
    open_finance, monkeypatch, provider, path, value
):
    finance, market = await open_finance(only=provider)
    await market.paid(order("silks", 100_00))
    await market.paid(order("silks", 500_00))
    await finance.pass_working_days(1)
    await market.paid(order("silks", 700_00))
    spoil(monkeypatch, provider, 100_00, path, value)
    await finance.pass_working_days(4)
    assert (await finance.morning()).waiting == 1
    assert await kinds(finance) == ["batch_sum_differs", "not_settled", "settlement_line_unreadable"]
    assert await statuses(market) == ["RECEIVED"] * 2

    await finance.fetch(provider)
    assert ((await finance.run()).waiting, await finance.found()) == (0, [])


async def test_a_day_whose_only_row_is_odd_is_a_case_until_the_report_gives_it(open_finance, monkeypatch):
    finance, market = await open_finance(only="razorpay")
    for paise in (100_00, 700_00):
        await market.paid(order("silks", paise))
        await finance.pass_working_days(1)
    spoil(monkeypatch, "razorpay", 100_00, "settlement_id", ABSENT)
    await finance.pass_working_days(4)
    assert ((await finance.run()).waiting, await kinds(finance)) == (
        1,
        ["not_settled", "settlements_not_fetched"],
    )
    await finance.fetch("razorpay")
    assert ((await finance.run()).waiting, await finance.found()) == (0, [])


async def test_a_day_that_cannot_be_fetched_is_tried_again_and_later_days_go_on(open_finance, monkeypatch):
    finance, market = await open_finance(only="cashfree")
    await market.paid(order("silks", 100_00))
    await finance.pass_working_days(1)
    await market.paid(order("silks", 700_00))
    await finance.plant("cashfree", "line_missing", await market.paid(order("silks", 300_00)))
    await finance.pass_working_days(1)
    bad_day, fetch, asked = finance.today, CashfreeSettlements.fetch, []

    def failing(self, day):
        asked.append(day)
        if day == bad_day:
            raise OutcomeUnknown("http_500", "it is down")
        return fetch(self, day)

    await finance.pass_working_days(10)
    with monkeypatch.context() as patch:
        patch.setattr(CashfreeSettlements, "fetch", failing)
        await finance.run()
        overdue = [("not_settled", 100_00), ("not_settled", 300_00)]  # The bad day's grace is long over.
        assert await finance.found() == [*overdue, ("settlements_not_fetched", None)]
        assert any(f"settlements of {bad_day}" in case["summary"] for case in await finance.cases())
        asked.clear()
        await finance.run()
        assert asked == [bad_day, finance.today]
    assert ((await finance.run()).waiting, await finance.found()) == (1, [("not_settled", 300_00)])


@pytest.mark.parametrize(
    ("provider", "path"), [("cashfree", "event_details.event_settlement_amount"), ("razorpay", "debit")]
)
async def test_a_refund_with_no_net_is_not_taken_as_paid_from_credits(
    open_finance, monkeypatch, provider, path
):
    finance, market = await open_finance(only=provider)
    await market.reload(await market.refund(await market.paid(order("silks", 500_00)), 100_00))
    spoil(monkeypatch, provider, 100_00, path, None)
    await finance.pass_working_days(3)
    await finance.morning()
    assert "settlement_line_unreadable" in await kinds(finance)
    await finance.fetch(provider)
    await finance.run()
    assert (await finance.found(), f"provider_payable:{provider}" in await market.balances()) == ([], False)


@pytest.mark.parametrize(
    ("provider", "columns"), [("cashfree", ["Event Settlement Amount"]), ("razorpay", ["debit", "credit"])]
)
async def test_a_refund_with_a_blank_net_in_the_report_is_not_taken_as_paid_from_credits(
    open_finance, provider, columns
):
    finance, market = await open_finance(only=provider, each_provider={"pull_settlements": False})
    await market.reload(await market.refund(await market.paid(order("silks", 500_00)), 100_00))
    await finance.pass_working_days(3)
    rows = [row.split(",") for row in (await finance.download(provider)).decode().splitlines()]
    (header,) = [row for row in rows if columns[0] in row]
    (refund,) = [row for row in rows if "refund" in map(str.lower, row)]
    for column in columns:
        refund[header.index(column)] = ""
    await finance.upload("\n".join(map(",".join, rows)))
    await finance.run()
    assert "settlement_line_unreadable" in await kinds(finance)
    assert f"provider_payable:{provider}" not in await market.balances()
