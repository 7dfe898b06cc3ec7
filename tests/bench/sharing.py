"""Tenants beside each other, overload and idleness."""

import contextlib
import functools
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from remuld import DEVICES

from .figures import Figure
from .operands import SMALL, check_product, fill_random, random_array
from .programs import daemon, run
from .small import where_time_went

# The exit status of remul-load when its only errors are refusals.
REFUSED = 4
WEIGHTS = {"light": 1, "heavy": 3, "other": 1}
TOKENS = {name: f"{name}-0123456789abcdef" for name in WEIGHTS}


@contextlib.contextmanager
def own_daemon(*flags, devices=DEVICES):
    with tempfile.NamedTemporaryFile("w") as file:
        for name, weight in WEIGHTS.items():
            print(f'[{name}]\ntoken = "{TOKENS[name]}"\nweight = {weight}', file=file, flush=True)
        try:
            yield daemon.start(
                "--tokens", file.name, *flags, devices=devices, token=TOKENS["light"]
            )
        finally:
            daemon.stop()


@contextlib.contextmanager
def repeating(call, threads):
    """Keeps that many calls going, and gives a list of the times at which they ended."""
    ends, stop = [], threading.Event()

    def repeat():
        while not stop.is_set():
            call()
            ends.append(time.monotonic())

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield ends
        finally:
            stop.set()
    for future in futures:
        future.result()


def load(server, *flags, may_refuse=False):
    """Returns the runs of remul-load, in which no call may fail."""
    environment = server.environment(REMUL_TOKEN=TOKENS["light"])
    good = (0, REFUSED) if may_refuse else (0,)
    return run("remul-load", "--format", "json", *flags, env=environment, good=good)["runs"]


@functools.cache
def small_calls_beside(n):
    def p99():
        [only] = load(server, "--shape", f"1x{SMALL}x{SMALL}", "--duration", 2)
        return Figure(only["latency_us"]["p99"] / 1e3, where_time_went(only))

    with own_daemon() as server, server.connect(token=TOKENS["other"]) as client:
        a, b, d = (client.empty((n, n), np.float32) for _ in range(3))
        fill_random(a, seed=1)
        fill_random(b, seed=2)
        figures = {"alone": p99()}
        with repeating(lambda: client.matmul(a, b, out=d), threads=2) as ends:
            figures["beside"] = p99()
        check_product(a, b, d)
        if len(ends) < 4:
            raise RuntimeError(f"only {len(ends)} large products ran meanwhile")
        return figures


def neighbour(which, n):
    return small_calls_beside(n)[which]


@functools.cache
def shares(sizes, seconds):
    """Each tenant's part of the device in percent: its rate, over its rate when it is alone."""

    def rates(names, seconds):
        with contextlib.ExitStack() as stack:
            ends = {name: stack.enter_context(repeating(calls[name], 4)) for name in names}
            time.sleep(seconds / 4)
            start = time.monotonic()
            time.sleep(seconds)
            counted = {name: [end for end in ends[name] if end > start] for name in names}
        return {name: (len(at) - 1) / (max(at) - min(at)) for name, at in counted.items()}

    with own_daemon() as server, contextlib.ExitStack() as stack:
        calls, alone = {}, {}
        for name, n in zip(("light", "heavy"), sizes, strict=True):
            client = stack.enter_context(server.connect(token=TOKENS[name]))
            a, b = (random_array((n, n), "f32", seed) for seed in (1, 2))
            calls[name] = functools.partial(client.matmul, client.put(a), client.put(b), keep=True)
            check_product(a, b, calls[name]().numpy())
            alone |= rates([name], seconds / 3)
        together = rates(calls, seconds)
    return {name: 100 * together[name] / alone[name] for name in calls}


def share(name, sizes, seconds=3):
    return Figure(shares(sizes, seconds)[name])


def proc(server, name):
    return Path(f"/proc/{server.pid}/{name}").read_text()


def private_mib(server):
    """Its resident memory, without what it shares with clients."""
    return int(proc(server, "smaps_rollup").partition("Anonymous:")[2].split()[0]) / 1024


@functools.cache
def overloaded(devices, lane, shape, depth):
    work = "--lane", lane, "--shape", shape, "--dtype", "f32", "--samples", 4
    work += ("--memory", "shared") if lane == "local" else ()
    flags = "--no-merge", "--queue-memory", "32MiB", "--queue-depth", depth

    def watched(*how):
        """Returns the runs, and the daemon's greatest memory during them."""
        memory = []
        with repeating(lambda: (memory.append(private_mib(server)), time.sleep(0.2)), 1):
            return load(server, *work, *how, may_refuse=True), max(memory)

    with own_daemon(*flags, devices=devices) as server:
        runs, usual = watched("--concurrency", "1,4,16", "--duration", 1.5)
        peak = max(each["calls_per_s"] for each in runs)
        flood = "--rate", 10 * peak, "--max-in-flight", 2 * depth, "--no-retry"
        [over], most = watched(*flood, "--duration", 4)
    if over["missed"] > 0.05 * 10 * peak * 4:
        raise RuntimeError(f"the load fell short: {over['missed']} calls were never made")
    return {
        "rate": Figure(over["calls_per_s"], f"{over['refused']} refused, {over['missed']} missed"),
        "peak": Figure(peak),
        "memory": Figure(most),
        "memory before": Figure(usual),
    }


def overload(what, *arguments):
    return overloaded(*arguments)[what]


def idle_percent(clients):
    def used():
        return sum(map(int, proc(server, "stat").split()[13:15])) / os.sysconf("SC_CLK_TCK")

    with own_daemon() as server, contextlib.ExitStack() as stack:
        held = []
        for lane in ("local", "grpc") * (clients // 2):
            client = stack.enter_context(server.connect(lane, token=TOKENS["light"]))
            held.append(client.matmul([2.0], [3.0], keep=True))
        time.sleep(1)
        before = used()
        time.sleep(5)
        return Figure(100 * (used() - before) / 5)
