import os

import pytest

from ekbaar.devkit.oracle.invariants import check_invariants
from ekbaar.devkit.simulation.report import order_history
from tests.devkit.simulation.chaos import ChaosRun
from tests.processes.installation import Installation

SEEDS = os.environ.get("CRASH_SEEDS", "1").split(",")
BUYERS = int(os.environ.get("CRASH_BUYERS", "60"))
COMMITS_BETWEEN_KILLS = int(os.environ.get("CRASH_EVERY", "100"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
async def test_what_was_acknowledged_survives_kill_9_and_cut_commits(tmp_path, seed):
    with Installation(tmp_path) as installation:
        chaos = ChaosRun(installation, int(seed), COMMITS_BETWEEN_KILLS)
        observed, audit_faults = await chaos.play(BUYERS)
    assert_survived(installation, chaos, observed, audit_faults)


def assert_survived(installation, chaos, observed, audit_faults):
    print(f"Killed {dict(chaos.kills)}. Cut {dict(chaos.cuts)}.")  # noqa: T201

    scripts = [
        "\n  ".join([each.detail, *(order_history(each.order, observed) if each.order else [])])
        for each in check_invariants(observed)
    ]
    assert not scripts, "\n".join(scripts)
    assert audit_faults == []
    errors = [line for line in installation.logs().splitlines() if '"level": "error"' in line]
    # A process whose first commit is cut gives up, and is started again.
    assert [line for line in errors if not ("cannot run" in line and "cannot be reached" in line)] == []
    assert (set(chaos.kills), len(chaos.cuts)) == (set(chaos.victims), 2)
