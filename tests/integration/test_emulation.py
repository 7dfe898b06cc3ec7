"""f32 on tensor cores: it keeps f32's bound on any data, wherever the operands are."""

import importlib
import os
import subprocess
import sys

import extras
import numpy as np
import pytest
from reference import F32, assert_product, assert_same, gelu, normal, shared, wide
from remuld import DEVICES, LIB_DIR, eventually

import remul

ON_GPU = DEVICES != "cpu"
# Large enough to be emulated, and no multiples of any tile.
M, N, K = (2101, 2307, 1100) if ON_GPU else (135, 203, 300)
EMULATED = {"precision": "emulated"}


def assert_emulated(multiply, rows=M, width=K):
    """`multiply(x)` is a product with the identity, which the halves make a little inexact."""
    x = normal((rows, width))
    error = np.abs(np.asarray(multiply(x))[:, :width] - x)
    assert error.max() > 0
    assert np.all(error <= 2**-21 * np.abs(x) + 2**-45)


def identity(rows=K, cols=N):
    return np.eye(rows, max(rows, cols), dtype=F32)


def powers(random, shape, least, most):
    return np.exp2(random.integers(least, most + 1, shape)).astype(F32)


def hard_pairs():
    random = np.random.default_rng(1)
    a, b = normal((M, K)), normal((K, N))
    yield "normal", a, b
    yield "positive", np.abs(a), np.abs(b)
    yield "all ones in the fraction", np.full_like(a, 2 - 2**-23), np.full_like(b, 2 - 2**-23)
    yield "ties", np.full_like(a, 1 + 2**-11 + 2**-22), np.full_like(b, 1 + 2**-11 + 2**-22)
    yield "lognormal", np.exp(4 * a), np.exp(4 * b)
    yield "lines apart", a * powers(random, (M, 1), -55, 55), b * powers(random, N, -55, 55)
    yield "near the ends of f32", a * F32.type(2**124), b * F32.type(2**-135)
    # Each term counts as much as any other, though one of its factors is tiny in its line.
    for spread in 8, 14, 20, 50:
        scales = powers(random, K, -spread, spread)
        yield f"opposite scales to 2^{spread}", a * scales, b / scales[:, None]
    for gap in 20, 28, 30, 36, 60:
        outlier, blind = a.copy(), b.copy()
        outlier[::7, 5], blind[5] = 2.0**gap, 0
        yield f"an outlier of 2^{gap} that meets zeros", outlier, blind
        yield f"the same in b, 2^{gap}", *(each.T for each in (blind, outlier))
    blind[5, 3:] = 1
    yield "an outlier that meets a few zeros", outlier, blind
    yield (
        "sparse",
        *(
            each * powers(random, each.shape, -40, 0) * (random.random(each.shape) < 0.03)
            for each in (a, b)
        ),
    )
    yield "zeros", np.zeros_like(a), b
    yield "cancelling", np.hstack([a, a]), np.vstack([b, -b * F32.type(1 + 2**-20)])


def test_hard_data_keeps_the_bound_of_f32(start_on_gpu):
    with start_on_gpu().connect("local") as client:
        assert_emulated(lambda x: client.matmul(x, identity(), **EMULATED))
        for name, a, b in hard_pairs():
            try:
                assert_product(client.matmul(a, b, **EMULATED), a, b, dtype=F32)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None


@pytest.mark.parametrize("count", [1, 40])
def test_inf_and_nan_give_what_f32_does_and_reach_no_other_line(start_on_gpu, count):
    a, b, random = normal((M, K)), normal((K, N)), np.random.default_rng(count)
    with start_on_gpu().connect("local") as client:
        clean = client.matmul(a, b, deterministic=True, **EMULATED)
        for lines in a, b.T:
            at = random.integers(0, lines.shape, (3, count, 2))
            lines[at[..., 0], at[..., 1]] = np.array([[np.inf], [-np.inf], [np.nan]])
        found = client.matmul(a, b, deterministic=True, **EMULATED)
    with np.errstate(invalid="ignore"):
        exact = (wide(a) @ wide(b)).astype(F32)
    assert np.isinf(exact).any()
    assert_same(found, np.where(np.isfinite(exact), clean, exact))


