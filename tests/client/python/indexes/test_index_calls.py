"""What an index finds and refuses, through the Python client."""

import asyncio
import pickle
import re
import time

import extras
import numpy as np
import pytest
from indexes import DTYPES, METRICS, Model, filled
from reference import BF16, F16, F32, F64, I8
from remuld import ROOT

import remul


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def local(daemon):
    """For what does not depend on the lane."""
    with daemon.connect("local") as client:
        yield client
        for index in client.indexes():
            index.delete()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("metric", METRICS)
def test_searches_of_each_size(local, random, metric, dtype):
    index, model = filled(local, random, 9000, 200, metric, dtype)
    model.check_rows(index)
    for count, k, tags in (
        (1, 1, None),
        (7, 10, [2]),
        (13, 3, None),
        (31, 50, [3, 0]),
        (70, 9, None),
    ):
        queries = random.standard_normal((count, 200), F32)
        model.check_search(index.search(queries, k, tags), queries, k, tags)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_awkward_widths(local, random, dtype):
    for dim in 1, 3, 16, 33, 129, 1000, 4100, 20_000:
        index, model = filled(local, random, 70, dim, "l2", dtype, str(dim))
        for count in 2, 40:
            queries = random.standard_normal((count, dim), F32)
            model.check_search(index.search(queries, 5), queries, 5)
        model.check_rows(index)


def test_the_largest_k(client, random):
    index, model = filled(client, random, 150_000, 4, "l2", F16)
    queries = random.standard_normal((12, 4), F32)
    model.check_search(index.search(queries, 65536), queries, 65536)
    model.check_search(index.search(queries[:1], 65536, 1), queries[:1], 65536, [1])
    with pytest.raises(remul.ResourceExhausted, match="k is 65537; it must be from 1 to 65536"):
        index.search(queries, 65537)
    queries[11, 2] = np.nan  # In the second of its calls.
    with pytest.raises(remul.InvalidArgument, match="queries: row 11 has a NaN"):
        index.search(queries, 65536)


def test_scores_that_rise_fall_or_tie(local):
    rows = 300_000
    index = local.create_index("index", 2)
    index.upsert(range(rows), np.stack([np.arange(rows), np.ones(rows)], axis=1))
    scores, ids = index.search([[1, 0], [-1, 0], [0, 1], [0, 0]], 5)
    assert ids.tolist() == [[*range(rows - 1, rows - 6, -1)], *[[0, 1, 2, 3, 4]] * 3]
    assert scores.tolist() == [ids[0].tolist(), [0, -1, -2, -3, -4], [1] * 5, [0] * 5]


def test_tags(client, random):
    index = client.create_index("index", 8)
    ends = np.iinfo(np.int64)
    tags = random.choice([ends.min, ends.max, *range(-500, 500)], 5000)
    change = range(5000), random.standard_normal((5000, 8)), tags
    index.upsert(*change)
    model, queries = Model.of(index).upsert(*change), random.standard_normal((3, 8))
    for some in [], [777], [ends.min], [ends.max, ends.min], [5, 5, -1], range(-65536, 65536, 2):
        model.check_search(index.search(queries, 20, some), queries, 20, some)
    with pytest.raises(remul.ResourceExhausted, match="tags has 65537 values"):
        index.search(queries, 1, range(65537))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_queries_of_any_size_keep_their_bits(local, random, dtype):
    for metric in "dot", "cosine":
        index, model = filled(local, random, 100, 24, metric, dtype, metric)
        queries = random.standard_normal((4, 24)) * [[1e-15], [1e-6], [1e6], [1e15]]
        model.check_search(index.search(queries, 5), queries, 5)


def test_every_half_is_kept_and_every_tie_rounds_to_even(local):
    for dtype, count in (F16, 0x7C00), (BF16, 0x5C00):
        exact = np.arange(count, dtype=np.uint16).view(dtype).astype(F32)
        between = (exact[:-1] + exact[1:]) / 2
        near = [np.nextafter(between, F32.type(side)) for side in (0, np.inf)]
        values = np.concatenate([exact, between, -between, *near])[:, None]
        index = local.create_index(str(dtype), 1, dtype=dtype)
        for given in values, values.astype(dtype):
            index.upsert(range(len(values)), given)
            assert (
                index.fetch(range(len(values))).tobytes()
                == values.astype(dtype).astype(F32).tobytes()
            )


