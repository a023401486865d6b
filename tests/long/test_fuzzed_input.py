"""Fuzzed webhooks and files about real payments, through the whole stack.

The `market` fixtures fail a test that logs an error, or whose books do not pass the audit.
"""

import hmac
import json
from base64 import b64encode
from collections import Counter
from datetime import timedelta

import pytest

from ekbaar.core.clock import day_of
from tests.fuzz import seeds
from tests.fuzz.targets import TARGETS
from tests.fuzzing import mutate_csv, mutate_json, mutations
from tests.long import busy_day
from tests.market import bearer


@pytest.fixture(params=["razorpay", "cashfree"])
async def traded(request, open_market, open_receiver):
    market = await open_market(only=request.param, taxed=True)
    await busy_day.play(market, await open_receiver())
    return market


async def send_signed(market, path, account, body):
    if market.provider == "razorpay":
        secret = account.webhook_secrets[0].get_secret_value().encode()
        headers = {"X-Razorpay-Signature": hmac.digest(secret, body, "sha256").hex()}
    else:
        secret, timestamp = account.key_secret.get_secret_value().encode(), str(int(market.now().timestamp()))
        signature = b64encode(hmac.digest(secret, timestamp.encode() + body, "sha256")).decode()
        headers = {"x-webhook-signature": signature, "x-webhook-timestamp": timestamp}
    return await market.call("POST", path, data=body, headers=headers)


async def test_a_signed_webhook_is_kept_however_malformed_and_leaves_the_books_sound(traded):
    market, name, settings = traded, traded.provider, traded.stack.services.settings
    await market.reload(await market.refund(await market.paid(), 10_00))
    for path, account, is_gateway in [
        (f"/webhooks/{name}", settings.providers[name], True),
        (f"/webhooks/{name}/payouts", settings.payout_providers[name], False),
    ]:
        stored = await market.stored_webhooks("(channel = $1) = $2", name, is_gateway)
        originals = [signed_now(body, market) for body in stored.values()]
        for body in mutations(originals, mutate_json, 250):
            assert (await send_signed(market, path, account, body)).status == 200, body
    await market.wait()
    outcomes = dict(await market.sql("SELECT split_part(outcome, ':', 1), count(*) FROM inbox GROUP BY 1"))
    assert min(outcomes["applied"], outcomes["not handled"]) > 50
    assert None not in outcomes


def signed_now(body, market):
    """Razorpay's time of signing is in the body, and an old event is rejected."""
    return json.dumps(json.loads(body) | {"created_at": int(market.now().timestamp())}).encode()


async def test_a_fuzzed_report_or_statement_is_refused_or_reconciled(traded):
    market, statuses = traded, Counter()
    originals = await seeds.from_sandbox(market)
    assert originals.keys() <= TARGETS.keys()
    for kind in (f"{market.provider}-report", "table-statement"):
        for content in mutations(originals[kind], mutate_csv, 40):
            reply = await market.call("POST", "/recon/files", data=content)
            assert reply.status in (201, 400), (reply.body, content)
            statuses[reply.status] += 1
        await market.stack.services.recon.run_now()
    assert min(statuses[201], statuses[400]) > 5


async def test_a_fuzzed_sheet_is_refused_or_put_up_for_approval(market):
    sheet = (
        b"Ledger account,Balance\nbank:main,900\ntds_payable,5 Cr\n"
        b"Seller id,Name,Commission %,PAN,GSTIN,Account number,IFSC,Balance,Sales this year,TDS this year,State\n"
        b"tea,Assam Tea,12.5,ZZZPZ1111Z,,001234567890,HDFC0000001,915,400000,0,07\njute,Jute Co,5,,,,,-20,,,\n"
    )
    maker, statuses = bearer(await market.operator("maker", "finance")), Counter()
    path = f"/moving-in?day={day_of(market.now()) - timedelta(days=1)}"
    for content in mutations([sheet], mutate_csv, 120):
        reply = await market.call("POST", path, data=content, **maker)
        assert reply.status in (201, 400), (reply.body, content)
        statuses[reply.status] += 1
    assert min(statuses[201], statuses[400]) > 5
