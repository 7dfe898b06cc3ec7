"""The small product against stored weights, from one process."""

import functools
import json
import subprocess
import time

import numpy as np

import remul

from .figures import Figure, median_seconds
from .operands import SMALL, check_small, small_queries, small_weights
from .programs import command, daemon, run, server_info, serving


def load(lane, concurrency, *flags):
    """Returns the runs of remul-load, which fails on a wrong result or a failed call."""
    arguments = (
        *("remul-load", "--address", daemon.address(), "--lane", lane, "--format", "json"),
        *("--shape", f"1x{SMALL}x{SMALL}", "--dtype", "bf16", "--b", "stored"),
        *("--memory", "shared" if lane == "local" else "plain"),
        *("--concurrency", concurrency, *flags),
    )
    # A short pass makes the shapes hot, those of merged calls included.
    run(*arguments, "--warmup", 0.05, "--duration", 0.1, "--samples", 1)
    daemon.wait_for_tuning()
    return run(*arguments, "--warmup", 0.3, "--duration", 0.7)["runs"]


def where_time_went(load_run):
    stages = [f"{stage} {load_run['time_us'][stage]:.0f}" for stage in ("queue", "run", "rest")]
    tail = load_run["latency_us"]["p99"]
    return f"mean us: {', '.join(stages)}; p99 {tail:.0f}; merged {load_run['mean_merged']:.1f}"


def one_cpp_caller(lane):
    [only] = load(lane, 1)
    return Figure(only["latency_us"]["p50"], where_time_went(only))


def in_flight(connections, *concurrencies):
    """The calls a second at the last of `concurrencies`, and the sweep over all."""
    runs = load("local", ",".join(map(str, concurrencies)), "--connections", connections)
    sweep = [(r["concurrency"], r["calls_per_s"], r["latency_us"]["p50"]) for r in runs]
    return Figure(runs[-1]["calls_per_s"], where_time_went(runs[-1]), sweep)


def one_python_caller():
    [(x, expected)] = small_queries(1)
    with remul.connect(daemon.address(), transport="local") as client:
        w = client.put(small_weights())
        for _ in range(100):
            client.matmul(x, w)
        daemon.wait_for_tuning()
        seconds, d = median_seconds(lambda: client.matmul(x, w), warm_ups=2000, runs=5000)
        check_small(d, expected)
        report = client.last_report
        return Figure(
            seconds * 1e6, f"queue {report.queue_ns / 1e3:.0f}, run {report.run_ns / 1e3:.0f}"
        )


@functools.cache
def bare_cuda():
    figures = run("bench_bare_cuda")
    return Figure(figures["seconds"] * 1e6, f"first plan {figures['first_plan_seconds'] * 1e6:.1f}")


def bare_cuda_rate():
    return Figure(1e6 / bare_cuda().value)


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
        before = server_info(address).pinned_bytes
        with remul.connect(address, transport="local") as client:
            region = client.empty((size // 4,), np.float32)
            if server_info(address).pinned_bytes < size:
                raise RuntimeError("the region was not pinned")
            del region
        while server_info(address).pinned_bytes > before + size // 8:
            time.sleep(0.02)
        # The count may drop before the last pages are handed back.
        time.sleep(0.5)

    return worst_wait(register_and_free)


def worst_wait_alone():
    return worst_wait(lambda _: time.sleep(1))
