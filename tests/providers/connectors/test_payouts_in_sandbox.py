"""What our payout connectors promise beyond `ekbaar.devkit.contract`, tried against each one's sandbox twin."""

from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import PayoutSettings
from ekbaar.providers.interface.errors import BadCredentials, BadSignature, RetryableError
from ekbaar.providers.interface.payouts import Destination, PayoutFault, PayoutState, PennyDropState, Rail
from ekbaar.providers.registry import build_payout_connector
from ekbaar.sandbox import SAMPLE_ACCOUNTS, SAMPLE_BANK_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS, Sandbox
from tests.providers.stub import NoLimiter

REFERENCE = "pyt_0123456789abcdefghijklmnopqr"
ACCOUNT_ID, OTHER_ACCOUNT_ID = "ban_0123456789abcdefghijklmnopqr", "ban_1123456789abcdefghijklmnopqr"
NUMBER = "50100234567891"
AMOUNT = 1_034_76


def destination(name="Asha Rao", number=NUMBER):
    return Destination(name=name, account_number=number, ifsc="HDFC0000053")


class Payer:
    """One payout at one aggregator, and the webhooks that have come for it."""

    def __init__(self, name, http):
        self.name, self.http = name, http
        self.skipped = timedelta()
        self.webhooks = []
        self.sandbox = Sandbox(runtime=Runtime(clock=self), webhook_url="")

    def now(self):
        return datetime.now(UTC) + self.skipped

    def connect(self, **changes):
        settings = SAMPLE_PAYOUT_ACCOUNTS[self.name] | {"base_url": f"{self.sandbox.url}/{self.name}"}
        return build_payout_connector(self.name, PayoutSettings(**settings | changes), self.http, NoLimiter())

    async def receive(self, request):
        if request.path == f"/{self.name}/payouts":
            self.webhooks.append(({k.lower(): v for k, v in request.headers.items()}, await request.read()))
        return web.Response()

    async def webhook_updates(self):
        await self.sandbox.run_due()
        envelopes = [self.connector.verify_webhook(*webhook) for webhook in self.webhooks]
        self.webhooks.clear()
        return [self.connector.parse_webhook(verified.body) for verified in envelopes]

    async def control(self, path, **body):
        async with self.http.post(f"{self.sandbox.url}/control/{path}", json=body) as response:
            assert response.ok, await response.text()

    async def set(self, path, **body):
        await self.control(path, provider=self.name, **body)

    async def held(self):
        async with self.http.get(f"{self.sandbox.url}/control/books") as response:
            payouts = (await response.json())["payouts"]
        return [(each["reference"], each["amount_paise"], each["account_number"]) for each in payouts]

    async def verify(self, name="Asha Rao", account_id=ACCOUNT_ID):
        payee_id = await self.connector.register(account_id, destination(name))
        return await self.connector.send_penny_drop(destination(name), payee_id)

    async def send(self, amount_paise=AMOUNT, rail=Rail.IMPS, reference=REFERENCE):
        payee_id = await self.connector.register(ACCOUNT_ID, destination())
        narration = "Mandi & Co. payout #0123456789abcdefghijklmnopqr ₹"
        body = self.connector.payout_body(reference, payee_id, amount_paise, rail, narration)
        assert not any(number in body for number in (NUMBER, *SAMPLE_BANK_ACCOUNTS.values()))
        return await self.connector.send_payout(reference, body)

    async def check(self, payout_id=None):
        return await self.connector.check_payout(REFERENCE, payout_id)


@pytest.fixture(params=list(SAMPLE_PAYOUT_ACCOUNTS))
async def driver(request, http):
    driver = Payer(request.param, http)
    async with RawTestServer(driver.receive, host="127.0.0.1") as inbox:
        driver.sandbox.webhook_url = f"http://127.0.0.1:{inbox.port}"
        await driver.sandbox.start()
        driver.connector = driver.connect()
        yield driver
        await driver.sandbox.stop()


@pytest.mark.parametrize(
    "name",
    ["Asha Rao", "R. K. Sharma & Sons (P) Ltd.", "24x7 Mart-", "श्री गणेश & कंपनी", "Om", "Café " * 30 + "X"],
)
async def test_any_name_can_be_registered_and_is_verified_as_given(driver, name):
    update = await driver.verify(name)
    assert (update.state, update.name_at_bank, len(update.utr)) == (PennyDropState.VALID, name, 12)
    assert await driver.held() == []


@pytest.mark.parametrize(
    ("facts", "finding", "name"),
    [
        ({"name_at_bank": "SOMEONE ELSE"}, PennyDropState.VALID, "SOMEONE ELSE"),
        ({"name_at_bank": ""}, PennyDropState.VALID, None),
        ({"status": "invalid"}, PennyDropState.INVALID, None),
        ({"status": "no_verdict"}, PennyDropState.NO_VERDICT, None),
    ],
)
@pytest.mark.parametrize("slow", [False, True])
async def test_penny_drop_says_what_the_bank_said(driver, facts, state, name, slow):
    await driver.control("bank-accounts", account_number=NUMBER, slow=slow, **facts)
    update = await driver.verify()
    assert (update.state is PennyDropState.PENDING) == (slow and driver.name == "razorpay")
    if update.state is PennyDropState.PENDING:
        update = await driver.connector.check_penny_drop(update.id)
    assert (update.state, update.name_at_bank) == (state, name)