def test_the_forms_of_arguments(client):
    index = client.create_index("index", 2, "L2", "float16")
    assert index.search([1, 2], 2)[1].tolist() == [-1, -1]
    index.upsert(7, [1, 2], 3)
    index.upsert({8}, np.array([[3, 4]], np.uint8))
    index.upsert(iter([9, 2**63 - 1]), np.array([[5.0, 7], [6, 8]], F64).T, np.int32(4))
    index.upsert(np.array([1, 2], np.uint16), np.broadcast_to(np.array(9, BF16), (2, 2)), [5, 6])
    index.upsert([3], client.put(np.array([[0, 0], [-1, -1]], F16))[1:])
    index.upsert([], [])
    assert index.ids().tolist() == [1, 2, 3, 7, 8, 9, 2**63 - 1]
    assert index.fetch([9, 3, 9, 2]).tolist() == [[5, 6], [-1, -1], [5, 6], [9, 9]]
    assert (index.fetch(8).tolist(), index.tags(7), index.fetch([]).shape) == ([3, 4], 3, (0, 2))
    assert [part.tolist() for part in index.search([1, 2], 2)] == [[0, 8], [7, 8]]
    assert [part.tolist() for part in index.search([[1, 2]], 3, {4})] == [
        [[32, 72, np.inf]],
        [[9, 2**63 - 1, -1]],
    ]
    assert index.search(np.empty((0, 2)), 3)[0].shape == (0, 3)
    assert index.remove([7, 100]) == 1
    index.upsert(8, [0, 0], remove=[8, 9])
    assert (index.shape, index.metric, index.dtype) == ((5, 2), "l2", F16)
    with pytest.raises(TypeError, match="pass its name"):
        pickle.dumps(index)


def with_row(value):
    vectors = np.ones((3000, 400))
    vectors[2900] = value
    return vectors


REFUSALS = {
    "row 2900 has a NaN or an infinity": lambda i: i.upsert(range(3000), with_row(np.nan)),
    "row 2900 has a NaN or an inf": lambda i: i.upsert(range(3000), with_row(-np.inf).astype(F16)),
    "row 2900 is zero": lambda i: i.upsert(range(3000), with_row(0), remove=[0, 1]),
    "row 2900 is zero, or rounds to zero": lambda i: i.upsert(range(3000), with_row(1e-9)),
    "row 2900 has an element above 65504": lambda i: i.upsert(range(3000), with_row(7e4)),
    "rows of 3 elements, but the index's dim is 400": lambda i: i.upsert(1, [1, 2, 3]),
    "ids: row 1 is -4": lambda i: i.upsert([1, -4], np.ones((2, 400))),
    "row 2 repeats the id 5 of row 0": lambda i: i.upsert([5, 6, 5], np.ones((3, 400))),
    "vectors has 2 rows but ids has 1": lambda i: i.upsert([1], np.ones((2, 400))),
    "tags has 1 rows but ids has 2": lambda i: i.upsert([1, 2], np.ones((2, 400)), [1]),
    "row 1 is -1": lambda i: i.remove([0, -1]),
    "row 1 repeats the id 0": lambda i: i.remove([0, 0]),
    "above int64": lambda i: i.remove(np.array([2**63], np.uint64)),
    "give one axis": lambda i: i.remove([[0]]),
    "give integers": lambda i: i.remove([0.5]),
    "must be one of float16": lambda i: i.upsert(1, np.ones(400, complex)),
    "queries: row 1 is zero": lambda i: i.search(np.outer([1, 0], np.ones(400)), 1),
    "queries: row 0 has a length above": lambda i: i.search(np.full(400, 1e17), 1),
    "queries has rows of 2 elements": lambda i: i.search([1, 2], 1),
    "give one vector, or a row each": lambda i: i.search(np.ones((1, 1, 400)), 1),
    "k is 0": lambda i: i.search(np.ones(400), 0),
}


def test_a_refused_call_names_the_row_and_changes_nothing(client, random):
    index, model = filled(client, random, 50, 400, "cosine", F16)
    generation, nbytes = index.generation, index.nbytes
    for message, call in REFUSALS.items():
        with pytest.raises((remul.InvalidArgument, TypeError), match=message):
            call(index)
    with pytest.raises(remul.NotFound, match="row 1 is 50, which is not in the index"):
        index.fetch([0, 50])
    with pytest.raises(remul.FailedPrecondition):
        index.remove(0, if_generation=generation + 1)
    model.check_rows(index)
    assert (index.generation, index.nbytes) == (generation, nbytes)
    index.remove(49, if_generation=generation)
    queries = random.standard_normal((2, 400))
    model.remove([49]).check_search(index.search(queries, 60), queries, 60)


