"""A daemon with ten times the load that it can serve, and with none."""

import contextlib
import functools
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import remul

from . import tenants
from .figures import Figure
from .operands import TOP, check_matches, in_parallel, random_array
from .processes import Processes
from .programs import daemon

FLOOD = 10
DEADLINE = 0.25
CALLERS = 8
# Calls count if they are answered after a warm-up, and before the load ends.
WARM_UP = 2 * DEADLINE


def proc(server, name):
    return Path(f"/proc/{server.pid}/{name}").read_text()


def private_mib(server):
    """Its resident memory, without what it shares with clients."""
    return int(proc(server, "smaps_rollup").partition("Anonymous:")[2].split()[0]) / 1024


def full_queue(devices, lane, shape, depth):
    """Calls without deadlines, which a short queue refuses."""
    work = "--lane", lane, "--shape", shape, "--dtype", "f32", "--samples", 4
    work += ("--memory", "shared") if lane == "local" else ()
    flags = "--no-merge", "--queue-memory", "32MiB", "--queue-depth", depth
    seconds = 2.5

    def watched(*how):
        """Returns the runs, and the daemon's greatest memory during them."""
        memory = []
        with tenants.repeating(lambda: (memory.append(private_mib(server)), time.sleep(0.2)), 1):
            return tenants.load(server, *work, *how, may_refuse=True), max(memory)

    daemon.stop()
    server = tenants.start(*flags, devices=devices)
    runs, usual = watched("--concurrency", "1,4,16", "--duration", 0.7)
    peak = max(each["calls_per_s"] for each in runs)
    flood = "--rate", FLOOD * peak, "--max-in-flight", 2 * depth, "--no-retry"
    [over], most = watched(*flood, "--duration", seconds)
    if over["missed"] > 0.05 * FLOOD * peak * seconds:
        raise RuntimeError(f"the load fell short: {over['missed']} calls were never made")
    return {
        "rate": Figure(over["calls_per_s"], f"{over['refused']} refused, {over['missed']} missed"),
        "peak": Figure(peak),
        "memory": Figure(most),
        "memory before": Figure(usual),
    }


