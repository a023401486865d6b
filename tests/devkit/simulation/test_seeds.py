import json
import os
import subprocess

import pytest

from ekbaar.devkit.simulation.incidents import Incident
from ekbaar.devkit.simulation.run import simulate
from tests.processes.installation import EKBAAR


def test_a_seed_keeps_every_invariant_and_gives_the_same_run_in_any_process():
    runs = [
        subprocess.run(
            [*EKBAAR, "simulate", "--seed", "1", "--payments", "25", "--json"],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout
        for hash_seed in "12"
    ]
    assert runs[0] == runs[1]
    assert json.loads(runs[0])["passed"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("seed", "buyers", "shards"), [(2, 60, 1), (3, 300, 1), (4, 120, 3)])
def test_other_seeds_keep_every_invariant(seed, buyers, shards):
    report = simulate(seed, buyers, shards=shards)
    assert report.failures == []
    assert report.payments > buyers
    rare_faults = 3 if buyers > 200 else 5  # that so few buyers may not meet
    assert sum(map(bool, report.faults.values())) >= len(report.faults) - rare_faults
    assert [kind for kind in (*Incident, "a payout is cancelled") if not report.actions.get(kind)] == []
