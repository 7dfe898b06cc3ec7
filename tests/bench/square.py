"""Large square products, from host memory to host memory."""

import contextlib

import numpy as np

import remul

from .figures import Figure, median_seconds
from .operands import DTYPES, check_product, fill_random, random_array
from .programs import daemon, run


def server_times(client):
    report = client.last_report
    stages = ("queue", "run", "copy", "compute")
    return ", ".join(f"{stage} {getattr(report, stage + '_ns') / 1e6:.2f}" for stage in stages)


@contextlib.contextmanager
def multiplying(client, a, b, **options):
    """A turn is as many products as fit a twentieth of a second, after one that is not counted."""

    def call():
        return client.matmul(a, b, **options)

    def turn():
        seconds, _ = median_seconds(call, warm_ups=1, runs=runs)
        return Figure(seconds * 1e3, server_times(client))

    runs = max(1, round(0.05 / median_seconds(call, warm_ups=1, runs=1)[0]))
    yield turn
    check_product(a, b, call())


@contextlib.contextmanager
def shared(dtype, n, *flags):
    with remul.connect(daemon.address(*flags), transport="local") as client:
        a, b, d = (client.empty((n, n), DTYPES[dtype]) for _ in range(3))
        with multiplying(client, fill_random(a, seed=1), fill_random(b, seed=2), out=d) as turn:
            yield turn


@contextlib.contextmanager
def plain(dtype, n, lane="local", address=None):
    a, b = (random_array((n, n), dtype, seed) for seed in (1, 2))
    with (
        remul.connect(address or daemon.address(), transport=lane) as client,
        multiplying(client, a, b) as turn,
    ):
        yield turn


def by_numpy(dtype, n):
    a, b, d = (random_array((n, n), dtype, seed) for seed in (1, 2, 3))
    seconds, _ = median_seconds(lambda: np.matmul(a, b, out=d), warm_ups=2, runs=7)
    check_product(a, b, d)
    return Figure(seconds * 1e3)


def cublasxt(dtype, n):
    figures = run("bench_cublasxt", dtype, n)
    return Figure(figures["seconds"] * 1e3, f"best block {figures['block']:.0f}")


def panels(dtype, n):
    figures = run("bench_panels", dtype, n)
    return Figure(figures["seconds"] * 1e3, f"{figures['panels']:.0f} panels")


def on_cpu(dtype, n):
    figures = run("bench_openblas", daemon.address(devices="cpu"), dtype, n)
    direct = Figure(figures["direct_seconds"] * 1e3, f"{figures['threads']:.0f} threads")
    return {"remul": Figure(figures["seconds"] * 1e3), "direct": direct}
