"""The manual agrees with the product. Its commands are run by tests/long/manual."""

import json
import re
import subprocess
import tomllib
from datetime import UTC, datetime

import msgspec
import pytest
import standardwebhooks
import typer
from typer.testing import CliRunner

from ekbaar.app.cli import app
from ekbaar.core import settings
from ekbaar.core.errors import SetupError
from ekbaar.core.methods import Method
from ekbaar.core.vault import new_encryption_key
from ekbaar.payments.requests import Buyer
from ekbaar.risk.verdicts import Payer
from manual import reference
from manual.reference.commands import subcommands
from tests.docs.pages import PAGES, ROOT, blocks, prose, text_of

MANUAL = "\n".join(page.read_text() for page in PAGES)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_leads_somewhere_on_a_git_host():
    """`./run lint` checks the links of the site."""
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page.read_text())):
            path, _, anchor = link.partition("#")
            if not leads_somewhere(page.parent / path if path else page, anchor):
                broken.append((page.name, link))
    assert broken == []


def test_every_page_that_the_source_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("src/**/*.toml"), *ROOT.glob("deploy/**/*.*")]
    named = {
        each for file in files for each in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_text())
    }
    assert named
    assert [each for each in sorted(named) if not leads_somewhere(ROOT / each[0], each[1])] == []


def test_the_reference_says_what_the_code_says():
    committed = {page.name: page.read_text() for page in reference.FOLDER.iterdir()}
    written = reference.pages()
    stale = sorted(name for name in {*committed, *written} if committed.get(name) != written.get(name))
    assert stale == [], "docs/reference is out of date. Rewrite it with ./run docs"


def test_every_command_that_is_named_exists():
    root, unknown = typer.main.get_command(app), []
    for line in re.findall(r"(?:^|`|\./run |\$\()ekbaar ([a-z][^`\n#|>)]*)", MANUAL, re.M):
        command, words = root, line.split()
        while words and (inner := subcommands(command)) and not words[0].startswith(("...", "--")):
            command = inner.get(words.pop(0))
        options = {name for each in getattr(command, "params", []) for name in each.opts} | {"--help"}
        if command is None or set(re.findall(r"(?<![\w-])--[a-z-]+", line)) - options:
            unknown.append(line)
    assert unknown == []


@pytest.mark.parametrize("example", blocks(MANUAL, "toml"), ids=lambda example: example.split()[0])
def test_an_example_of_settings_is_valid(example):
    given = tomllib.loads(example)
    for provider in given.get("providers", {}).values():
        provider.update(key_id="given elsewhere", key_secret="given elsewhere")
    given.get("kafka", {}).update(password="given elsewhere")
    assert settings.Settings(**given).model_fields_set == set(given)


def test_the_command_and_the_changelog_give_the_version():
    version = PROJECT["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"ekbaar {version}\n"
    assert f"\n## {version}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    ("shown", "changed"),
    [
        ("http://127.0.0.1:8000", "https://pay.shop.test"),
        ("http://127.0.0.1:8000", "http://127.0.0.1.shop.test"),
        ('base_url = "http://127.0.0.1:8901/razorpay"', ""),
        ("sample-razorpay-key-secret", "Zq8vN2mW5kT1xR7bY4cH"),
        ("sample-razorpayx-key-secret", "Zq8vN2mW5kT1xR7bY4cH"),
    ],
)
def test_the_rehearsals_public_keys_are_refused_once_anything_is_real(shown, changed):
    def check(example, key):
        settings.Settings(**tomllib.loads(example), encryption_keys=[key]).require_real_secrets()

    (example,) = blocks(text_of("guides/go-live"), "toml")
    check(example, new_encryption_key())
    with pytest.raises(SetupError, match="webhook_secrets is a sample value"):
        check(example.replace(shown, changed, 1), new_encryption_key())
    with pytest.raises(SetupError, match="encryption_keys is a sample value"):
        check(example, "a-sample-encryption-key")


def test_the_aggregators_variables_say_what_their_tables_say(monkeypatch):
    page = text_of("providers")
    exported = subprocess.check_output(["bash", "-c", f"{blocks(page, 'sh')[0]}env"], env={}, text=True)
    in_tables = settings.Settings(**tomllib.loads(blocks(page, "toml")[0])).providers
    for name, value in re.findall(r"^(EKBAAR_\w+)=(.*)", exported, re.M):
        monkeypatch.setenv(name, value)
    assert settings.load_settings().providers == in_tables


async def test_the_example_engine_refuses_the_example_buyers_card_on_a_blocked_device():
    page = text_of("risk")
    buyer = msgspec.json.decode(f"{{{blocks(page, 'json')[0]}}}", type=dict[str, Buyer])["buyer"]

    async def is_blocked(device_id):
        return device_id == "f3a9c1d2"

    engine = {"is_blocked": is_blocked}
    exec(*blocks(page, "python"), engine)
    payer = Payer(
        order_id="OD-1",
        checkout_id=None,
        amount_paise=100,
        method=Method.CARD,
        buyer_id=buyer.id,
        buyer_phone=buyer.phone,
        buyer_email=buyer.email,
        device_id=buyer.device_id,
        account_created_at=buyer.account_created_at,
    )
    assert "block list" in await engine["judge"](payer)
    assert await engine["judge"](msgspec.structs.replace(payer, method=Method.UPI_QR)) is None


def test_the_example_of_verifying_gives_the_event():
    secret, body, now = "whsec_c2VjcmV0", json.dumps({"id": "evt_1"}), datetime.now(UTC)
    headers = {
        "webhook-id": "evt_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(secret).sign("evt_1", now, body),
    }
    names = {"standardwebhooks": standardwebhooks, "secret": secret, "body": body, "headers": headers}
    exec(*blocks(text_of("api"), "python"), names)
    assert names["event"] == {"id": "evt_1"}
