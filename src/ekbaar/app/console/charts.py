"""Chart layout. Coordinates are percentages, so that a chart stretches to any width and its text does not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from ekbaar.app.console.formats import format_day, format_number
from ekbaar.backoffice.rollups.totals import AttemptCounts, DailyCashFlow, Flow
from ekbaar.core.money import format_paise

_UNITS = ((1_00_00_000_00, "Cr"), (1_00_000_00, "L"), (1_000_00, "K"), (100, ""))
_X_LABELS = 4
_BANDS = 4


@dataclass(frozen=True, slots=True)
class Point:
    x: float  # from the left
    y: float  # from the top
    label: str


@dataclass(frozen=True, slots=True)
class Series:
    name: str
    points: list[Point]
    summary: str
    path: str  # of the list behind the summary


@dataclass(frozen=True, slots=True)
class Chart:
    series: list[Series]
    x_axis: list[Point]
    y_axis: list[Point]
    point_width: float


def money_chart(flows: Sequence[DailyCashFlow], path_of: Callable[[Flow], str]) -> Chart:
    band_paise = _round_up(
        max(max(each.paise[Flow.IN], each.paise[Flow.OUT]) for each in flows) // _BANDS + 1
    )

    def series(name: str, way: Flow) -> Series:
        points = [
            Point(
                _middle(index, len(flows)),
                round(100 - 100 * max(flow.paise[way], 0) / (band_paise * _BANDS), 2),
                f"{format_day(flow.day)}: {format_paise(flow.paise[way])} {name.lower()}",
            )
            for index, flow in enumerate(flows)
        ]
        return Series(name, points, format_paise(sum(flow.paise[way] for flow in flows)), path_of(way))

    return Chart(
        [series("In", Flow.IN), series("Out", Flow.OUT)],
        _x_axis([f"{flow.day.day} {flow.day:%b}" for flow in flows]),
        [Point(0, 100 - 100 * band / _BANDS, _short_rupees(band * band_paise)) for band in range(_BANDS + 1)],
        100 / len(flows),
    )


def success_chart(
    counts: Iterable[AttemptCounts],
    labels: dict[datetime, str],
    series_of: Callable[[AttemptCounts], tuple[str, str]],
) -> Chart:
    """A rate counts only the attempts that have ended. An interval with none gets no point.

    `series_of` gives a series' name and its path.
    """
    paid, ended = defaultdict[str, Counter[datetime]](Counter), defaultdict[str, Counter[datetime]](Counter)
    paths = {}
    for each in counts:
        name, path = series_of(each)
        paths[name] = path
        paid[name][each.start] += each.paid
        ended[name][each.start] += each.paid + each.failed
    series = [
        Series(
            name,
            [
                Point(
                    _middle(index, len(labels)),
                    round(100 - 100 * paid[name][start] / count, 2),
                    f"{label}, {name}: {rate(paid[name][start], count)} of {format_number(count)}",
                )
                for index, (start, label) in enumerate(labels.items())
                if (count := ended[name][start])
            ],
            rate(paid[name].total(), ended[name].total()),
            paths[name],
        )
        for name in sorted(ended)
    ]
    y_axis = [Point(0, 100 - percent, f"{percent}%") for percent in range(0, 101, 100 // _BANDS)]
    return Chart(series, _x_axis(list(labels.values())), y_axis, 100 / len(labels))


def rate(paid: int, ended: int) -> str:
    return f"{paid / ended:.1%}" if ended else "—"


def _middle(index: int, count: int) -> float:
    return round(100 * (index + 0.5) / count, 2)


def _x_axis(labels: Sequence[str]) -> list[Point]:
    """Labels are spaced backwards from the latest, so that it always has one."""
    indexes = range(len(labels) - 1, -1, -max(len(labels) // _X_LABELS, 1))
    return [Point(_middle(index, len(labels)), 100, labels[index]) for index in indexes]


def _round_up(paise: int) -> int:
    power: int = 10 ** max(len(str(paise)) - 2, 1)
    return next(tenths * power for tenths in (10, 15, 20, 25, 30, 40, 50, 75, 100) if tenths * power >= paise)


def _short_rupees(paise: int) -> str:
    unit_paise, suffix = next((unit for unit in _UNITS if paise >= unit[0]), _UNITS[-1])
    return f"₹{(Decimal(paise) / unit_paise).normalize():f}{suffix}"
