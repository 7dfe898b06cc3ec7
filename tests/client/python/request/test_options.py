"""Bias, activations, scales, the choice of algorithm, and top-k."""

import itertools

import numpy as np
import pytest
from reference import (
    BF16,
    DTYPES,
    E4M3,
    F16,
    F32,
    F64,
    I8,
    I32,
    assert_close,
    assert_product,
    assert_same,
    assert_top,
    gelu,
    normal,
    whole,
    wide,
)
from remuld import PATIENCE

import remul
from remul._transport.local.connection import Connection
from remul.v1.local_pb2 import LocalRequest

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_bias_and_activations(client, dtype):
    a, b, c, bias = (whole(shape, dtype) for shape in ((2, 6, 5), (5, 6), (6, 6), 6))
    inner = wide(a) @ wide(b) / 8 + wide(c) / 2 + wide(bias)
    forms = bias, bias[None], wide(bias).tolist(), bias.astype(F32), client.put(bias)
    for (name, activation), form in itertools.product(ACTIVATIONS.items(), forms):
        result = client.matmul(a, b, alpha=1 / 8, beta=0.5, c=c, bias=form, activation=name)
        error = 8 * np.finfo(F64 if dtype == F64 else F32).eps
        if name == "gelu" and dtype in (F16, BF16):
            error = 2**-11  # A GPU may take a quick tanh.
        assert_close(result, activation(inner), dtype, error * np.abs(inner))


def test_bias_with_vectors_and_empty_sums(client):
    a, b, bias = whole((3, 5)), whole((5, 4)), whole(4)
    assert_same(client.matmul(a[0], b, bias=bias), a[0] @ b + bias)
    assert_same(client.matmul(a, b[:, 0], bias=2), a @ b[:, 0] + 2)
    assert_same(client.matmul(a[:, :0], b[:0], bias=bias), np.tile(bias, (3, 1)))


@pytest.mark.parametrize(("dtype", "result"), [(I8, F32), (E4M3, BF16), (F64, F64)], ids=str)
def test_scales_in_the_shapes_that_users_hold(client, dtype, result):
    # With all sizes equal, a scale along the wrong axis would pass any check of shapes.
    a, b, s = whole((3, 3, 3), dtype), whole((3, 3, 3), dtype), whole((3, 3), F64) / 4
    stored = client.put(s.astype(F64 if dtype == F64 else F32))
    numbers = [(each, each) for each in (0.5, 0.25, 3, np.float32(2), np.array([2.0]))]
    rows = [(s[0], s[0, :, None]), (s, s[..., None]), (stored[0], s[0, :, None])]
    rows += [(each, each) for each in (s[:, :1], s[..., None], s[:, :1, None])]
    columns = [(s[0], s[0]), (s, s[:, None]), (stored[:, None], s[:, None])]
    columns += [(each, each) for each in (s[:1], s[:, None], s[:, :1, None])]
    for (scale_a, on_a), (scale_b, on_b) in zip(numbers + rows, columns + numbers, strict=True):
        given = client.matmul(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=result)
        assert_close(given, (wide(a) * on_a) @ (wide(b) * on_b), result)


def test_scales_with_vectors(client):
    a, b, s = whole((3, 5)), whole((5, 3)), whole(3)
    assert_same(client.matmul(a[0], b, scale_a=2, scale_b=s), 2 * a[0] @ b * s)
    assert_same(client.matmul(a, b[:, 0], scale_a=s[:, None], scale_b=2), 2 * a @ b[:, 0] * s)


def test_f32_is_exact_unless_tf32_is_allowed(client):
    a, b = np.eye(256, dtype=F32), np.full((256, 256), 1 + 2**-12, F32)
    assert_same(client.matmul(a, b, precision="full"), b)
    assert np.abs(client.matmul(a, b, precision="tf32") - b).max() <= 2**-12
    with pytest.raises(remul.InvalidArgument, match="precision"):
        client.matmul(wide(a), wide(b), precision="tf32")


