"""NumPy with libremul_blas.so, NVBLAS or neither. Run as a module, it is the unchanged program."""

import os
import subprocess
import sys
import timeit

from remuld import LIB_DIR

from . import analyses, nvblas
from .figures import Figure, median_seconds
from .operands import check_product, random_array
from .programs import daemon


def environment(preloaded):
    preload = {"LD_PRELOAD": str(LIB_DIR / "libremul_blas.so")} if preloaded else {}
    return os.environ | {"REMUL_ADDRESS": daemon.address()} | preload


def square_program(n):
    return sys.executable, "-m", __name__, str(n)


def analysis_program(name, rows=100_000, columns=4096):
    return sys.executable, "-m", analyses.__name__, name, str(rows), str(columns)


def with_nvblas(program):
    return Figure(float(nvblas.output_of(program)) * 1e3)


def seconds_of(program, preloaded):
    return float(subprocess.check_output(program, env=environment(preloaded)))


def large(n, preloaded):
    return Figure(seconds_of(square_program(n), preloaded) * 1e3)


def small(n):
    """Processes differ by their layout in memory, so each side has several."""
    program = square_program(n)
    times = [[seconds_of(program, preloaded) for preloaded in (False, True)] for _ in range(7)]
    own, preloaded = (Figure(min(side) * 1e9) for side in zip(*times, strict=True))
    return {"own": own, "preloaded": preloaded}


def analysis(name, preloaded):
    def calls():
        return daemon.start().metric("remul_calls_total", method="Execute", status="OK")

    before = calls()
    seconds = seconds_of(analysis_program(name), preloaded)
    return Figure(seconds * 1e3, f"{calls() - before:.0f} calls to the daemon in all" * preloaded)


def in_turns(name):
    """The best of two processes for each side, for a program whose sides should be level."""
    first = analysis(name, True), analysis(name, False)
    second = analysis(name, False), analysis(name, True)
    sides = zip(("preloaded", "own"), first, reversed(second), strict=True)
    return {key: min(figures, key=lambda each: each.value) for key, *figures in sides}


def mirroring():
    """`X.T @ X` of so few rows that only NumPy's copy of one triangle to the other is left."""
    return Figure(seconds_of(analysis_program("gram", rows=10), False) * 1e3)


def main(n):
    a, b = (random_array((n, n), "f64", seed) for seed in (1, 2))
    if n > 100:
        seconds, d = median_seconds(lambda: a @ b, warm_ups=1, runs=3)
    else:
        seconds, d = min(timeit.repeat(lambda: a @ b, number=1000, repeat=100)) / 1000, a @ b
    check_product(a, b, d)
    print(seconds)


if __name__ == "__main__":
    main(int(sys.argv[1]))
