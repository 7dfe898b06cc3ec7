"""Device memory that is there can be used: by growing matrices, and in place of replicas."""

import collections
import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import F16, F32, assert_same, assert_top, whole
from remuld import DEVICES, PATIENCE, eventually
from wire import Grpc, inline

import remul

MIB = 1 << 20
# Rows of f32 in a MiB, at this width.
ROWS, WIDTH = 256, 1024
# With these, a CPU or a GPU has room for a little over 200 MiB of tensors.
FLAGS = "--device-memory", "256MiB", "--workspace", "4MiB"
TWO_DEVICES = "cpu,cpu" if DEVICES == "cpu" else "cuda:0,cuda:0"
TWO_FAKE_GPUS = "cuda:0,cuda:0"
# How much larger a product must be for a few Python threads to keep the device busy with it.
LARGER = 1 if DEVICES == "cpu" else 512


def matrix(mib):
    return np.tile(whole((ROWS, WIDTH)), (mib, 1))


def tensor_bytes(daemon, device=0):
    return daemon.metric("remul_memory_bytes", budget="tensor", device=str(device))


def devices_of(daemon, name):
    with Grpc(daemon) as remote:
        return list(remote.call("StatTensor", f"tensor {{ name: '{name}' }}").tensor.devices)


def in_threads(count, function):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@pytest.fixture
def one(start_daemon):
    return start_daemon(*FLAGS)


@pytest.fixture
def two(start_daemon):
    return start_daemon(*FLAGS, devices=TWO_DEVICES)


@pytest.mark.parametrize("hold", [False, True])
def test_appends_go_as_far_as_put(one, hold):
    block, x = whole((ROWS, WIDTH)), whole(WIDTH)
    with one.connect() as client:
        w, held = client.put(block, "w"), []
        for count in range(1, 200):
            if hold:
                held.append(w.snapshot())
            w = client.append("w", block + count)
        scores = np.concatenate([(block + count) @ x for count in range(200)])
        assert_same(w @ x, scores)
        for snapshot in held[::33]:
            assert_same(snapshot @ x, scores[: snapshot.shape[0]])
        with pytest.raises(remul.ResourceExhausted, match="--device-memory"):
            client.append("w", matrix(12))
        assert client.get("w").shape == (200 * ROWS, WIDTH)


@pytest.mark.parametrize(
    ("made_by", "short"), [("local", 0), ("local", 3), ("grpc", 1), ("product", 2)]
)
def test_one_row_joins_a_matrix_that_could_not_be_copied(one, made_by, short):
    rows = 150 * ROWS - short
    a, b, row, x = whole((rows, 2)), whole((2, WIDTH)), whole((1, WIDTH)), whole(WIDTH)
    with one.connect("grpc" if made_by == "grpc" else "local") as client:
        if made_by == "product":
            operands = f"a {inline(a)} b {inline(b)}"
            with Grpc(one) as remote:
                remote.call(
                    "Execute", f"ops {{ gemm {{ {operands} d {{ store {{ name: 'w' }} }} }} }}"
                )
        else:
            client.put(a @ b, "w")
        before = client.get("w").snapshot()
        w = client.append("w", row)
        assert tensor_bytes(one) < 156 * MIB
        assert_same(w @ x, np.append(a @ (b @ x), row @ x))
        assert_same(before @ x, a @ (b @ x))


def test_a_short_generation_holds_only_its_own_rows(one):
    first = matrix(16)
    with one.connect() as client:
        held = client.put(first, "w").snapshot()
        for _ in range(4):
            client.append("w", matrix(40))
        client.delete("w")
        assert tensor_bytes(one) == 16 * MIB
        client.put(matrix(180))
        assert_same(held[-3:].numpy(), first[-3:])