@pytest.mark.parametrize(
    ("rail", "amount_paise", "utr_length"),
    [(Rail.IMPS, 100, 12), (Rail.NEFT, AMOUNT, 16), (Rail.RTGS, 12_34_567_89, 22)],
)
async def test_reply_look_up_and_webhook_agree(driver, rail, amount_paise, utr_length):
    update = await driver.send(amount_paise, rail)
    assert (update.state, update.reference, update.amount_paise) == (
        PayoutState.PAID,
        REFERENCE,
        amount_paise,
    )
    assert (update.fee_paise, update.fee_gst_paise, len(update.utr)) == (200, 36, utr_length)
    assert [await driver.check(), await driver.check(update.id), *await driver.webhook_updates()] == [
        update
    ] * 3
    assert await driver.held() == [(REFERENCE, amount_paise, NUMBER)]


async def test_duplicate_is_not_a_failure_however_it_is_worded(driver):
    first = await driver.send()
    await driver.set("funds", amount_paise=0)
    assert await driver.send() == await driver.send(AMOUNT + 1) == first
    await driver.control("quirks", provider="cashfree", duplicate_transfer="rejected")
    assert await driver.send() == first


async def test_throttling_and_bad_keys_have_no_effect(driver):
    await driver.set("faults", call="payout", fault="http_429", times=1)
    with pytest.raises(RetryableError):
        await driver.send()
    gateway = SAMPLE_ACCOUNTS[driver.name]
    driver.connector = driver.connect(key_id=gateway.key_id, key_secret=gateway.key_secret)
    with pytest.raises(BadCredentials):
        await driver.check()
    assert await driver.held() == []


async def test_low_balance_fails_and_is_never_queued(driver):
    await driver.set("funds", amount_paise=AMOUNT + 235)
    update = await driver.send()
    assert (update.state, update.fault, update.amount_paise) == (
        PayoutState.FAILED,
        PayoutFault.BALANCE,
        AMOUNT,
    )
    assert await driver.connector.funds_paise() == AMOUNT + 235
    assert (await driver.send(AMOUNT - 1, reference="pyt_second")).state is PayoutState.PAID
    assert await driver.connector.funds_paise() == 0
    assert await driver.held() == [("pyt_second", AMOUNT - 1, NUMBER)]


@pytest.mark.parametrize(
    ("status", "fault"), [("invalid", PayoutFault.ACCOUNT), ("no_imps", PayoutFault.RAIL)]
)
async def test_failure_inside_a_200_names_what_to_change(driver, status, fault):
    await driver.control("bank-accounts", account_number=NUMBER, status=status)
    update = await driver.send()
    assert (update.state, update.fault, update.is_return) == (PayoutState.FAILED, fault, False)
    assert (update.fee_paise, update.fee_gst_paise) == (0, 0)
    by_neft = await driver.send(rail=Rail.NEFT, reference="pyt_second")
    assert (by_neft.state is PayoutState.PAID) == (fault is PayoutFault.RAIL)


@pytest.mark.parametrize(
    ("cue", "fault"), [({}, PayoutFault.ACCOUNT), ({"reason": "bank_down"}, PayoutFault.OTHER)]
)
async def test_paid_payout_can_return_and_be_reported_twice(driver, cue, fault):
    paid = await driver.send()
    await driver.webhook_updates()
    for _ in range(2):
        await driver.control("payouts/return", reference=REFERENCE, **cue)
    first, second = await driver.webhook_updates()
    assert first == second == await driver.check(paid.id)
    assert (first.state, first.is_return, first.fault, first.utr) == (
        PayoutState.FAILED,
        True,
        fault,
        paid.utr,
    )
    assert (first.fee_paise, first.fee_gst_paise, await driver.held()) == (0, 0, [])
    await driver.control("webhooks/replay", reference=REFERENCE)
    assert sorted(each.state for each in await driver.webhook_updates()) == ["FAILED", "FAILED", "PAID"]


async def test_failure_while_we_are_debited_is_not_a_return_until_the_money_is_back(driver):
    await driver.set("payouts/mode", outcome="pending")
    await driver.send()
    await driver.control("payouts/settle", reference=REFERENCE, outcome="failure", debited=True)
    failed = await driver.check()
    await driver.control("payouts/return", reference=REFERENCE)
    returned = await driver.check()
    assert [(each.state, each.is_return) for each in (failed, returned)] == [
        ("FAILED", False),
        ("FAILED", True),
    ]
    assert failed.utr == returned.utr is not None


async def test_webhook_needs_the_payout_secret_and_loses_its_account_numbers(driver):
    await driver.send()
    await driver.sandbox.run_due()
    ((headers, body),) = driver.webhooks
    numbers = (NUMBER.encode(), SAMPLE_BANK_ACCOUNTS["main"].encode())
    kept = driver.connector.verify_webhook(headers, body)
    assert any(number in body for number in numbers)
    assert not any(number in kept.body for number in numbers)
    assert abs(kept.signed_at - driver.now()) < timedelta(minutes=1)

    secret = SAMPLE_ACCOUNTS[driver.name].webhook_secret
    with pytest.raises(BadSignature):
        driver.connect(key_secret=secret, webhook_secrets=[secret]).verify_webhook(headers, body)
    with pytest.raises(BadSignature):
        driver.connector.verify_webhook(headers, body + b" ")
