"""numpy.matmul's rules, and the options of a product."""

import itertools

import numpy as np
import pytest
from reference import BF16, DTYPES, F16, F32, F64, assert_product, assert_same, normal, whole

import remul

SHAPES = [
    ((1, 1), (1, 1)),
    ((33, 35), (35, 17)),
    ((1, 257), (257, 64)),
    ((7,), (7,)),
    ((7,), (7, 3)),
    ((3, 7), (7,)),
    ((7,), (2, 4, 7, 3)),
    ((2, 4, 3, 7), (7,)),
    ((5, 3, 7), (7, 2)),
    ((3, 7), (5, 7, 2)),
    ((2, 1, 3, 7), (4, 7, 2)),
    ((3, 0), (0, 4)),
    ((0, 5), (5, 2)),
    ((0, 3, 5), (5, 2)),
    ((0,), (0,)),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_follows_numpys_rules(client, dtype):
    for (a_shape, b_shape), a_order, b_order in itertools.product(SHAPES, "CF", "CF"):
        a = np.asarray(normal(a_shape, dtype), order=a_order)
        b = np.asarray(normal(b_shape, dtype), order=b_order)
        assert_product(client.matmul(a, b), a, b, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_shape_takes_c_out_and_stored_tensors(client, dtype):
    for a_shape, b_shape in SHAPES:
        a, b = normal(a_shape, dtype), normal(b_shape, dtype)
        shape = np.shape(np.zeros(a_shape) @ np.zeros(b_shape))
        for c in normal(shape, dtype), normal(shape[-1:], dtype), normal((), dtype):
            out = client.empty(shape, dtype)
            assert client.matmul(a, b, alpha=-0.5, beta=2, c=c, out=out) is out
            assert_product(out, a, b, alpha=-0.5, beta=2, c=c)
        kept = client.matmul(client.put(a), client.put(b), c=client.put(c), keep=True)
        assert kept.shape == shape
        assert_product(kept.numpy(), a, b, c=c, dtype=dtype)


def test_two_vectors_give_a_scalar(client):
    result = client.matmul([1.0, 2.0], [3.0, 4.0])
    assert type(result) is np.float64
    assert result == 11


def test_mixed_types_promote(client):
    for first, second, expected in (F16, F32, F32), (BF16, F64, F64), (F16, BF16, F32):
        for a_type, b_type in (first, second), (second, first):
            a, b = normal((5, 6), a_type), normal((6, 4), b_type)
            assert_product(client.matmul(a, b), a, b, dtype=expected)
    a, b, c = normal((5, 6), F32), normal((6, 4), F32), normal((5, 4), F64)
    assert_product(client.matmul(a, b, c=c), a, b, c=c, dtype=F64)


def test_any_result_type(client):
    for dtype, result_type in itertools.product(DTYPES, DTYPES):
        a, b = normal((5, 60), dtype), normal((60, 4), dtype)
        assert_product(client.matmul(a, b, out_dtype=result_type), a, b, dtype=result_type)
        assert_product(client.matmul(a, b, out=client.empty((5, 4), result_type)), a, b)


def test_zero_factors_hide_nan(client):
    a, b, c = whole((3, 4)), whole((4, 5)), whole((3, 5))
    assert_same(client.matmul(a, b, beta=0, c=c * np.nan), a @ b)
    assert_same(client.matmul(a * np.nan, b, alpha=0, beta=2, c=c), 2 * c)


def test_calls_that_are_alike_share_no_values(client):
    for alpha in 1, 2, 1, np.float32(3), np.array(4.0), BF16.type(2):
        a, b = whole((4, 4)), whole((4, 4))
        assert_same(client.matmul(a, a, alpha=alpha), float(alpha) * a @ a)
        assert_same(client.matmul(a, b, alpha=alpha), float(alpha) * a @ b)


def test_the_last_of_70000_products_is_right(client):
    a, b = whole((70_000, 2, 2)), whole((70_000, 2, 2))
    assert_same(client.matmul(a, b), a @ b)


def test_many_products_have_their_own_shapes_and_options(client):
    a, b, c, v = whole((3, 4)), whole((4, 5)), whole((3, 5)), whole(4, F64)
    out = np.empty((3, 5), F32)
    first, kept, third, dot = client.matmul_many(
        [(a, b), (a, b, {"alpha": 2, "keep": True}), [a, b, {"c": c, "out": out}], (v, v)]
    )
    assert_same(first, a @ b)
    assert_same(kept.numpy(), 2 * a @ b)
    assert third is out
    assert_same(out, a @ b + c)
    assert dot == v @ v
    assert client.matmul_many([]) == []


def test_many_products_read_their_operands_as_they_were(client):
    x, y = client.empty((2, 6, 6), F32)
    x[...], y[...] = whole((2, 6, 6))
    expected = x @ x, y @ y
    client.matmul_many([(x, x, {"out": y}), (y, y, {"out": x})])
    assert_same(y, expected[0])
    assert_same(x, expected[1])


def test_the_report_is_of_this_threads_last_product(client):
    assert client.last_report is None
    w = client.put(whole((4, 4)), "w")
    client.matmul(whole((1, 4)), w, device=0)
    report = client.last_report
    assert (report.device, report.merged) == (0, 1)
    assert report.run_ns > 0
    assert [(each.name, each.generation) for each in report.generations] == [("w", w.generation)]


def test_one_shot(daemon, monkeypatch):
    a, b = whole((3, 4)), whole((4, 5))
    assert_same(remul.matmul(a, b, alpha=2, address=daemon.address), 2 * a @ b)
    monkeypatch.setenv("REMUL_ADDRESS", daemon.address)
    assert_same(remul.matmul(a, b), a @ b)
    with pytest.raises(remul.InvalidArgument, match="keep"):
        remul.matmul(a, b, keep=True)


def test_the_reference_notices_a_small_error():
    a, b = normal((8, 8)), normal((8, 8))
    with pytest.raises(AssertionError, match="bound"):
        assert_product(a @ b * np.float32(1.0001), a, b)
