"""Gradients, and saving operands for them."""

import itertools

import numpy as np
import pytest
from reference import BF16, C128, F16, F32, F64, I8, assert_same, shared, whole, wide
from remuld import PATIENCE

import remul


def differences(loss, x):
    """The gradient of a real `loss` at `x`. It is linear in `x`, so steps of 1 are exact."""
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for direction in (1, 1j) if x.dtype.kind == "c" else (1,):
            step = np.zeros_like(x)
            step[index] = direction
            gradient[index] += direction * (loss(x + step) - loss(x - step)) / 2
    return gradient


def adjoint(x, wanted=True):
    return (x.mT if x.ndim > 1 else x).conj() if wanted else x


def gradients(a, b, grad, alpha=1, adjoint_a=False, adjoint_b=False):
    def loss(a, b):
        return np.vdot(wide(grad), alpha * (adjoint(a, adjoint_a) @ adjoint(b, adjoint_b))).real

    a, b = wide(a), wide(b)
    return differences(lambda x: loss(x, b), a), differences(lambda x: loss(a, x), b)


@pytest.mark.parametrize(("dtype", "alpha"), [(F64, -2), (C128, 1 + 2j)], ids=str)
def test_matches_finite_differences(client, dtype, alpha):
    shapes = [
        ((3, 4), (4, 2)),
        ((2, 3, 4), (4, 2)),
        ((2, 1, 3, 2), (3, 2, 4)),
        ((4,), (2, 4, 3)),
        ((3, 4), (4,)),
        ((4,), (4,)),
        ((0, 3, 4), (4, 2)),
    ]
    for (a_shape, b_shape), of_a, of_b in itertools.product(shapes, *[(False, True)] * 2):
        a, b = whole(a_shape, dtype), whole(b_shape, dtype)
        grad = whole(np.shape(a @ b), dtype)
        a, b = adjoint(a, of_a).copy(), adjoint(b, of_b).copy()
        options = {"alpha": alpha, "adjoint_a": of_a, "adjoint_b": of_b}
        given = client.matmul_backward(a, b, grad, **options)
        for result, expected in zip(given, gradients(a, b, grad, **options), strict=True):
            assert_same(result, expected)


def test_either_gradient_with_its_own_algorithm(client):
    a, b, grad = whole((3, 4)), whole((4, 2)), whole((3, 2))
    da, db = client.matmul_backward(a, b, grad)
    for_a, for_b = client.last_algorithms
    only_a = client.matmul_backward(a, b, grad, da={"algorithm": for_a}, db=False)
    assert client.last_algorithms == [for_a]
    only_b = client.matmul_backward(a, b, grad, da=False, db={"algorithm": for_b})
    assert client.last_algorithms == [for_b]
    assert only_a[1] is only_b[0] is None
    for result in da, only_a[0]:
        assert_same(result, grad @ b.T)
    for result in db, only_b[1]:
        assert_same(result, a.T @ grad)


def test_gradients_accumulate(client):
    a, b = whole((2, 3, 4), BF16), whole((4, 5), BF16)
    plain, placed = np.zeros(a.shape, F32), shared(client, np.zeros(b.shape, F32))
    kept, sum_a, sum_b = client.put(np.zeros(b.shape, F32)), 0, 0
    for _ in range(3):
        grad = whole((2, 3, 5), BF16)
        da, db = gradients(a, b, grad)
        sum_a, sum_b = 2 * sum_a + da, sum_b + db
        given = client.matmul_backward(
            a, b, grad, da={"c": plain, "beta": 2, "out": plain}, db={"c": placed, "out": placed}
        )
        assert given[0] is plain
        assert given[1] is placed
        _, kept = client.matmul_backward(a, b, grad, da=False, db={"c": kept, "keep": True})
    assert_same(plain, sum_a.astype(F32))
    assert_same(placed, sum_b.astype(F32))
    assert_same(kept.numpy(), sum_b.astype(F32))


