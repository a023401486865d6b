"""Orders the calls by how much more they read on the large database than on the small one."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from msgspec import Struct

from bench.interfaces.coverage import not_timed
from bench.interfaces.databases import make_copies, make_seed
from bench.interfaces.meter import Cost
from bench.interfaces.run import measure_one

SEED_PAYMENTS = 1000
_SEED_SELLERS = 300
_SMALL_COPIES = 10
# An index is up to twice as deep in the large database, which alone doubles what a look-up reads.
_MAX_GROWTH = 3
_MAX_GROWTH_FOR_EACH_ROW = 2
_STARTS = 10


class Comparison(Struct, frozen=True):
    call: str
    small: Cost
    large: Cost
    growth: float  # in buffers. A batch job's is for each row: 1 if it grows just as the database does
    is_within_target: bool


class Figures(Struct, frozen=True, kw_only=True):
    small_payments: int
    large_payments: int
    calls: list[Comparison]
    batch_jobs: list[Comparison]
    not_timed: list[str]
    help_times_a_bare_python: float


async def measure(copies: int, seed: int) -> Figures:
    costs = []
    with TemporaryDirectory(prefix="ekbaar-bench-") as temporary:
        (folder := Path(temporary)).chmod(0o711)  # As root, PostgreSQL runs as another user.
        examples = await make_seed(folder / "seed", SEED_PAYMENTS, _SEED_SELLERS, seed)
        for name, count in (("large", copies), ("small", _SMALL_COPIES)):
            await make_copies(folder / "seed", folder / name, count)
        for name, count in (("small", _SMALL_COPIES), ("large", copies)):
            costs.append(await measure_one(folder / name, examples, count))
    return compare(costs[0], costs[1], copies)


def compare(small: dict[str, Cost], large: dict[str, Cost], copies: int) -> Figures:
    compared = []
    for call, cost in large.items():
        growth = cost.buffers / max(small[call].buffers, 1) / (copies / _SMALL_COPIES if cost.is_batch else 1)
        limit = _MAX_GROWTH_FOR_EACH_ROW if cost.is_batch else _MAX_GROWTH
        compared.append(Comparison(call, small[call], cost, round(growth, 2), growth <= limit))
    compared.sort(key=lambda each: -each.growth)
    return Figures(
        small_payments=_SMALL_COPIES * SEED_PAYMENTS,
        large_payments=copies * SEED_PAYMENTS,
        calls=[each for each in compared if not each.large.is_batch],
        batch_jobs=[each for each in compared if each.large.is_batch],
        not_timed=not_timed(large),
        help_times_a_bare_python=round(
            _start_seconds("-m", "ekbaar", "--help") / _start_seconds("-c", ""), 1
        ),
    )


def _start_seconds(*arguments: str) -> float:
    def once() -> float:
        began = perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return perf_counter() - began

    return min(once() for _ in range(_STARTS))


def as_text(figures: Figures) -> str:
    lines = [f"Each pair is with {figures.small_payments:,} payments and with {figures.large_payments:,}."]
    for title, compared in (
        ("Calls", figures.calls),
        ("Batch jobs, by growth for each row", figures.batch_jobs),
    ):
        lines.append(f"\n{'Growth':>8} {'Buffers':>21} {'Milliseconds':>17} {'MB':>9}  {title}")
        lines += [
            f"{' ' if each.is_within_target else '!'}{each.growth:7.2f} {each.small.buffers:9} {each.large.buffers:11} "
            f"{each.small.seconds * 1000:8.0f} {each.large.seconds * 1000:8.0f} "
            f"{each.small.memory_mb:4} {each.large.memory_mb:4}  {each.call}"
            for each in compared
        ]
    lines.append(f"\n`ekbaar --help` takes {figures.help_times_a_bare_python} times a bare Python's start.")
    return "\n".join([*lines, f"Not timed: {'; '.join(figures.not_timed)}."])
