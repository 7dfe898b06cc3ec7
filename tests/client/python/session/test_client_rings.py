"""The client on the local lane's rings."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forced_rings import force_rings
from reference import assert_same, shared, whole
from remuld import PATIENCE

import remul
from remul._transport.local import rings

pytestmark = pytest.mark.skipif(not rings.supported(), reason="the rings need x86-64")


@pytest.fixture(autouse=True)
def _forced(monkeypatch):
    force_rings(monkeypatch.setattr)


def rings_of(client):
    return client._endpoints.sole.current.peer.rings


def test_threads_and_futures_go_round_the_rings_many_times(daemon):
    b, rows = whole((8, 8)), whole((12, 200, 8))
    with daemon.connect("local") as client, ThreadPoolExecutor(12) as pool:
        w = client.put(b)

        def work(mine):
            return [x @ w if i % 3 else client.submit(x, w).result() for i, x in enumerate(mine)]

        assert_same(np.array(list(pool.map(work, rows, timeout=PATIENCE))), rows @ b)
        assert min(rings_of(client)._put, rings_of(client).taken) > 1200
        # Neither this request nor its response fits a slot.
        assert_same(np.array(client.matmul_many([(x, w) for x in rows[0]])), rows[0] @ b)


def test_more_calls_than_slots(start_daemon):
    daemon, b, rows = start_daemon(), whole((8, 8)), whole((1000, 8))
    with daemon.connect("local") as client:
        w = client.put(b)
        for _ in range(2):  # The first round makes the memory that the second needs at once.
            with daemon.frozen():
                futures = [client.submit(x, w) for x in rows]
            assert_same(np.array([future.result(PATIENCE) for future in futures]), rows @ b)


def test_a_call_wakes_the_server_while_another_is_about_to():
    ring, nudges = rings.Rings(), []

    def held_up(nudge):
        ring.put(b"from a signal handler", [], nudges.append)

    ring.put(b"first", [], held_up)
    ring.put(b"to a server that is awake", [], nudges.append)
    assert nudges == [rings.NUDGE]


def test_a_request_that_a_dead_server_never_took_is_sent_again(start_daemon):
    daemon, a = start_daemon(), whole((4, 4))
    with daemon.connect("local") as client:
        for multiply in client.matmul, lambda *x, **y: client.submit(*x, **y).result(PATIENCE):
            for awake in 0, 1:
                c = shared(client, a)
                multiply(a, a, alpha=0, c=c, out=c)
                daemon.kill()
                rings_of(client)._words[0] = awake
                daemon.start()
                assert_same(multiply(a, a, beta=2, c=c, out=c), a @ a + 2 * a)


def test_a_request_that_it_took_is_not(start_daemon):
    daemon = start_daemon()
    with daemon.connect("local") as client:
        client.matmul([2.0], [3.0])
        daemon.freeze()
        future, ring = client.submit([2.0], [3.0]), rings_of(client)
        ring._words[ring._put * 128] = 0
        daemon.kill()
        error = future.exception(PATIENCE)
        assert isinstance(error, remul.Unavailable)
        assert "was lost" in str(error)
