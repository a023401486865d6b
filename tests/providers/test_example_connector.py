"""A third aggregator needs no fork: the example connector is installed from its own package, and put to work."""

import os
import shutil
import subprocess
import sys

import pytest

from ekbaar.app.monitoring.provider_checks import check_provider, provider_probes
from ekbaar.core.clock import SystemClock
from ekbaar.core.errors import SetupError
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import GatewaySettings, PayoutSettings, Route, Settings
from ekbaar.devkit.stack.running import running_stack
from ekbaar.providers.routing import Router
from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS
from tests.market import DAY, MINUTE, Market, folder_at_noon, order, waive_taxes
from tests.providers.example_connector import EXAMPLE, FakeChhota


def run_its_tests(site, folder, *arguments):
    """From a copy, so that nothing of this repository's tests or settings is within reach."""
    shutil.copytree(EXAMPLE / "tests", folder / "tests")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "asyncio",
        f"--basetemp={folder / 'tmp'}",
        *arguments,
    ]
    environment = os.environ | {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_it_passes_the_contract_tests_against_its_own_fake(example_site, tmp_path):
    result = run_its_tests(example_site, tmp_path)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


def test_the_contract_tests_catch_a_connector_that_would_pay_twice(example_site, tmp_path):
    site = shutil.copytree(example_site, tmp_path / "site")
    for module, right, wrong in [
        ("payouts", '"id": reference,', '"id": __import__("secrets").token_hex(),'),
        ("gateway", '"reference": reference,', '"reference": None,'),
    ]:
        path = site / "ekbaar_chhota" / f"{module}.py"
        path.write_text(path.read_text().replace(right, wrong))
    result = run_its_tests(site, tmp_path, "-k", "drop_reply and resent")
    assert "2 failed" in result.stdout


@pytest.fixture
async def chhota(installed):
    async with FakeChhota.running(SystemClock()) as fake:
        yield fake


def sections_of(chhota):
    return {
        "providers": {"chhota": GatewaySettings(**chhota.settings)},
        "payout_providers": {"chhota": PayoutSettings(**chhota.settings)},
    }


async def test_it_takes_a_payment_refunds_settles_pays_out_and_is_searched_after_a_restore(
    chhota, database, database_url, session, tmp_path, logs
):
    await waive_taxes(database)
    given = Settings(return_window_days=0, reconcile_daily=False, audit_nightly=False, database_connections=4)
    async with running_stack(
        folder_at_noon(tmp_path),
        database_url,
        given,
        adjust=lambda each: each.model_copy(update=sections_of(chhota)),
    ) as stack:
        webhook_url = f"{stack.addresses.api_url}/v1/webhooks/chhota"
        chhota.clock = stack.services.runtime
        chhota.webhook_urls = {"order": webhook_url, "payout": f"{webhook_url}/payouts"}
        market = Market(session, stack.addresses, database, stack)
        await market.start_in_may()
        await market.add_sellers()
        await chhota.set_account("001234567890", "valid", "MYSURU SILKS PVT LTD")
        assert (await market.add_bank_account("silks", "001234567890"))["status"] == "VERIFIED"

        checkout = await market.checkout(order("silks", 1000_00))
        assert (await market.try_to_pay(checkout, "wallet")).body["field"] == "method"
        payment = await market.pay(checkout)
        assert (payment["provider"], payment["next_action"]["type"]) == ("chhota", "upi_intent")
        await chhota.pay(payment["id"], "success")
        await chhota.run_due()
        assert (await market.reload(payment))["status"] == "SUCCEEDED"
        assert await database.fetchval("SELECT array_agg(outcome) FROM inbox") == ["applied"]
        assert (await market.reload(await market.refund(payment, 200_00)))["status"] == "SUCCEEDED"
        await market.post(f"/seller-orders/{checkout['seller_orders'][0]['id']}/delivered", {})

        await chhota.hold_payouts()
        (payout,) = await market.run_payouts()
        await chhota.end_payout(payout["id"], "success")
        await chhota.run_due()
        assert (await market.reload(payout))["status"] == "PAID"
        assert await chhota.transfers() == [(payout["id"], 720_00, "001234567890")]

        freezes = stack.services.recovery.freezes
        await freezes.begin("test", None, hold=False)
        await market.wait(10 * MINUTE)
        searched = await freezes.status()
        assert searched.latest is not None
        assert (searched.freeze, searched.unfinished, searched.orphans) == (None, {}, [])

        paid_on = f"{market.now():%d-%b-%Y}"
        await market.skip(DAY)
        await stack.services.recon.run_now()
        update = (await chhota.download_report(tmp_path)).read_bytes()
        imported = await market.post("/recon/files", data=update)
        assert (imported["added"], imported["already_known"]) == (0, 2)

        (batch,) = chhota.batches()
        statement = f"""Account No: {SAMPLE_BANK_ACCOUNTS["main"]}
            Date,Narration,Debit,Credit,Balance
            {paid_on},IMPS/P2A/600000000001/MYSURU SILKS/Account validation,1.00,,-1.00
            {paid_on},IMPS/P2A/{chhota.payouts[payout["id"]]["utr"]}/MYSURU SILKS,720.00,,-721.00
            {market.now():%d-%b-%Y},NEFT/{batch["utr"]}/CHHOTA PAYMENTS,,776.40,55.40"""
        await market.post("/recon/files", data=statement.encode())
        await stack.services.recon.run_now()
        await market.wait()

        balances = await market.balances()
        assert (balances["bank:main"], balances["provider_fees"]) == (55_40, 21_00)
        assert [account for account in balances if "chhota" in account or "transit" in account] == []
        assert await market.cases("all") == []
        assert await market.audit_faults() == []
    assert [entry for entry in logs if entry["log_level"] == "error"] == []


async def test_the_doctor_tries_its_keys(chhota):
    checks = provider_probes(Settings(**sections_of(chhota)))
    findings = [(await check_provider(*each, SystemClock()))[0] for each in checks.items()]
    assert [(each.check, each.result) for each in findings] == [
        ("providers.chhota", "ok"),
        ("payout_providers.chhota", "ok"),
    ]


async def test_a_route_for_a_method_that_it_does_not_take_is_refused(chhota, database, session):
    settings = Settings(**sections_of(chhota), routes={"wallet": [Route(provider="chhota")]})
    with pytest.raises(SetupError, match="chhota, whose connector does not take wallet"):
        Router(database, Runtime(), settings, session)
