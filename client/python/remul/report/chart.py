"""Draws latency against throughput as SVG, on logarithmic axes."""

import html
import math
from collections.abc import Iterator, Sequence

from remul.report.results import Results, Run

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6d31", "#777")
_WIDTH, _HEIGHT = 960, 460
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 930, 16, 404


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def figure(value: float) -> str:
    """Returns a number with three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(microseconds: float) -> str:
    for unit, size in ("s", 1e6), ("ms", 1e3):
        if microseconds >= size:
            return f"{figure(microseconds / size)} {unit}"
    return f"{figure(microseconds)} µs"


class _Axis:
    """Spans the values, from one round number to another."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min(values) / 1.05, max(values) * 1.05
        decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
        steps = (1,) if high / low > 1e3 else (1, 2, 5)
        ticks = [step * 10.0**decade for decade in decades for step in steps]
        first = max(tick for tick in ticks if tick <= low)
        last = min(tick for tick in ticks if tick >= high)
        self.ticks = [tick for tick in ticks if first <= tick <= last]
        self._start, self._scale = start, (end - start) / math.log(last / first)

    def __call__(self, value: float) -> float:
        return round(self._start + math.log(value / self.ticks[0]) * self._scale, 1)


def draw(files: Sequence[Results]) -> str:
    series = [
        sorted(filter(_can_be_drawn, results.runs), key=lambda run: (run.open_loop, run.load))
        for results in files
    ]
    runs = [run for each in series for run in each]
    if not runs:
        return "<p>No call succeeded, so there is nothing to draw.</p>"
    x = _Axis([run.calls_per_s for run in runs], _LEFT, _RIGHT)
    y = _Axis([time for run in runs for time in (run.p50, run.p99)], _BOTTOM, _TOP)
    parts = list(_grid(x, y))
    for index, (results, drawn) in enumerate(zip(files, series, strict=True)):
        parts += [f'<g color="{colour(index)}">', *_curves(results.name, drawn, x, y), "</g>"]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Latency against throughput">{"".join(parts)}</svg>'
    )


def _can_be_drawn(run: Run) -> bool:
    return min(run.calls_per_s, run.p50, run.p99) > 1e-9


def _grid(x: _Axis, y: _Axis) -> Iterator[str]:
    for tick in x.ticks:
        yield f'<path class="grid" d="M{x(tick)} {_TOP}V{_BOTTOM}"/>'
        yield f'<text x="{x(tick)}" y="{_BOTTOM + 20}">{figure(tick)}</text>'
    for tick in y.ticks:
        yield f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>'
        yield f'<text class="end" x="{_LEFT - 8}" y="{y(tick) + 4:.1f}">{duration(tick)}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 10}">Calls a second</text>'
    yield f'<text transform="translate(14 {(_TOP + _BOTTOM) // 2}) rotate(-90)">Latency</text>'


def _curves(name: str, runs: Sequence[Run], x: _Axis, y: _Axis) -> Iterator[str]:
    for percentile in "p99", "p50":
        points = [(run, x(run.calls_per_s), getattr(run, percentile)) for run in runs]
        for open_loop in False, True:
            line = [f"{at},{y(time)}" for run, at, time in points if run.open_loop == open_loop]
            yield f'<polyline class="{percentile}" points="{" ".join(line)}"/>'
        for run, at, time in points:
            note = (
                f"{name}, {run.label}: {figure(run.calls_per_s)} calls/s, "
                f"{percentile} {duration(time)}"
            )
            yield (
                f'<circle class="{percentile}" cx="{at}" cy="{y(time)}" r="4">'
                f"<title>{html.escape(note)}</title></circle>"
            )
