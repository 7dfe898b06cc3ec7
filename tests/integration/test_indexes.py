"""Indexes in the daemon: merging, memory, faults, tenants, bad requests and the data folder."""

import errno
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faulty_disk import FaultyDisk
from indexes import filled
from reference import F16, F32
from remuld import PATIENCE, eventually, refusal
from wire import Grpc, Local, inline

import remul

ANN, BOB = "ann-0123456789abcdef", "bob-0123456789abcdef"


@pytest.fixture
def random():
    return np.random.default_rng(0)


def restart(daemon):
    daemon.kill()
    daemon.start()


def check(index, model, random):
    model.check_rows(index)
    queries = random.standard_normal((2, index.dim))
    model.check_search(index.search(queries, len(model.ids) + 1), queries, len(model.ids) + 1)


def test_searches_with_their_own_k_and_tags_share_a_pass(start_on_fake_gpu, device, random):
    daemon = start_on_fake_gpu()
    with daemon.connect("local") as client, ThreadPoolExecutor(24) as pool:
        index, model = filled(client, random, 6000, 16, "l2", F16, tags=8)

        def search(number):
            queries, k = (
                np.cos(np.arange(16 * (1 + number % 5)) * number).reshape(-1, 16),
                number**2,
            )
            tags = [None, [number % 8], [number % 8, 7, 3]][number % 3]
            model.check_search(index.search(queries, k, tags), queries, k, tags)
            return client.last_report.merged

        with device.failing("stalled"):
            searches = [pool.submit(search, number) for number in range(1, 25)]
            daemon.wait_for_jobs(24)
        assert max(each.result(PATIENCE) for each in searches) >= 10


