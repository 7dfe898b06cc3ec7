"""Calls level-3 routines under the names of NumPy's BLAS, in a program that has the shim."""

import ctypes
import itertools

import numpy as np

OWN, PRELOADED = ctypes.CDLL(np._core._multiarray_umath.__file__), ctypes.CDLL(None)
PREFIX, SUFFIX = next(
    (prefix, suffix)
    for prefix in ("scipy_", "")
    for suffix in ("64_", "")
    if hasattr(OWN, f"{prefix}cblas_dgemm{suffix}")
)
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
ORDERS = {"row-major": 101, "column-major": 102}
OP, UPLO = {"N": 111, "T": 112, "C": 113}, {"U": 121, "L": 122}
DIAGONAL, SIDE = {"N": 131, "U": 132}, {"L": 141, "R": 142}
FLAGS = {
    "gemm": (OP, OP),
    **dict.fromkeys(("symm", "hemm"), (SIDE, UPLO)),
    **dict.fromkeys(("syrk", "herk", "syr2k", "her2k"), (UPLO, OP)),
    **dict.fromkeys(("trmm", "trsm"), (SIDE, UPLO, OP, DIAGONAL)),
}
random = np.random.default_rng(0)


def call(name, interface, flags, *arguments, library=PRELOADED):
    """An int is a size, a float is a real scalar, and an array brings its leading dimension."""
    dtype, fortran = np.dtype(TYPES[name[0]]), interface == "fortran"
    real = ctypes.c_float if name[0] in "sc" else ctypes.c_double
    passed = [] if fortran else [ORDERS[interface]]
    for letter, codes in zip(flags, FLAGS[name[1:]], strict=True):
        passed.append(letter.lower().encode() if fortran else codes[letter])

    def add(value):
        passed.append(ctypes.byref(value) if fortran else value)

    for each in arguments:
        if isinstance(each, np.ndarray):
            passed.append(ctypes.c_void_p(each.ctypes.data))
            add(ctypes.c_int64(max(each.strides) // dtype.itemsize))
        elif isinstance(each, complex):
            passed.append((real * 2)(each.real, each.imag))
        else:
            add(ctypes.c_int64(each) if isinstance(each, int) else real(each))
    symbol = f"{name}_{SUFFIX}" if fortran else f"cblas_{name}{SUFFIX}"
    getattr(library, PREFIX + symbol)(*passed)


def compare(name, interface, flags, m, n, beta=2):
    """Whatever a routine may not read is NaN, and whatever it may not write must stay so."""
    dtype, routine, is_complex = TYPES[name[0]], name[1:], name[0] in "cz"

    def matrix(rows, columns, op="N", uplo=None):
        shape = (rows, columns) if op == "N" else (columns, rows)
        order = "C" if interface == "row-major" else "F"
        view = np.full(np.add(shape, 3), np.nan, dtype, order)[:-3, :-3]
        parts = random.integers(-2, 3, (2, *shape), np.int8)
        view[...] = parts[0] + 1j * parts[1] if is_complex else parts[0]
        if uplo:
            view[np.tri(rows, k=-1, dtype=bool).T if uplo == "L" else np.tri(rows, k=-1) > 0] = (
                np.nan
            )
        if uplo and routine[0] == "h":
            np.fill_diagonal(view.imag, np.nan)
        return view

    alpha = 2 - 1j if is_complex and routine != "herk" else 2.0
    beta = beta * (1 + 1j) if is_complex and routine[:3] != "her" else float(beta)
    k = m if flags[0] == "L" else n
    if routine == "gemm":
        inputs = m, n, 5, alpha, matrix(m, 5, flags[0]), matrix(5, n, flags[1]), beta
    elif routine in ("symm", "hemm"):
        inputs = m, n, alpha, matrix(k, k, uplo=flags[1]), matrix(m, n), beta
    elif routine in ("trmm", "trsm"):
        a = matrix(k, k, uplo=flags[1])
        a /= 64
        np.fill_diagonal(a, np.nan if flags[3] == "U" else a.diagonal() + 2)
        inputs = m, n, alpha, a
    else:
        factors = [matrix(m, n, flags[1]) for _ in range(2 if "2" in routine else 1)]
        inputs = m, n, alpha, *factors, beta
    c = matrix(m, m, uplo=flags[0]) if routine.endswith("k") else matrix(m, n)
    if beta == 0 and routine[:2] != "tr":
        c[...] = np.nan
    twin = c.base.copy("K")
    call(name, interface, flags, *inputs, c)
    call(name, interface, flags, *inputs, twin[:-3, :-3], library=OWN)
    assert np.isfinite(twin).sum() >= c.size / 2
    tolerance = 100 * np.finfo(dtype).eps * (routine == "trsm")
    assert np.allclose(c.base, twin, 0, tolerance, equal_nan=True), (name, flags, beta)


def sweep(interface, letters):
    """Compares each routine with each of its flags, and returns the number of calls."""
    count = 0
    for letter, (routine, kinds) in itertools.product(letters, FLAGS.items()):
        if routine[0] == "h" and letter in "sd":
            continue
        for flags in itertools.product(*kinds):
            refused = "T" if routine[0] == "h" else "C"
            if routine.endswith("k") and letter in "cz" and flags[1] == refused:
                continue
            for beta in (2,) if routine[:2] == "tr" else (0, 2):
                compare(letter + routine, interface, flags, 37, 70, beta)
                count += 1
    return count
