"""The oracle can fail: a run that passes must, with one bug put into the real code, break the invariant named."""

import pytest

from ekbaar.devkit.oracle.invariants import BUYERS, INVARIANTS, SHOP
from ekbaar.payouts import gate
from tests.devkit.simulation.planted_bugs import BUGS, GATE_CHECKS
from tests.devkit.simulation.short_runs import SHORT_RUNS

# The first meets nearly every bug. But any change to the code moves a run's faults, so a few more may be tried.
SEEDS = range(1, 6)


@pytest.mark.parametrize("short_run", SHORT_RUNS, ids=[each.name for each in SHORT_RUNS])
def test_with_no_bug_a_short_run_passes(monkeypatch, new_database, short_run):
    assert [each.detail for each in short_run.play(monkeypatch, new_database).failures] == []


@pytest.mark.parametrize("name", BUGS)
def test_the_oracle_catches_it(monkeypatch, new_database, name):
    bug = BUGS[name]
    bug.plant(monkeypatch)
    for seed in SEEDS:
        with monkeypatch.context() as patch:
            failures = bug.run.play(patch, new_database, seed).failures
        if caught := [
            each for each in failures if each.invariant == bug.invariant and bug.words in each.detail
        ]:
            break
    assert caught, [each.detail for each in failures]
    if bug.invariant in (BUYERS, SHOP):
        assert any("is opened for" in line for line in caught[0].history)


def test_each_invariant_and_each_check_of_the_gate_has_a_bug():
    assert {bug.invariant for bug in BUGS.values()} == set(INVARIANTS)
    assert set(GATE_CHECKS) == set(gate.CHECKS)
