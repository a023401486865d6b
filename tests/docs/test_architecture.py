"""The architecture page names only what exists."""

import ast
import re
import tomllib

from tests.docs.pages import ROOT, blocks, prose, text_of

PAGE = text_of("architecture")
SOURCE = ROOT / "src/ekbaar"
SCHEMA = "\n".join(path.read_text() for path in sorted(SOURCE.rglob("*.sql")))


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows_of_tables(last_heading):
    tables = re.findall(rf"^\|.*\| {last_heading} \|\n\|[-|]+\n((?:\|.*\n)+)", PAGE, re.M)
    assert tables
    return [row.split("|")[1:-1] for table in tables for row in table.splitlines()]


def defined_in(path):
    """Its top-level names, and its methods both with and without their class."""
    for node in ast.parse(path.read_text()).body:
        for target in getattr(node, "targets", [getattr(node, "target", node)]):
            yield getattr(target, "id", None) or getattr(target, "name", None)
        if isinstance(node, ast.ClassDef):
            for method in (each.name for each in node.body if hasattr(each, "name")):
                yield from (method, f"{node.name}.{method}")


def test_the_layout_shows_the_layers_that_lint_enforces():
    rows = [row.partition("  ")[0].split() for row in blocks(PAGE, "text")[1].splitlines()]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert rows == [layer.split(" | ") for layer in contracts[0]["layers"][1:]]


def test_every_path_exists():
    paths = [each for each in quoted(prose(PAGE)) if re.fullmatch(r"\w+/[\w/.]+", each)]
    assert paths
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []


def test_each_step_of_the_tour_names_what_its_file_defines():
    missing = [
        (file, name)
        for _, file, names in rows_of_tables("Names")
        for name in quoted(names)
        if name not in defined_in(SOURCE / quoted(file)[0])
    ]
    assert missing == []


def test_each_trigger_is_defined_in_its_file():
    for triggers, _, _, file in rows_of_tables("File"):
        defined = re.findall(r"CREATE TRIGGER (\w+)", (SOURCE / quoted(file)[0]).read_text())
        assert set(quoted(triggers)) <= set(defined)


def test_the_glossary_names_real_tables_and_columns():
    defined = set(re.findall(r"(?:CREATE TABLE|^   |^ {8}\('\w+', +) ?'?(\w+)['  ]", SCHEMA, re.M))
    assert {name for row in rows_of_tables("In the schema") for name in quoted(row[-1])} - defined == set()


def test_every_other_name_is_in_the_source():
    words = set(re.findall(r"\w+", SCHEMA + "".join(path.read_text() for path in SOURCE.rglob("*.py"))))
    names = [each for each in quoted(prose(PAGE)) if re.fullmatch(r"[\w.]+", each)]
    assert [name for name in names if not words.issuperset(name.split("."))] == []
