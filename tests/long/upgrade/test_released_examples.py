"""What the first release's manual shows still works. Its pages and its example shop are taken from Git.

Only what a reader would fill in is filled in. None of them needs a step of the changelog's.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from contextlib import asynccontextmanager
from importlib import import_module
from itertools import product
from pathlib import Path

import msgspec
import pytest
import typer

from ekbaar.app.cli import app
from ekbaar.core.clock import day_of
from ekbaar.core.settings import Settings, load_settings
from ekbaar.devkit.stack.folder import DevFolder
from ekbaar.devkit.stack.running import running_stack
from ekbaar.risk.verdicts import Payer
from tests.free_ports import free_port
from tests.long.upgrade.release import extract
from tests.market import Market, eventually, folder_at_noon
from tests.processes.installation import Installation

# So that one process takes the release from Git and imports the product for all of them.
pytestmark = pytest.mark.xdist_group("released examples")

OPERATORS = """
export EKBAAR_OPERATOR_KEY=$(ekbaar operators add maker --role finance)
CHECKER=$(ekbaar operators add checker --role finance)
newest() { api /approvals | field '["items"][0]["id"]'; }
adjust() {
    ekbaar approvals ask '{"kind": "adjustment", "reason": "Goodwill", "lines": [
        {"account": "promotions", "debit_paise": 50000}, {"account": "seller_payable:assam-tea", "credit_paise": 50000}
    ]}'
}
"""
BLANKS = {
    "./run ekbaar": "ekbaar",
    "export EKBAAR_OPERATOR_KEY=...": "",
    "ekbaar approvals approve apr_...": 'ekbaar approvals approve $(newest) --key "$CHECKER"',
    "ekbaar approvals reject apr_...": "adjust; ekbaar approvals reject $(newest)",
    "leh-wool": "assam-tea",
    '"pmt_..."': "\"'$PAYMENT'\"",
    "$SANDBOX_URL": "$SANDBOX",
}
# What each page's reader is taken to have at hand, besides all that the quick start made.
PREAMBLES = {
    "files": """
        cp "$RELEASE/tests/statements/samples/hdfc.xls" statement.xls
        printf 'Date,Narration,Ref,Paid Out,In,Balance\\n12/02/2026,NEFT,1,,50.00,50.00\\n' > statement.csv
    """,
    "reports": "",
    "tax": "",
    "controls": "adjust; ekbaar approvals approve apr_...",
    "reconciliation": "later 1; curl -sS -o statement.xls $SANDBOX/control/files/bank",
    "sandbox": """
        PAYMENT=$(api /payments -H 'Idempotency-Key: 2' -d '{
            "order_id": "OD-2", "amount_paise": 500, "currency": "INR", "method": "upi_qr",
            "buyer": {"id": "b", "phone": "9000000001", "email": "b@example.com"}
        }' | field '["id"]')
    """,
    "security": "",
}
# Stops what a page starts, and ends its waiting with a failure once it is plain that nothing will come.
SUPERVISOR = """
naps=0
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
sleep() { ((++naps < 400)) && command sleep "$@"; }
"""


class Manual:
    def __init__(self, folder):
        self.folder = folder
        self.pages = {each.stem: each.read_text() for each in sorted(folder.glob("docs/*.md"))}
        self.pages["shop"] = (folder / "examples/shop/README.md").read_text()
        self.text = "\n".join(self.pages.values())

    def blocks(self, language, page=None):
        found = re.findall(
            rf"^```{language}\n(.*?)^```", self.pages[page] if page else self.text, re.S | re.M
        )
        assert found
        return found

    def commands(self, page):
        """But for those that start a server, which the test has done."""
        return "\n".join(
            each for each in self.blocks("sh", page) if "--port" not in each and "python -m" not in each
        )


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    return Manual(extract(tmp_path_factory.mktemp("release"), "docs", "examples", "tests/statements/samples"))


@pytest.fixture(scope="module")
def programs():
    """A folder with `ekbaar` and `python3` in it. Its path is short, as a socket's must be."""
    preloaded = Path(__file__).with_name("preloaded.py")
    with tempfile.TemporaryDirectory() as path, Installation(folder := Path(path)) as server:
        server.start(folder / "socket", command=[sys.executable, preloaded], until="Ready.")
        for name, arguments in {"ekbaar": f"'{preloaded}' '{folder}/socket' ekbaar", "python3": ""}.items():
            (folder / name).write_text(f"#!/bin/sh\nexec '{sys.executable}' -IS {arguments} \"$@\"\n")
            (folder / name).chmod(0o700)
        yield folder