@pytest.mark.parametrize("memory", ["256MiB", "4GiB"] if ON_GPU else ["3MiB", "1GiB"])
def test_options_layouts_and_places_in_many_steps(start_on_gpu, memory):
    scale = 2 if ON_GPU else 1
    m, n, k = scale * M, scale * N, 2500
    a, b, c, bias = normal((m, k)), normal((k, n)), normal((m, n)), normal(n)
    exact, size = wide(a) @ wide(b), wide(np.abs(a)) @ wide(np.abs(b))

    def check(found, expected):
        assert np.all(np.abs(np.asarray(found) - expected) <= 2**-20 * (size + 8))

    daemon = start_on_gpu("--device-memory", memory, step_seconds=2e-5)
    with daemon.connect("local") as client:

        def multiply(*operands, **options):
            return client.matmul(*operands, **options, **EMULATED)

        check(multiply(a, b), exact)
        check(multiply(np.asfortranarray(a), np.asfortranarray(b), c=c, beta=-2), exact - 2 * c)
        check(multiply(a, b, alpha=0.5, bias=bias, activation="relu"), (exact / 2 + bias).clip(0))
        check(multiply(a, b, scale_b=np.full(n, 0.5, F32), activation="gelu"), gelu(exact / 2))
        values, indices = multiply(a, b, top_k=3)
        np.testing.assert_allclose(values, np.take_along_axis(exact, indices, 1), rtol=1e-5)
        np.testing.assert_allclose(values, -np.sort(-exact)[:, :3], rtol=1e-5)
        if memory.endswith("MiB"):
            return
        w, out = client.put(b.T.copy()).T, shared(client, c)
        for _ in range(2):
            check(multiply(client.put(a), w, keep=True), exact)
        check(multiply(a, w, c=out, out=out), exact + c)


def test_batches_gradients_and_streams(start_on_gpu, lane):
    a, b = normal((3, M, K)), normal((3, K, N))
    with start_on_gpu().connect(lane) as client:
        w = client.put(b)
        for left, right, values in (a, w, b), (a[0], w, b), (a[::2], w[1], b[1]):
            assert_product(client.matmul(left, right, **EMULATED), left, values)
        grad = normal((M, 2 * N))
        both = np.hstack(b[:2])
        da, db = client.matmul_backward(a[0], both, grad, **EMULATED)
        assert_product(da, grad, both.T)
        assert_product(db, a[0].T, grad)