def test_types_of_gradients(client):
    a, b, grad = whole((3, 4), F16), whole((4, 2), F16), whole((3, 2), F16)
    da, db = gradients(a, b, grad)
    for first, second in (F16, F32), (F64, F16):
        given = client.matmul_backward(
            a, b, grad, da={"out_dtype": first}, db={"out_dtype": second}
        )
        assert_same(given[0], da.astype(first))
        assert_same(given[1], db.astype(second))
    assert_same(client.matmul_backward(a, b, grad.astype(F32))[1], db.astype(F32))


@pytest.mark.parametrize("rows", [3, 20_000])
def test_after_saving_only_the_gradient_is_sent(client, rows):
    x, weights, grad = whole((rows, 64), F16), whole((64, 5)), whole((rows, 5))
    y, a, b = client.matmul(x, client.put(weights, "w"), save=True)
    assert_same(y, x @ weights)
    expected = grad @ weights.T, x.T @ grad
    x[...] = 0
    client.put(-weights, "w")
    moved = []
    kept = client.matmul_backward(
        a, b, grad, da={"keep": True}, db={"keep": True}, progress=lambda *n: moved.append(n)
    )
    assert moved[-1] == (grad.nbytes, grad.nbytes)
    for result, exact in zip(kept, expected, strict=True):
        assert_same(result.numpy(), exact)


def test_saving_copies_no_unnamed_tensor(client):
    x, array = whole(4), whole((3, 4))
    w = client.put(array).T
    y, a, b = client.submit(x, w, save=True, keep=True).result(PATIENCE)
    assert b is w
    assert_same(a.numpy(), x)
    assert_same(y.numpy(), array @ x)


def test_saving_follows_a_name_to_another_shape(daemon, client):
    w = client.put(whole((4, 2)), "w")
    x, array = whole(4), whole((4, 3))
    with daemon.connect() as other:
        other.put(array, "w")
        y, _, b = client.matmul(x, w, save=True)
        other.put(-array, "w")
    assert_same(y, x @ array)
    assert_same(b.numpy(), array)


def test_permuted_heads_as_operands_and_outputs(client):
    def heads(x):
        return x.reshape(2, 5, 3, 4).transpose(0, 2, 1, 3)

    q, k, grad = whole((2, 5, 12)), whole((2, 5, 12)), whole((2, 3, 5, 5))
    for place in np.copy, lambda x: shared(client, x), client.put:
        dq, dk = np.empty_like(q), client.empty(k.shape, F32)
        a, b = heads(place(q)), heads(place(k)).mT
        assert_same(client.matmul(a, b), heads(q) @ heads(k).mT)
        client.matmul_backward(a, b, grad, da={"out": heads(dq)}, db={"out": heads(dk).mT})
        assert_same(heads(dq), grad @ heads(k))
        assert_same(heads(dk), grad.mT @ heads(q))


def test_bad_gradients(client):
    a, b, grad = whole((3, 4)), whole((4, 2)), whole((3, 2))
    for options, error, message in [
        ({"da": False, "db": False}, remul.InvalidArgument, "both False"),
        ({"da": a}, TypeError, "da is of type ndarray"),
        ({"da": {"bias": a}}, TypeError, r"no option da\.bias"),
        ({"keep": True}, TypeError, "no option keep.*da="),
        ({"db": {"c": a}}, remul.InvalidArgument, r"db\.c has shape"),
        ({"db": {"beta": 1}}, remul.InvalidArgument, r"db\.beta"),
        ({"db": {"out": a}}, remul.InvalidArgument, "out has shape"),
    ]:
        with pytest.raises(error, match=message):
            client.matmul_backward(a, b, grad, **options)
    with pytest.raises(remul.InvalidArgument, match=r"grad has shape \(2, 3\)"):
        client.matmul_backward(a, b, grad.T)
    with pytest.raises(TypeError, match=r"int8.*astype"):
        client.matmul_backward(a.astype(I8), b.astype(I8), grad.astype(I8))
