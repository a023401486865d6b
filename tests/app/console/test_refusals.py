from tests.operators import Tab


async def test_a_risk_refusal_is_listed_and_on_its_timeline_with_markup_escaped(open_market):
    market = await open_market(risk={"engine": "tests.risk.engines:by_order_id"})
    checkout = await market.checkout(order_id="stolen")
    assert (await market.try_to_pay(checkout, "card")).status == 403
    tab, reason = await Tab(market).sign_in_as("helper", "support"), "Known <b>thief</b> with card"
    for path in ("/refusals", "/refusals?rule=engine&order_id=stolen", f"/payments/{checkout['id']}"):
        assert reason in (await tab.get(path)).text
    for query in ("rule=card_testing", "order_id=other", "until=2001-01-01"):
        assert "No refusals here" in (await tab.get(f"/refusals?{query}")).text
