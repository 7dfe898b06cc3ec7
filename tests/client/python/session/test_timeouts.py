"""A timeout means the same in every function that takes one."""

import asyncio
import datetime
import math
import sys

import numpy as np
import pytest
from remuld import PATIENCE

import remul
from remul._base import backoff, deadline
from remul.cli import main

A = np.eye(2)


def calls(client, w):
    """Each takes a timeout."""
    aio = remul.aio.Client(client)

    def chain(timeout):
        steps = client.chain()
        return steps.run(steps.copy(A), timeout=timeout)

    return [
        lambda t: client.matmul(A, w, timeout=t),
        lambda t: client.put(np.ones(600_000), timeout=t),
        lambda t: client.submit(A, w, timeout=t).result(PATIENCE),
        lambda t: client.matmul_many([(A, A)], timeout=t),
        lambda t: client.matmul_backward(A, A, A, timeout=t),
        lambda t: client.top_k(A, 1, timeout=t),
        lambda t: client.append("w", A[:0], timeout=t),
        lambda t: client.get("w", timeout=t),
        lambda t: client.list(timeout=t),
        lambda t: client.info(timeout=t),
        lambda t: client.daemons(timeout=t),
        lambda t: w.numpy(timeout=t),
        lambda t: w.snapshot(timeout=t),
        lambda t: asyncio.run(aio.get("w", timeout=t)),
        chain,
    ]


@pytest.mark.parametrize(
    "timeout", [None, 2.1e6, 1e10, 1e18, 10**400, sys.maxsize, math.inf, np.float16(100)], ids=type
)
def test_a_long_timeout_is_no_limit(daemon, client, lane, timeout):
    for call in calls(client, client.put(A, "w")):
        call(timeout)
    assert client.submit([2.0], [3.0]).result(timeout) == 6
    assert remul.matmul([2.0], [3.0], address=daemon.address, timeout=timeout) == 6
    for address in (
        daemon.address,
        [daemon.address, daemon.address.replace("127.0.0.1", "localhost")],
    ):
        with remul.connect(address, transport=lane, timeout=timeout) as other:
            other.delete(other.put(A), timeout=timeout)


def test_the_command_takes_a_long_timeout(daemon):
    for timeout in "inf", "1e18":
        assert main(["info", "--address", daemon.address, "--timeout", timeout]) == 0


def test_a_long_timeout_waits_longer_for_a_full_server(monkeypatch):
    monkeypatch.setattr(backoff.time, "sleep", lambda _: None)
    assert not backoff.Backoff(None).wait(100)
    assert backoff.Backoff(deadline.after(math.inf)).wait(100)


def test_a_bad_timeout_is_named(client):
    for call in calls(client, client.put(A, "w")):
        for timeout in "5", datetime.timedelta(seconds=5):
            with pytest.raises(TypeError, match=r"timeout is .*seconds"):
                call(timeout)
        with pytest.raises(remul.InvalidArgument, match="timeout is nan"):
            call(math.nan)


def test_a_timeout_ends_every_call_to_a_frozen_daemon(start_daemon, lane):
    daemon = start_daemon()
    with daemon.connect(lane) as client:
        w = client.put(A, "w")
        with daemon.frozen():
            for call in calls(client, w):
                with pytest.raises(remul.DeadlineExceeded):
                    call(0.02)
            with pytest.raises(remul.DeadlineExceeded):
                remul.matmul(A, A, address=daemon.address, timeout=0.02)


def test_a_timeout_covers_the_wait_behind_other_futures(start_daemon, lane):
    daemon = start_daemon()

    async def gather(aio):
        ahead = [asyncio.create_task(aio.info()) for _ in range(70)]
        await asyncio.sleep(0)
        with pytest.raises(remul.DeadlineExceeded):
            await aio.info(timeout=0.1)
        assert not any(each.done() for each in ahead)

    with daemon.connect(lane) as client:
        with daemon.frozen():
            ahead = [client.submit(A, A, progress=int.__add__) for _ in range(70)]
            last = client.submit(A, A, progress=int.__add__, timeout=0.1)
            assert isinstance(last.exception(PATIENCE), remul.DeadlineExceeded)
            assert not any(each.done() for each in ahead)
            asyncio.run(gather(remul.aio.Client(client)))
        assert all(np.array_equal(each.result(PATIENCE), A) for each in ahead)
