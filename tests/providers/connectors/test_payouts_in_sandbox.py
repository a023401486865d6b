"""What our payout connectors promise beyond `ekbaar.devkit.contract`, tested against the sandbox."""

from datetime import timedelta

import pytest

from ekbaar.devkit.contract.drivers import ACCOUNT_NUMBER, PAYOUT_PAISE
from ekbaar.providers.interface.errors import BadCredentials, BadSignature, RetryableError
from ekbaar.providers.interface.payouts import PayoutFault, PayoutState, PennyDropState, Rail
from ekbaar.sandbox import SAMPLE_ACCOUNTS, SAMPLE_BANK_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS
from tests.providers.connectors.drivers import SandboxPayoutDriver


@pytest.fixture(params=list(SAMPLE_PAYOUT_ACCOUNTS))
async def driver(request):
    async with SandboxPayoutDriver.running(request.param) as driver:
        yield driver


@pytest.mark.parametrize(
    "name",
    ["Asha Rao", "R. K. Sharma & Sons (P) Ltd.", "24x7 Mart-", "श्री गणेश & कंपनी", "Om", "Café " * 30 + "X"],
)
async def test_any_name_can_be_registered_and_is_verified_as_given(driver, name):
    update = await driver.verify(name)
    assert (update.state, update.name_at_bank, len(update.utr)) == (PennyDropState.VALID, name, 12)
    assert await driver.fake.transfers() == []


@pytest.mark.parametrize(
    ("facts", "state", "name"),
    [
        ({"name_at_bank": "SOMEONE ELSE"}, PennyDropState.VALID, "SOMEONE ELSE"),
        ({"name_at_bank": ""}, PennyDropState.VALID, None),
        ({"status": "invalid"}, PennyDropState.INVALID, None),
        ({"status": "no_verdict"}, PennyDropState.NO_VERDICT, None),
    ],
)
@pytest.mark.parametrize("slow", [False, True])
async def test_penny_drop_says_what_the_bank_said(driver, facts, state, name, slow):
    await driver.fake.control("bank-accounts", account_number=ACCOUNT_NUMBER, slow=slow, **facts)
    update = await driver.verify()
    assert (update.state is PennyDropState.PENDING) == (slow and driver.fake.name == "razorpay")
    if update.state is PennyDropState.PENDING:
        update = await driver.connector.check_penny_drop(update.id)
    assert (update.state, update.name_at_bank) == (state, name)


@pytest.mark.parametrize(
    ("rail", "amount_paise", "utr_length"),
    [(Rail.IMPS, 100, 12), (Rail.NEFT, PAYOUT_PAISE, 16), (Rail.RTGS, 12_34_567_89, 22)],
)
async def test_reply_look_up_and_webhook_agree(driver, rail, amount_paise, utr_length):
    update = await driver.send(amount_paise, rail)
    assert (update.state, update.reference, update.amount_paise) == (
        PayoutState.PAID,
        driver.reference,
        amount_paise,
    )
    assert (update.fee_paise, update.fee_gst_paise, len(update.utr)) == (200, 36, utr_length)
    assert [await driver.check(), await driver.check(update.id), *await driver.webhook_updates()] == [
        update
    ] * 3
    assert await driver.fake.transfers() == [(driver.reference, amount_paise, ACCOUNT_NUMBER)]


async def test_duplicate_is_not_a_failure_however_it_is_worded(driver):
    first = await driver.send()
    await driver.fake.set("funds", amount_paise=0)
    assert await driver.send() == await driver.send(PAYOUT_PAISE + 1) == first
    await driver.fake.control("quirks", provider="cashfree", duplicate_transfer="rejected")
    assert await driver.send() == first


async def test_throttling_and_bad_keys_have_no_effect(driver):
    await driver.fail_next("payout", "http_429")
    with pytest.raises(RetryableError):
        await driver.send()
    gateway = SAMPLE_ACCOUNTS[driver.fake.name]
    driver.connector = driver.connect(key_id=gateway.key_id, key_secret=gateway.key_secret)
    with pytest.raises(BadCredentials):
        await driver.check()
    assert await driver.fake.transfers() == []