@dataclass(frozen=True)
class Search:
    """Calls that merge, and whose work is large beside what they send and get."""

    queries: int
    rows: int
    width: int = 128

    @functools.cached_property
    def corpus(self):
        corpus = np.empty((16, self.rows // 16, self.width), np.float32)

        def fill(part):
            np.random.default_rng(part).random(dtype=np.float32, out=corpus[part])
            corpus[part] -= 0.5

        in_parallel(fill, range(len(corpus)))
        return corpus

    def store(self, client):
        client.put(self.corpus.reshape(-1, self.width), "corpus")

    def best(self, queries):
        scores = np.hstack(
            in_parallel(lambda part: np.einsum("ik,nk->in", queries, part), self.corpus)
        )
        order = np.argpartition(scores, -5 * TOP)[:, -5 * TOP :]
        order = np.take_along_axis(order, np.argsort(-np.take_along_axis(scores, order, 1)), 1)
        return np.take_along_axis(scores, order, 1), order


def connect(state, address, lane, queries):
    state.client = remul.connect(address, transport=lane)
    state.operands = queries, state.client.get("corpus").T
    state.client.matmul(*state.operands, top_k=TOP)


class Answers:
    """What came of one process's calls."""

    def __init__(self, begin, seconds):
        self.first, self.last = begin + WARM_UP, begin + WARM_UP + seconds
        self.in_time = self.made = 0
        self.result = None
        self.merged, self.misses, self.errors = [], [], []

    def add(self, due, result):
        now = time.monotonic()
        self.result = result
        self.in_time += self.first <= now < self.last and now - due <= DEADLINE


def keep_in_flight(state, begin, seconds, threads):
    def repeat():
        while (due := time.monotonic()) < answers.last:
            answers.add(due, state.client.matmul(*state.operands, top_k=TOP))
            answers.merged.append(state.client.last_report.merged)

    answers = Answers(begin, seconds)
    with ThreadPoolExecutor(threads) as pool:
        for future in [pool.submit(repeat) for _ in range(threads)]:
            future.result()
    return answers


def arrive_at(state, begin, seconds, rate, seed):
    """Starts calls at the times of a Poisson process, and counts each from when it was due."""

    def record(due, future):
        if (error := future.exception()) is None:
            answers.add(due, future.result())
        elif isinstance(error, remul.DeadlineExceeded):
            answers.misses.append(time.monotonic() - due)
        else:
            answers.errors.append(repr(error))
        ended.release()

    answers, ended = Answers(begin, seconds), threading.Semaphore(0)
    gaps, due = random.Random(seed), begin
    while (due := due + gaps.expovariate(rate)) < answers.last and time.monotonic() < answers.last:
        time.sleep(max(0, due - time.monotonic()))
        future = state.client.submit(*state.operands, top_k=TOP, timeout=DEADLINE)
        future.add_done_callback(functools.partial(record, due))
        answers.made += 1
    for _ in range(answers.made):
        ended.acquire()
    return answers


def goodput(devices, search):
    """By lane: the calls a second that are answered in time, at the peak and at ten times that."""
    address = daemon.address(devices=devices)
    inputs = random_array((CALLERS, search.queries, search.width), "f32", seed=1)
    daemon.store(search)
    best = search.best(inputs[:, -1])

    def run(function, seconds, tasks):
        begin = time.monotonic()
        everyone = processes.map(function, [(begin, seconds, *task) for task in tasks])
        for caller, answers in enumerate(everyone):
            if answers.errors:
                raise RuntimeError(f"a call failed: {answers.errors[0]}")
            if answers.result is not None:
                found = [part[-1:] for part in answers.result]
                check_matches(found, [part[caller, None] for part in best], search.width)
        return sum(answers.in_time for answers in everyone) / seconds, everyone

    def closed_loop(threads):
        rate, everyone = run(keep_in_flight, 0.8, [(threads,)] * CALLERS)
        merged = statistics.fmean(each for answers in everyone for each in answers.merged)
        return Figure(rate, f"{threads * CALLERS} in flight; merged {merged:.1f}")

    def open_loop(rate, seconds=2):
        good, everyone = run(arrive_at, seconds, [(rate / CALLERS, n) for n in range(CALLERS)])
        made = sum(answers.made for answers in everyone) / (WARM_UP + seconds)
        if made < 0.9 * rate:
            raise RuntimeError(f"the load fell short: {made:.0f} calls a second, of {rate:.0f}")
        misses = [each for answers in everyone for each in answers.misses]
        told = statistics.median(misses) * 1e3
        return Figure(good, f"{made:.0f} offered; misses are told after a median of {told:.1f} ms")

    figures = {}
    for lane in ("local", "grpc"):
        with Processes(CALLERS) as processes:
            processes.map(connect, [(address, lane, queries) for queries in inputs])
            peak = max(map(closed_loop, (1, 3)), key=lambda figure: figure.value)
            daemon.wait_for_tuning()
            figures |= {(lane, "peak"): peak, (lane, "flood"): open_loop(FLOOD * peak.value)}
    daemon.stop()
    return figures


def idle_percent(clients, seconds=3):
    """The daemon's share of a core before any client comes, and with that many."""

    def used():
        return sum(map(int, proc(server, "stat").split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def percent():
        time.sleep(0.5)
        before = used()
        time.sleep(seconds)
        return Figure(100 * (used() - before) / seconds)

    daemon.stop()
    server, held = daemon.start(), []
    without = percent()
    with contextlib.ExitStack() as stack:
        for lane in ("local", "grpc") * (clients // 2):
            client = stack.enter_context(server.connect(lane))
            held.append(client.matmul([2.0], [3.0], keep=True))
        return {0: without, clients: percent()}
