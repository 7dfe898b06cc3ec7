"""remul.dask, on Dask's threads and on a cluster of worker processes."""

import collections
import itertools

import extras
import numpy as np
import pytest
from indexes import Model
from reference import BF16, C64, F16, F32, F64, assert_same, whole, wide
from remuld import PATIENCE, eventually, used_bytes

extras.need("dask", "distributed")

import dask.array as da
import distributed

import remul
from remul.dask import ShardedIndex, matmul


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as workers,
        distributed.Client(workers, set_as_default=False) as scheduler,
    ):
        yield scheduler


class Pair(list):
    """Two daemons."""

    def __init__(self, start_daemon):
        super().__init__([start_daemon(), start_daemon()])
        with self[0].connect() as client:
            self.idle_bytes = used_bytes(client)

    def assert_empty(self, *which):
        for index in which or (0, 1):
            with self[index].connect() as client:
                assert not client.list()
                eventually(lambda client=client: used_bytes(client), equals=self.idle_bytes)


@pytest.fixture
def pair(start_daemon):
    return Pair(start_daemon)


def addresses(daemons):
    return [each.address for each in daemons]


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64, C64], ids=str)
def test_shapes_and_types(daemon, lane, dtype):
    for left, right in ((7, 9), (9, 5)), ((9,), (9, 5)), ((7, 9), (9,)), ((9,), (9,)):
        a, b = whole(left, dtype), whole(right, dtype)
        blocked = da.from_array(a, 4), da.from_array(b, 3)
        product = matmul(*blocked, [daemon.address], transport=lane)
        expected = (wide(a) @ wide(b)).astype(dtype)
        assert (product.shape, product.dtype) == (expected.shape, dtype)
        assert_same(product.compute(), expected)


def test_promotion_and_empty_axes(daemon):
    for left, right in ((3, 2), (2, 3)), ((3, 0), (0, 2)), ((0, 3), (3, 2)):
        a, b = whole(left, np.int32), whole(right)
        assert_same(matmul(da.from_array(a, 2), b, [daemon.address]).compute(), a @ b)


def test_half_precision_sums_are_rounded_once(daemon):
    a = da.from_array(np.array([2048, 1, 1, 1, 1], F16), 1)
    assert matmul(a, da.ones_like(a), [daemon.address]).compute() == 2052


def test_a_slice_leaves_nothing_behind(pair):
    a = whole((6, 6))
    product = matmul(da.from_array(a, 2), da.from_array(a, 2), addresses(pair))
    assert_same(product[:2, 4:].compute(), (a @ a)[:2, 4:])
    pair.assert_empty()


def test_a_failure_leaves_nothing_behind(pair):
    a = da.from_array(whole((4, 4)), 2)
    masked = da.ma.masked_less(a, 0)
    with pytest.raises(TypeError, match="masked"):
        matmul(a, masked, addresses(pair)).compute(scheduler="sync")
    pair.assert_empty()


def test_blocks_of_an_abandoned_computation_expire(pair):
    with pair[0].connect() as client:

        def failing(block, block_id):
            if block_id[0]:
                eventually(client.list)
                raise OSError("the source is gone")
            return block

        a = da.ones((4, 2), chunks=2).map_blocks(failing, meta=np.empty((0, 0)))
        with pytest.raises(OSError, match="the source is gone"):
            matmul(a, np.ones((2, 2)), [pair[0].address], ttl=1).compute(num_workers=2)
        eventually(lambda: not client.list())


def test_a_daemon_that_hangs_is_passed_over(pair):
    a = whole((4, 4))
    product = matmul(da.from_array(a, 2), a, addresses(pair), call_timeout=1, transport="grpc")
    assert_same(product.compute(), a @ a)
    with pair[0].frozen():
        assert_same(product.compute(), a @ a)


def test_no_daemon_left(pair):
    for each in pair:
        each.kill()
    with pytest.raises(remul.Unavailable, match=".*".join(addresses(pair))):
        matmul(np.ones(2), np.ones(2), addresses(pair), timeout=0.2).compute()


