"""The small product against stored weights, from C++."""

import contextlib
import json
import subprocess
import time

import numpy as np

import remul

from .figures import Figure, median_figure
from .operands import SMALL
from .programs import command, daemon, run, serving

# In a turn. Each run has new threads, and the cores that they get move its figure.
RUNS = 5


def where_time_went(load_run):
    stages = [f"{stage} {load_run['time_us'][stage]:.0f}" for stage in ("queue", "run", "rest")]
    tail = load_run["latency_us"]["p99"]
    return f"mean us: {', '.join(stages)}; p99 {tail:.0f}; merged {load_run['mean_merged']:.1f}"


@contextlib.contextmanager
def loading(lane, concurrency, connections):
    """Gives a function for runs of remul-load, which fails on a wrong result or failed call."""
    arguments = (
        *("remul-load", "--address", daemon.address(), "--lane", lane, "--format", "json"),
        *("--shape", f"1x{SMALL}x{SMALL}", "--dtype", "bf16", "--b", "stored"),
        *("--memory", "shared" if lane == "local" else "plain", "--connections", connections),
        *("--concurrency", ",".join([str(concurrency)] * RUNS), "--warmup", 0.02),
    )
    # A short pass makes the shapes hot, those of merged calls included.
    run(*arguments, "--duration", 0.01, "--samples", 1)
    daemon.wait_for_tuning()
    yield lambda: run(*arguments, "--duration", 0.04, "--samples", 2)["runs"]


@contextlib.contextmanager
def one_cpp_caller(lane):
    def turn():
        return median_figure([Figure(r["latency_us"]["p50"], where_time_went(r)) for r in load()])

    with loading(lane, concurrency=1, connections=1) as load:
        yield turn


@contextlib.contextmanager
def in_flight(connections, concurrency):
    def turn():
        return median_figure([Figure(r["calls_per_s"], where_time_went(r)) for r in load()])

    with loading("local", concurrency, connections) as load:
        yield turn


def bare_cuda(rows):
    """Times for that many rows at once, and the rows a second."""
    seconds = run("bench_bare_cuda", rows)
    return {
        "plain": Figure(seconds["seconds"] * 1e6),
        "best": Figure(seconds["best_seconds"] * 1e6),
        "plain rate": Figure(rows / seconds["seconds"]),
        "best rate": Figure(rows / seconds["best_seconds"]),
    }


def empty_rpc():
    with serving("bench_echo") as address:
        return Figure(run("bench_echo", address)["seconds"] * 1e6)


def worst_wait(during):
    """The slowest small call of a C++ client while this process runs `during(address)`."""
    address = daemon.address()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("bench_worst_wait", address), **pipes) as caller:
        if caller.stdout.readline() == "ready\n":
            during(address)
        output, _ = caller.communicate()
    if caller.returncode != 0:
        raise RuntimeError(f"bench_worst_wait exited with {caller.returncode}")
    figures = json.loads(output)
    return Figure(figures["seconds"] * 1e3, f"{figures['calls']:.0f} calls")


def worst_wait_beside_region(size):
    def register_and_free(address):
        before = daemon.info().pinned_bytes
        with remul.connect(address, transport="local") as client:
            region = client.empty((size // 4,), np.float32)
            if daemon.info().pinned_bytes < size:
                raise RuntimeError("the region was not pinned")
            del region
        while daemon.info().pinned_bytes > before + size // 8:
            time.sleep(0.02)
        # The count may drop before the last pages are handed back.
        time.sleep(0.5)

    return worst_wait(register_and_free)


def worst_wait_alone():
    return worst_wait(lambda _: time.sleep(1))
