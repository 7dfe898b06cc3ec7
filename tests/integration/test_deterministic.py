"""Deterministic products that are large enough to be cut, and that use operands in place."""

import numpy as np
import pytest
from reference import BF16, F16, F32, F64, assert_same, normal, shared
from remuld import DEVICES

ON_GPU = DEVICES != "cpu"
# Type, batch, m, n and k.
ON_A_GPU = [
    (BF16, (), 5000, 4104, 4096),
    (F16, (), 1, 4096, 4096),
    (F32, (), 3000, 2999, 5001),
    (F32, (), 4096, 1, 4096),
    (F32, (), 64, 64, 400_000),
    (F64, (), 16, 1000, 3000),
    (F16, (40,), 128, 72, 256),
    (F32, (500,), 5, 7, 3),
]
ON_THE_FAKE = [(F16, (), 300, 264, 200), (F32, (), 130, 199, 700), (F32, (9,), 40, 24, 300)]


def layouts(client, x):
    """The same values in other places, orders and pitches."""
    padding = [(0, 0)] * (x.ndim - 1)
    yield client.put(x)
    yield client.put(x.mT.copy()).mT
    yield client.put(np.pad(x, [*padding, (8, 56)], constant_values=np.nan))[..., 8:-56]
    yield client.put(np.pad(x, [*padding, (1, 2)], constant_values=np.nan))[..., 1:-2]
    yield shared(client, x)


@pytest.mark.parametrize("precision", ["full", "emulated"])
def test_the_bits_follow_neither_layouts_nor_memory(start_on_gpu, precision):
    roomy = start_on_gpu("--device-memory", "4GiB", step_seconds=2e-6)
    tight = start_on_gpu("--device-memory", "240MiB" if ON_GPU else "1MiB", step_seconds=2e-6)
    options = {"deterministic": True, "precision": precision}
    with roomy.connect("local") as client, tight.connect("local") as other:
        for dtype, batch, m, n, k in ON_A_GPU if ON_GPU else ON_THE_FAKE:
            if precision == "emulated" and dtype != F32:
                continue
            a, b = normal((*batch, m, k), dtype), normal((*batch, k, n), dtype)
            first = client.matmul(a, b, **options)
            near = a.astype(F32) @ b.astype(F32)
            assert np.abs(first.astype(F32) - near).max() <= 2**-7 * np.abs(near).max()
            assert_same(other.matmul(a, b, **options), first)
            for left, right in zip(layouts(client, a), layouts(client, b), strict=True):
                assert_same(client.matmul(left, right, keep=True, **options).numpy(), first)
                assert_same(client.matmul(a, right, **options), first)
