"""Messages to buyers, through Apprise to the sandbox's gateway."""

import asyncio
import logging
import re
from io import StringIO
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import ValidationError

from ekbaar.backoffice.notifier import gateway
from ekbaar.backoffice.notifier.messages import Message, dlt_template
from ekbaar.core.notifier_settings import NotifierSettings
from ekbaar.payments.languages import TRANSLATIONS
from tests.market import BUYER, DAY, HOUR, MINUTE, NOTIFIER, eventually, order
from tests.operators import Tab, hash_cheaply

KINDS = ("paid", "failed", "refund_started", "refund_paid", "second_refund_started", "second_refund_paid")
TEMPLATES = {language: {kind: f"{language}-{kind}" for kind in KINDS} for language in ("en", "hi")}


@pytest.fixture
async def market(open_market, monkeypatch):
    hash_cheaply(monkeypatch)
    return await open_market(notifier=NOTIFIER, shop_name="Mandi", only="razorpay")


async def test_it_is_off_until_it_is_configured(open_market):
    market = await open_market()
    await market.paid()
    assert (await market.texts(), await market.sql("SELECT FROM notifications")) == ([], [])


async def test_a_buyer_hears_of_a_payment_and_its_refund_once_and_the_timeline_shows_it(market):
    payment = await market.paid(order("silks", 1180_00), order_id="OD-1")
    await market.control("refunds/mode", provider="razorpay", outcome="pending")
    refund = await market.refund(payment, 180_00)
    await market.wait(2 * MINUTE)
    await market.control("refunds/settle", reference=payment["id"], outcome="success")
    arn = (await market.reload(refund))["arn"]
    told = [
        "We have received Rs 1,180.00 for your order OD-1. - Mandi",
        "We have started a refund of Rs 180.00 for your order OD-1. - Mandi",
        f"We have refunded Rs 180.00 for your order OD-1. The reference is {arn}. - Mandi",
    ]
    assert await market.texts() == told
    assert {each["to"] for each in (await market.control("sms", "GET"))["items"]} == {
        f"+91{BUYER['phone'][-10:]}"
    }

    await market.sql("UPDATE notifier_cursor SET position = 0")  # Every event comes again.
    await market.wait(2 * MINUTE)
    assert await market.texts() == told
    page = await (await Tab(market).sign_in_as("helper", "support")).get(f"/payments/{payment['id']}")
    assert all(f"Message sent to the buyer {text}" in page.text for text in told)


async def test_a_refund_that_is_paid_at_once_is_one_message_and_nothing_to_pay_is_none(market):
    await market.refund(await market.paid(), 100_00)
    await market.checkout(store_credit_paise=100_00)
    await market.wait(2 * MINUTE)
    assert [text.split(" Rs ")[0] for text in await market.texts()] == [
        "We have received",
        "We have refunded",
    ]


async def test_a_failure_is_told_only_if_it_left_the_buyer_waiting_and_is_the_last_word(market):
    await market.finish(await market.pay(), "failure")
    slow, retried, one_of_two = [await market.checkout(order_id=name) for name in ("SLOW", "RETRIED", "TWO")]
    attempts = [await market.pay(each) for each in (slow, retried, one_of_two)]
    for each in attempts:
        await market.finish(each, "pending")
    await market.pay(one_of_two, "card")
    await market.control("sms", is_down=True)
    await market.wait(3 * MINUTE)
    for each in attempts:
        await market.finish(each, "failure")
    await market.finish(await market.pay(retried))
    await market.control("sms", is_down=False)
    await market.wait(2 * MINUTE)
    assert sorted(text.partition(".00 for ")[2][:31] for text in await market.texts()) == [
        "order SLOW did not go through. ",
        "your order RETRIED. - Mandi",
    ]


async def test_it_writes_in_the_buyers_language_which_they_can_change_on_the_pay_page(market):
    await market.paid(buyer={**BUYER, "language": "hi-IN"})
    await market.paid(buyer={**BUYER, "language": "ta"})
    await market.paid(
        buyer={**BUYER, "phone": "+6591234567"}
    )  # A gateway could take it for an Indian number.
    checkout = await market.checkout()
    async with market.session.post(f"{checkout['pay_url']}?lang=hi", data={"method": "upi_qr", "seen": 0}):
        await market.finish((await market.reload(checkout))["payments"][0])
    assert [text.split()[0] for text in await market.texts()] == ["हमें", "We", "हमें"]


async def test_a_second_payments_refund_is_not_told_as_the_orders(market):
    await market.finish(await market.paid(order_id="OD-2"), again=True)
    _, returned = await market.texts()
    assert returned.startswith("We have returned Rs 100.00, which you paid twice for your order OD-2.")


async def test_a_refund_is_said_to_have_started_only_once_the_aggregator_has_it(market):
    payment = await market.paid()
    await market.control("refunds/mode", provider="razorpay", outcome="pending")
    await market.fault("refund", "low_balance")
    await market.refund(payment, 100_00)
    await market.wait(5 * MINUTE)
    assert len(await market.texts()) == 1
    await market.clear_faults()
    await market.wait(3 * HOUR)
    assert (await market.texts())[1].startswith("We have started a refund")