@pytest.mark.parametrize("rows", [67, 20_003])
@pytest.mark.parametrize("on", ["device", "fake GPU"])
def test_new_rows_never_enter_an_older_generations_sums(start_daemon, start_on_fake_gpu, on, rows):
    """A GPU sums a few rows past the last of an odd number, where appended ones would be."""
    daemon = start_daemon(*FLAGS) if on == "device" else start_on_fake_gpu(*FLAGS)
    first, x = whole((rows, 512), F16), whole((8, rows), F16)
    with daemon.connect() as client:
        held = client.put(first, "w").snapshot()
        client.append("w", first[:0])
        w = client.append("w", np.full((2, 512), np.inf, F16))
        assert_same(client.matmul(x, held, out_dtype=F32), x.astype(F32) @ first.astype(F32))
        assert_same(w.numpy(), np.vstack([first, np.full((2, 512), np.inf, F16)]))


@pytest.mark.parametrize("fault", ["stalled", "launch", "allocation"])
def test_an_append_that_fails_leaves_no_trace(start_on_fake_gpu, device, fault):
    daemon, first, more = start_on_fake_gpu(*FLAGS), matrix(150), matrix(3)
    with daemon.connect() as client:
        client.put(first, "w")
        generation, before = client.append("w", more).generation, tensor_bytes(daemon)
        with device.failing(fault), pytest.raises(remul.Error, match=r"deadline|time|on command"):
            client.append("w", more + 1, timeout=0.5 if fault == "stalled" else None)
        daemon.wait_for_replies()
        assert (client.get("w").generation, tensor_bytes(daemon)) == (generation, before)
        w = client.append("w", more + 2)
        assert_same(w[len(first) :].numpy(), np.vstack([more, more + 2]))


def test_racing_appends_each_learn_their_first_row(one, lane):
    def append(caller):
        found = {}
        with one.connect(lane) as own:
            for turn in range(20):
                rows = np.full((1 + (caller + turn) % 3, WIDTH), 100 * caller + turn, F32)
                found[own.append("w", rows).first_row] = rows
        return found

    with one.connect(lane) as client:
        client.put(matrix(1), "w")
        by_first_row = collections.ChainMap(*in_threads(4, append))
        expected = np.vstack([by_first_row[first] for first in sorted(by_first_row)])
        assert len(by_first_row) == 80
        assert_same(client.get("w")[ROWS:].numpy(), expected)


def test_of_appends_that_demand_one_generation_one_wins(one):
    def append(caller):
        with Grpc(one) as remote:
            tensor = f"tensor {{ name: 'w' if_generation: {generation} }}"
            return remote.failure("AppendRows", f"{tensor} rows {inline(np.full((1, 2), caller))}")

    with one.connect() as client:
        generation = client.put(np.full((1, 2), 9, F32), "w").generation
        codes = [code for code, _ in in_threads(6, append)]
        assert sorted(codes) == ["FAILED_PRECONDITION"] * 5 + ["OK"]
        assert client.get("w").numpy()[:, 0].tolist() == [9, codes.index("OK")]


def test_calls_at_once_share_one_replica(two, lane):
    b, x, together = matrix(60), whole((8, WIDTH)), threading.Barrier(8)

    def multiply(caller):
        together.wait(PATIENCE)
        return client.matmul(w, x[caller], device=1)

    with two.connect(lane) as client:
        w = client.put(b, "w", device=0)
        assert_same(np.array(in_threads(8, multiply)), x @ b.T)
        assert (tensor_bytes(two, 1), devices_of(two, "w")) == (60 * MIB, [0, 1])


def test_a_replica_outlives_the_call_that_asked_for_it(start_on_fake_gpu, device):
    daemon = start_on_fake_gpu(*FLAGS, devices=TWO_FAKE_GPUS)
    b, x = matrix(60), whole((1, WIDTH))
    with daemon.connect() as client:
        w = client.put(b, device=0)
        with device.failing("launch"), pytest.raises(remul.Error, match="failed on command"):
            client.matmul(x, w.T, device=1)
        eventually(lambda: tensor_bytes(daemon, 1), equals=0)
        with device.failing("stalled"):
            with pytest.raises(remul.DeadlineExceeded):
                client.matmul(x, w.T, device=1, timeout=0.2)
            futures = [client.submit(x, w.T, device=1) for _ in range(7)]
            daemon.wait_for_jobs(1)
            assert tensor_bytes(daemon, 1) == 60 * MIB
        for future in futures:
            assert_same(future.result(PATIENCE), x @ b.T)


