"""The manual agrees with the product. Its commands are run by tests/long/test_examples.py."""

import re
import tomllib

import pytest
import typer
from pydantic import BaseModel

from ekbaar.cli import app
from ekbaar.core import settings
from tests.docs.pages import PAGES, ROOT, blocks, prose, text_of

MANUAL = "\n".join(page.read_text() for page in PAGES)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page.read_text())):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, link))
    assert broken == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_setting_is_described():
    assert [name for name in settings.Settings.model_fields if f"`{name}`" not in text_of("settings")] == []
    sections = [
        each for each in vars(settings).values() if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    names = {name for section in sections if section is not BaseModel for name in section.model_fields}
    assert [name for name in sorted(names) if not re.search(rf"\b{name}\b", MANUAL)] == []


def test_every_command_is_described():
    commands = typer.main.get_command(app).commands
    assert [name for name in commands if not re.search(rf"`(ekbaar )?{name}\b", text_of("operations"))] == []


def test_every_command_that_is_named_exists():
    root, unknown = typer.main.get_command(app), []
    for line in re.findall(r"(?:^|`|\./run |\$\()ekbaar ([a-z][^`\n#|>)]*)", MANUAL, re.M):
        command, words = root, line.split()
        while words and hasattr(command, "commands") and words[0] not in ("...", "--help"):
            command = command.commands.get(words.pop(0))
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
