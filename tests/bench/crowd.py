"""A workload's callers: many Python processes at once, or one alone."""

import contextlib
import functools
import statistics
import time

import numpy as np

import remul

from . import host, mps, pytorch
from .figures import Figure, median_figure, median_seconds
from .processes import Processes
from .programs import daemon

# All call for a margin before and after the time that is counted.
SECONDS, MARGIN = 0.3, 0.05
# No CUDA context is smaller.
LEAST_CONTEXT_MIB = 50


def connect(state, address, workload, x):
    if not hasattr(state, "client"):
        state.client = remul.connect(address, transport="local")
    state.call = functools.partial(workload.caller(state.client), x)
    state.call()


def capture(state, workload, x):
    state.graphs = [*getattr(state, "graphs", ()), pytorch.Graphed(workload.forward(), x)]
    state.call = state.graphs[-1].spinning


def sleep_to_wait(state):
    state.call = state.graphs[-1].sleeping


def load_eagerly(state, workload, x):
    state.call = pytorch.eager(workload.forward(), x)


def repeat(state, begin):
    """Returns the calls that ended in the counted time, the last result, and some reports."""
    call, now, calls, reports = state.call, time.monotonic, 0, []
    while now() < begin:
        call()
    while now() < begin + SECONDS:
        call()
        calls += 1
    while True:
        result = call()
        if hasattr(state, "client"):
            report = state.client.last_report
            reports.append((report.merged, report.queue_ns / 1e3, report.run_ns / 1e3))
        if now() > begin + SECONDS + MARGIN:
            return calls, result, reports


def turn(processes, workload, expected):
    """The calls a second of one process for each expected result."""
    begin = time.monotonic() + MARGIN
    calls, results, reports = zip(*processes.map(repeat, [(begin,)] * len(expected)), strict=True)
    for result, exact in zip(results, expected, strict=True):
        workload.check(result, exact)
    means = [*map(statistics.fmean, zip(*(each for own in reports for each in own), strict=True))]
    note = "merged {:.1f}; mean us: queue {:.0f}, run {:.0f}".format(*means) if means else ""
    return Figure(sum(calls) / SECONDS, note)


def rate(*arguments):
    return median_figure([turn(*arguments) for _ in range(3)])


def join_remul(processes, address, workload, expected):
    """Stores the workload, and leaves the processes ready to call it, with its shapes tuned."""
    daemon.store(workload)
    processes.map(connect, [(address, workload, x) for x in workload.inputs(len(expected))])
    for _ in range(2):  # Runs come in many sizes, and each needs its plans and captured launches.
        turn(processes, workload, expected)
        daemon.wait_for_tuning()


@contextlib.contextmanager
def turns_through_remul(workload, count, *flags):
    expected = workload.expected(count)
    with Processes(count) as processes:
        join_remul(processes, daemon.address(*flags), workload, expected)
        yield functools.partial(turn, processes, workload, expected)


@functools.cache
def expected_of(workload, count):
    return workload.expected(count)


def used_mib():
    """Leaves out what this process has used for the weights and the expected results."""
    pytorch.free_cached()
    return host.gpu_used_mib()


class Tally(dict):
    """Figures by a workload's name and either a number of processes or "memory".

    Memory is what the GPU has gained since the start, so it includes the earlier workloads.
    """

    def __init__(self, workloads, count):
        self.expected = {workload: expected_of(workload, count) for workload in workloads}
        self._before = used_mib()

    def add_memory(self, workload):
        gained = used_mib() - self._before
        if gained < LEAST_CONTEXT_MIB:
            raise RuntimeError(f"the GPU gained {gained:.0f} MiB, as another program freed some")
        self[workload.name, "memory"] = Figure(gained)


def through_remul(workloads, counts):
    daemon.stop()
    tally = Tally(workloads, max(counts))
    with Processes(max(counts)) as processes:
        for workload, expected in tally.expected.items():
            join_remul(processes, daemon.address(), workload, expected)
            for count in counts:
                tally[workload.name, count] = rate(processes, workload, expected[:count])
            tally.add_memory(workload)
    return dict(tally)


def under_mps(workloads, counts):
    """Each process has the weights and a CUDA graph. It spins or sleeps, whichever is quicker."""
    tally = Tally(workloads, max(counts))
    with mps.serving() as environment, Processes(max(counts), environment) as processes:
        for workload, expected in tally.expected.items():
            processes.map(capture, [(workload, x) for x in workload.inputs(len(expected))])
            mps.require_clients(environment, len(expected))
            spinning = {count: rate(processes, workload, expected[:count]) for count in counts}
            processes.map(sleep_to_wait, [()] * len(expected))
            for count in counts:
                rates = spinning[count].value, turn(processes, workload, expected[:count]).value
                note = "spinning {:,.0f}, sleeping {:,.0f}".format(*rates)
                tally[workload.name, count] = Figure(max(rates), note)
            tally.add_memory(workload)
    return dict(tally)


def without_mps(workload, count):
    tally = Tally([workload], count)
    with Processes(count) as processes:
        processes.map(load_eagerly, [(workload, x) for x in workload.inputs(count)])
        tally[workload.name, count] = rate(processes, workload, tally.expected[workload])
        tally.add_memory(workload)
    return dict(tally)


def lone_turn(call, workload, expected):
    """The median microseconds of the calls in about a tenth of a second."""
    seconds, _ = median_seconds(call, warm_ups=20, runs=9)
    seconds, result = median_seconds(call, warm_ups=0, runs=max(9, round(0.1 / seconds)))
    workload.check(result if isinstance(result, np.ndarray) else pytorch.to_numpy(result), expected)
    return seconds * 1e6


@contextlib.contextmanager
def alone_through_remul(workload):
    [x], [expected] = workload.inputs(1), expected_of(workload, 1)
    with remul.connect(daemon.address(), transport="local") as client:
        daemon.store(workload)
        call = functools.partial(workload.caller(client), x)

        def timed():
            microseconds, report = lone_turn(call, workload, expected), client.last_report
            note = f"us: queue {report.queue_ns / 1e3:.0f}, run {report.run_ns / 1e3:.0f}"
            return Figure(microseconds, note)

        timed()
        daemon.wait_for_tuning()
        yield timed


@contextlib.contextmanager
def alone_in_pytorch(workload, make_call):
    [x], [expected] = workload.inputs(1), expected_of(workload, 1)
    call = make_call(workload.forward(), x)
    yield lambda: Figure(lone_turn(call, workload, expected))
