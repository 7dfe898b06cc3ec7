"""A call that a full server refuses is tried again, where the server says that this can help."""

import asyncio
import contextlib
import itertools
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import assert_same, shared, whole
from refuser import Refuser
from remuld import PATIENCE

import remul
from remul._base import backoff


@pytest.fixture
def refuser(daemon, tmp_path):
    with contextlib.closing(Refuser(daemon, tmp_path)) as running:
        yield running


@pytest.fixture
def client(refuser, lane):
    with remul.connect(refuser.address, transport=lane, socket=refuser.socket) as connected:
        yield connected


def ways(client):
    """The three ways to multiply."""
    return (
        client.matmul,
        lambda *operands, **options: client.submit(*operands, **options).result(PATIENCE),
        lambda *operands, **options: asyncio.run(
            remul.aio.Client(client).matmul(*operands, **options)
        ),
    )


def test_a_refused_product_runs_once(client, refuser):
    a = whole((4, 4))
    for multiply in ways(client):
        c, expected = shared(client, a), a @ a + 2 * a
        refuser.to_refuse["Execute"] += 3
        assert_same(multiply(a, a, beta=2, c=c, out=c), expected)
    assert refuser.refused["Execute"] == 9


UPLOADS = "OpenLease BeginUpload WriteUpload FinishUpload Execute ReadTensor"


@pytest.mark.parametrize(
    ("lane", "steps"),
    [("local", "RegisterRegion Execute"), ("grpc", "ExecuteStream"), ("grpc", UPLOADS)],
)
def test_each_step_of_a_large_call_is_retried(client, refuser, steps):
    if steps == UPLOADS:  # As with a daemon that has no ExecuteStream.
        client._cluster.endpoints.sole.current.peer.features = ()
    refuser.to_refuse.update(steps.split() * 3)
    a, b, seen = whole((300_000, 4)), whole((4, 4)), []
    assert_same(client.matmul(a, b, progress=lambda *both: seen.append(both)), a @ b)
    assert +refuser.refused == refuser.to_refuse
    assert seen == sorted(seen)
    assert seen[-1] == (2 * a.nbytes + b.nbytes,) * 2


@pytest.mark.parametrize("retry_ms", [0, 60_000], ids=["no delay", "no room"])
def test_a_refusal_is_raised_where_waiting_cannot_help(client, refuser, retry_ms):
    refuser.retry_ms, refuser.to_refuse["Execute"] = retry_ms, 1000
    for multiply in ways(client):
        with pytest.raises(remul.ResourceExhausted, match="full") as caught:
            multiply([1.0], [1.0], timeout=30)
        assert caught.value.retry_after == (retry_ms / 1000 or None)
    assert refuser.refused["Execute"] == 3


@pytest.mark.parametrize(("deadline", "limit"), [(None, 60), (5.0, 5), (100.0, 100)])
def test_pauses_double_with_jitter_and_end_in_time(monkeypatch, deadline, limit):
    pauses = []
    clock = types.SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(backoff, "time", clock)

    def refuse():
        raise remul.errors.from_status(remul.ResourceExhausted.code, "full", 10)

    with pytest.raises(remul.ResourceExhausted):
        backoff.call_with_retries(deadline, refuse)
    assert limit - 1.55 < sum(pauses) < limit
    for pause, doublings in zip(pauses, itertools.count()):
        assert 1 <= pause / min(0.01 * 2**doublings, 1) <= 1.5
    assert len(set(pauses)) == len(pauses)


def test_a_flood_gets_through_a_short_queue(start_daemon, lane, monkeypatch):
    refusals, wait = [], backoff.Backoff.wait
    monkeypatch.setattr(backoff.Backoff, "wait", lambda *both: refusals.append(1) or wait(*both))
    daemon = start_daemon("--queue-depth", "2")
    a, b = whole((32, 64, 512)), whole((512, 512))
    with daemon.connect(lane) as client, ThreadPoolExecutor(16) as pool:
        w = client.put(b)
        with daemon.frozen():
            futures = [client.submit(each, w) for each in a[:16]]
            futures += [pool.submit(client.matmul, each, w) for each in a[16:]]
        assert_same(np.array([future.result(PATIENCE) for future in futures]), a @ b)
    assert refusals
