"""Running a job at a tenth of its size and at the whole, each on a new server, to show how it grows."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from bench.rig import Rig, Timed, open_rig

Job = Callable[[Rig, int], Awaitable[Timed[object]]]


class Figures(Struct, frozen=True, kw_only=True):
    size: int
    seconds: float
    per_second: int
    yardstick_per_second: int
    times_yardstick: float
    peak_mb: int
    tenth_seconds: float
    times_a_tenth: float
    tenth_peak_mb: int


async def measure(job: Job, size: int, yardstick_seconds: int) -> Figures:
    async with open_rig() as rig:
        tenth = await job(rig, size // 10)
    async with open_rig() as rig:
        yardstick = await rig.yardstick(yardstick_seconds)
        whole = await job(rig, size)
    return Figures(
        size=size,
        seconds=round(whole.seconds, 1),
        per_second=round(size / whole.seconds),
        yardstick_per_second=yardstick,
        times_yardstick=round(size / whole.seconds / yardstick, 2),
        peak_mb=round(whole.peak_mb),
        tenth_seconds=round(tenth.seconds, 2),
        times_a_tenth=round(whole.seconds / tenth.seconds, 1),
        tenth_peak_mb=round(tenth.peak_mb),
    )