@pytest.fixture
def typed(installation, manual, programs):
    installation.environment |= {
        "EKBAAR_DATA_DIR": str(installation.folder / ".ekbaar"),
        "PATH": f"{programs}:{os.environ['PATH']}",
        "RELEASE": str(manual.folder),
    }
    installation.data = DevFolder(installation.folder / ".ekbaar")

    async def typed(*parts):
        script = "\n".join(parts)
        for shown, filled in BLANKS.items():
            script = script.replace(shown, filled)
        result = await asyncio.to_thread(installation.run, "-euo", "pipefail", "-c", script, command=["bash"])
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr
        assert '"type":"about:blank"' not in result.stdout
        return result.stdout

    return typed


@pytest.fixture
async def dev(installation, typed, database, database_url, session):
    """What `ekbaar dev` runs, on a database that is migrated already. A nightly audit would race with ours."""
    installation.data.path.mkdir()
    async with running_stack(
        folder_at_noon(installation.data.path), database_url, Settings(audit_nightly=False)
    ) as stack:
        installation.environment["EKBAAR_DATABASE_URL"] = database_url
        market = Market(session, stack.addresses, database, stack)
        yield market
        assert await market.audit_faults() == []


@asynccontextmanager
async def python(installation, folder, *arguments):
    """Gives the process, and the address in its first line."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=folder, env=installation.environment, stdout=subprocess.PIPE
    )
    try:
        yield process, re.search(r"http\S+\w", (await process.stdout.readline()).decode())[0]
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_quick_start_and_then_the_other_pages_commands_work(dev, manual, typed, open_receiver):
    pages = [f"{preamble}\n{manual.commands(page)}" for page, preamble in PREAMBLES.items()]
    runbook = dict.fromkeys(re.findall(r"^(?:psql|curl) .*", manual.commands("runbook"), re.M))
    subscriber = {"name": "shop", "url": (await open_receiver()).url}
    subscribe = f"SUBSCRIBER={(await dev.post('/subscribers', subscriber))['id']}"
    # libpq takes the test's schema only as an option.
    url, _, schema = dev.addresses.database_url.partition("?")
    output = await typed(
        manual.commands("quick-start"),
        OPERATORS,
        *pages,
        manual.commands("shop"),
        f"{subscribe}; EKBAAR_DATABASE_URL='{url}'; export PGOPTIONS='-c {schema}'",
        *runbook,
    )
    for shown in (
        '"status":"SUCCEEDED"',
        '"type":"refund.succeeded"',
        '"paid_paise":51738',
        "Open cases: 0.",
    ):
        assert shown in output


async def test_the_sample_spreadsheet_opens_the_books(dev, installation, manual, typed):
    (installation.folder / "opening.csv").write_text(*manual.blocks("csv", "moving-in"))
    template, moving = manual.commands("moving-in").split("\n", 1)
    moving = re.sub(r"opening.xlsx --day \S+", f"opening.csv --day {day_of(dev.now())}", moving)
    await typed(manual.blocks("sh", "quick-start")[1], OPERATORS, template, moving)
    assert (await dev.balances())["seller_payable:tea"] == 2500_25


async def test_the_smallest_shop_and_the_example_shop_each_fulfil_a_paid_order(
    dev, installation, manual, typed
):
    async def pay(pay_url):
        (checkout,) = [each for each in await dev.every("/checkouts") if each["pay_url"] == pay_url]
        await dev.finish(await dev.pay(checkout))
        return checkout["order_id"]

    async def is_confirmed():
        async with dev.session.get(url) as page:
            return ">Confirmed<" in await page.text()

    await typed(*manual.blocks("sh", "quick-start")[1:3])
    async with python(installation, installation.folder, "-c", *manual.blocks("python", "integration")) as (
        shop,
        url,
    ):
        order_id = await pay(url)
        said, _ = await shop.communicate()
        assert (shop.returncode, said.decode()) == (0, f"Fulfil {order_id}\n")

    async with python(installation, manual.folder, "-m", "examples.shop", "--port", "0") as (_, url):
        order = {"order_id": "OD-1", "sku": "shawl"}
        async with dev.session.post(f"{url}/buy", data=order, allow_redirects=False) as bought:
            assert not await is_confirmed()
            await pay(bought.headers["Location"])
        await eventually(is_confirmed)


async def test_the_rehearsal_of_production_pays_a_seller_and_reconciles(installation, manual, typed):
    ports = {"8000": str(free_port()), "8901": str(free_port())}
    settings, *commands = (
        re.sub(r"\b(8000|8901)\b", lambda found: ports[found[0]], each)
        for each in manual.blocks("toml", "rehearsal") + manual.blocks("sh", "rehearsal")
    )
    (installation.folder / "ekbaar.toml").write_text(settings)
    output = await typed(SUPERVISOR, *commands)
    assert '"paid_paise":51738' in output
    assert "Open cases: 0." in output


def test_every_command_and_option_that_is_named_exists(manual):
    root, unknown = typer.main.get_command(app), []
    lines = re.findall(r"(?:^ *|`|\./run |\$\(|/bin/)ekbaar ([a-z][^`\n#|>)]*)", manual.text, re.M)
    for line in lines:
        command, words = root, line.split()
        while words and hasattr(command, "commands") and words[0] not in ("...", "--help"):
            command = command.get_command(typer.Context(command), words.pop(0))
        options = {name for each in getattr(command, "params", []) for name in each.opts} | {"--help"}
        if command is None or set(re.findall(r"(?<![\w-])--[a-z-]+", line)) - options:
            unknown.append(line)
    assert (unknown, len(lines) > 100) == ([], True)


def _calls_in(text):
    """A path with no method has the one before it, and `/a/{b,c}` is two paths."""
    method = None
    for named, path in re.findall(r"`(?:(GET|POST|PUT|DELETE) )?(/[^`?]*)", text):
        method = named or method
        parts = [each.split(",") for each in re.split(r"\{([^}]*,[^}]*)\}", path)]
        if method and "..." not in path:
            yield from ((method, "".join(each).removeprefix("/v1")) for each in product(*parts))


async def test_every_call_that_is_named_exists(dev, manual):
    def shape(method, path):
        return method.upper(), re.sub(r"\{[^}]*\}", "{}", path.removeprefix("/v1"))

    async with dev.session.get(f"{dev.addresses.api_url}/schema/openapi.json") as response:
        paths = (await response.json(content_type=None))["paths"]
    # The aggregators' pages name calls of their own APIs under /v1 too.
    pages = [text for page, text in manual.pages.items() if "providers" not in page and page != "sandbox"]
    named = [
        call for text in pages for each in re.findall(r"`[A-Z]+ /v1/[^`]*", text) for call in _calls_in(each)
    ]
    for row in re.search(r"^\| Scope \|.*?\n\n", manual.pages["api"], re.M | re.S)[0].splitlines():
        named += _calls_in(row)
    missing = {shape(*each) for each in named} - {
        shape(method, path) for path in paths for method in paths[path]
    }
    assert (missing, len(named) > 80) == (set(), True)


def test_every_setting_is_taken_as_it_is_shown(manual, monkeypatch):
    first_cells = "".join(re.findall(r"^\| (`[^|]*)", manual.pages["settings"], re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) <= Settings.model_fields.keys()
    for example in manual.blocks("toml"):
        given = tomllib.loads(example)
        for provider in given.get("providers", {}).values():
            provider.update(key_id="given elsewhere", key_secret="given elsewhere")
        given.get("kafka", {}).update(password="given elsewhere")
        assert Settings(**given).model_fields_set == set(given)

    variables = manual.blocks("sh", "deploying")[0] + manual.blocks("sh", "providers")[0]
    for name, value in re.findall(r"^(?:export )?(EKBAAR_\w+)='?([^'\n]*)", variables, re.M):
        monkeypatch.setenv(name, value)
    settings, in_tables = load_settings(), Settings(**tomllib.loads(manual.blocks("toml", "providers")[0]))
    assert (settings.providers, settings.public_url) == (in_tables.providers, in_tables.public_url)


async def test_the_python_that_is_shown_runs(manual):
    async def is_blocked(device_id):
        return device_id == buyer["device_id"]

    buyer, engine = json.loads(f"{{{manual.blocks('json', 'risk')[0]}}}")["buyer"], {"is_blocked": is_blocked}
    exec(*manual.blocks("python", "risk"), engine)
    fields = {"order_id": "OD-1", "checkout_id": None, "amount_paise": 100, "method": "card"}
    payer = msgspec.convert(fields | buyer | {f"buyer_{name}": value for name, value in buyer.items()}, Payer)
    assert "block list" in await engine["judge"](payer)
    for name in ("SAMPLE_PAYOUT_ACCOUNTS", "SAMPLE_BANK_ACCOUNTS"):
        assert name in manual.pages["sandbox"]
        assert getattr(import_module("ekbaar.sandbox"), name)
