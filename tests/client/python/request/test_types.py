"""Complex and 8-bit types."""

import itertools

import numpy as np
import pytest
from reference import (
    BF16,
    C64,
    C128,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    assert_same,
    whole,
    wide,
)

import remul


def test_every_type_is_stored_bit_for_bit(client):
    for dtype in C64, C128, E4M3, E5M2, I8, I32, I64:
        array = np.random.default_rng(0).integers(0, 256, (70, 48), np.uint8).view(dtype)
        stored = client.put(array)
        assert stored.dtype == dtype
        assert stored.numpy().tobytes() == array.tobytes()
        assert stored.T[1:].numpy().tobytes() == array.T[1:].tobytes()


def test_large_complex_arrays_in_awkward_layouts(client):
    array = whole((600, 1100), C128)[::-1, ::2]
    assert_same(client.put(array).conj().numpy(), array.conj())


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (C64, C64, C64),
        (C128, C128, C128),
        (I8, I8, I32),
        (E4M3, E4M3, F32),
        (E4M3, E5M2, F32),
        (E5M2, E5M2, F32),
        (F32, C64, C64),
        (BF16, C64, C64),
        (F64, C64, C128),
        (C64, C128, C128),
        (E4M3, F16, F16),
        (E5M2, BF16, BF16),
        (E4M3, C64, C64),
        (E5M2, I8, F32),
        (I8, F16, F16),
        (I8, BF16, BF16),
    ],
    ids=str,
)
def test_operand_types_in_all_layouts(client, first, second, result):
    for (a_type, b_type), a_order, b_order in itertools.product(
        [(first, second), (second, first)], "CF", "CF"
    ):
        a = np.asarray(whole((33, 35), a_type), order=a_order)
        b = np.asarray(whole((35, 17), b_type), order=b_order)
        assert_same(client.matmul(a, b), (wide(a) @ wide(b)).astype(result))


def test_two_8_bit_floats_are_not_widened(client):
    a, b = whole((3, 5), E4M3), whole((5, 4), E5M2)
    assert_same(client.matmul(client.put(a), client.put(b)), (wide(a) @ wide(b)).astype(F32))


def test_result_types_of_8_bit_operands(client):
    for dtype, result in itertools.product([I8, E4M3], [F16, BF16, F32, F64, C64]):
        a, b, c = whole((3, 5), dtype), whole((5, 4), dtype), whole((3, 4), result)
        exact = wide(a) @ wide(b)
        assert_same(client.matmul(a, b, out_dtype=result), exact.astype(result))
        expected = (exact + wide(c)).astype(result)
        assert_same(client.matmul(a, b, c=c, out=c), expected)


def test_int8_sums_are_exact_or_refused(client):
    a, b = np.full((1, 5), 127, I8), np.full((5, 3), 127, I8)
    assert_same(client.matmul(a, b), np.full((1, 3), 80645, I32))
    assert client.matmul(a[0], b[:, 0]) == 80645
    long = np.ones(131072, I8)
    with pytest.raises(remul.InvalidArgument, match="131072"):
        client.matmul(long, long)


def test_int8_results_round_to_even_and_saturate(client):
    a, b = np.array([[1, 0], [3, 0], [5, 0], [0, 100]], I8), np.array([1, 10], I8)
    assert_same(client.matmul(a, b, scale_a=0.5, out_dtype=I8), np.array([0, 2, 2, 127], I8))


@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
def test_complex_factors(client, dtype):
    a, b, c, bias = (whole(shape, dtype) for shape in ((3, 5), (5, 4), (3, 4), 4))
    result = client.matmul(a, b, alpha=1 + 2j, beta=np.complex64(-1j), c=c, bias=bias)
    assert_same(result, (1 + 2j) * (a @ b) - 1j * c + bias)


@pytest.mark.parametrize("dtype", [C64, F32], ids=str)
def test_adjoints_and_conjugated_views(client, dtype):
    def adjoint(x):
        return (x.mT if x.ndim > 1 else x).conj()

    def forms(x):
        """Operands that stand for `x`, and whether each needs the adjoint option."""
        yield adjoint(x).copy(), True
        yield client.put(adjoint(x)), True
        yield adjoint(client.put(adjoint(x))), False
        yield client.put(x.conj()).conj(), False
        yield adjoint(client.put(x)), True

    for shapes in ((2, 3, 5), (5, 4)), ((5,), (2, 5, 4)), ((5,), (5,)):
        a, b = (whole(shape, dtype) for shape in shapes)
        for (x, of_x), (y, of_y) in itertools.product(forms(a), forms(b)):
            assert_same(client.matmul(x, y, adjoint_a=of_x, adjoint_b=of_y), a @ b)


def test_a_conjugated_view_is_never_taken_for_the_tensor(client):
    array = whole((4, 4), C64)
    w = client.put(array)
    assert not np.array_equal(array @ w.mH, array @ w.T)
    assert_same(array @ w.mH, array @ array.conj().T)
    assert_same(w.mH[1:].numpy(), array.conj().T[1:])
    assert_same(w.conj().conj().numpy(), array)
    assert_same(client.put(w.mH).numpy(), array.conj().T)
    client.put(array, "w")
    for use in [
        lambda: client.matmul(w, w, c=w.conj()),
        lambda: client.matmul(w, w, bias=w[0].conj()),
        lambda: client.matmul_backward(w, w, w.conj()),
        lambda: client.matmul_backward(w, w.mH, w),
        lambda: client.put(w.conj(), "w"),
        lambda: client.append("w", w.conj()),
    ]:
        with pytest.raises(TypeError, match="conjugated view"):
            use()
