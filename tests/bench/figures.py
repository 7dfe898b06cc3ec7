"""What a benchmark row is made of: remul's figure, and the baselines that it is compared with."""

import dataclasses
import enum
import statistics
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One side's measurement, in its row's unit."""

    value: float
    note: str = ""


@dataclass(frozen=True)
class Side:
    """Where a Figure comes from: a function's result, or one key of it.

    The function runs in another process, so it must pickle. It runs once, however many rows use it.
    """

    function: Callable
    arguments: tuple
    key: Hashable = None

    def __getitem__(self, key):
        return dataclasses.replace(self, key=key)


def side(function, *arguments):
    return Side(function, arguments)


def median_of_turns(open_turns, *arguments):
    """`open_turns` is a context that sets up, gives a function for one short turn, and checks."""
    with open_turns(*arguments) as turn:
        return median_figure([turn() for _ in range(3)])


def median_figure(figures):
    return sorted(figures, key=lambda figure: figure.value)[len(figures) // 2]


def median_seconds(call, warm_ups, runs):
    """Returns the median time of `call`, and its last result. Freeing results is not timed."""
    times = []
    for _ in range(warm_ups + runs):
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:]), result


def advantage(unit, ours, theirs):
    """How many times better our figure is. Of a rate more is better, and of all else less."""
    return ours / theirs if unit.endswith("/s") else theirs / ours


@dataclass(frozen=True)
class Target:
    """A condition on remul's figure and a baseline's."""

    text: str
    holds: Callable[[float, float], bool]


def as_fast(factor):
    return Target(f"at least {factor}x as fast", lambda ours, theirs: ours * factor <= theirs)


def at_least(factor):
    return Target(f"at least {factor}x", lambda ours, theirs: ours >= factor * theirs)


def at_most(factor):
    return Target(f"at most {factor}x", lambda ours, theirs: ours <= factor * theirs)


def at_most_plus(margin, unit, factor=1):
    text = f"at most {f'{factor}x ' * (factor != 1)}+{margin} {unit}"
    return Target(text, lambda ours, theirs: ours <= factor * theirs + margin)


def under(bound, unit):
    return Target(f"under {bound} {unit}", lambda ours, _: ours < bound)


def within(share, factor):
    def holds(ours, theirs):
        return abs(ours - factor * theirs) <= share * factor * theirs

    return Target(f"{factor}x, within {share:.0%}", holds)


class Kind(enum.Enum):
    BEST = "the best that a careful user could do without remul"
    ORDINARY = "what most users would do without remul"
    REFERENCE = "no other way to do the work: a floor, or remul itself in another state"


@dataclass(frozen=True)
class Baseline:
    kind: Kind
    title: str
    side: Side
    target: Target | None = None


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    ours: Side
    unit: str
    baselines: list[Baseline]
    needs_gpu: bool = True
