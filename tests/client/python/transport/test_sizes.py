"""Tensors and requests of any size, with no option set."""

import tracemalloc

import numpy as np
import pytest
from reference import F32, F64, assert_same, assert_top, whole
from remuld import eventually, used_bytes

import remul

MB = 1_000_000


@pytest.mark.parametrize("megabytes", [5, 70])
def test_large_operands_and_results(client, megabytes):
    a, b = whole((megabytes * MB // 4 // 50, 50)), whole((50, 50))
    assert_same(client.matmul(a, b), a @ b)
    stored = client.put(a, "a")
    assert_same(stored.numpy(), a)
    assert_same(stored[7:].numpy(), a[7:])
    assert_same(stored.T.numpy(), a.T)


@pytest.mark.large
def test_an_operand_and_a_result_of_2500_megabytes(start_daemon, lane):
    rows, columns = 25_000, 25_000
    u, v = np.arange(rows, dtype=F32) % 251, np.arange(columns, dtype=F32) % 7 - 3
    with start_daemon("--device-memory", "4GiB").connect(lane) as client:
        outer = client.matmul(u[:, None], v[None])
        assert outer.nbytes == 2500 * MB
        for start in range(0, rows, 100):
            assert np.array_equal(outer[start : start + 100], u[start : start + 100, None] * v)
        x = whole(columns)
        assert_same(client.matmul(outer, x), u * (v @ x))


def test_large_arrays_in_awkward_layouts(client):
    b = whole((301, 301))
    for a in [
        whole((301, 5003)).T,
        whole((3, 2001, 602))[::-1, :, ::2],
        whole((5003, 301), ">f4"),
        whole((7, 1001, 301)).transpose(1, 0, 2),
    ]:
        assert_same(client.put(a).numpy(), a.astype(F32))
        wide = np.zeros((*a.shape[:-1], 603), ">f4")
        client.matmul(a, b, out=wide[..., 1::2])
        assert np.array_equal(wide[..., 1::2], a @ b)
        assert not wide[..., ::2].any()


def test_streaming_makes_no_copy_of_the_whole(daemon):
    a = whole((40_000, 1024), ">f4")[::-1]
    b, out = np.eye(1024, dtype=F32)[:, ::-1], np.empty((1024, 40_000), F32).T
    with daemon.connect("grpc") as client:
        tracemalloc.start()
        try:
            client.matmul(a, b, out=out)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < a.nbytes / 4
    assert np.array_equal(out, a[:, ::-1])


def test_sizes_around_a_small_message_limit(start_daemon):
    with start_daemon("--max-message", "2MiB").connect("grpc") as client:
        for size in [*range((1 << 18) - 400, (1 << 18) + 40, 40), 1 << 19]:
            a = whole((size, 1), F64)
            assert_same(client.matmul(a, [[2.0]]), 2 * a)
        products = [(whole((200, 200)), whole((200, 200))) for _ in range(20)]
        for result, (a, b) in zip(client.matmul_many(products), products, strict=True):
            assert_same(result, a @ b)


def check_a_request_larger_than_a_packet(client):
    count = min(client.info().limits.max_ops, 1000)
    products = [(whole((2, 3)), whole((3, 2)), {"keep": i % 2 == 0}) for i in range(count)]
    for result, (a, b, _) in zip(client.matmul_many(products), products, strict=True):
        assert_same(np.asarray(result), a @ b)


def test_a_request_larger_than_a_packet(client):
    check_a_request_larger_than_a_packet(client)


def test_a_request_larger_than_a_packet_with_only_a_socket(daemon):
    with remul.connect(transport="local", socket=daemon.socket) as client:
        check_a_request_larger_than_a_packet(client)


def test_parts_of_a_request_keep_dependent_ops_together(daemon):
    with remul.connect(transport="local", socket=daemon.socket) as client:
        b, queries = whole((3, 9)), whole((330, 2, 3))
        w = client.put(b, "parts")
        found = client.matmul_many([(a, w, {"top_k": 2, "save": True}) for a in queries])
        for (*best, saved, _), a in zip(found, queries, strict=True):
            assert_top(best, a @ b, 2)
            assert_same(saved.numpy(), a)
        assert [each.name for each in client.last_report.generations] == ["parts"]
        w.delete()


def test_a_chain_larger_than_a_packet(daemon):
    def count(client):
        chain, one = client.chain(), np.ones((1, 1))
        total = one
        for _ in range(600):
            total = chain.matmul(total, one, c=one)
        return chain.run(total)[0]

    with daemon.connect("local") as client:
        assert count(client) == 601
    with (
        remul.connect(transport="local", socket=daemon.socket) as client,
        pytest.raises(remul.ResourceExhausted, match=r"600 ops.*address"),
    ):
        count(client)


@pytest.mark.parametrize("rows", [0, 10, 30_000])
def test_progress_rises_to_the_bytes_moved(client, rows):
    a, b = whole((rows, 200)), whole((200, 100))
    stored = client.put(a)
    for call, total in [
        (lambda note: client.put(a, progress=note), a.nbytes),
        (lambda note: stored.numpy(progress=note), a.nbytes),
        (lambda note: client.matmul(a, b, progress=note), a.nbytes * 3 // 2 + b.nbytes),
        (lambda note: client.submit(stored, b, progress=note).result(), a.nbytes // 2 + b.nbytes),
    ]:
        seen = []
        call(lambda *pair, seen=seen: seen.append(pair))
        assert seen == sorted(seen)
        assert (seen[0], seen[-1]) == ((0, total), (total, total))


def test_an_upload_that_stops_halfway_changes_nothing(start_daemon, lane):
    def give_up(done, total):
        if done > total / 4:
            raise InterruptedError

    with start_daemon().connect(lane) as client:
        old, new = whole((3, 3)), whole((8000, 2000))
        w = client.put(old, "w")
        before = used_bytes(client)
        with pytest.raises(InterruptedError):
            client.put(new, "w", progress=give_up)
        assert_same(w.numpy(), old)
        eventually(lambda: used_bytes(client) < before + new.nbytes / 2)


def test_a_download_that_stops_halfway_leaves_out_alone(daemon):
    def give_up(done, total):
        if done > total / 2:
            raise InterruptedError

    out = np.full((2000, 2000), 99, F32)
    with daemon.connect("grpc") as client, pytest.raises(InterruptedError):
        client.matmul(whole((2000, 1)), whole((1, 2000)), out=out, progress=give_up)
    assert np.all(out == 99)


def test_absurd_work_is_refused(client):
    with pytest.raises(remul.ResourceExhausted):
        client.matmul(np.ones((200_000, 1), F32), np.ones((1, 200_000), F32))
    endless = np.broadcast_to(np.float32(1), (1000, 10**12))
    with pytest.raises(remul.ResourceExhausted):
        client.matmul(endless, endless.T)
    assert client.matmul([2.0], [3.0]) == 6


def test_what_the_server_will_not_pin_is_streamed(start_daemon):
    daemon = start_daemon("--pinned-memory", "256MiB")
    a, b = np.broadcast_to(whole((80_000, 1)), (80_000, 1000)).copy(), whole(1000)
    with daemon.connect("local") as client:
        assert_same(client.matmul(a, b, keep=True).numpy(), a @ b)
        with pytest.raises(remul.ResourceExhausted, match="pinned"):
            client.empty(a.shape, F32)
    with (
        remul.connect(transport="local", socket=daemon.socket) as client,
        pytest.raises(remul.ResourceExhausted, match="pinned"),
    ):
        client.matmul(a, b)


def test_cached_memory_gives_way_to_a_shared_array(start_daemon):
    daemon = start_daemon("--pinned-memory", "512MiB")
    with remul.connect(transport="local", socket=daemon.socket) as client:
        before = client.info().pinned_bytes
        client.matmul(np.ones((50_000, 1000), F32), np.ones(1000, F32))
        assert client.info().pinned_bytes >= before + 200 * MB
        assert client.empty(90 * MB, F32).nbytes == 360 * MB
