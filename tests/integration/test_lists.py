"""Lists of unequal products, which a GPU runs in groups and the client sends from templates."""

import numpy as np
import pytest
from reference import (
    BF16,
    DTYPES,
    F16,
    F32,
    assert_close,
    assert_product,
    assert_same,
    gelu,
    normal,
    shared,
    whole,
    wide,
)
from remuld import DEVICES

import remul


def sizes(seed, count, most):
    """Some are 1, and some are multiples of 16 bytes."""
    random = np.random.default_rng(seed)
    drawn = random.integers(1, most, (count, 3)) * random.choice([1, 8], (count, 3))
    return np.where(random.random((count, 3)) < 0.1, 1, drawn).tolist()


@pytest.fixture
def gpu(start_daemon, start_on_fake_gpu):
    return start_on_fake_gpu if DEVICES == "cpu" else start_daemon


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unequal_products_in_any_layout_and_place(gpu, dtype):
    random = np.random.default_rng(2)
    with gpu().connect("local") as client:
        forms = [
            lambda x: x,
            np.asfortranarray,
            client.put,
            lambda x: client.put(x.T.copy()).T,
            lambda x: client.put(np.pad(x, 1, constant_values=np.nan))[1:-1, 1:-1],
            lambda x: shared(client, np.pad(x.ravel(), 1))[1:-1].reshape(x.shape),
        ]
        pairs = [(normal((m, k), dtype), normal((k, n), dtype)) for m, n, k in sizes(1, 90, 24)]
        products = [[forms[random.integers(len(forms))](x) for x in pair] for pair in pairs]
        for found, (a, b) in zip(client.matmul_many(products), pairs, strict=True):
            assert_product(found, a, b, dtype=dtype)

        for options, finish in (
            ({"activation": "relu", "alpha": -2}, lambda x, bias: (bias - 2 * x).clip(0)),
            ({"activation": "gelu", "keep": True}, lambda x, bias: gelu(x + bias)),
            ({"out_dtype": np.promote_types(dtype, F32)}, lambda x, bias: x + bias),
        ):
            result = np.dtype(options.get("out_dtype", dtype))
            triples = [
                (whole((m, k), dtype), whole((k, n), dtype), whole(n, result))
                for m, n, k in sizes(3, 12, 12)
            ]
            products = [(a, client.put(b), {"bias": bias, **options}) for a, b, bias in triples]
            for found, (a, b, bias) in zip(client.matmul_many(products), triples, strict=True):
                exact = finish(wide(a) @ wide(b), wide(bias))
                slack = 2**-11 * np.abs(wide(a) @ wide(b) + bias) * ("keep" in options)
                assert_close(np.asarray(found), exact, result, slack)


@pytest.mark.parametrize("memory", ["1GiB", "96MiB" if DEVICES != "cpu" else "4MiB"])
def test_experts_with_new_rows_in_each_call(gpu, memory):
    random, (k, n) = np.random.default_rng(4), (1024, 72) if DEVICES != "cpu" else (1024, 8)
    weights = [whole((k, n), F16) for _ in range(70)]
    with gpu("--device-memory", memory).connect("local") as client:
        stored = [client.put(each) for each in weights]
        for _ in range(3):
            rows = [whole((count, k), F16) for count in random.integers(1, 80, len(weights))]
            rows[5][0, 0] = np.nan
            products = [(x, w, {"out_dtype": F32}) for x, w in zip(rows, stored, strict=True)]
            found = client.matmul_many(products)
            for each, x, w in zip(found, rows, weights, strict=True):
                assert_same(each, x.astype(F32) @ w.astype(F32))
            assert len(client.last_algorithms) == len(weights)


@pytest.mark.parametrize("k", [1024, 1001])
def test_rows_that_are_slices_of_one_array(client, k):
    """Neighbours are copied as one, but for those with a gap between them on either side."""
    tokens, b = whole((1200, k)), whole((k, 3))
    w, halves = client.put(b), tokens.astype(F16)
    rows = [tokens[at : at + 64] for at in (0, 64, 128, 256, 320, 192, 192, 1100, 384, 448)]
    rows += [tokens[512:515], tokens[515:600], halves[:64], halves[64:128], tokens[600:].copy()]
    for each, x in zip(client.matmul_many((x, w) for x in rows), rows, strict=True):
        assert_same(each, x @ b)


def test_a_plain_list_gives_what_its_products_do_alone(client):
    a, b, bias = whole((6, 5)), whole((5, 4)), whole(4)
    w, in_place = client.put(b, "w"), shared(client, a)
    products = [
        (a, w),
        (a[2:], w, {"alpha": 2, "bias": client.put(bias), "activation": "relu"}),
        (in_place[1:], w.T.T),
        (a.astype(F16), b.astype(F16), {"out_dtype": F32}),
        (a.astype(BF16), b.astype(BF16)),
        (a.astype(np.int8), b.astype(np.int8)),
        (a.astype(">f4"), b.astype(np.float64)),
        (a, b * 1j, {"deterministic": True}),
        (in_place, a.reshape(5, 6)),
    ]
    for extra in [], [(a, b, {"bias": bias})], [(a[:0], w)], [(a.T, a)], [(a[0], w)], products * 99:
        found = client.matmul_many(products + extra)
        for each, (x, y, *options) in zip(found, products + extra[:9], strict=False):
            assert_same(each, client.matmul(x, y, **dict(*options)))
            assert each.flags.carray

    # A name that has changed its shape is looked up again.
    with_rows = [(a[:count], client.get("w")) for count in range(1, 6)]
    client.put(np.hstack([b, b]), "w")
    assert_same(client.matmul_many(with_rows)[4], a[:5] @ np.hstack([b, b]))
    with pytest.raises(remul.InvalidArgument, match=r"products\[5\].*inner sizes"):
        client.matmul_many([*with_rows, (b, b)])
    with pytest.raises(remul.InvalidArgument, match=r"products\[5\].*activation"):
        client.matmul_many([*with_rows, (a, b, {"activation": "step"})])
    with pytest.raises(remul.InvalidArgument, match="device"):
        client.matmul_many(with_rows, device=9)
