"""Arrays as users hold them."""

import extras
import numpy as np
import pytest
from reference import BF16, DTYPES, F32, F64, assert_product, assert_same, normal, shared, whole

import remul


def read_only(array):
    view = array[:12, :12]
    view.flags.writeable = False
    return view


def shifted(array, nbytes):
    """A packed matrix that starts `nbytes` into the memory of `array`."""
    view = np.ndarray((12, 12), array.dtype, array.reshape(-1).view(np.uint8), nbytes)
    view[...] = normal((12, 12), array.dtype)
    return view


def big_endian(array):
    bits = array.view(f"u{array.itemsize}")
    return bits.byteswap(inplace=True).view(array.dtype.newbyteorder(">"))[:12, :12]


# Each makes a 12 x 12 view of a 36 x 36 array.
WRITABLE_LAYOUTS = {
    "block": lambda array: array[3:15, 5:17],
    "transposed": lambda array: array.T[:12, :12],
    "stepped": lambda array: array[:24:2, ::3],
    "reversed": lambda array: array[:12, :12][::-1],
    "mirrored": lambda array: array[:12, :12].T[:, ::-1],
    "one element in": lambda array: shifted(array, array.itemsize),
    "one byte in": lambda array: shifted(array, 1),
    "big-endian": big_endian,
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "repeated row": lambda array: np.broadcast_to(array[0, :12], (12, 12)),
    "repeated column": lambda array: np.broadcast_to(array[:12, :1], (12, 12)),
    "repeated element": lambda array: np.broadcast_to(array[1, 1:2], (12, 12)),
    "windows": lambda array: np.lib.stride_tricks.sliding_window_view(array[0, :23], 12),
    "read-only": read_only,
}


@pytest.fixture(params=["plain", "shared"])
def place(request, client):
    return np.copy if request.param == "plain" else lambda array: shared(client, array)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operands_in_any_layout(client, place, dtype):
    for layout in LAYOUTS.values():
        a, b, c = (layout(place(normal((36, 36), dtype))) for _ in range(3))
        assert_product(client.matmul(a, b, c=c), a, b, c=c, dtype=dtype)
        assert_same(client.put(a).numpy(), a.astype(dtype))


@pytest.mark.parametrize("dtype", [BF16, F64], ids=str)
def test_out_in_any_layout(client, place, dtype):
    a, b = normal((12, 5), dtype), normal((5, 12), dtype)
    for layout in WRITABLE_LAYOUTS.values():
        out = layout(place(normal((36, 36), dtype)))
        assert client.matmul(a, b, out=out) is out
        assert_product(out, a, b)


def test_permuted_batches(client, place):
    q, k = (place(whole((2, 5, 3, 4))).transpose(0, 2, 1, 3) for _ in range(2))
    out = place(whole((2, 5, 3, 5))).transpose(0, 2, 1, 3)
    assert_same(client.matmul(q, k.mT, out=out), q @ k.mT)


def test_lists_and_subclasses(client, tmp_path):
    assert_same(client.matmul([[1.0, 2.0]], [[3.0], [4.0]]), np.array([[11.0]]))
    a = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", F32, (4, 4))
    a[...] = whole((4, 4))
    expected = np.asarray(a) @ np.asarray(a)
    assert client.matmul(a, a, out=a) is a
    assert_same(np.load(tmp_path / "a.npy"), expected)


def test_out_is_c(client, place):
    a, b, c = whole((6, 4)), whole((4, 6)), place(whole((6, 6)))
    expected = c.copy()
    for _ in range(3):
        expected = a @ b + 2 * expected
        client.matmul(a, b, beta=2, c=c, out=c)
        assert_same(c, expected)


def test_out_overlaps_an_input(client, place):
    b = whole((64, 64))
    for pick in [
        lambda x: (x[:64], x[64:], x[:64]),
        lambda x: (x[:64], x[64:], x[1:65]),
        lambda x: (x[:64], x[64:], x[64:].T),
        lambda x: (x[:64], x[64], x[64:]),
        lambda x: (x[:64], x[:64], x[:64]),
    ]:
        a, c, out = pick(place(whole((128, 64))))
        expected = a @ b + c
        assert_same(client.matmul(a, b, c=c, out=out), expected)


def test_columns_beside_out_are_untouched(client, place):
    a, b, wide = whole((6, 4)), whole((4, 3)), place(whole((6, 9)))
    expected = wide.copy()
    expected[:, 2:5] = a @ b
    client.matmul(a, b, out=wide[:, 2:5])
    assert_same(wide, expected)


def test_views_of_one_shape_at_different_places(client):
    rows, b = shared(client, whole((40, 8))), whole((8, 8))
    for row in rows:
        assert_same(client.matmul(row, b), row @ b)


def test_shared_arrays_are_not_copied(daemon):
    with daemon.connect("local") as client:
        a, c = shared(client, whole((16, 16))), shared(client, whole((8, 8)))
        expected = a[::2, 1:9].T @ a[8:, 8:] + c
        moved = []
        client.matmul(a[::2, 1:9].T, a[8:, 8:], c=c, out=c, progress=lambda *n: moved.append(n))
        assert moved == [(0, 0)]
        assert_same(c, expected)


def test_an_array_from_another_client(daemon, client):
    with daemon.connect("local") as other:
        a = shared(other, whole((4, 4)))
    assert_same(client.matmul(a, a), a @ a)


def test_results_outlive_later_calls_and_the_client(daemon, lane):
    a, b = whole((8, 8)), whole((8, 8))
    with daemon.connect(lane) as client:
        result, out = client.matmul(a, b), client.matmul(a, b, out=client.empty((8, 8), F32))
        for _ in range(1000):
            client.matmul(b, a)
    del client
    assert_same(result, a @ b)
    assert_same(out, a @ b)


def test_a_view_keeps_a_large_result_from_being_reused(client):
    a, b = whole((2048, 2)), whole((2, 2048))
    corner = client.matmul(a, b)[-3:, -3:]
    for alpha in 2, 3, 4:
        assert_same(client.matmul(a, b, alpha=alpha), alpha * a @ b)
    assert_same(corner, a[-3:] @ b[:, -3:])


def test_empty(client):
    assert client.empty(3).shape == (3,)
    array = client.empty([2, 0, np.int64(3)], BF16)
    assert (array.shape, array.dtype, type(array)) == ((2, 0, 3), BF16, np.ndarray)
    with pytest.raises(remul.InvalidArgument, match="-1"):
        client.empty((2, -1))


def test_torch_tensors(client):
    extras.need("torch")
    import torch

    a, b = torch.from_numpy(whole((5, 3))), torch.from_numpy(whole((5, 4)))
    negated = torch.complex(a, a).conj().imag
    for x, y in (a.T, b), (negated.T, b), (a.bfloat16().T, b.bfloat16().requires_grad_()):
        assert_same(client.matmul(x, y).astype(F32), (x @ y).detach().float().numpy())
    z = torch.complex(a, a.flip(0))
    assert_same(client.matmul(z.mH, z), (z.mH @ z).numpy())
    x, y = a.to(torch.float8_e4m3fn).T, b.to(torch.float8_e5m2)
    assert_same(client.matmul(x, y), (a.T @ b).numpy())
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        client.matmul(a.T.to("meta"), b)
