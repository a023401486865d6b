"""`./run fuzz`: fuzz each parser in turn, guided by coverage, with a cap on memory and on each input's time.

A fault is any exception but the parser's own refusal, a value that PostgreSQL cannot store, or going over a cap.
Each target's corpus, faults and log are kept in .fuzz/TARGET, and the next run goes on from that corpus.
"""

# ruff: noqa: T201

import argparse
import asyncio
import re
import resource
import shutil
import subprocess
import sys
from hashlib import sha1
from importlib.util import find_spec
from pathlib import Path

import structlog

from tests.fuzz import seeds
from tests.fuzz.targets import TARGETS

ROOT = Path(__file__).parents[2]
# The versions of Python for which pyproject.toml installs it.
NO_ATHERIS = "The fuzzer, Atheris, is installed only on Linux on x86-64, with Python 3.13 or earlier."


def add_seeds(folder, by_target):
    for name, contents in by_target.items():
        (corpus := folder / name / "corpus").mkdir(parents=True, exist_ok=True)
        for content in contents:
            (corpus / sha1(content).hexdigest()).write_bytes(content)  # as libFuzzer names its own


def fuzz(name, folder, *flags):
    """Returns the number of inputs tried, the edges covered, and the files of the faults."""
    faults, log = folder / name / "faults", folder / name / "log"
    shutil.rmtree(faults, ignore_errors=True)
    with log.open("w") as output:
        command = [sys.executable, "-m", "tests.fuzz.campaign", name, folder / name, *flags]
        subprocess.run(command, cwd=ROOT, stdout=output, stderr=output, check=False)
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log.read_text(errors="replace"))
    found = [each for each in sorted(faults.glob("*")) if each.suffix != ".txt"]
    return (int(done[1]), int(done[2]), found) if done else (0, 0, [*found, log])


def _cpu_seconds_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(prog="./run fuzz", description=__doc__.partition(": ")[2])
    parser.add_argument(
        "target",
        nargs="?",
        choices=TARGETS,
        metavar="TARGET",
        help=f"{', '.join(TARGETS)}. The default is each in turn.",
    )
    parser.add_argument("--seconds", type=int, default=60, metavar="N", help="for each target (default: 60)")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    if not find_spec("atheris"):
        sys.exit(NO_ATHERIS)

    folder, has_faults = ROOT / ".fuzz", False
    if not folder.exists():
        print("Taking seeds from the sandbox.", flush=True)
        with structlog.testing.capture_logs():
            days = [asyncio.run(seeds.from_a_busy_day(provider)) for provider in ("razorpay", "cashfree")]
        for by_target in days:
            add_seeds(folder, by_target)
    add_seeds(folder, seeds.from_samples())
    for name in [arguments.target] if arguments.target else TARGETS:
        before = _cpu_seconds_of_children()
        inputs, edges, faults = fuzz(name, folder, f"-max_total_time={arguments.seconds}")
        cpu_seconds = _cpu_seconds_of_children() - before
        print(
            f"{name:18} {inputs:>9,} inputs {edges:>6,} edges {cpu_seconds:>5.0f} CPU s {len(faults):>3} faults"
        )
        print("".join(f"    {each}\n" for each in faults), end="", flush=True)
        has_faults = has_faults or bool(faults)
    sys.exit(has_faults)


if __name__ == "__main__":
    main()