async def test_after_an_outage_nothing_is_said_twice_or_backwards(market):
    await market.control("sms", is_down=True)
    payment = await market.paid()
    await market.wait(3 * HOUR)
    refund = await market.reload(await market.refund(payment, 100_00))
    await market.control("refunds/settle", reference=payment["id"], outcome="failure")
    await market.wait()
    await market.post(f"/refunds/{refund['id']}/retry")
    await market.wait()
    await market.control("sms", is_down=False)
    await market.wait(2 * HOUR)
    texts = [text.split(" Rs ")[0] for text in await market.texts()]
    assert (texts[-1], texts.count("We have refunded")) == ("We have refunded", 1)


async def test_an_outage_is_ridden_out_for_a_day_with_no_contact_in_the_logs(market, logs, monkeypatch):
    written = StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(written)])
    await market.control("sms", is_down=True)
    given_up = await market.paid()
    await market.skip(DAY + HOUR)
    erased = await market.paid(buyer={"id": "gone", "phone": "9000000077"})
    await market.post("/erasures", {"buyer_id": "gone"})
    await market.paid(order_id="OD-LAST")
    await market.control("sms", is_down=False)
    await market.wait(5 * MINUTE)
    assert await market.texts() == ["We have received Rs 100.00 for your order OD-LAST. - Mandi"]

    tab = await Tab(market).sign_in_as("helper", "support")
    assert "Message to the buyer was not sent" in (await tab.get(f"/payments/{given_up['id']}")).text
    assert "Message" not in (await tab.get(f"/payments/{erased['id']}")).text
    assert "notification failed" in str(logs)
    assert not re.search(f"{BUYER['phone'][-10:]}|9000000077", str(logs) + written.getvalue())


async def test_a_gateway_that_hangs_delays_no_payment_or_event(market, open_receiver, monkeypatch):
    receiver, entered, released = await open_receiver(), asyncio.Event(), asyncio.Event()
    await market.post("/subscribers", {"name": "shop", "url": receiver.url})
    loop = asyncio.get_running_loop()

    def hang(*_):
        loop.call_soon_threadsafe(entered.set)
        return asyncio.run_coroutine_threadsafe(released.wait(), loop).result()

    async def pay():
        await market.control("pay", reference=(await market.pay())["id"], outcome="success")

    async def all_delivered():
        return len(receiver.acknowledged) == 41

    monkeypatch.setattr(gateway, "send", hang)
    try:
        await pay()
        await entered.wait()
        await asyncio.gather(*(pay() for _ in range(40)))  # More than it has threads.
        await eventually(all_delivered)
    finally:
        released.set()


async def test_a_templates_id_and_its_variables_reach_the_gateway_as_text():
    received = []

    async def take(request):
        received.append(await request.json())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", take)
    async with TestServer(app) as server:
        fields = "&".join(
            f":{name}={{{name}}}" for name in ("phone", "template", "order", "amount", "language")
        )
        settings = NotifierSettings(url=f"json://127.0.0.1:{server.port}/?{fields}", templates=TEMPLATES)
        message = Message("paid", 1_23_456_00, "a-long-prefix-that-is-cut-" + "A&:phone=1 #{amount}/+%20")
        assert await asyncio.to_thread(gateway.send, settings, message, "Mandi", "hi", "9000000001")
    assert received[0].items() >= {
        "phone": "+919000000001",
        "template": "hi-paid",
        "order": "-cut-A&:phone=1 #{amount}/+%20",
        "amount": "1,23,456.00",
        "language": "hi",
    }.items()  # fmt: skip
    only_english = settings.model_copy(update={"templates": {"en": TEMPLATES["en"]}})
    assert gateway.language_for(only_english, "hi") == "en"


@pytest.mark.parametrize("language", TRANSLATIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_message_fits_its_template_with_the_variables_in_one_order(kind, language):
    pattern = re.escape(dlt_template(kind, "Mandi", language)).replace(re.escape("{#var#}"), "(.{1,30})")
    found = re.fullmatch(pattern, Message(kind, 5_00, "x" * 200, "REF").text("Mandi", language))
    assert found.groups() == ("5.00", "x" * 30, "REF")[: 3 if kind.endswith("refund_paid") else 2]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"url": "msg91://t@key/9000000001"}, "must have {phone}"),
        ({"url": "msg91://{template}@key/{phone}"}, "go together"),
        (
            {"url": "msg91://{template}@key/{phone}", "templates": {"hi": TEMPLATES["hi"]}},
            "templates.en lacks paid",
        ),
    ],
)
def test_settings_that_could_not_work_are_refused_at_the_start(given, words):
    with pytest.raises(ValidationError, match=words):
        NotifierSettings(**given)


@pytest.mark.parametrize(
    "url", re.findall(r'^url = "(.*)"', (Path(__file__).parents[3] / "docs/notifier.md").read_text(), re.M)
)
def test_apprise_takes_each_url_of_the_manual(url):
    settings, message = (
        NotifierSettings(url=url, templates=TEMPLATES),
        Message("refund_paid", 5_00, "OD-1", "REF"),
    )
    settings = settings.model_copy(update={"templates": {"en": dict.fromkeys(KINDS, "1107123456789")}})
    service = gateway.service_for(settings, message, "en", "9000000001")
    assert (
        ""
        not in getattr(
            gateway.service_for(settings, Message("paid", 1, "A"), "en", "9000000001"), "template_mapping", {}
        ).values()
    )
    assert (service.template, [each.lstrip("+") for each in service.targets]) == (
        "1107123456789",
        ["919000000001"],
    )