async def test_low_balance_fails_and_is_never_queued(driver):
    await driver.fake.set("funds", amount_paise=PAYOUT_PAISE + 235)
    update = await driver.send()
    assert (update.state, update.fault, update.amount_paise) == (
        PayoutState.FAILED,
        PayoutFault.BALANCE,
        PAYOUT_PAISE,
    )
    assert await driver.connector.funds_paise() == PAYOUT_PAISE + 235
    driver.reference = "pyt_second"
    assert (await driver.send(PAYOUT_PAISE - 1)).state is PayoutState.PAID
    assert await driver.connector.funds_paise() == 0
    assert await driver.fake.transfers() == [("pyt_second", PAYOUT_PAISE - 1, ACCOUNT_NUMBER)]


@pytest.mark.parametrize(
    ("status", "fault"), [("invalid", PayoutFault.ACCOUNT), ("no_imps", PayoutFault.RAIL)]
)
async def test_failure_inside_a_200_names_what_to_change(driver, status, fault):
    await driver.fake.control("bank-accounts", account_number=ACCOUNT_NUMBER, status=status)
    update = await driver.send()
    assert (update.state, update.fault, update.is_return) == (PayoutState.FAILED, fault, False)
    assert (update.fee_paise, update.fee_gst_paise) == (0, 0)
    driver.reference = "pyt_second"
    by_neft = await driver.send(rail=Rail.NEFT)
    assert (by_neft.state is PayoutState.PAID) == (fault is PayoutFault.RAIL)


@pytest.mark.parametrize(
    ("details", "fault"), [({}, PayoutFault.ACCOUNT), ({"reason": "bank_down"}, PayoutFault.OTHER)]
)
async def test_paid_payout_can_return_and_be_reported_twice(driver, details, fault):
    paid = await driver.send()
    await driver.webhook_updates()
    for _ in range(2):
        await driver.control("payouts/return", **details)
    first, second = await driver.webhook_updates()
    assert first == second == await driver.check(paid.id)
    assert (first.state, first.is_return, first.fault, first.utr) == (
        PayoutState.FAILED,
        True,
        fault,
        paid.utr,
    )
    assert (first.fee_paise, first.fee_gst_paise, await driver.fake.transfers()) == (0, 0, [])
    await driver.control("webhooks/replay")
    assert sorted(each.state for each in await driver.webhook_updates()) == ["FAILED", "FAILED", "PAID"]


async def test_failure_while_we_are_debited_is_not_a_return_until_the_money_is_back(driver):
    await driver.fake.set("payouts/mode", outcome="pending")
    await driver.send()
    await driver.control("payouts/settle", outcome="failure", debited=True)
    failed = await driver.check()
    await driver.control("payouts/return")
    returned = await driver.check()
    assert [(each.state, each.is_return) for each in (failed, returned)] == [
        ("FAILED", False),
        ("FAILED", True),
    ]
    assert failed.utr == returned.utr is not None


async def test_webhook_needs_the_payout_secret_and_loses_its_account_numbers(driver):
    await driver.send()
    await driver.fake.run_due()
    ((headers, body),) = driver.harness.webhooks
    numbers = (ACCOUNT_NUMBER.encode(), SAMPLE_BANK_ACCOUNTS["main"].encode())
    kept = driver.connector.verify_webhook(headers, body)
    assert any(number in body for number in numbers)
    assert not any(number in kept.body for number in numbers)
    assert abs(kept.signed_at - driver.harness.now()) < timedelta(minutes=1)

    secret = SAMPLE_ACCOUNTS[driver.fake.name].webhook_secret
    with pytest.raises(BadSignature):
        driver.connect(key_secret=secret, webhook_secrets=[secret]).verify_webhook(headers, body)
    with pytest.raises(BadSignature):
        driver.connector.verify_webhook(headers, body + b" ")
