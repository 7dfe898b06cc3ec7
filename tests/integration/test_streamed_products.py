"""However the server cuts a streamed call, its results are those of one product."""

import numpy as np
import pytest
from reference import BF16, C64, F16, F32, F64, I8, I32, assert_same, assert_top, normal, whole
from remuld import DEVICES, eventually, used_bytes

import remul

# Windows of 1 MiB, and room for tensors of some 3 MiB, so that small products are cut every way.
SMALL = "--workspace", "4MiB", "--queue-memory", "8MiB", "--device-memory"
# A real GPU also needs cuBLAS's workspaces.
TIGHT = *SMALL, "8MiB" if DEVICES == "cpu" else "12MiB"


@pytest.fixture(params=["own", "fake gpu"])
def tight(request, start_daemon, start_on_fake_gpu):
    return start_daemon(*TIGHT) if request.param == "own" else start_on_fake_gpu(*SMALL, "8MiB")


def laid_out(random, shape, dtype):
    """Whole numbers, in one of the layouts that callers have."""
    match random.integers(4) if len(shape) > 1 else 0:
        case 1:
            return whole((*shape[:-2], shape[-1], shape[-2]), dtype).mT
        case 2:
            return whole((*shape[:-1], 2 * shape[-1]), dtype)[..., ::-2]
        case _:
            return whole(shape, dtype)


SHAPES = {
    "tall": ((), 9001, 70, 67),
    "wide": ((), 67, 9001, 70),
    "deep": ((), 33, 70, 40_001),
    "square": ((), 601, 603, 599),
    "outer": ((), 1501, 1203, 3),
    "row": ((), 1, 1100, 900),
    "dot": ((), 1, 1, 1_500_000),
    "small batches": ((41, 50), 17, 9, 19),
    "large batches": ((2,), 501, 300, 405),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_with_any_options(tight, shape):
    batch, m, n, k = SHAPES[shape]
    random = np.random.default_rng(list(SHAPES).index(shape))
    with tight.connect("grpc") as client:
        for dtype in F32, random.choice([F16, BF16]), random.choice([F64, C64]):
            a = laid_out(random, (*batch, m, k), dtype)
            b = laid_out(random, (*batch[: random.integers(2) * 2], k, n), dtype)
            exact, options = (
                a.astype(C64 if dtype == C64 else F64)
                @ b.astype(F32 if dtype.itemsize < 4 else dtype),
                {},
            )
            if random.random() < 0.5 and dtype != C64:
                scales = [2.0 ** random.integers(-2, 1, size) for size in ((m, 1), (n,))]
                options = {"scale_a": scales[0], "scale_b": scales[1]}
                options = {
                    key: value.astype(F64 if dtype == F64 else F32)
                    for key, value in options.items()
                }
                exact = exact * scales[0] * scales[1]
            if random.random() < 0.7:
                c, bias = laid_out(random, exact.shape, dtype), whole(n, dtype)
                options |= {"alpha": 0.5, "c": c, "beta": -2, "bias": bias}
                exact = exact / 2 - 2 * c.astype(exact.dtype) + bias.astype(exact.dtype)
                if dtype != C64:
                    options["activation"], exact = "relu", np.maximum(exact, 0)
            if random.random() < 0.5:
                options["out"] = laid_out(random, exact.shape, dtype)
            # The sums are exact, so any second rounding would show.
            assert_same(client.matmul(a, b, **options), exact.astype(dtype))
    assert tight.metric("remul_calls_total", method="ExecuteStream", status="OK") >= 2


def test_operands_and_results_far_larger_than_the_device(tight):
    with tight.connect("grpc") as client:
        for m, n, k in (2100, 2100, 2100), (3, 5, 3_000_000), (5_000_000, 1, 1), (2, 3_000_000, 2):
            a, b = whole((m, k)), whole((k, n))
            assert_same(client.matmul(a, b), a @ b)
        a, b = whole((40, 120_000), I8), whole((120_000, 90), I8)
        assert_same(client.matmul(a, b), (a.astype(F32) @ b.astype(F32)).astype(I32))
        x = whole((50_000, 65))
        assert_same(client.matmul(x.T, x), x.T @ x)
        # Neither windows nor blocks came from pinned memory beyond the first slab.
        assert client.info().pinned_bytes == 32 << 20


def test_results_that_are_kept_saved_or_read_on(tight):
    a, b, w = whole((3001, 130)), whole((130, 67)), whole((67, 67))
    with tight.connect("grpc") as client:
        kept = client.matmul(a, b, keep=True)
        # Its padding must be zero, since this product sums over it.
        assert_same(client.matmul(kept, w), a @ b @ w)
        assert_same(client.matmul(kept.T, a), (a @ b).T @ a)
        kept.delete()
        y, saved, _ = client.matmul(a, b, save=True)
        assert_same(y, a @ b)
        assert_same(saved.numpy(), a)
        saved.delete()
        chain = client.chain()
        first = chain.matmul(a, b)
        for result, exact in zip(
            chain.run(first, chain.matmul(first, w)), (a @ b, a @ b @ w), strict=True
        ):
            assert_same(result, exact)


def test_what_cannot_be_cut_is_brought_whole(tight):
    corpus, queries, grad = whole((30_000, 64)), whole((5, 64)), whole((4, 700, 90))
    x, w = whole((4, 700, 200)), whole((200, 90))
    with tight.connect("grpc") as client:
        assert_top(client.matmul(queries, corpus.T, top_k=3), queries @ corpus.T, 3)
        dx, dw = client.matmul_backward(x, w, grad)
        assert_same(dx, grad @ w.T)
        assert_same(dw, (x.mT @ grad).sum(0))


def test_deterministic_bits_are_those_of_the_local_lane(start_daemon):
    # `a` is larger than the device.
    daemon = start_daemon("--device-memory", "192MiB")
    a, b = np.tile(normal((8001, 700)), (10, 1)), normal((700, 20))
    with daemon.connect("grpc") as client, daemon.connect("local") as local:
        fixed = local.matmul(a, b, deterministic=True)
        assert_same(client.matmul(a, b, deterministic=True), fixed)


def test_a_list_of_every_size(tight):
    random, shared = np.random.default_rng(1), whole((200, 200))
    products = [
        (whole((rows, 200)), shared if random.random() < 0.5 else whole((200, 31)))
        for rows in random.choice([0, 1, 30, 300, 3000], 60)
    ]
    with tight.connect("grpc") as client:
        for result, (a, b) in zip(client.matmul_many(products), products, strict=True):
            assert_same(result, a @ b)


def test_an_out_that_is_also_an_input(start_daemon, monkeypatch):
    monkeypatch.setattr("remul._transport.grpc.transfer.HELD_BACK_BYTES", 0)
    a, b = whole((1100, 1100)), whole((1100, 1100))
    with start_daemon(*TIGHT).connect("grpc") as client:
        c = whole(a.shape)
        expected = a @ b + c
        assert_same(client.matmul(a, b, c=c, out=c), expected)
        expected = a @ b
        assert_same(client.matmul(a, b, out=b), expected)


def test_a_failing_device_leaves_nothing(start_on_fake_gpu, device):
    daemon, a = start_on_fake_gpu(), whole((4000, 300))
    with daemon.connect("grpc") as client:
        assert_same(client.matmul(a, a[0], keep=True).numpy(), a @ a[0])
        before = used_bytes(client)
        with device.failing("launch"), pytest.raises(remul.Error):
            client.matmul(a, a[:300], keep=True)
        eventually(lambda: used_bytes(client), equals=before)
        assert_same(client.matmul(a, a[:300]), a @ a[:300])