@pytest.mark.parametrize(
    ("need", "lane"),
    [(need, "local") for need in ("put", "append", "kept result", "temporary", "replica")]
    + [("any put", "grpc")],
)
def test_replicas_give_way(two, lane, need):
    b, x = matrix(100), whole(WIDTH)
    tall, wide = whole((120 * ROWS, 2)), whole((2, WIDTH))
    with two.connect(lane) as client:
        w, other = client.put(b, "w", device=0), client.put(b + 1, "other", device=0)
        client.put(matrix(20), "growing", device=1)
        # On the local lane this becomes a prepared call, which holds the replica.
        for _ in range(3):
            assert_same(client.matmul(w, x, device=1), b @ x)
        assert devices_of(two, "w") == [0, 1]
        if need.endswith("put"):
            client.put(matrix(120), device=1 if need == "put" else None)
        elif need == "append":
            for _ in range(30):
                client.append("growing", matrix(3))
        elif need == "kept result":
            client.matmul(tall, wide, keep=True, device=1)
        elif need == "temporary":
            chain = client.chain()
            result = chain.matmul(chain.matmul(tall, wide), x)
            assert_same(chain.run(result, device=1)[0], tall @ (wide @ x))
        else:
            assert_same(client.matmul(other, x, device=1), (b + 1) @ x)
        assert devices_of(two, "w") == [0]
        assert_same(w @ x, b @ x)


def test_a_program_keeps_its_weights_through_appends_and_evictions(start_on_fake_gpu):
    daemon = start_on_fake_gpu(*FLAGS, devices=TWO_FAKE_GPUS)
    b, x = matrix(20)[:-3], whole((2, 20 * ROWS - 3))
    with daemon.connect() as client:
        program = remul.Program()
        w = client.put(b, "w", device=0)
        program.output("y", program.matmul(program.input("x", F32, len(b)), w))
        model = client.put_program(program, "model", device=0)
        client.append("w", np.full((1, WIDTH), np.inf, F32))
        for _ in range(2):
            for device in 0, 1, 1, 1:
                assert_same(model(x=x, device=device)["y"], x @ b)
            assert tensor_bytes(daemon, 1) >= b.nbytes
            client.put(matrix(200), device=1).delete()
            assert tensor_bytes(daemon, 1) == 0


