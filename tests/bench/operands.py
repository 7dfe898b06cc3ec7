"""Random operands, and checks of what is computed from them."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}

# The small product is bf16, 1 x SMALL times SMALL x SMALL.
SMALL = 4096

# The matches that a search returns for each query.
TOP = 10

# Random values repeat with a prime period, which is quick and still makes every row different.
PERIOD = 1_000_003


class WrongResult(Exception):
    pass


def in_parallel(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


def fill_random(array, seed):
    """Fills a packed array with values uniform in (-1, 1), and returns it."""
    flat = array.reshape(-1)
    values = np.random.default_rng(seed).uniform(-1, 1, min(PERIOD, flat.size)).astype(array.dtype)

    def fill(at):
        flat[at : at + PERIOD] = values[: flat.size - at]

    in_parallel(fill, range(0, flat.size, PERIOD))
    return array


def random_array(shape, dtype, seed):
    return fill_random(np.empty(shape, DTYPES[dtype]), seed)


def times_vector(matrix, x):
    """Returns `matrix @ x` in f64, without widening the whole matrix or waking BLAS threads."""

    def rows(at):
        return np.einsum("ij,j->i", matrix[at : at + 64].astype(np.float64, copy=False), x)

    return np.concatenate(in_parallel(rows, range(0, len(matrix), 64)))


def require_close(actual, expected, dtype, k, roundings=1):
    """Allows the rounding of a sum of `k` terms and of its result, that many times, and no more."""
    accumulator = np.promote_types(dtype, np.float32)
    relative = 2 * float(ml_dtypes.finfo(dtype).eps) + 4 * math.sqrt(k) * np.finfo(accumulator).eps
    bound = relative * math.sqrt(roundings * np.mean(expected**2))
    worst = np.max(np.abs(actual.astype(np.float64) - expected))
    if actual.shape != expected.shape or not worst <= bound:
        raise WrongResult(f"a result of shape {actual.shape} is off by {worst:g}, over {bound:g}")


def check_product(a, b, d):
    """Compares `d @ x` with `a @ (b @ x)` for a random x."""
    x = np.random.default_rng(3).uniform(-1, 1, b.shape[1])
    require_close(times_vector(d, x), times_vector(a, times_vector(b, x)), a.dtype, len(b))


def check_matches(found, best, k):
    """Checks a search whose scores are sums of `k` terms.

    Both arguments are scores and their indices, in descending order for each query. `best` is
    exact and longer than TOP, since rounding may reorder matches that are nearly equal.
    """
    (values, indices), (best_scores, best_indices) = found, best
    require_close(values, best_scores[:, :TOP], values.dtype, k)
    where = indices[:, :, None] == best_indices[:, None, :]
    if not (where.any(axis=2).all() and where.sum(axis=1).max() == 1):
        raise WrongResult("an index is repeated, or is not among the best")
    scores = np.take_along_axis(best_scores, where.argmax(axis=2), axis=1)
    require_close(values, scores, values.dtype, k)