def test_bad_arguments(daemon):
    a, where = da.ones((4, 4), chunks=2), [daemon.address]
    for arguments, error, message in [
        ((a, a[:3], where), remul.InvalidArgument, "inner sizes differ"),
        ((a, a[None], where), remul.InvalidArgument, "one or two axes"),
        ((a[a[:, 0] > 0], a, where), remul.InvalidArgument, "compute_chunk_sizes"),
        ((a.astype(int), a.astype(int), where), TypeError, "astype"),
        ((a, a, []), remul.InvalidArgument, "addresses is empty"),
        ((a, a, daemon.address), TypeError, "give a list"),
    ]:
        with pytest.raises(error, match=message):
            matmul(*arguments)
    with pytest.raises(remul.InvalidArgument, match="ttl is 0"):
        matmul(a, a, where, ttl=0)


def test_worker_processes_send_a_block_to_a_daemon_once(cluster, pair):
    def watch():
        """Makes a worker note the blocks that it sends, and be slow, so that others meet it."""
        import time

        put, remul.sent = remul.Client.put, []

        def watched(self, tensor, name, **options):
            if tensor.size:
                remul.sent.append((self.info().instance, name.split("/", 2)[2]))
                time.sleep(0.02)
            return put(self, tensor, name, **options)

        remul.Client.put, remul.unwatched = watched, put

    def collect():
        remul.Client.put = remul.unwatched
        return remul.sent

    a, b = whole((128, 48)), whole((48, 64))
    product = matmul(da.from_array(a, 16), da.from_array(b, 16), addresses(pair))
    cluster.run(watch)
    try:
        assert_same(cluster.compute(product).result(PATIENCE), a @ b)
    finally:
        by_worker = cluster.run(collect).values()
    assert all(by_worker)
    sent = collections.Counter(itertools.chain(*by_worker))
    assert set(sent.values()) == {1}
    # Each daemon has half of a's 24 blocks, and all of b's 12.
    assert list(collections.Counter(daemon for daemon, _ in sent).values()) == [24, 24]
    pair.assert_empty()


def test_a_daemon_is_killed_midway(cluster, pair, lane):
    def gated(block, block_id):
        if block_id[0] >= 6:
            distributed.Event(f"killed-{lane}").wait(PATIENCE)
        return block

    a, b = whole((8 * 32, 64)), whole((64, 96))
    late = da.from_array(a, (32, 64)).map_blocks(gated, meta=a[:0, :0])
    product = matmul(late, da.from_array(b, 32), addresses(pair), transport=lane)
    with pair[0].connect() as victim:
        future = cluster.compute(product)
        eventually(victim.list)
    pair[0].kill()
    assert not future.done()
    distributed.Event(f"killed-{lane}", cluster).set()
    assert_same(future.result(PATIENCE), a @ b)
    pair.assert_empty(1)


@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_an_index_in_shards(pair, cluster, metric):
    addresses, random = [each.address for each in pair], np.random.default_rng(0)
    scheduler = cluster if metric == "dot" else "threads"
    index = ShardedIndex("docs", addresses).create(12, metric, F16)
    ids, vectors = 2 * np.arange(900), random.standard_normal((900, 12))
    index.upsert(ids, da.from_array(vectors, (250, 5)), ids % 7).compute(scheduler=scheduler)
    assert index.remove([0, 2, 4, 5]) == 3
    model = Model(12, metric, F16).upsert(ids, vectors, ids % 7).remove([0, 2, 4])
    assert len(index) == 897
    for number, daemon in enumerate(pair):
        with daemon.connect() as client:
            assert 400 < len(client.index(f"docs/{number}-of-2")) < 500

    queries = random.standard_normal((9, 12))
    for k, tags in (5, None), (300, [1, 6]):
        lazy = index.search(da.from_array(queries, 4), k, tags)
        model.check_search(da.compute(*lazy, scheduler=scheduler), queries, k, tags)
    vectors[1] = np.nan
    with pytest.raises(remul.InvalidArgument, match="that of id 2 has a NaN"):
        index.upsert(ids, vectors).compute(scheduler=scheduler)
    for wrong in addresses[::-1], addresses[:1]:
        with pytest.raises(remul.NotFound, match="in the number and order"):
            len(ShardedIndex("docs", wrong))
    index.delete()
    pair.assert_empty()