def test_a_stored_tensor_is_split_once_and_the_split_gives_way(start_on_gpu):
    daemon = start_on_gpu("--device-memory", "512MiB" if ON_GPU else "8MiB")

    def held():
        daemon.wait_for_replies()
        return daemon.metric("remul_memory_bytes", budget="tensor")

    with daemon.connect("local") as client:
        a, b = normal((M, K)), normal((K, N))
        w = client.put(b, "w")
        alone = held()
        assert_product(client.matmul(a, w, **EMULATED), a, b)
        with_split = held()
        assert alone + b.nbytes <= with_split < alone + 2 * b.nbytes
        assert_product(client.matmul(a[::-1], w, **EMULATED), a[::-1], b)
        assert held() == with_split

        # Other views, and other values under the name, have splits of their own.
        for view in np.s_[:, 4:], np.s_[:, :-4], np.s_[:, 8:], np.s_[:, :-8]:
            assert_product(client.matmul(a, w[view], **EMULATED), a, b[view])
        assert held() <= 4.1 * alone
        client.put(-b, "w")
        assert_product(client.matmul(a, w, **EMULATED), a, -b)
        assert held() == with_split

        room = daemon.metric("remul_memory_limit_bytes", budget="tensor") - alone
        filler = client.put(np.zeros(int(room) - b.nbytes // 2, np.int8))
        assert held() < alone + room - b.nbytes // 4
        assert_product(client.matmul(a, w, **EMULATED), a, -b)
        del filler
        w.delete()
        client.info()
        eventually(held, equals=0)


def test_programs_and_chains(start_on_gpu):
    width = 2048 if ON_GPU else K
    w, bias, eye = normal((width, width + 3)), normal(width + 3), identity(width, width)
    with start_on_gpu().connect("local") as client:
        p = remul.Program(**EMULATED)
        x, stored = p.input("x", F32, width), client.put(eye)
        p.output("same", x @ stored)
        p.output("exact", p.matmul(x, eye, precision="full"))
        p.output("y", p.matmul(x, w, bias=bias, activation="relu"))
        model = client.put_program(p, "model")
        for rows in M, M - 50, M - 50, M - 50, M:
            assert_emulated(lambda x: model(x=x)["same"], rows, width)
        rows = normal((M, width))
        rows[7, 1] = np.nan
        found = model(x=rows)
        np.testing.assert_allclose(found["y"], (wide(rows) @ w + bias).clip(0), 4e-6, 3e-4)
        assert_same(found["exact"][8:], rows[8:])

        def chained(x):
            chain = client.chain()
            return chain.run(chain.matmul(chain.matmul(x, stored, **EMULATED), stored))[0]

        assert_emulated(chained, M, width)


def test_it_is_plain_f32_where_that_is_quicker_and_refused_for_other_types(client):
    x = normal((5, 40))
    assert_same(client.matmul(x, identity(40, 40), **EMULATED), x)
    for dtype in np.float16, np.float64, np.complex64:
        with pytest.raises(remul.InvalidArgument, match="precision is emulated"):
            client.matmul(x.astype(dtype), x.T.astype(dtype), **EMULATED)
    p = remul.Program(**EMULATED)
    half = p.input("x", np.float16, 40)
    p.output("y", half @ identity(40, 40))
    assert_same(client.put_program(p, "p")(x=x.astype(np.float16))["y"], x.astype(np.float16))
    with pytest.raises(remul.InvalidArgument, match="float32 alone"):
        p.matmul(half, identity(40, 40), **EMULATED)
    with pytest.raises(remul.InvalidArgument, match="precision is 'tf32'"):
        remul.Program(precision="tf32")


def test_the_command_line_and_the_blas_library(start_on_gpu, tmp_path):
    daemon, paths = start_on_gpu(), [str(tmp_path / f"{name}.npy") for name in "abd"]
    np.save(paths[1], identity())

    def by(*command, **environment):
        def multiply(x):
            np.save(paths[0], x)
            environment["REMUL_ADDRESS"] = daemon.address
            subprocess.run([sys.executable, *command], env=os.environ | environment, check=True)
            return np.load(paths[2])

        return multiply

    a, b, d = paths
    command = "from remul.cli import main; main()"
    assert_emulated(by("-c", command, "matmul", a, b, "-o", d, "--precision", "emulated"))
    script = f"import numpy as np; np.save({d!r}, np.load({a!r}) @ np.load({b!r}))"
    library = str(LIB_DIR / "libremul_blas.so")
    settings = {"REMUL_BLAS_MIN_FLOPS": "0", "REMUL_BLAS_PRECISION": " Emulated\r"}
    assert_emulated(by("-c", script, LD_PRELOAD=library, **settings))


def test_pytorch(start_on_gpu):
    extras.need("torch")
    torch, adapter = map(importlib.import_module, ("torch", "remul.torch"))
    eye = torch.from_numpy(identity())
    layer = torch.nn.Linear(*eye.shape, bias=False).requires_grad_(False)
    layer.weight.copy_(eye.T)
    with start_on_gpu().connect("local") as client:
        assert_emulated(lambda x: adapter.matmul(torch.from_numpy(x), eye, client, **EMULATED))
        model = client.put_program(adapter.to_program(layer, torch.ones(2, K), **EMULATED), "p")
        assert_emulated(lambda x: model(input=x)["output"])
        adapter.offload(layer, client, **EMULATED)
        assert_emulated(lambda x: layer(torch.from_numpy(x)))


def test_dask(start_on_gpu):
    extras.need("dask")
    adapter, address = importlib.import_module("remul.dask"), start_on_gpu().address
    assert_emulated(lambda x: adapter.matmul(x, identity(), [address], **EMULATED).compute())
    with pytest.raises(remul.InvalidArgument, match="float32 alone"):
        adapter.matmul(np.eye(2), np.eye(2), [address], **EMULATED)
