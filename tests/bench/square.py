"""Large square products, from host memory to host memory."""

import functools

import remul

from .figures import Figure, median_seconds
from .operands import DTYPES, check_product, fill_random, random_array
from .programs import daemon, run


def server_times(client):
    report = client.last_report
    stages = ("queue", "run", "copy", "compute")
    return ", ".join(f"{stage} {getattr(report, stage + '_ns') / 1e6:.2f}" for stage in stages)


@functools.cache
def shared(dtype, n, *flags):
    with remul.connect(daemon.address(*flags), transport="local") as client:
        a, b, d = (client.empty((n, n), DTYPES[dtype]) for _ in range(3))
        fill_random(a, seed=1)
        fill_random(b, seed=2)
        warm_ups, runs = (3, 9) if n <= 8192 else (1, 3)
        seconds, _ = median_seconds(lambda: client.matmul(a, b, out=d), warm_ups, runs)
        check_product(a, b, d)
        return Figure(seconds * 1e3, server_times(client))


def plain(dtype, n):
    a, b = (random_array((n, n), dtype, seed) for seed in (1, 2))
    with remul.connect(daemon.address(), transport="local") as client:
        seconds, d = median_seconds(lambda: client.matmul(a, b), warm_ups=2, runs=5)
        check_product(a, b, d)
        return Figure(seconds * 1e3, server_times(client))


def cublasxt(dtype, n):
    figures = run("bench_cublasxt", dtype, n)
    return Figure(figures["seconds"] * 1e3, f"best block {figures['block']:.0f}")


@functools.cache
def cpu_in_turns(dtype, n):
    return run("bench_openblas", daemon.address(devices="cpu"), dtype, n)


def on_cpu(dtype, n):
    return Figure(cpu_in_turns(dtype, n)["seconds"] * 1e3)


def openblas(dtype, n):
    figures = cpu_in_turns(dtype, n)
    return Figure(figures["direct_seconds"] * 1e3, f"{figures['threads']:.0f} threads")