def test_a_replica_in_use_gives_way(two):
    b, x, stop = matrix(60), whole((WIDTH, LARGER)), threading.Event()
    # All rows on a CPU. Checking all of a GPU's larger result would leave it idle.
    checked = slice(-max(ROWS, len(b) // LARGER), None)

    def multiply():
        out = client.empty((len(b), LARGER), F32)
        while not stop.is_set():
            out[checked] = np.nan
            assert_same(client.matmul(w, x, out=out)[checked], scores)

    with two.connect() as client, ThreadPoolExecutor() as pool:
        w, scores = client.put(b, "w", device=0), b[checked] @ x
        client.matmul(w, x, device=1)
        callers = [pool.submit(multiply) for _ in range(4)]
        try:
            for _ in range(2):
                eventually(lambda: devices_of(two, "w"), equals=[0, 1])
                client.put(matrix(160), device=1, timeout=PATIENCE / 4).delete()
        finally:
            stop.set()
        for caller in callers:
            caller.result()


def test_what_cannot_fit_evicts_nothing(two):
    b, x = matrix(60), whole(WIDTH)
    with two.connect() as client:
        w = client.put(b, "w", device=0)
        client.put(matrix(100), "neighbour", device=1)
        client.matmul(w, x, device=1)
        with pytest.raises(remul.ResourceExhausted):
            client.put(matrix(120), device=1)
        # Nor does a call wait for the memory of a replica that it reads.
        with pytest.raises(remul.ResourceExhausted):
            client.matmul(w, whole((WIDTH, WIDTH)), keep=True, device=1)
        assert devices_of(two, "w") == [0, 1]


def test_searches_leave_a_corpus_where_it_is(two):
    corpus, queries = whole((400_000, 16)), whole((150, 16))
    with two.connect() as client:
        w = client.put(corpus, "w", device=0)
        client.put(matrix(40), "neighbour", device=0)
        # These scores would take 229 MiB, and then 153 MiB, which only device 1 has.
        for count in 150, 100:
            values, indices = client.matmul(queries[:count], w.T, top_k=3)
            assert_top((values[:2], indices[:2]), queries[:2] @ corpus.T, 3)
        for query in queries[:100]:
            client.matmul(query, w.T, top_k=3)
            assert client.last_report.device == 0
        assert devices_of(two, "w") == [0]


@pytest.mark.parametrize(("lane", "home"), [("local", 0), ("grpc", 1)])
def test_a_matrix_in_heavy_use_is_served_by_all_devices(two, lane, home):
    b, a, served = whole((32, 1 << 17)), whole((16, 32)), collections.Counter()
    x, expected = (np.tile(each, (LARGER, 1)) for each in (a, (a @ b).max(axis=1, keepdims=True)))

    def multiply(_):
        with two.connect(lane) as own:
            w = own.get("w")
            for _ in range(1000):
                if min(served[0], served[1]) >= 40:
                    return
                assert_same(own.matmul(x, w, top_k=1)[0], expected)
                served[own.last_report.device] += 1

    with two.connect(lane) as client:
        client.put(b, "w", device=home)
        in_threads(8, multiply)
    assert min(served[0], served[1]) >= 40


@pytest.mark.parametrize(("on", "seed"), [("device", 1), ("fake GPU", 2)])
def test_a_random_history_agrees_with_a_model(start_daemon, start_on_fake_gpu, on, seed):
    # On a GPU, the largest of these tensors are mapped from the start.
    unit = 1500 if on == "device" and DEVICES != "cpu" else 300
    flags = "--device-memory", f"{unit // 5}MiB", "--workspace", "4MiB", "--lease-grace-ms", 0
    daemon = (
        start_daemon(*flags, devices=TWO_DEVICES)
        if on == "device"
        else start_on_fake_gpu(*flags, devices=TWO_FAKE_GPUS)
    )
    before, choose = daemon.holdings(), random.Random(seed)
    source, names, held, done = whole((20 * unit, 1001)), {}, [], collections.Counter()

    def rows():
        count = choose.randrange(choose.choice([3, 100, unit, 8 * unit]))
        start = choose.randrange(len(source) - count)
        return np.arange(start, start + count)

    def act(action, name):
        if action == "put":
            new = rows()
            client.put(source[new], name, device=choose.choice([0, 1, None]))
            names[name] = new
        elif action == "append":
            new = rows()
            client.append(name, source[new])
            names[name] = np.append(names[name], new)
        elif action == "hold":
            held.append((client.get(name).snapshot(), names[name]))
            if len(held) > 3:
                held.pop(choose.randrange(len(held)))[0].delete()
        elif action == "drop":
            client.delete(name)
            del names[name]
        else:
            w, model = choose.choice([(client.get(name), names[name]), *held])
            x, device = whole((2, len(model))), choose.choice([0, 1, None])
            assert_same(client.matmul(x, w, device=device), x @ source[model])

    with daemon.connect() as client:
        for _ in range(250):
            name = choose.choice("abcde")
            actions = ["put", "hold", "drop", *["append", "multiply"] * 5]
            action = choose.choice(actions) if name in names else "put"
            with contextlib.suppress(remul.ResourceExhausted):
                act(action, name)
                done[action] += 1
        for name, model in names.items():
            assert_same(client.get(name).numpy(), source[model])
            client.delete(name)
    assert min(done["append"], done["multiply"]) > 50
    eventually(daemon.holdings, equals=before)
