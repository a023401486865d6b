import json
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import hatchling.build
import typer

from ekbaar.app.cli import app
from ekbaar.core.vault import new_encryption_key
from ekbaar.infra.db.pool import open_database
from ekbaar.infra.db.roles import service_url

ROOT = Path(__file__).parents[3]
REAL = {
    "EKBAAR_HOME_STATE": "29",
    "EKBAAR_PUBLIC_URL": "https://pay.shop.test",
    "EKBAAR_ENCRYPTION_KEYS": json.dumps([new_encryption_key()]),
    "EKBAAR_PROVIDERS__RAZORPAY__KEY_ID": "rzp_test_1",
    "EKBAAR_PROVIDERS__RAZORPAY__KEY_SECRET": "Zq8vN2mW5kT1xR7bY4cH",
    "EKBAAR_PROVIDERS__RAZORPAY__WEBHOOK_SECRETS": '["Lp3sD9fG6hJ0aE2uI5oV"]',
    "EKBAAR_PROVIDERS__RAZORPAY__BASE_URL": "http://127.0.0.1:9",
}
LIST_MODULES_AT_EXIT = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules").write_text(" ".join(sys.modules)))
"""


async def test_commands_work_on_the_dev_stack_in_the_data_folder(installation, session):
    process = installation.dev()
    async with installation.market(session) as market:
        payment = await market.paid()
        key = json.loads(installation.output("keys", "create", "shop", "--scope", "read", "--json"))
        headers = {"Authorization": f"Bearer {key['key']}"}
        assert (await market.call("GET", "/cases", headers=headers)).status == 200
        installation.output("keys", "revoke", key["id"])
        assert (await market.call("GET", "/cases", headers=headers)).status == 401

        commands = [
            ["keys", "list"],
            ["ledger", "trial-balance", "--json"],
            ["ledger", "balances", "provider"],
            ["ledger", "statement", "provider_receivable:razorpay"],
        ]
        keys, trial, balances, statement = ThreadPoolExecutor(2).map(
            lambda each: installation.output(*each), commands
        )
        assert (key["id"] in keys, key["key"] in keys) == (True, False)
        assert json.loads(trial) == await market.get("/ledger/trial-balance")
        assert balances.split() == ["provider_receivable:razorpay", "asset", "₹100.00"]
        assert statement.split()[-3:] == [f"capture:{payment['id']}", "₹100.00", "₹100.00"]
        dry_run = json.loads(installation.output("payouts", "run", "--dry-run", "--json"))
        assert dry_run | {"sellers": []} == await market.post("/payout-runs", {"dry_run": True})
        assert "already running" in installation.run("dev", "--port", "0").stderr
        assert "dev stack's folder" in installation.run("serve", **REAL).stderr
    async with open_database(market.addresses.database_url) as database, database.connection() as connection:
        await connection.execute(
            "INSERT INTO balance_changes (account, amount_paise) VALUES ('commission', 1)"
        )

    process.terminate()
    assert process.wait() == 0
    assert not installation.data.addresses_file.exists()
    audit = installation.run("audit")
    assert (audit.returncode, "commission is cached as" in audit.stdout) == (1, True)
    assert not list(installation.data.path.glob("postgres/data/postmaster.pid"))
    head = audit.stdout.split()[-1]
    mended = json.loads(installation.output("audit", "--rebuild-balances", "--head", head, "--json"))
    assert (mended["passed"], mended["head"], head in mended["proofs"][-1]["claim"]) == (True, head, True)
    resumed = installation.run("payouts", "resume")
    assert (resumed.returncode, "resume_payouts" in resumed.stderr) == (1, True)


def test_a_real_server_needs_real_secrets_and_a_schema_that_it_knows(installation, empty_database_url):
    database = {"EKBAAR_DATABASE_URL": empty_database_url}
    sample = {**REAL, "EKBAAR_PROVIDERS__RAZORPAY__KEY_SECRET": "sample-razorpay-key-secret"}
    with ThreadPoolExecutor(2) as pool:
        bare, sampled, unmigrated = pool.map(
            lambda each: installation.run("serve", **database, **each), ({}, sample, REAL)
        )
        migrations = sorted(pool.map(lambda _: installation.output("migrate", **database), range(2)))
    assert (bare.returncode, "encryption_keys is missing" in bare.stderr) == (1, True)
    assert "providers.razorpay.key_secret is a sample value" in sampled.stderr
    assert "Run `ekbaar migrate`" in unmigrated.stderr
    assert [each.split()[0] for each in migrations] == ["Applied", "The"]

    as_owner = installation.run("worker", **database, **REAL)
    assert (as_owner.returncode, "role ekbaar is a superuser" in as_owner.stderr) == (1, True)
    process, _ = installation.serve(EKBAAR_DATABASE_URL=service_url(empty_database_url), **REAL)
    process.terminate()
    assert (process.wait(), [each.name for each in installation.data.path.iterdir()]) == (0, ["witness"])


async def test_production_commands_load_nothing_of_the_devkit_or_the_sandbox(installation, database_url):
    (installation.folder / "sitecustomize.py").write_text(LIST_MODULES_AT_EXIT)
    variables = REAL | {
        "PYTHONPATH": str(installation.folder),
        "EKBAAR_DATABASE_URL": service_url(database_url),
    }

    def take_development_modules():
        modules = (installation.folder / "modules").read_text().split()
        (installation.folder / "modules").unlink()
        return [name for name in modules if name.startswith(("ekbaar.devkit", "ekbaar.sandbox"))]

    for *command, ready in (["serve", "--port", "0", '"serving"'], ["worker", '"working"']):
        process, _ = installation.start(*command, until=ready, **variables)
        process.terminate()
        assert (process.wait(), take_development_modules()) == (0, [])
    for command in (["ledger", "trial-balance"], ["payouts", "pause", "--reason", "Testing"]):
        installation.output(*command, **variables)
        assert take_development_modules() == []

    assert "simulate" in installation.output("--help", **variables)
    assert "asyncpg" not in (installation.folder / "modules").read_text().split()  # nor any domain
    assert sorted(take_development_modules()) == ["ekbaar.devkit", "ekbaar.devkit.listed_commands"]


def test_the_help_lists_just_the_commands_that_the_modules_define():
    defined = set()
    for path in [*(ROOT / "src/ekbaar/app/cli").glob("[!_]*.py"), ROOT / "src/ekbaar/devkit/commands.py"]:
        module = import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
        if hasattr(module, "app") and path.stem != "bank_statements":  # Those are under `recon`.
            (holder := typer.Typer()).add_typer(module.app)
            defined |= set(typer.main.get_group(holder).commands)
    root = typer.main.get_command(app)
    assert {root.get_command(None, name).name for name in root.list_commands(None)} == defined


def test_the_demo_tells_its_story_from_a_built_wheel(installation):
    """Unpacked ahead of the checkout on the path, so that a file left out of the wheel is missed."""
    wheel = hatchling.build.build_wheel(str(installation.folder))
    zipfile.ZipFile(installation.folder / wheel).extractall(installation.folder / "installed")
    installed = {"PYTHONPATH": str(installation.folder / "installed")}
    where = installation.run(
        "-c", "import ekbaar; print(ekbaar.__file__)", command=[sys.executable], **installed
    )
    assert where.stdout.startswith(installed["PYTHONPATH"])

    story = installation.output("demo", "--exit", "--orders-a-day", "3", **installed)
    for line in (
        "1 payment and 1 link",
        "SURPLUS (duplicate)",
        "40 get a link",
        "43 buyers paid ₹525.00",
        "The payout is RETURNED, the account is REJECTED",
        "PENDING until you sign in as checker",
        " ok ",
    ):
        assert line in story
    assert story.count("by IMPS: PAID") >= 3
    assert "FAIL " not in story
    assert re.search(r"The ledger has (\S+) at the bank, and the statement closes at \1\.", story)
    assert len(re.findall(r"^   - ", story, re.M)) == 3
