"""Schemathesis, against our own OpenAPI document and a marketplace with one of everything."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import aiohttp
import pytest

from ekbaar.app.api.server import listen, serving
from ekbaar.app.services import Services
from ekbaar.core.clock import day_of
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import HOST, DevFolder
from ekbaar.devkit.stack.running import running_stack
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url
from ekbaar.infra.jobs.worker import Worker
from ekbaar.sandbox import Sandbox
from tests.fuzzing import SCALE, SEED
from tests.long import busy_day
from tests.market import DAY, Market
from tests.payments.test_saved_cards import ASHA, cards, save_card

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# For each name of a parameter or field, where its real values are.
REAL = {
    **{
        f"{noun}_id": f"SELECT id FROM {noun}s"
        for noun in (
            *("checkout", "payment", "refund", "dispute", "seller", "seller_order", "payout", "approval", "case"),
            *("subscriber", "bank_account", "bank_file"),
        )
    },
    "export": "SELECT unnest('{gstr8,gstr1,e-invoices,tds,tally}'::text[])",
    "number": "SELECT number FROM invoices",
    "deposit_id": "SELECT id FROM tax_deposits",
    "fee_id": "SELECT id FROM seller_fees",
    "message_id": "SELECT id FROM inbox",
    "rule_id": "SELECT id FROM bank_rules",
    "from_event_id": "SELECT id FROM events",
    "account": "SELECT DISTINCT account FROM entries",
    "provider": "SELECT DISTINCT provider FROM payments",
    "amount_paise": "SELECT DISTINCT amount_paise FROM checkouts UNION SELECT 100",
}  # fmt: skip


def add_real_values(node, real):
    """Wherever the document has one of these names, add its real values as a choice of their own."""
    if isinstance(node, dict):
        for each in node.values():
            add_real_values(each, real)
        if "in" in node and (values := real.get(node["name"])):
            node["schema"] = {"enum": values} if node["in"] == "path" else either(node["schema"], values)
        for name in real.keys() & node.get("properties", {}).keys():
            node["properties"][name] = either(node["properties"][name], real[name])
    elif isinstance(node, list):
        for each in node:
            add_real_values(each, real)


def either(schema, values):
    return {"anyOf": [{"enum": values}, schema]}


@asynccontextmanager
async def without_deliveries(folder, market):
    """The same stack again, but one that cannot call the URLs that Schemathesis makes up."""
    state, old, strangers = folder.read_state(), market.stack.services, []

    async def only_the_sandbox(request, send):
        if (request.url.host, request.url.port) != (HOST, state.sandbox_port):
            strangers.append(request.url)
            raise aiohttp.ClientError
        return await send(request)

    webhook_url = f"{market.addresses.api_url}/v1/webhooks"
    sandbox = Sandbox(runtime=old.runtime, webhook_url=webhook_url, state_file=folder.sandbox_file)
    url = service_url(market.addresses.database_url)
    async with (
        AsyncExitStack() as parts,
        aiohttp.ClientSession(middlewares=[only_the_sandbox]) as session,
        open_database(url) as database,
        open_database(url, bulk=True) as bulk,
    ):
        await sandbox.start(state.sandbox_port)
        parts.push_async_callback(sandbox.stop)
        services = Services(database, bulk, old.runtime, old.settings, old.vault, session)
        jobs = [job for job in services.jobs if job.name != "deliver events"]
        assert len(jobs) == len(services.jobs) - 1
        with listen(HOST, state.api_port) as listener:
            async with serving(services, listener), Worker(jobs, services.periodic_tasks).running():
                yield
    assert strangers == []


async def real_values(market):
    real = {
        name: [row[0] for row in await market.sql(f"{query} ORDER BY 1 DESC LIMIT 12")]
        for name, query in REAL.items()
    }
    real["name"] = [each["name"] for each in (await market.get("/reports"))["items"]]
    real["card_id"] = [each["id"] for each in await cards(market)]
    assert [name for name, values in real.items() if not values] == []
    return real


async def credentials(market, document):
    """Schemathesis's settings: an admin's key, and an operator's or a checkout's token where only that will do."""
    maker, checker = [await market.operator(name, "finance") for name in ("maker", "checker")]
    lines = [f'headers = {{ Authorization = "Bearer {market.addresses.api_key}" }}']
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if [list(way) for way in operation["security"]] == [["operator"]]:
                lines += ["[[operations]]", f'include-operation-id = "{operation["operationId"]}"']
                lines += [f'headers = {{ Authorization = "Bearer {checker if "{" in path else maker}" }}']
    checkout = (await market.get("/checkouts"))["items"][0]
    document["paths"]["/v1/checkouts/{checkout_id}/status"]["get"]["parameters"][0]["schema"] = {
        "enum": [checkout["id"]]
    }
    lines += ["[[operations]]", 'include-operation-id = "get_checkout_status"']
    lines += [f'headers = {{ Authorization = "Bearer {checkout["client_token"]}" }}']
    return "\n".join(lines)


async def schemathesis(folder, url, mode, examples):
    """Returns the method and path of each call that got past the key, the limits and the look-up."""
    options = f"""
        run openapi.json --url {url} --checks {CHECKS} --seed {SEED} --mode {mode} --max-examples {examples * SCALE}
        --phases {"examples,fuzzing" if SCALE == 1 else "examples,coverage,fuzzing"} --no-shrink --continue-on-failure
        --suppress-health-check all --generation-with-security-parameters false --generation-database none
        --warnings off --no-color --report har --report-har-path calls.har
    """
    program = Path(sys.executable).with_name("schemathesis")
    process = await asyncio.create_subprocess_exec(program, *options.split(), cwd=folder, stdout=PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
    return {
        (call["request"]["method"].lower(), urlsplit(call["request"]["url"]).path)
        for call in json.loads((folder / "calls.har").read_bytes())["log"]["entries"]
        if call["response"]["status"] not in (401, 403, 404, 429)
    }


@pytest.mark.timeout(150 * SCALE)
@pytest.mark.parametrize(("mode", "examples"), [("positive", 6), ("negative", 4)])
async def test_no_request_gets_a_500_or_a_reply_outside_the_schema(
    mode, examples, database, database_url, session, open_receiver, tmp_path, logs
):
    folder = DevFolder(tmp_path)
    async with running_stack(folder, database_url, Settings(reconcile_daily=False)) as stack:
        market = Market(session, stack.addresses, database, stack)
        await market.add_sellers()
        await busy_day.play(market, await open_receiver())
        await save_card(market)
        await market.charge_fee("silks", 10_00)
        month = f"{day_of(market.now()):%Y-%m}"
        await market.skip(32 * DAY)
        await market.post("/month-locks", {"month": month, "despite": "A test"})
        await market.approved("input_credit", account="gst_payable:cgst", amount_paise=1)

    by_file = Settings(reconcile_daily=False, return_window_days=0, payout_providers={"bank_file": {}})
    async with running_stack(folder, database_url, by_file) as stack:
        market = Market(session, stack.addresses, database, stack)
        await market.earn("wool", 5000_00)
        await market.add_bank_account("wool")
        await market.skip(2 * DAY)
        await market.run_payouts()

    async with running_stack(folder, database_url, Settings(reconcile_daily=False)) as stack:
        market = Market(session, stack.addresses, database, stack)
        async with session.get(f"{stack.addresses.api_url}/schema/openapi.json") as response:
            document = await response.json(content_type=None)
        add_real_values(document, await real_values(market))
        for parameter in document["paths"]["/v1/saved-cards/{card_id}"]["delete"]["parameters"]:
            if parameter["name"] == "buyer_id":  # Not among the real values, or they might be erased first.
                parameter["schema"] = {"enum": [ASHA["id"]]}
        (tmp_path / "schemathesis.toml").write_text(await credentials(market, document))
        (tmp_path / "openapi.json").write_text(json.dumps(document))

    async with without_deliveries(folder, market):
        reached = await schemathesis(tmp_path, stack.addresses.api_url, mode, examples)

    assert [entry for entry in logs if entry["log_level"] == "error"] == []
    assert await market.audit_faults() == []
    for path, operations in document["paths"].items() if mode == "positive" else ():
        pattern = re.sub(r"{\w+}", "[^/]+", path)
        assert operations.keys() <= {method for method, each in reached if re.fullmatch(pattern, each)}, path
