"""Stored tensors: views, names, generations and lifetimes."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import BF16, DTYPES, F32, F64, assert_same, normal, whole
from remuld import eventually, used_bytes

import remul

MIB = 1 << 20


def test_values_come_back_bit_for_bit(client):
    for dtype in DTYPES:
        for shape in (), (5,), (0, 3), (33, 17), (2, 3, 4, 5):
            array = normal(shape, dtype)
            stored = client.put(array)
            assert (stored.shape, stored.dtype, stored.nbytes) == (shape, dtype, array.nbytes)
            assert (stored.name, stored.generation) == (None, None)
            assert_same(stored.numpy(), array)


def test_views_index_as_numpy_does(client):
    array = whole((6, 7, 8))
    stored = client.put(array)
    for view in [
        lambda x: x.T,
        lambda x: x.mT,
        lambda x: x[2],
        lambda x: x[-1, 1:, ::3],
        lambda x: x[..., np.int64(2)].T[1:100],
        lambda x: x[1:5][1:].T[None, 3, :, None],
        lambda x: x[4:2],
        lambda x: x[:, 100:],
        lambda x: x[1, 2, 3, ...],
        lambda x: x.transpose(1, -1, 0),
        lambda x: x.reshape(2, 3, 7, -1, 4).transpose((0, 3, 1, 2, 4))[1],
        lambda x: x[::2, :, :4].reshape((3, 1, 7, 2, 2)),
        lambda x: x[4:2].T.reshape(0, 5),
    ]:
        assert view(stored).shape == view(array).shape
        assert_same(np.asarray(view(stored)), view(array))


def test_reshape_gives_a_view_wherever_numpy_does(client):
    array = whole((4, 6, 2))
    stored = client.put(array)
    for axes, step in itertools.product(itertools.permutations(range(3)), (1, 2)):
        ours, theirs = (x.transpose(axes)[:, ::step] for x in (stored, array))
        for shape in (-1,), (2, -1), (-1, 2), (4, -1), (-1, 1, 6), (2, 2, -1), (3, -1, 2):
            if np.shares_memory(theirs.reshape(shape), array):
                assert_same(ours.reshape(shape).numpy(), theirs.reshape(shape))
            else:
                with pytest.raises(remul.InvalidArgument, match="needs a copy"):
                    ours.reshape(shape)
    for shape in (5, -1), (-1, -1), (-2, -24), (0, -1), (47,):
        with pytest.raises(remul.InvalidArgument, match="cannot take the shape"):
            stored.reshape(shape)
    for axes in (0, 1), (0, 1, 1), (0, 1, 3), (0, 1, -4):
        with pytest.raises(remul.InvalidArgument, match="each axis"):
            stored.transpose(axes)


def test_bad_indices(client):
    stored = client.put(whole((3, 4)), "w")
    for index, error in [
        (3, IndexError),
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
        (slice(None, None, -1), remul.InvalidArgument),
        ([0, 1], TypeError),
        (True, TypeError),
    ]:
        with pytest.raises(error):
            stored[index]


def test_operators(client):
    x, array = whole((3, 8)), whole((8, 8))
    w = client.put(array)
    assert_same(x @ w, x @ array)
    assert_same(w[2:5] @ x.T, array[2:5] @ x.T)
    assert_same(w.T @ w[:, 3], array.T @ array[:, 3])
    assert_same(client.matmul(x, w, keep=True) @ w.T, x @ array @ array.T)
    assert_same(x.astype(BF16) @ w, x @ array)


def test_a_name_outlives_its_client_but_a_handle_does_not(daemon, client, lane):
    array = whole((4, 4))
    with daemon.connect(lane) as other:
        other.put(array, name="w")
        unnamed = other.put(array)
        assert_same(client.matmul(array, unnamed), array @ array)
    assert_same(client.get("w").numpy(), array)
    eventually(lambda: is_gone(client, unnamed))


def is_gone(client, tensor):
    try:
        client.put(tensor)
    except remul.NotFound:
        return True
    return False


def test_a_tensor_follows_its_name_and_a_snapshot_does_not(client):
    old, new = whole((4, 4)), whole((4, 4))
    w = client.put(old, "w")
    snapshot = w.T.snapshot()
    replaced = client.put(new, "w")
    assert replaced.generation > w.generation
    assert_same(w.numpy(), new)
    w.delete()
    assert (snapshot.name, snapshot.generation) == ("w", w.generation)
    assert_same(snapshot.numpy(), old.T)
    for use in w.numpy, w.delete, lambda: client.get("w"), lambda: old @ w:
        with pytest.raises(remul.NotFound, match="w"):
            use()


def test_views_follow_a_change_of_shape_or_type(daemon, client):
    w = client.put(whole((4, 6)), "w")
    transposed, tail = w.T, w[2:, 1:]
    with daemon.connect() as other:
        for shape, dtype in ((9, 6), F32), ((6, 9), F32), ((3, 5), F64), ((4, 6), F32):
            array, x = whole(shape, dtype), whole((2, shape[1]), dtype)
            generation = other.put(array, "w").generation
            assert_same(x @ transposed, x @ array.T)
            assert [each.generation for each in client.last_report.generations] == [generation]
            assert_same(tail.numpy(), array[2:, 1:])
        other.put(array := whole((20, 2)), "w")
        assert_same(w[15].numpy(), array[15])
        other.put(array := whole((7, 3)), "w")
        assert_same(client.submit(np.eye(7, dtype=F32), w).result(), array)
        other.put(array := whole((7, 5)), "w")
        assert_same(client.submit(np.eye(7, dtype=F32), w).result(), array)
        other.put(whole((2, 11)), "w")
        assert transposed.shape == (11, 2)


def test_no_result_mixes_generations(daemon, client):
    w = client.put(np.ones((1, 8), F32), "w")
    stop = threading.Event()

    def swap():
        with daemon.connect() as other:
            rows = 1
            while not stop.is_set():
                rows = rows % 9 + 1
                other.put(np.full((rows, 8), rows, F32), "w")

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(200):
            result = w @ w.T
            rows = len(result)
            assert_same(result, np.full((rows, rows), 8 * rows * rows, F32))
    finally:
        stop.set()
        swapper.join()


@pytest.mark.parametrize("shape", [(2, 2), (1500, 1000)])
def test_if_generation(client, shape):
    first, second = whole(shape), whole(shape)
    w = client.put(first, "w", if_generation=0)
    for stale in 0, w.generation + 1:
        with pytest.raises(remul.FailedPrecondition):
            client.put(second, "w", if_generation=stale)
    assert_same(w.numpy(), first)
    client.put(second, "w", if_generation=w.generation)
    assert_same(w.numpy(), second)


def test_a_name_expires(client):
    client.put(whole(2), "brief", ttl=0.0001)
    client.put(whole(2), "lasting", ttl=3600)
    eventually(lambda: [each.name for each in client.list()], equals=["lasting"])


@pytest.mark.parametrize("count", [0, 3, 20_000])
def test_append(client, count):
    first, more, x = whole((5, 64)), whole((64, count)).T, whole(64)
    w = client.put(first, "w")
    transposed = w.T
    grown = client.append("w", more)
    assert grown.generation > w.generation
    assert_same(x @ transposed, np.vstack([first, more]) @ x)
    assert w.shape == grown.shape == (5 + count, 64)
    client.append("w", w[:2])
    assert_same(w[-2:].numpy(), first[:2])
    with pytest.raises(remul.InvalidArgument):
        client.append("w", whole((1, 63)))
    with pytest.raises(remul.NotFound):
        client.append("other", more)


def test_each_caller_learns_where_its_rows_went(client):
    w = client.put(np.zeros((1, 2)), "w")

    def add(n):
        return client.append("w", np.full((n, 2), float(n))).first_row

    with ThreadPoolExecutor(4) as pool:
        firsts = dict(zip(range(1, 20), pool.map(add, range(1, 20)), strict=True))
    whole_matrix = w.numpy()
    for n, first in firsts.items():
        assert np.flatnonzero(whole_matrix[:, 0] == n).tolist() == list(range(first, first + n))
    assert client.append("w", w[:3]).first_row == len(whole_matrix)
    assert w.first_row is None


@pytest.mark.parametrize("count", [1, 20_000])
def test_append_if_generation(client, count):
    rows = whole((count, 64))
    w = client.put(rows, "w")
    grown = client.append("w", rows, if_generation=w.generation)
    with pytest.raises(remul.FailedPrecondition):
        client.append("w", rows, if_generation=w.generation)
    with pytest.raises(remul.InvalidArgument, match="if_generation is 0"):
        client.append("w", rows, if_generation=0)
    assert client.append("w", rows, if_generation=grown.generation).first_row == 2 * count


def test_list_goes_through_all_pages(client):
    names = [f"layer/{index:03}/é <b>" for index in range(205)]
    source = client.put(whole(2), "other")
    for name in names:
        client.put(source, name)
    assert [each.name for each in client.list("layer/")] == names
    client.delete("other")
    assert len(client.list()) == len(names)


def test_the_last_object_frees_an_unnamed_tensor(start_daemon, lane):
    daemon = start_daemon()
    with daemon.connect(lane) as client, daemon.connect(lane) as observer:
        array = whole((2048, 1024))
        view = client.put(array)[:2].T
        gc.collect()
        assert_same(view.numpy(), array[:2].T)
        held = used_bytes(observer)
        del view
        eventually(lambda: used_bytes(observer) <= held - array.nbytes)


def test_dropped_tensors_make_room_for_the_next(start_daemon, lane):
    with start_daemon("--device-memory", "256MiB").connect(lane) as client:
        array = np.ones(96 * MIB // 4, F32)
        for _ in range(6):
            assert client.put(array).shape == array.shape


def test_devices(start_daemon, lane):
    with start_daemon(devices="cpu,cpu").connect(lane) as client:
        a, b = whole((1500, 1000)), whole((1000, 1500))
        w = client.put(b, device=1)
        assert_same(client.matmul(a[:1], w), a[:1] @ b)
        assert client.last_report.device == 1
        for device in None, 0, 1:
            assert_same(client.matmul(a, w, device=device), a @ b)
            assert client.last_report.device == (1 if device is None else device)
