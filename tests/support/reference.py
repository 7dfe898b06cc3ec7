"""Random operands, and products in higher precision to check results against."""

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
F16, F32, F64 = map(np.dtype, (np.float16, np.float32, np.float64))
C64, C128, I8, I32, I64 = map(np.dtype, (np.complex64, np.complex128, np.int8, np.int32, np.int64))
E4M3, E5M2 = map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2))
DTYPES = [F16, BF16, F32, F64]

_random = np.random.default_rng(0)


def reseed():
    global _random
    _random = np.random.default_rng(0)


def normal(shape, dtype=F32):
    return np.asarray(_random.standard_normal(shape)).astype(dtype)


def whole(shape, dtype=F32):
    """Small whole numbers, whose products are exact in any order of summation."""
    values = _random.integers(-4, 5, shape, np.int8).astype(dtype)
    return values + 1j * whole(shape, values.real.dtype) if values.dtype.kind == "c" else values


def wide(array):
    """The same values in double precision."""
    array = np.asarray(array)
    return array.astype(C128 if array.dtype.kind == "c" else F64)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def shared(client, array):
    copy = client.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def assert_product(result, a, b, *, alpha=1.0, beta=1.0, c=0.0, dtype=None):
    """Checks shape, type and values. The bound is that of a k-term sum, and a last rounding."""
    if dtype is not None:
        assert result.dtype == dtype
    rounding = ml_dtypes.finfo(result.dtype.newbyteorder("="))
    exact_type = np.longdouble if rounding.bits == 64 else np.float64
    a, b, c = (np.asarray(each).astype(np.float64).astype(exact_type) for each in (a, b, c))
    exact = alpha * (a @ b) + beta * c
    assert np.shape(result) == np.shape(exact)

    summing = np.finfo(F64 if rounding.bits == 64 else F32).eps
    magnitude = abs(alpha) * (np.abs(a) @ np.abs(b)) + abs(beta) * np.abs(c)
    bound = (a.shape[-1] + 3) * summing * magnitude
    bound += float(rounding.eps) / 2 * (np.abs(exact) + bound) + float(rounding.smallest_subnormal)
    error = np.abs(np.asarray(result).astype(np.float64) - exact)
    assert np.all(error <= bound), f"the error reaches {np.max(error / bound)} times its bound"


def assert_close(result, exact, dtype, slack=0.0):
    """For results whose sums are exact: they may err by `slack`, and then by one rounding."""
    assert (result.dtype, result.shape) == (dtype, np.shape(exact))
    bound = slack + float(ml_dtypes.finfo(dtype).eps) / 2 * (np.abs(exact) + slack)
    assert np.all(np.abs(wide(result) - exact) <= bound)


def assert_top(found, scores, k):
    """Checks values and indices, with ties in order of index."""
    values, indices = map(np.asarray, found)
    best = np.argsort(-wide(scores), axis=-1, kind="stable")[..., :k]
    assert_same(indices, best)
    assert_same(values, np.take_along_axis(scores, best, -1))


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
