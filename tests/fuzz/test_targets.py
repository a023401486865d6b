"""`./run fuzz` still reaches each parser. The hunt itself is too long to run on every change."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.fuzz import seeds
from tests.fuzz.__main__ import NO_ATHERIS, ROOT, add_seeds, fuzz
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_reads_its_samples_and_refuses_rubbish(name, tmp_path):
    path, outcomes = tmp_path / "input", []
    for content in (b"rubbish", *seeds.from_samples()[name]):
        path.write_bytes(content)
        outcomes.append(TARGETS[name].reads(path))
    assert outcomes == [False, True, *[True] * (len(outcomes) - 2)]


def test_the_fuzzer_runs_a_target_or_says_where_it_can(tmp_path):
    if not find_spec("atheris"):
        result = subprocess.run(
            [sys.executable, "-m", "tests.fuzz"], cwd=ROOT, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr.strip()) == (1, NO_ATHERIS)
        return
    add_seeds(tmp_path, seeds.from_samples())
    inputs, edges, faults = fuzz("razorpay-payouts", tmp_path, "-runs=200", "-seed=1")
    assert (inputs, edges > 50, faults) == (200, True, [])
