"""Splits the domains' tests in two: `--part quick` for `./run test`, and `--part rest` for `./run test-rest`.

The quick part is every test that needs no database, and the first case of each file's first tests that do. So it
touches every file of every domain. Put a file's commonest case first.
Tests that are asked for by path or by `-k` all run.
"""

from collections import defaultdict

import pytest

_FIRST_TESTS = 2


def pytest_addoption(parser):
    parser.addoption("--part", choices=("quick", "rest"))


def pytest_collection_modifyitems(config, items):
    if not config.option.part or config.option.keyword or config.args_source is pytest.Config.ArgsSource.ARGS:
        return
    taken, parts = defaultdict(set), {"quick": [], "rest": []}
    for each in items:
        firsts = taken[each.path]
        is_first = len(firsts) < _FIRST_TESTS and each.function not in firsts
        needs_database = "cluster" in each.fixturenames
        if is_first and needs_database:
            firsts.add(each.function)
        is_quick = (is_first or not needs_database) and each.path.parent.name != "kafka"
        parts["quick" if is_quick else "rest"].append(each)
    items[:] = parts[config.option.part]
