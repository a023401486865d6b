import json
import os
import subprocess
from collections import Counter

import msgspec
import pytest

from ekbaar.devkit.simulation.report import SimulationReport
from ekbaar.devkit.simulation.run import simulate
from ekbaar.devkit.simulation.variants import choose_variant
from tests.processes.installation import EKBAAR

# Between them, each payout provider, hosted UPI, the turn of the year, a restore, and one, two and three shards.
FIRST_SEED, FIRST_BUYERS = 1, 25
OTHER_SEEDS = {2: 60, 7: 240}

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("seeds")]


def run_command(hash_seed):
    return subprocess.run(
        [*EKBAAR, "simulate", "--seed", str(FIRST_SEED), "--payments", str(FIRST_BUYERS), "--json"],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        check=False,
    ).stdout


@pytest.fixture(scope="module")
def printed():
    return run_command("1")


@pytest.fixture(scope="module")
def reports(printed):
    first = msgspec.json.decode(printed, type=SimulationReport)
    return [first, *(simulate(seed, buyers) for seed, buyers in OTHER_SEEDS.items())]


def test_a_seed_gives_the_same_run_in_any_process(printed):
    assert json.loads(printed)["variant"]["has_restore"]
    assert run_command("2") == printed


def test_each_seed_keeps_every_invariant(reports):
    assert [(report.seed, each.detail) for report in reports for each in report.failures] == []
    assert all(report.passed and report.payments > FIRST_BUYERS for report in reports)


@pytest.mark.parametrize("counts", ["rare_paths", "faults"])
def test_the_seeds_together_reach_every_one(reports, counts):
    reached = Counter()
    for report in reports:
        reached.update(getattr(report, counts))
    assert reached
    assert [name for name, times in reached.items() if not times] == []


def test_a_hundred_seeds_meet_each_payout_provider_in_every_kind_of_installation():
    variants = [choose_variant(seed) for seed in range(1, 101)]
    kinds = {
        (each.payout_provider, each.first_day.month == 3, each.has_restore, each.shards > 1)
        for each in variants
    }
    assert len(kinds) == 3 * 2 * 2 * 2
