"""Chains of ops in one request."""

import asyncio

import numpy as np
import pytest
from reference import C64, F16, F32, F64, assert_same, assert_top, whole
from remuld import PATIENCE

import remul


@pytest.mark.parametrize("rows", [3, 20_000])
def test_results_are_returned_kept_or_left_on_the_device(client, rows):
    x, w1, w2, bias = whole((rows, 8)), whole((8, 64)), whole((64, 2)), whole(64)
    hidden = np.maximum(x @ w1 + bias, 0)
    chain = client.chain()
    h = chain.matmul(x, client.put(w1), bias=client.put(bias), activation="relu")
    y = chain.matmul(h, client.put(w2))

    moved = []
    (result,) = chain.run(y, progress=lambda *n: moved.append(n))
    assert_same(result, hidden @ w2)
    assert moved[-1][0] == x.nbytes + result.nbytes
    assert len(client.last_algorithms) == 2

    returned, again, kept_y, kept_h = chain.run(h, h, keep=[y, h])
    client.info()  # Frees whatever the call took for temporary.
    for each in returned, again, kept_h.numpy():
        assert_same(each, hidden)
    assert_same(kept_y.numpy(), result)


def test_a_chain_reads_its_arrays_anew(client):
    x, out = whole((4, 4)), client.empty((4, 4), F32)
    chain = client.chain()
    square = chain.matmul(x, x, out=out)
    last = chain.matmul(square.T, square, c=square[0], bias=square[:, 1], scale_a=square[2, 2])
    for run in chain.run, lambda result: chain.submit(result).result(PATIENCE):
        x[...] = whole((4, 4))
        s = x @ x
        assert_same(run(last)[0], s[2, 2] * (s.T @ s) + s[0] + s[:, 1])
        assert_same(out, s)


def test_attention_by_views(client):
    x, wqkv, wo = whole((2, 5, 6), F64), whole((6, 36), F64), whole((12, 6), F64)

    def attention(matmul, copy):
        qkv = matmul(x, wqkv).reshape(2, 5, 3, 3, 4).transpose(2, 0, 3, 1, 4)
        mixed = matmul(matmul(qkv[0], qkv[1].mT), qkv[2])
        return matmul(copy(mixed.transpose(0, 2, 1, 3)).reshape(2, 5, -1), wo), qkv[1], qkv[2, 0]

    chain = client.chain()
    y, keys, values = attention(chain.matmul, chain.copy)
    given = chain.run(y, keys, keep=values)
    for result, expected in zip(given, attention(np.matmul, np.copy), strict=True):
        assert_same(np.asarray(result), expected)


def test_vectors_and_conjugates(client):
    a, v = whole((3, 4), C64), whole(4, C64)
    chain = client.chain()
    u = chain.matmul(a, v)
    square = chain.matmul(a, a.T)
    norm, conjugate, kept = chain.run(chain.matmul(u.conj(), u), square.mH, keep=u.conj())
    assert type(norm) is np.complex64
    assert norm == np.vdot(a @ v, a @ v)
    assert_same(conjugate, (a @ a.T).conj().T)
    assert_same(kept.numpy(), (a @ v).conj())


def test_an_infinity_passes_through(client):
    chain = client.chain()
    infinite = chain.matmul([[np.inf]], [[1.0]])
    assert chain.run(chain.matmul(infinite, [[1.0]]))[0] == np.inf


def test_backward_and_top_k_as_steps(client):
    x, w = whole((6, 4)), whole((4, 9))
    chain = client.chain()
    saved = chain.copy(x)
    y = chain.matmul(saved, w)
    none, dw = chain.matmul_backward(saved, w, y, da=False)
    _, indices = chain.top_k(dw.T, 2)
    assert none is None
    best, gradient, kept = chain.run(indices, dw, keep=saved)
    assert_same(gradient, x.T @ x @ w)
    assert_same(best, np.argsort(-gradient.T, kind="stable")[:, :2])
    assert_same(kept.numpy(), x)


@pytest.mark.parametrize("rows", [3, 300_000])
def test_a_chain_of_one_copy(client, rows):
    array = whole((rows, 4))
    for source in array, client.put(array):
        chain = client.chain()
        copy = chain.copy(source)
        for result in *chain.run(copy), *chain.run(keep=copy), *chain.run(copy, keep=copy):
            assert_same(np.asarray(result), array)


def test_a_chain_follows_a_name_to_another_shape(daemon, client):
    w = client.put(whole((3, 4)), "w")
    chain = client.chain()
    result = chain.matmul(chain.matmul(w, w.T), w)
    with daemon.connect() as other:
        other.put(array := whole((5, 2)), "w")
    assert_same(chain.submit(result).result(PATIENCE)[0], array @ array.T @ array)


def test_with_asyncio(daemon, lane):
    a, b, grad = whole((3, 4)), whole((4, 4)), whole((3, 4))

    async def main():
        async with remul.aio.connect(daemon.address, transport=lane) as client:
            chain = client.chain()
            (twice,) = await chain.run(chain.matmul(chain.matmul(a, b), b))
            assert_same(twice, a @ b @ b)
            *best, x, w = await client.matmul(a, b, top_k=2, save=True)
            assert_top(best, a @ b, 2)
            assert_same((await client.matmul_backward(x, w, grad))[1], a.T @ grad)
            assert_top(await client.top_k(x, 3), a, 3)

    asyncio.run(main())


def test_bad_chains_run_nothing(client):
    a, out = whole((3, 3)), np.zeros((3, 3), F32)
    for finish, error, message in [
        (lambda c, r: c.run(c.matmul(r[:, :2], a)), remul.InvalidArgument, "step 1.*inner sizes"),
        (lambda c, r: c.run(c.matmul(r[3], a)), IndexError, "step 1.*out of bounds"),
        (lambda c, r: c.run(c.matmul(r, a.astype(F64))), TypeError, "step 1.*astype"),
        (lambda c, r: c.run(c.copy(c.matmul(r, a, out_dtype=F16))), TypeError, "astype"),
        (lambda c, r: c.run(r.T.reshape(9)), remul.InvalidArgument, r"chain\.copy"),
        (lambda c, r: (c.matmul(r, r), c.run(r)), remul.InvalidArgument, "step 1.*neither read"),
        (lambda c, r: c.run(a), TypeError, "ndarray"),
        (lambda c, r: c.matmul(r, a, keep=True), TypeError, "takes no keep"),
        (lambda c, r: c.run(c.matmul(a, a, out=r)), TypeError, "out is.*ndarray"),
        (lambda c, r: client.chain().matmul(r, a), remul.InvalidArgument, "another chain"),
        (lambda c, r: client.chain().run(), remul.InvalidArgument, "no steps"),
        (lambda c, r: client.matmul(r, a), TypeError, r"chain\.run"),
    ]:
        chain = client.chain()
        with pytest.raises(error, match=message):
            finish(chain, chain.matmul(a, a, out=out))
    assert not out.any()
