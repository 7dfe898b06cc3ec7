"""Products whose operands and result stay on the server, from a C++ caller."""

import functools

from .figures import Figure
from .programs import daemon, run


def beside(baseline, dtype, m, n, k):
    figures = run("bench_stored", daemon.address(), baseline, dtype, m, n, k)
    plan = "another plan" if figures["plan_changed"] else "the first plan"
    teraflops = 2e-12 * m * n * k / figures["seconds"]
    run_us = figures["run_seconds"] * 1e6
    note = f"{teraflops:.1f} TFLOP/s; median run {run_us:.0f} us; tuning chose {plan}"
    sides = {"remul": Figure(figures["seconds"] * 1e6, note)}
    if baseline != "none":
        sides["baseline"] = Figure(figures["baseline_seconds"] * 1e6)
    return sides


@functools.cache
def forget_plans():
    """Once is enough: the tuned rows share shapes with other rows, but not with each other."""
    daemon.stop()


def tuned(*product):
    forget_plans()
    return beside("untuned", *product)
