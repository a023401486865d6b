import asyncio

from tests.market import order


async def test_a_fee_bears_gst_by_its_kind_and_its_sellers_state(open_market):
    market = await open_market(taxed=True)
    await market.charge_fee("silks", 100_00, "advertising")
    await market.charge_fee("wool", 200_00, "logistics")
    await market.charge_fee("wool", 50_00, "penalty")
    assert await market.balances() == {
        "seller_payable:silks": -118_00,
        "seller_payable:wool": -286_00,
        "fee_income:advertising": 100_00,
        "fee_income:logistics": 200_00,
        "fee_income:penalty": 50_00,
        "gst_payable:cgst": 9_00,
        "gst_payable:sgst": 9_00,
        "gst_payable:igst": 36_00,
    }
    assert (await market.get(f"/reports/commission-invoices?month={market.now():%Y-%m}"))["ties_out"]


async def test_a_fee_is_charged_once_and_reversed_once_with_its_gst(open_market):
    market = await open_market(taxed=True)
    fees = await asyncio.gather(*(market.charge_fee("silks", 100_00, key="k") for _ in range(4)))
    assert await market.every("/sellers/silks/fees") == fees[:1]
    body = {"kind": "logistics", "amount_paise": 101_00, "description": "A pickup"}
    assert (await market.refused("POST", "/sellers/silks/fees", body, key="k"))[
        "code"
    ] == "idempotency_key_reused"
    replies = await asyncio.gather(*(market.post(f"/fees/{fees[0]['id']}/reverse") for _ in range(3)))
    assert ({each["status"] for each in replies}, await market.balances()) == ({"REVERSED"}, {})
    lines = await market.every("/sellers/silks/statement")
    assert [(each["gross_paise"], each["gst_paise"], each["reason"]) for each in lines] == [
        (-100_00, -18_00, "Logistics: A pickup"),
        (100_00, 18_00, "Logistics: A pickup"),
    ]


async def test_one_key_for_two_sellers_at_once_charges_one_of_them(market):
    body = {"kind": "penalty", "amount_paise": 1_00, "description": "Late"}
    calls = [market.call("POST", f"/sellers/{each}/fees", body, key="k") for each in ("silks", "wool")]
    assert sorted(each.status for each in await asyncio.gather(*calls)) == [201, 409]


async def test_the_next_payout_takes_a_fee(payout_market):
    (line,) = await payout_market.lines_of(await payout_market.earn("silks", 500_00))
    await payout_market.charge_fee("silks", 80_00, seller_order_id=line["id"])
    assert [each["amount_paise"] for each in await payout_market.run_payouts()] == [420_00]


async def test_a_fee_cannot_name_another_sellers_order(market):
    (line,) = await market.lines_of(await market.paid(order("wool", 100_00)))
    body = {"kind": "logistics", "amount_paise": 1, "description": "x", "seller_order_id": line["id"]}
    assert (await market.refused("POST", "/sellers/silks/fees", body))["field"] == "seller_order_id"
