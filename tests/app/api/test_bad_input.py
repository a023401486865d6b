import io
import json

from tests.market import BUYER, SELLERS, cart, order

BAD_AMOUNTS = [100.0, 100.5, "10000", True, None, 0, -1, 10**11, 10**400, [], float("nan")]
BAD_TEXTS = ["a\x00b", "a\ud800b", "", "x" * 3000, 7, {}]


async def assert_named(market, method, path, body, field):
    problem = await market.call(method, path, body)
    assert (problem.status, problem.body["field"]) == (400, field), (body, problem.body)
    assert problem.body["detail"].startswith(field)


async def test_a_bad_field_is_named_and_changes_nothing(market):
    payment = await market.paid()
    direct = {"order_id": "A", "amount_paise": 100_00, "method": "card", "buyer": BUYER}
    before = await market.table_hashes()

    for amount in BAD_AMOUNTS:
        bad_cart = cart(order("silks", 100_00), {**order("wool", 0), "amount_paise": amount})
        if amount != 0:  # A line may be free.
            await assert_named(market, "POST", "/checkouts", bad_cart, "seller_orders[1].amount_paise")
        await assert_named(market, "POST", "/payments", {**direct, "amount_paise": amount}, "amount_paise")
        await assert_named(
            market, "POST", f"/payments/{payment['id']}/refunds", {"amount_paise": amount}, "amount_paise"
        )
    for text in BAD_TEXTS:
        for field in ("order_id", "ship_to_state", "return_url"):
            await assert_named(market, "POST", "/checkouts", cart(**{field: text}), field)
        for field in BUYER:
            await assert_named(
                market, "POST", "/checkouts", cart(buyer={**BUYER, field: text}), f"buyer.{field}"
            )
        for field in ("name", "pan", "gstin"):
            await assert_named(market, "PUT", "/sellers/new", {**SELLERS["silks"], field: text}, field)
        for field in ("method", "currency"):
            await assert_named(market, "POST", "/payments", {**direct, field: text}, field)
    for body, field in [
        (cart(order("nobody", 100_00)), "seller_orders[0].seller_id"),
        (cart(order("silks", 100_00, taxable_paise=100_01)), "seller_orders[0].taxable_paise"),
        (cart(order("silks", 100_00, commission_paise=100_01)), "seller_orders[0].commission_paise"),
        (cart(order("silks", 99)), "seller_orders"),
        (cart(*[order("silks", 10**10)] * 2), "seller_orders"),
        (cart(*[order("silks", 100_00)] * 501), "seller_orders"),
        (cart(seller_orders=[]), "seller_orders"),
        (cart(amount=5), "amount"),
        (cart(**{"a\ud800": 5}), "a?"),
        (cart(buyer={**BUYER, "card_number": "4111111111111111"}), "buyer.card_number"),
        (cart(buyer={"id": "b", "email": "b@example.com"}), "buyer.phone"),
        (cart(ship_to_state="00"), "ship_to_state"),
        ([], "body"),
    ]:
        await assert_named(market, "POST", "/checkouts", body, field)
    await assert_named(
        market, "PUT", "/sellers/new", {"name": "N", "commission_bps": 10_001}, "commission_bps"
    )
    await assert_named(market, "PUT", "/sellers/a:b", SELLERS["silks"], "seller_id")
    assert await market.table_hashes() == before


async def test_a_body_that_is_not_json_or_too_large_is_refused(market):
    for data in [
        b"",
        b"{",
        b"\xff\xfe{}",
        b"[" * 200_000,
        b'{"order_id": "\xed\xa0\x80"}',
        b"1" * 5000,
        b"null",
    ]:
        assert (await market.refused("POST", "/checkouts", data=data))["field"] == "body"
    twice = json.dumps(cart()).replace('"amount_paise"', '"amount_paise": 1, "amount_paise"').encode()
    assert (await market.refused("POST", "/checkouts", data=twice))["detail"].startswith(
        "amount_paise: is given twice"
    )

    async def endless():
        for _ in range(20):
            yield b" " * 100_000

    for path in ("/checkouts", "/webhooks/razorpay"):
        for data in (io.BytesIO(json.dumps(cart()).encode() + b" " * 1_000_000), endless()):
            problem = await market.refused("POST", path, data=data)
            assert (problem["status"], problem["field"]) == (413, "body")


async def test_a_bad_header_path_or_query_is_named(market):
    checkout = await market.checkout()
    for key in (None, "x" * 256, "é"):
        path, headers = f"/checkouts/{checkout['id']}/payments", {"Idempotency-Key": key}
        problem = await market.refused("POST", path, {"method": "card"}, headers=headers)
        assert problem["field"].lower().replace("_", "-") == "idempotency-key"
    for path, field in [
        ("/payments/a%00b", "payment_id"),
        ("/events?checkout_id=%00", "checkout_id"),
        ("/events?limit=0", "limit"),
        ("/events?limit=lots", "limit"),
        ("/events?cursor=evt_none", "cursor"),
        ("/cases?status=odd", "status"),
        ("/ledger/journals", "checkout_id"),
        ("/ledger/accounts/commission/statement?from=2027-02-01&to=2027-01-01", "from"),
        ("/ledger/accounts/commission/statement?cursor=1-%C2%B2", "cursor"),
    ]:
        assert (await market.refused("GET", path))["field"] == field
    for path in (
        f"/payments/{checkout['id']}",
        "/checkouts/%ED%A0%80",
        "/ledger/accounts/petty_cash",
        "/nothing",
    ):
        assert (await market.refused("GET", path))["code"] == "not_found"


async def test_text_in_any_script_is_kept_as_it_is_and_stays_text_on_the_page(market):
    order_id = "<script>alert('₹ നന്ദി 🙏')</script>'; DROP TABLE checkouts; --"
    checkout = await market.checkout(order_id=order_id, buyer={**BUYER, "phone": "+91 90000-00001"})
    assert (await market.reload(checkout))["order_id"] == order_id
    assert (await market.pay(checkout))["next_action"] is not None
    async with market.session.get(checkout["pay_url"]) as page:
        html = await page.text()
    assert "നന്ദി 🙏" in html
    assert "<script>alert" not in html
