"""Razorpay's own SDK drives the RazorpayX fake, and the bank statement shows what it did."""

from asyncio import to_thread
from itertools import accumulate

import pytest
from razorpay import Client
from razorpay.errors import BadRequestError

from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS
from tests.sandbox.conftest import paise

X, CASHFREE = SAMPLE_PAYOUT_ACCOUNTS["razorpay"], SAMPLE_PAYOUT_ACCOUNTS["cashfree"]
BANK_ACCOUNT = {"name": "Asha Rao", "ifsc": "HDFC0000053", "account_number": "50100234567891"}


@pytest.fixture
def sdk(rig):
    client = Client(auth=(X["key_id"], X["key_secret"]), base_url=f"{rig.url}/razorpay")
    client.session.trust_env = False  # no proxy: these calls stay on loopback
    with client.session:
        yield client


async def post(sdk, path, body, **headers):
    return await to_thread(sdk.post, f"/v1{path}", body, headers=headers)


async def register(sdk):
    contact = await post(sdk, "/contacts", {"name": "Asha Rao", "type": "vendor"})
    body = {"contact_id": contact["id"], "account_type": "bank_account", "bank_account": BANK_ACCOUNT}
    return (await to_thread(sdk.fund_account.create, body))["id"]


async def pay(sdk, key="key-0001", **changes):
    body = {
        "account_number": X["account_number"],
        "fund_account_id": await register(sdk),
        "amount": 1000_00,
        "currency": "INR",
        "mode": "NEFT",
        "purpose": "payout",
        "reference_id": "pyt_1",
        "narration": "Mandi 0001",
    }
    return await post(sdk, "/payouts", body | changes, **{"X-Payout-Idempotency": key})


async def test_payout_is_fetched_and_found_and_its_webhook_has_its_own_secret(rig, sdk):
    payout = await pay(sdk)
    assert (payout["status"], payout["fees"], payout["tax"], payout["notes"]) == ("processed", 236, 36, [])
    assert await to_thread(sdk.get, f"/v1/payouts/{payout['id']}", {}) == payout
    search = {"account_number": X["account_number"], "reference_id": "pyt_1"}
    assert (await to_thread(sdk.get, "/v1/payouts", search))["items"] == [payout]
    await rig.inbox.has(1)
    webhook = rig.inbox.last("payout.processed")
    signature, secret = webhook.headers["X-Razorpay-Signature"], X["webhook_secrets"][0]
    assert sdk.utility.verify_webhook_signature(webhook.text, signature, secret)


async def test_key_guards_for_seven_days_and_the_reference_not_at_all(rig, sdk):
    first = await pay(sdk)
    assert await pay(sdk) == first
    with pytest.raises(BadRequestError, match="Idempotency"):
        await pay(sdk, amount=1000_01)
    await pay(sdk, key="key-0002")
    await rig.advance(7 * 24 * 3600 + 1)
    await pay(sdk)
    assert await rig.provider_amounts("payouts") == [("pyt_1", 1000_00)] * 3


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"key": ""}, "X-Payout-Idempotency"),
        ({"account_number": "123456"}, "Account number"),
        ({"amount": 99}, "at least"),
        ({"mode": "neft"}, "mode"),
        ({"mode": "RTGS"}, "RTGS"),
        ({"mode": "IMPS", "amount": 5_00_000_01}, "IMPS"),
        ({"narration": "pyt_1"}, "narration"),
    ],
)
async def test_bad_payout_is_refused(rig, sdk, changes, complaint):
    with pytest.raises(BadRequestError, match=complaint):
        await pay(sdk, **changes)
    assert await rig.statement() == []


@pytest.mark.parametrize("name", ["Rao & Sons", "आशा राव", "Om", "Rao (P)"])
async def test_contact_name_has_rules(sdk, name):
    with pytest.raises(BadRequestError, match="name"):
        await post(sdk, "/contacts", {"name": name})


async def test_low_balance_refuses_unless_asked_to_queue(rig, sdk):
    await rig.control("faults", provider="razorpay", fault="low_balance", call="payout")
    with pytest.raises(BadRequestError, match="balance"):
        await pay(sdk)
    assert (await pay(sdk, queue_if_low_balance=True))["status"] == "queued"
    assert (await rig.control("payouts/settle", reference="pyt_1", outcome="success"))[
        "status"
    ] == "processed"