def test_deterministic_bits_do_not_depend_on_the_source(client):
    a, b = normal((40, 700)), normal((700, 50))
    first = client.matmul(a, b, deterministic=True)
    assert_product(first, a, b)
    assert_same(client.matmul(np.asfortranarray(a), client.put(b.T).T, deterministic=True), first)


def test_algorithms_can_be_read_and_pinned(client):
    assert client.last_algorithms == []
    a, b = normal((8, 16)), normal((16, 4))
    first = client.matmul(a, b)
    (token,) = client.last_algorithms
    assert token
    assert_same(client.matmul(a, b, algorithm=token), first)
    client.matmul_many([(a, b, {"top_k": 1, "save": True}), (a, b, {"algorithm": token})])
    assert client.last_algorithms[1:] == [token]
    with pytest.raises((remul.InvalidArgument, remul.FailedPrecondition), match="algorithm"):
        client.matmul(a, b, algorithm="unheard of")


def test_many_products_take_every_option(client):
    a, b, bias = whole((3, 4), I8), whole((4, 5), I8), whole(5)
    exact = (wide(a) @ wide(b)).astype(F32)
    plain, scaled, best, kept = client.matmul_many(
        [
            (a, b, {"deterministic": True}),
            (a, b, {"scale_a": 2.0, "bias": bias, "activation": "relu", "out_dtype": F32}),
            (a, b, {"top_k": 2}),
            (b, a, {"adjoint_a": True, "adjoint_b": True, "keep": True}),
        ]
    )
    assert_same(plain, exact.astype(I32))
    assert_same(scaled, np.maximum(2 * exact + bias, 0))
    assert_top(best, plain, 2)
    assert_same(kept.numpy(), plain.T)


def test_top_k_of_a_product(client):
    for a_shape, b_shape in [
        ((3, 8), (8, 500)),
        ((8,), (8, 500)),
        ((8,), (2, 8, 50)),
        ((2, 3, 8), (8, 50)),
        ((50, 8), (8,)),
        ((0, 8), (8, 50)),
    ]:
        a, b = whole(a_shape), whole(b_shape)
        assert_top(client.matmul(a, b, top_k=7), a @ b, 7)
        kept = client.matmul(a, client.put(b), top_k=1, alpha=-1, keep=True)
        assert [type(each) for each in kept] == [remul.RemoteTensor] * 2
        assert_top(kept, -(a @ b), 1)
    a, b = whole((3, 8)), whole((8, 50))
    assert_top(
        client.submit(a, b, top_k=50, out_dtype=F16).result(PATIENCE), (a @ b).astype(F16), 50
    )


def test_top_k_alone(client):
    for dtype in *DTYPES, I8, I32:
        scores = whole((2, 30, 40), dtype)
        assert_top(client.top_k(scores, 5), scores, 5)
        assert_top(client.top_k(client.put(scores).mT[1], 5, keep=True), scores.mT[1], 5)
    values, indices = client.top_k([1.0, np.nan, np.inf], 2)
    assert_same(values, np.array([np.nan, np.inf]))
    assert indices.tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"int64.*astype"):
        client.top_k([1, 2], 1)


def test_a_search_is_sent_in_the_form_that_the_server_fuses_and_merges(daemon, monkeypatch):
    bodies, exchange = [], Connection.exchange

    def record(self, body, *rest):
        bodies.append(body)
        return exchange(self, body, *rest)

    with daemon.connect("local") as client:
        matrix = whole((100, 8))
        w, queries = client.put(matrix), whole((3, 8))
        monkeypatch.setattr(Connection, "exchange", record)
        for query in queries:
            assert_top(client.matmul(query, w.T, top_k=4), matrix @ query, 4)
        assert bodies == bodies[:1] * 3
    gemm, top_k = LocalRequest.FromString(bodies[0]).execute.ops
    gemm, top_k = gemm.gemm, top_k.top_k
    assert not gemm.HasField("d")
    assert [field.name for field, _ in top_k.source.ListFields()] == ["op_output"]
    for tensor in gemm.a, top_k.values.region, top_k.indices.region:
        assert tensor.region
        assert not tensor.layout.strides
