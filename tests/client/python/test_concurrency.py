"""Threads, futures and asyncio on one client."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import F32, assert_same, shared, whole
from remuld import PATIENCE

import remul


def test_200_threads(client):
    array, rows = whole((32, 32)), whole((200, 10, 32))
    w = client.put(array)

    def work(mine):
        return [row @ w if i % 3 else client.submit(row, w).result() for i, row in enumerate(mine)]

    with ThreadPoolExecutor(200) as pool:
        assert_same(np.array(list(pool.map(work, rows, timeout=PATIENCE))), rows @ array)
    assert client.last_report is None


def test_threads_with_large_arrays(client):
    a, b = whole((12, 30_000, 40)), whole((40, 40))
    with ThreadPoolExecutor(12) as pool:
        assert_same(np.array(list(pool.map(lambda each: client.matmul(each, b), a))), a @ b)


def test_more_futures_than_the_window(start_daemon, lane):
    daemon = start_daemon()
    array, rows = whole((16, 16)), whole((3000, 16))
    with daemon.connect(lane) as client:
        w = client.put(array)
        with daemon.frozen():
            futures = [client.submit(row, w) for row in rows]
            assert not any(future.done() for future in futures)
        assert_same(np.array([future.result(PATIENCE) for future in futures]), rows @ array)


def test_futures_take_every_option(client):
    a, b, c = whole((1500, 1000)), whole((1000, 8)), shared(client, whole((2, 8)))
    expected = a[:2] @ b + 2 * c
    large, kept = client.submit(a, b, alpha=2), client.submit(a[:1], b, keep=True)
    assert client.submit(a[:2], b, beta=2, c=c, out=c, timeout=PATIENCE).result() is c
    assert_same(c, expected)
    assert_same(large.result(), 2 * a @ b)
    assert_same(kept.result().numpy(), a[:1] @ b)


def test_a_future_carries_its_error(client):
    a = whole((2, 3))
    gone = client.put(a)
    gone.delete()
    assert isinstance(client.submit(a, a).exception(), remul.InvalidArgument)
    assert isinstance(client.submit(a.T, gone).exception(), remul.NotFound)


def test_a_callback_may_use_the_client(start_daemon, lane):
    daemon = start_daemon()
    a, results = whole((4, 4)), queue.SimpleQueue()
    with daemon.connect(lane) as client:
        with daemon.frozen():
            future = client.submit(a, a)
            future.add_done_callback(lambda done: results.put(client.matmul(done.result(), a)))
        assert_same(results.get(timeout=PATIENCE), a @ a @ a)


def test_a_future_keeps_its_client_and_operands_alive(daemon, lane):
    a = whole((4, 4))
    client = daemon.connect(lane)
    future = client.submit(a, client.put(a))
    del client
    assert_same(future.result(PATIENCE), a @ a)


def test_closing_fails_unfinished_calls(start_daemon, lane):
    daemon = start_daemon()
    client = daemon.connect(lane)
    with daemon.frozen():
        futures = [client.submit([1.0], [1.0]) for _ in range(100)]
        client.close()
        for future in futures:
            assert isinstance(
                future.exception(PATIENCE), remul.Cancelled | remul.FailedPrecondition
            )


def test_aio(daemon, lane):
    array, rows = whole((8, 8)), whole((300, 8))

    async def main():
        async with remul.aio.connect(daemon.address, transport=lane) as client:
            assert client.transport == lane
            w = await client.put(array[:4], "aio")
            early = await client.snapshot(w)
            await client.append("aio", array[4:])
            results = await asyncio.gather(*(client.matmul(row, w.T) for row in rows))
            assert_same(np.array(results), rows @ array.T)
            out = await client.empty((300, 8), F32)
            await client.matmul_many([(rows, await client.get("aio"), {"out": out})])
            assert_same(out, rows @ array)
            assert_same(await client.numpy(early), array[:4])
            await client.delete(w)
            assert await client.list("aio") == []
            with pytest.raises(remul.NotFound):
                await client.matmul(rows, w)
        with pytest.raises(remul.FailedPrecondition, match="closed"):
            await client.info()

    asyncio.run(main())


def test_aio_leaves_the_loop_free(start_daemon, lane):
    daemon = start_daemon()
    a = whole((1500, 1000))

    async def main():
        client = await remul.aio.connect(daemon.address, transport=lane)
        with daemon.frozen():
            calls = [client.matmul(a, a[0]), client.matmul(a[0], a[0]), client.put(a)]
            tasks = [asyncio.create_task(call) for call in calls]
            done, _ = await asyncio.wait(tasks, timeout=0.05)
            assert not done
        large, small, _ = await asyncio.gather(*tasks)
        assert_same(large, a @ a[0])
        assert small == large[0]
        await client.close()

    asyncio.run(main())