def test_an_index_fills_its_devices_and_gives_the_memory_back(start_daemon, tmp_path, random):
    daemon = start_daemon("--device-memory", "8MiB", "--data-dir", tmp_path, devices="cpu,cpu")
    with daemon.connect("local") as client:
        index, model = filled(client, random, 0, 120)
        with pytest.raises(remul.ResourceExhausted, match="but the devices have room for"):
            index.upsert(range(100_000), np.broadcast_to(F32.type(1), (100_000, 120)))
        vectors, rows = random.standard_normal((30_000, 120), F32), 0
        for count in 4000, 100, 1:
            while True:
                try:
                    index.upsert(range(rows, rows + count), vectors[rows : rows + count])
                except remul.ResourceExhausted:
                    break
                rows += count
        room = daemon.metric("remul_memory_limit_bytes", budget="tensor")
        assert (index.devices, 512 * rows > 0.95 * room) == ((0, 1), True)

        # When it is full, even a few removed rows make room.
        for first in 0, 1, 2:
            ids = np.arange(first, rows, 40)
            index.remove(ids)
            index.upsert(ids, vectors[ids])
        model = model.upsert(range(rows), vectors[:rows])
        check(index, model, random)
        removed = random.permutation(rows)[: rows * 4 // 10]
        index.remove(removed)
        assert index.nbytes < 0.7 * room
        # The rows that the log still has no longer fit beside these.
        for device in 0, 1:
            client.put(np.zeros(int(0.12 * room), np.int8), str(device), device=device)
        for _ in range(2):
            check(index, model.remove(removed), random)
            restart(daemon)


@pytest.mark.parametrize("fault", ["allocation", "launch"])
def test_a_fault_of_the_device_changes_nothing(start_on_fake_gpu, device, random, fault):
    daemon = start_on_fake_gpu("--lease-grace-ms", 0)
    before = daemon.holdings()
    with daemon.connect() as client:
        index, model = filled(client, random, 3000, 8)
        with device.failing(fault), pytest.raises(remul.Error, match="failed on command"):
            index.upsert(range(2000, 9000), np.ones((7000, 8)), remove=[5])
        check(index, model, random)
        # Nor does the next change, though it has the failed one's number.
        index.remove(6)
        check(index, model.remove([6]), random)
        index.delete()
    eventually(daemon.holdings, equals=before)


def test_tenants_have_their_own_indexes_and_quotas(start_daemon, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(f'[ann]\ntoken = "{ANN}"\ndevice_memory = "1MiB"\n[bob]\ntoken = "{BOB}"\n')
    daemon = start_daemon("--tokens", tokens, "--max-tensors", 400, devices="cpu")
    with daemon.connect(token=ANN) as ann, daemon.connect(token=BOB) as bob:
        ann.create_index("docs", 248).upsert(range(900), np.ones((900, 248)))
        with pytest.raises(remul.ResourceExhausted, match="quota"):
            ann.index("docs").upsert(range(900, 1100), np.ones((200, 248)))
        assert bob.indexes() == []
        bob.create_index("docs", 248).upsert(range(2000), np.ones((2000, 248)))
        assert [len(each.index("docs")) for each in (ann, bob)] == [900, 2000]
        with pytest.raises(remul.ResourceExhausted, match="max-tensors"):
            list(map(bob.create_index, map(str, range(400)), [1] * 400))
        assert len(bob.indexes()) > 100  # More than a page.


def test_bad_requests(start_daemon):
    def repeated(dtype, *shape):
        data = "\\001" * {"I64": 8, "F32": 4}[dtype]
        layout = f"data_type: DATA_TYPE_{dtype} shape: {[*shape]} strides: {[0] * len(shape)}"
        return f"{{ layout {{ {layout} }} data: '{data}' }}"

    daemon, query, vast = start_daemon(), inline(np.ones((1, 2))), 1 << 55
    with daemon.connect() as client, Grpc(daemon) as wire, Local(daemon) as local:
        client.create_index("i", 2).upsert(0x0101010101010101, [1, 2])
        client.put(np.ones((1, 2), F32), "t")
        for method, fields, code, message in (
            ("SearchIndex", "k: 1", "INVALID_ARGUMENT", "queries.source is missing"),
            ("SearchIndex", f"k: -1 queries {query}", "INVALID_ARGUMENT", "k is -1"),
            ("SearchIndex", "k: 1 queries { stored { name: 't' } }", "INVALID_ARGUMENT", "stored"),
            ("SearchIndex", f"k: 1 queries {query} tags {query}", "INVALID_ARGUMENT", "i64"),
            (
                "SearchIndex",
                f"k: 1 queries {query} ids {{ store {{}} }}",
                "INVALID_ARGUMENT",
                "inline",
            ),
            (
                "SearchIndex",
                f"k: 1 queries {repeated('F32', vast, 2)}",
                "RESOURCE_EXHAUSTED",
                "limit",
            ),
            ("UpdateIndex", f"remove {repeated('I64', vast)}", "RESOURCE_EXHAUSTED", "queue"),
            ("UpdateIndex", f"vectors {query}", "INVALID_ARGUMENT", "ids.source is missing"),
            ("FetchRows", f"ids {repeated('I64', vast)}", "RESOURCE_EXHAUSTED", "queue"),
            (
                "FetchRows",
                f"ids {repeated('I64', 1 << 23)} tags {{}}",
                "RESOURCE_EXHAUSTED",
                "limit",
            ),
            ("ListIds", "count: -1", "INVALID_ARGUMENT", "count is -1"),
            ("ListIds", f"count: {2**63 - 1}", "RESOURCE_EXHAUSTED", "queue"),
        ):
            found, details = wire.failure(method, f"name: 'i' {fields}")
            assert (found, message in details) == (code, True), details
        for fields in "dim: 2 data_type: 1", "dim: 2 metric: 1", "dim: 2 metric: 9 data_type: 1":
            assert (
                wire.failure("CreateIndex", f"store {{ name: 'j' }} {fields}")[0]
                == "INVALID_ARGUMENT"
            )
        region = local.register(4096).register_region.region
        layout = "layout { data_type: DATA_TYPE_F32 shape: [1, 2] strides: [0, 0] }"
        scores = f"scores {{ region {{ region: '{region}' {layout} }} }}"
        reply = local.call(f"search_index {{ name: 'i' k: 2 queries {query} {scores} }}")
        assert "no element may lie in it twice" in reply.error.message


def test_the_folder_keeps_little_more_than_the_rows(start_daemon, tmp_path, random):
    daemon = start_daemon("--data-dir", tmp_path)
    with daemon.connect() as client:
        index, model = filled(client, random, 2000, 250)
        filled(client, random, 10, 4, name="in memory", durable=False)
        client.create_index("empty", 3, "l2", F16, ttl=3600)
        for _ in range(12):
            change = random.permutation(2000)[:1500], random.standard_normal((1500, 250))
            index.upsert(*change)
            model = model.upsert(*change)
            assert daemon.metric("remul_disk_bytes") < 2 * 2000 * 1024 + (4 << 20) + 40_000
        restart(daemon)
        assert [(each.name, each.shape) for each in client.indexes()] == [
            ("empty", (0, 3)),
            ("index", (2000, 250)),
        ]
        check(index, model, random)
        index.delete()
        assert list((tmp_path / "files").iterdir()) == []


def test_a_change_that_the_disk_refuses_leaves_no_trace(start_daemon, tmp_path, random):
    disk = FaultyDisk(tmp_path)
    daemon = start_daemon("--data-dir", disk.folder, environment=disk.environment)
    with daemon.connect() as client:
        index, model = filled(client, random, 500, 100)
        disk.spoil(errno.ENOSPC)
        for count in 1, 2000:
            with pytest.raises(remul.Error, match="could not be written to the data folder"):
                index.upsert(range(count), np.ones((count, 100)), remove=[300, 499])
            check(index, model, random)
        disk.mend()
        index.remove(7)
        for _ in range(2):
            check(index, model.remove([7]), random)
            restart(daemon)


def test_a_damaged_index_is_not_served_and_one_too_large_stops_the_start(
    start_daemon, tmp_path, random
):
    daemon = start_daemon("--data-dir", tmp_path)
    with daemon.connect() as client:
        filled(client, random, 1000, 100, name="damaged")
        index, model = filled(client, random, 5000, 200, name="whole")
        daemon.kill()
        assert 'cannot load "whole"' in refusal("--data-dir", tmp_path, "--device-memory", "3MiB")
        path = min((tmp_path / "files").iterdir())
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        daemon.start()
        assert [each.name for each in client.indexes()] == ["whole"]
        assert path.name in daemon.log()
        check(index, model, random)
