"""The search box takes a reference as people paste it."""

from tests.market import BUYER, order
from tests.operators import Tab


async def test_a_reference_is_found_however_it_was_copied(open_market):
    market = await open_market(only="razorpay")
    tab = await Tab(market).sign_in_as("helper", "support")
    payment = await market.paid(order_id="OD-7001", buyer=BUYER | {"phone": "9845012345"})
    refund = await market.reload(await market.refund(payment, 1_00))
    mixed = await market.checkout(order("silks", 100_00, reference="Sku-Red"), order_id="Web-aB12")
    numbered, utr = await market.checkout(order_id="#1001"), payment["utr"]
    missed = []
    for page, texts in {
        f"/payments/{payment['id']}": [
            *("+91 098450 12345", "0091 98450 12345", "91-098450-12345", "Phone: (98450) 12345"),
            *("\u202a+91\u00a098450\u201112345\u202c", "९८४५०१२३४५"),
            *(f"UTR {utr}", f"UTR{utr}", f"UPI Ref. No: {utr}.", f"\ufeff{utr[:4]}\u2009{utr[4:]}\u200b"),
            payment["id"].upper(),
            payment["provider_payment_id"].swapcase(),
            payment["provider_order_id"].swapcase(),
        ],
        f"/payments/{payment['checkout_id']}": ["#OD-7001", "od-7001", "Order #od\u20137001", "“OD-7001”"],
        f"/payments/{mixed['id']}": ["web-ab12", "#WEB-AB12", "SKU-RED"],
        f"/payments/{numbered['id']}": ["#1001", "1001"],
        f"/refunds/{refund['id']}": [f"ARN: {refund['arn']}", refund["provider_refund_id"].swapcase()],
        "/sellers/wool": ["WOOL", "leh\u00a0wo\u200bol"],
    }.items():
        missed += [text for text in texts if (await tab.search(text)).url != f"/console{page}"]
    assert missed == []
    for text in ("web-ab1", "web-ab123", "UTR", "#", "\u200b", "ß"):
        assert "Nothing has that reference" in (await tab.search(text)).text, text


async def test_the_order_that_is_spelt_as_typed_wins_over_one_in_another_case(market):
    tab = await Tab(market).sign_in_as("helper", "support")
    first, second = await market.checkout(order_id="Ab-1"), await market.checkout(order_id="aB-1")
    assert (await tab.search("aB-1")).url == f"/console/payments/{second['id']}"
    assert {f"/console/payments/{each['id']}" for each in (first, second)} < set(
        (await tab.search("ab-1")).links
    )


async def test_a_phone_finds_an_order_that_the_buyer_never_tried_to_pay(market):
    tab, untried = await Tab(market).sign_in_as("helper", "support"), await market.checkout()
    assert (await tab.search(BUYER["phone"])).url == f"/console/payments/{untried['id']}"
    payment = await market.paid()
    found = [
        each.rpartition("/")[2] for each in (await tab.search(BUYER["phone"])).links if "/payments/" in each
    ]
    assert found == [payment["id"], untried["id"]]
