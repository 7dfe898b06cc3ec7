"""Compares this build with a release, in alternating turns, to show that nothing got slower."""

import contextlib
import math
import statistics
import time
from dataclasses import dataclass

from . import crowd, small, square, stream
from .figures import Figure, Side, advantage, side
from .processes import Processes
from .programs import daemon
from .report import amount
from .rows import CAPPED, SQUARES
from .worker import Failure, Worker
from .workloads import SMALL_PRODUCT

# A row may take this many times the release's time.
LIMIT = 1.05
LEAST_TURNS = 5
# Small calls from C++ vary by a third from turn to turn, which a few turns may not show.
NOISY = {"least_turns": 12}
# More turns follow while the ratio is within this many standard errors of the limit.
DOUBT = 3
# For all rows. What one does not need goes to the later ones.
SECONDS = 135
STREAM_BYTES = 256 << 20


@dataclass(frozen=True)
class Pair:
    name: str
    unit: str
    # A context that gives a function for one turn, which returns a Figure or several by name.
    turns: Side
    # Its part of the time, in proportion to the others'.
    weight: int
    needs_gpu: bool = True
    least_turns: int = LEAST_TURNS


TWELVE = crowd.turns_through_remul, SMALL_PRODUCT, 12
# The steadiest come first.
PAIRS = [
    Pair("square-capped", "ms", side(square.shared, "f32", 16384, *CAPPED), 6),
    *(
        Pair(f"square-{way.__name__}-{dtype}-{n}", "ms", side(way, dtype, n), 3)
        for way in (square.shared, square.plain)
        for dtype, n in SQUARES
    ),
    Pair("small-python", "us", side(crowd.alone_through_remul, SMALL_PRODUCT), 5),
    Pair("stream-python", "GB/s", side(stream.python_turns, STREAM_BYTES), 9, needs_gpu=False),
    Pair("stream-cpp", "GB/s", side(stream.cpp_turns, STREAM_BYTES), 12, needs_gpu=False),
    Pair("crowd-small", "calls/s", side(*TWELVE), 8),
    Pair("small-local", "us", side(small.one_cpp_caller, "local"), 12, **NOISY),
    Pair("small-grpc", "us", side(small.one_cpp_caller, "grpc"), 12, **NOISY),
    Pair("small-four-clients", "calls/s", side(small.in_flight, 4, 256), 12, **NOISY),
    Pair("small-in-flight", "calls/s", side(small.in_flight, 1, 256), 15, **NOISY),
    Pair("crowd-no-merge", "calls/s", side(*TWELVE, "--no-merge"), 6),
]


class Turns:
    """The measurement that is open in a worker."""

    stack = contextlib.ExitStack()

    @classmethod
    def open(cls, turns):
        Processes.with_torch = False  # No row here needs PyTorch.
        cls.turn = cls.stack.enter_context(turns.function(*turns.arguments))

    @classmethod
    def take(cls):
        figures = cls.turn()
        daemon.wait_for_tuning()  # Else it would share the device with the other side.
        return {"": figures} if isinstance(figures, Figure) else figures

    @classmethod
    def close(cls):
        cls.stack.close()


def slowdown(unit, ours, theirs):
    """Returns how many times as long we take, and the standard error of its logarithm.

    Both come from the ratios of neighbouring turns, with the highest and lowest fifth replaced by
    the nearest of the rest, so that neither a drift nor one disturbed turn decides.
    """
    logs = sorted(-math.log(advantage(unit, *pair)) for pair in zip(ours, theirs, strict=True))
    cut = len(logs) // 5
    kept = logs[cut : len(logs) - cut]
    spread = statistics.stdev([kept[0]] * cut + kept + [kept[-1]] * cut)
    return math.exp(statistics.fmean(kept)), spread * math.sqrt(len(logs)) / len(kept)


def in_doubt(result):
    return abs(math.log(result["ratio"] / LIMIT)) < DOUBT * result["error"]


def compare(pair, workers, end):
    """Returns a result for each figure of the pair. The first worker is ours."""

    def in_both(function, *arguments):
        for worker in workers:
            worker.begin(function, *arguments)
        for worker in workers:
            worker.finish()

    def results():
        for key in taken[workers[0]][0]:
            ours, theirs = ([turn[key].value for turn in taken[worker]] for worker in workers)
            ratio, error = slowdown(pair.unit, ours, theirs)
            name = f"{pair.name}-{key}" if key else pair.name
            figures = {"unit": pair.unit, "ours": ours, "theirs": theirs}
            yield {"name": name, **figures, "ratio": ratio, "error": error}

    in_both(Turns.open, pair.turns)
    taken, order = {worker: [] for worker in workers}, list(workers)
    while len(taken[order[0]]) < pair.least_turns or (
        time.monotonic() < end and any(map(in_doubt, results()))
    ):
        for worker in order:
            taken[worker].append(worker.call(Turns.take))
        order.reverse()
    in_both(Turns.close)
    return list(results())


def passed(result):
    return "failure" not in result and result["ratio"] <= LIMIT


def terminal_line(result):
    if "failure" in result:
        return f"{result['name']:<25} FAILED {result['failure']}"
    medians = (statistics.median(result[whose]) for whose in ("ours", "theirs"))
    ours, theirs = (amount(median, result["unit"]) for median in medians)
    verdict = ("" if passed(result) else ", SLOWER") + ", in doubt" * in_doubt(result)
    return (
        f"{result['name']:<24} {ours:>15} against {theirs:>15}: time {result['ratio'] - 1:+6.1%} "
        f"+-{2 * result['error']:.1%} in {len(result['ours'])} turns{verdict}"
    )


def measure(pairs, release, timeout):
    """Yields results as they come."""
    workers = Worker(timeout), Worker(timeout, release)
    end = time.monotonic() + SECONDS
    with contextlib.closing(workers[0]), contextlib.closing(workers[1]):
        for index, pair in enumerate(pairs):
            now, part = time.monotonic(), pair.weight / sum(each.weight for each in pairs[index:])
            try:
                yield from compare(pair, workers, now + part * (end - now))
            except Failure as failure:
                for worker in workers:
                    worker.kill()
                yield {"name": pair.name, "failure": str(failure)}
