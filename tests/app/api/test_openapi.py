"""The OpenAPI document is true and whole."""

import asyncio
import importlib
import json
import re
import sys
from pathlib import Path

import pytest
from jsonschema_rs import Draft202012Validator

from ekbaar.infra.events.outbox import EventType
from tests.app.api.test_access import openapi
from tests.market import DAY, cart


def errors(document, name, value):
    validator = Draft202012Validator({**document, "$ref": f"#/components/schemas/{name}"})
    return [each.message for each in validator.iter_errors(value)]


async def test_every_field_and_parameter_is_described(market):
    document = await openapi(market)
    for name, schema in document["components"]["schemas"].items():
        assert [
            key for key, each in schema.get("properties", {}).items() if not each.get("description")
        ] == [], name
    for path, operations in document["paths"].items():
        parameters = [each for operation in operations.values() for each in operation.get("parameters", [])]
        assert all(each.get("description") for each in parameters), path
    declared = {each["name"] for each in document["paths"]["/v1/reports/{name}"]["get"]["parameters"]}
    assert {
        each["name"] for report in await market.every("/reports") for each in report["parameters"]
    } <= declared


async def test_the_schema_takes_a_real_fee_and_refuses_junk(market):
    document = await openapi(market)
    assert errors(document, "CheckoutRequest", cart(fees=[{"kind": "delivery", "amount_paise": 1}])) == []
    assert errors(document, "CheckoutRequest", cart(fees=["junk"]))


async def test_each_event_has_the_schema_that_its_webhook_gives(open_market):
    market = await open_market(return_window_days=0)
    document = await openapi(market)
    await market.add_bank_account("silks")
    payment = await market.earn("silks", 100_00)
    await market.run_payouts()
    await market.refund(payment, 10_00)
    await market.control("disputes", reference=payment["id"], status="open", amount_paise=10_00)
    await market.checkout()
    await market.skip(DAY)
    events = await market.every("/events")
    assert document["webhooks"].keys() == set(EventType)
    assert {each["type"].partition(".")[0] for each in events} == {
        each.partition(".")[0] for each in EventType
    }
    for event in events:
        body = document["webhooks"][event["type"]]["post"]["requestBody"]["content"]["application/json"]
        assert errors(document, body["schema"]["$ref"].rpartition("/")[2], event) == []


async def test_the_docs_page_shows_every_call_and_loads_nothing(market):
    async with market.session.get(f"{market.addresses.api_url}/docs", raise_for_status=True) as reply:
        page = await reply.text()
    assert all(path in page for path in (await openapi(market))["paths"])
    assert not re.search(r"<script|<link|src=|href=\"(https?:)?//", page)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))


@pytest.fixture
async def generated(market, tmp_path, monkeypatch):
    """Imports a module of a client that openapi-python-client has just made."""
    (tmp_path / "openapi.json").write_text(json.dumps(await openapi(market)))
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    command = "generate --path openapi.json --config config.json --meta none --output-path made"
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("openapi-python-client"), *command.split(), cwd=tmp_path
    )
    assert await process.wait() == 0
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name: importlib.import_module(f"made.{name}")


async def test_a_generated_client_runs_the_quick_start(market, generated):
    models, file = generated("models"), generated("types").File
    client = generated("client").AuthenticatedClient(market.addresses.api_url, market.addresses.api_key)

    async def call(name, *arguments, **options):
        reply = await generated(f"api.{name}").asyncio_detailed(*arguments, client=client, **options)
        assert reply.status_code < 300, reply.content
        return reply.parsed

    async with client:
        seller = models.SellerRequest(name="Assam Tea Company", commission_bps=800, gstin="18ZZZFZ8888Z1ZI")
        await call("sellers.put_seller", "assam-tea", body=seller)
        account = models.BankAccountRequest(account_number="009876543210", ifsc="SBIN0000001")
        await call("sellers.put_bank_account", "assam-tea", body=account)
        request = models.CheckoutRequest(
            order_id="OD-1001",
            buyer=models.Buyer(id="buyer-17", phone="9000000001"),
            ship_to_state="29",
            seller_orders=[models.SellerOrderRequest("assam-tea", 2100_00, 2000_00)],
        )
        checkout = await call("payments.open_checkout", body=request)
        tea, pay = checkout.seller_orders[0].id, models.PayRequest(method=models.Method.UPI_INTENT)
        payment = await call("payments.pay_checkout", checkout.id, body=pay, idempotency_key="pay")
        await market.finish({"id": payment.id})
        assert (await call("payments.get_payment", payment.id)).status is models.PaymentStatus.SUCCEEDED
        half = models.RefundRequest(amount_paise=1050_00, seller_order_id=tea)
        await call("payments.refund_payment", payment.id, body=half, idempotency_key="return")
        await call("payouts.mark_delivered", tea, body=models.DeliveredRequest())
        await market.wait(9 * DAY)
        assert (await call("sellers.get_seller_balance", "assam-tea")).paid_paise == 966_00
        events = await call("events.list_events", checkout_id=checkout.id)
        assert models.PaymentSucceededEvent.from_dict(events.items[0].to_dict()).data.id == payment.id

        async with market.session.get(f"{market.addresses.sandbox_url}/control/files/bank") as statement:
            assert (await call("reconciliation.import_file", body=file(await statement.read()))).added
        await call("reconciliation.start_recon_run")
        await market.wait()
        assert (await call("reports.get_report", "seller-statement", seller="assam-tea")).ties_out

        await market.control("disputes", reference=payment.id, status="open", amount_paise=10_00)
        (dispute,) = (await market.reload({"id": payment.id}))["disputes"]
        evidence = {"kind": models.AddEvidenceKind.OTHER, "filename": "proof.pdf", "body": file(b"%PDF-1.4")}
        assert (
            await call("disputes.add_evidence", dispute["id"], **evidence)
        ).content_type == "application/pdf"