async def test_statement_has_a_line_for_each_penny_payout_fee_and_return(rig, sdk):
    body = {"account_number": X["account_number"], "fund_account": {"id": await register(sdk)}}
    drop = await post(sdk, "/fund_accounts/validations", body | {"amount": 100, "currency": "INR"})
    assert drop["results"] == {"account_status": "active", "registered_name": "Asha Rao"}
    await rig.control("fees", provider="razorpay", payout_paise=5_00)
    utr = (await pay(sdk))["utr"]
    await rig.advance(24 * 3600)
    await rig.crash()
    for _ in range(2):
        await rig.control("payouts/return", reference="pyt_1")

    assert await rig.statement() == [
        ("04-03", -1_00, f"IMPS/P2A/{drop['utr']}/ASHA RAO/Account validation"),
        ("04-03", -2_36, f"ACCT VALIDATION CHRG/{drop['utr']}/INCL GST"),
        ("04-03", -1000_00, f"INB/NEFT/{utr}/ASHA RAO/HDFC/Mandi 0001"),
        ("04-03", -5_90, f"PAYOUT CHRG/{utr}/INCL GST"),
        ("05-03", 1000_00, f"NEFT/RETURN/{utr}/AC04/ASHA RAO/Mandi 0001"),
        ("05-03", 5_90, f"PAYOUT CHRG REVERSAL/{utr}/INCL GST"),
    ]
    whole, one_day = await rig.file("bank"), await rig.file("bank", date="2026-03-05")
    balances = [paise(row[6]) for row in whole[8:-2]]
    assert balances == list(accumulate(amount for _, amount, _ in await rig.statement()))
    assert one_day[8:] == whole[12:]
    period = "(From : 05-03-2026 To : 05-03-2026)"
    assert one_day[5] == [f"Statement of Account No - {SAMPLE_BANK_ACCOUNTS['main']} for the period {period}"]


async def test_what_a_bank_could_not_do_is_refused(rig, sdk):
    await pay(sdk)
    await rig.control("payouts/mode", provider="razorpay", outcome="failure", times=1)
    await pay(sdk, key="key-0002", reference_id="pyt_2")
    refusals = [
        await rig.try_control("payouts/settle", reference="pyt_1", outcome="failure"),
        await rig.try_control("payouts/settle", reference="pyt_2", outcome="success"),
        await rig.try_control("payouts/return", reference="pyt_2"),
        await rig.try_control("payouts/return", reference="pyt_3"),
        await rig.try_control("funds", provider="nobody", amount_paise=0),
        await rig.send("GET", "/control/files/nobody"),
        await rig.send("GET", "/control/files/bank?date=yesterday"),
    ]
    assert [each.status for each in refusals] == [409, 409, 409, 404, 400, 404, 400]
    assert len(await rig.statement()) == 2


async def test_cashfree_pays_from_its_wallet_which_a_top_up_funds(rig):
    async def call(path, body):
        keys = {"x-client-id": CASHFREE["key_id"], "x-client-secret": CASHFREE["key_secret"]}
        headers = keys | {"x-api-version": "2024-01-01"}
        return await rig.send("POST", f"/cashfree/payout/{path}", json=body, headers=headers)

    account = {"bank_account_number": "50100234567891", "bank_ifsc": "HDFC0000053"}
    payee = {"beneficiary_id": "b1", "beneficiary_name": "Asha", "beneficiary_instrument_details": account}
    tries = [payee | {"beneficiary_name": "A. Rao"}, payee, payee | {"beneficiary_id": "b2"}]
    assert [(await call("beneficiary", each)).status for each in tries] == [400, 201, 409]

    transfer = {"transfer_amount": 100, "beneficiary_details": {"beneficiary_id": "b1"}}
    await rig.control("funds", provider="cashfree", amount_paise=0)
    refused = await call("transfers", transfer | {"transfer_id": "t1"})
    assert (refused.status, refused.json["status_code"]) == (200, "INSUFFICIENT_BALANCE")
    utr = (await rig.control("top-ups", amount_paise=500_00))["utr"]
    assert (await call("transfers", transfer | {"transfer_id": "t2"})).json["status"] == "SUCCESS"

    main, wallet = await rig.statement(), await rig.statement(account="cashfree")
    assert [amount for _, amount, _ in main + wallet] == [-500_00, 500_00, -100_00, -2_36]
    assert f"/{utr}/" in main[0][2]
    assert f"/{utr}/" in wallet[0][2]


async def test_any_line_can_be_added(rig):
    await rig.control("bank/lines", direction="debit", amount_paise=29_50, narration="Charges, incl GST")
    await rig.control("bank/lines", direction="credit", amount_paise=1, narration="X", utr="SBIN326337000001")
    assert await rig.statement() == [
        ("04-03", -29_50, "Charges, incl GST"),
        ("04-03", 1, "NEFT/SBIN326337000001/X"),
    ]


async def test_a_failed_payout_can_be_paid_after_all_and_only_once(rig, sdk):
    await rig.control("payouts/mode", provider="razorpay", outcome="failure")
    await pay(sdk)
    for _ in range(2):
        await rig.control("payouts/revive", reference="pyt_1")
    assert [paise for _, paise, _ in await rig.statement()] == [-1000_00, -2_36]
