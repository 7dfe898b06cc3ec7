"""Products whose operands and result stay on the server, from a C++ caller."""

from .figures import Figure
from .programs import daemon, run


def beside(baseline, dtype, m, n, k):
    figures = run("bench_stored", daemon.address(), baseline, dtype, m, n, k)
    teraflops = 2e-12 * m * n * k / figures["seconds"]
    run_us = figures["run_seconds"] * 1e6
    note = f"{teraflops:.1f} TFLOP/s; median run {run_us:.0f} us"
    sides = {"remul": Figure(figures["seconds"] * 1e6, note)}
    if baseline != "none":
        sides["baseline"] = Figure(figures["baseline_seconds"] * 1e6)
    return sides