def test_rows_that_do_not_pair_by_place_are_refused(local):
    index, vectors = local.create_index("index", 2), np.eye(2)
    with pytest.raises(TypeError, match=r"ids is .* set, which has no order"):
        index.upsert({9, 3}, vectors)
    extras.need("pandas")
    import pandas as pd

    ids = pd.Series([9, 3], index=["a", "b"])
    with pytest.raises(remul.InvalidArgument, match=r"vectors .* labels do not match those of ids"):
        index.upsert(ids, pd.DataFrame(vectors, index=["b", "a"]))
    assert len(index) == 0
    index.upsert(ids, pd.DataFrame(vectors, index=["a", "b"]), ids % 2)
    assert index.fetch([3]).tolist() == [[0, 1]]


def test_names(client):
    index = client.create_index("a/index", 3, "cosine", I8)
    index.upsert(0, [1, 2, 3])
    client.put(np.ones(2), "a/tensor")
    assert len(client.create_index("a/index", 3, "cosine", I8, exist_ok=True)) == 1
    for message, arguments, exist_ok in (
        ("exist_ok opens an index", ("a/index", 3, "cosine", I8), False),
        ("holds an index of dim 3", ("a/index", 4, "cosine", I8), True),
        ("holds no index", ("a/tensor", 3), True),
    ):
        with pytest.raises(remul.FailedPrecondition, match=message):
            client.create_index(*arguments, exist_ok=exist_ok)
    for arguments in ("b", 0), ("b", 65537), ("b", 3, "manhattan"), ("b\n", 3), ("b", 3, "l2", F64):
        with pytest.raises((remul.InvalidArgument, TypeError)):
            client.create_index(*arguments)
    assert [each.name for each in client.indexes("a/")] == ["a/index"]
    assert [each.name for each in client.list("a/")] == ["a/tensor"]
    with pytest.raises(remul.NotFound, match="holds an index and no tensor"):
        client.get("a/index")
    with pytest.raises(remul.NotFound, match="holds a tensor and no index"):
        client.index("a/tensor")

    client.delete(index)
    with pytest.raises(remul.NotFound):
        index.search([1, 2, 3], 1)
    client.create_index("a/index", 2, ttl=1).upsert(5, [1, 2])
    assert index.fetch([5]).tolist() == [[1, 2]]
    time.sleep(0 if client.transport == "grpc" else 1.3)
    assert bool(client.indexes()) == (client.transport == "grpc")


def test_small_messages(start_daemon, random):
    with start_daemon("--max-message", "2MiB").connect("grpc") as client:
        index, model = filled(client, random, 20_000, 16)
        model.check_rows(index)
        queries = random.standard_normal((100, 16))
        model.check_search(index.submit(queries, 500).result(), queries, 500)
        model.check_search(index.search(queries[:20], 10_000), queries[:20], 10_000)
        assert index.remove(range(30_000)) == 20_000


def test_asyncio(daemon, lane):
    async def run():
        async with remul.aio.connect(daemon.address, transport=lane) as client:
            index = await client.create_index("aio", dim=3, metric="l2")
            await index.upsert(range(3), np.eye(3), tags=[0, 1, 1])
            found = await asyncio.gather(*(index.search(row, 1) for row in np.eye(3)))
            assert [ids.tolist() for _, ids in found] == [[0], [1], [2]]
            assert await (await client.index("aio")).remove([0]) == 1
            assert (await index.count(), (await index.tags([2])).tolist()) == (2, [1])
            with pytest.raises(remul.InvalidArgument, match="row 0 has a NaN"):
                await index.search([np.nan] * 3, 1)
            await client.delete(index)
            assert await client.indexes() == []

    asyncio.run(run())


def test_a_client_of_several_daemons_follows_the_name(start_daemon):
    daemons = start_daemon(), start_daemon()
    with remul.connect([each.address for each in daemons]) as client:
        index = client.create_index("index", 1)
        index.upsert(1, [1])
        (other,) = (each for each in daemons if each.address != index.address)
        index.delete()
        with other.connect() as direct:
            direct.create_index("index", 1).upsert(2, [1])
        assert index.search([1], 1)[1].tolist() == [2]
        assert index.address == other.address


def test_the_example_of_the_manual(start_daemon):
    (block,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/index.md").read_text())
    start_daemon().run_script(f"{block}\nassert len(same) == 998 and set(ids % 10) <= {{4, 7}}")
