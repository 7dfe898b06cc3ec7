"""What a benchmark row is made of: two figures, and a target that compares them."""

import math
import operator
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    """One side's measurement, in its row's unit."""

    value: float
    note: str = ""
    # For the plot: (calls in flight, calls a second, median microseconds).
    sweep: list = field(default_factory=list)


@dataclass(frozen=True)
class Target:
    """A bound on a score, which is computed from remul's figure and the baseline's."""

    score: Callable[[float, float], float]
    score_format: str
    text: str = ""
    holds: Callable[[float], bool] | None = None

    def judge(self, ours, theirs):
        score = self.score(ours, theirs)
        met = self.holds(score) if self.holds else None
        return {"score": self.score_format.format(score), "target": self.text, "met": met}


def ratio(numerator, denominator):
    return numerator / denominator if denominator > 0 else math.nan


def as_fast(factor):
    """For times: remul is at least `factor` times as fast."""
    return Target(
        lambda a, b: ratio(b, a), "{:.2f}x as fast", f">= {factor}x", lambda s: s >= factor
    )


def at_least(factor):
    return Target(ratio, "{:.2f}x", f">= {factor}x", lambda score: score >= factor)


def at_most(factor):
    return Target(ratio, "{:.2f}x", f"<= {factor}x", lambda score: score <= factor)


def at_most_plus(margin, unit):
    return Target(operator.sub, "{:+.0f} " + unit, f"<= +{margin} {unit}", lambda s: s <= margin)


def under(bound, unit):
    return Target(lambda ours, _: ours, "{:.1f} " + unit, f"< {bound} {unit}", lambda s: s < bound)


def within(share, factor):
    text = f"{factor}x, +-{share:.0%}"
    return Target(ratio, "{:.2f}x", text, lambda score: abs(score / factor - 1) <= share)


NO_TARGET = Target(ratio, "{:.2f}x")


@dataclass(frozen=True)
class Row:
    """`ours` and `theirs` each return a Figure. They run in another process, so must pickle."""

    name: str
    work: str
    ours: Callable[[], Figure]
    baseline: str
    theirs: Callable[[], Figure]
    unit: str
    target: Target
    needs_gpu: bool = True


def median_seconds(call, warm_ups, runs):
    """Returns the median time of `call`, and its last result. Freeing results is not timed."""
    times = []
    for _ in range(warm_ups + runs):
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:]), result
