"""What a client keeps for repeated calls is bounded, and is freed."""

import gc
import sys
import tracemalloc

import numpy as np

from remul._request import cache, products

A = np.ones((2, 2), np.float32)


def test_prepared_calls_are_bounded_and_freed(daemon, lane, monkeypatch):
    monkeypatch.setattr(cache, "_GENERATION_BYTES", 1 << 20)

    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with daemon.connect(lane) as client:
        client.matmul(A, A)
        tracemalloc.start()
        try:
            for count in range(50, 90):
                client.matmul_many([(A.copy(), A.copy()) for _ in range(count)])
            assert held() < 2 << 20
            client.close()
            assert held() < 100 << 10
        finally:
            tracemalloc.stop()


def test_a_repeated_call_outlasts_many_single_ones(monkeypatch):
    monkeypatch.setattr(cache, "_GENERATION_BYTES", 100 << 10)
    calls = cache.CallCache()

    def prepare(alpha):
        return calls.prepare([(products.matmul, {"a": A, "b": A, "alpha": alpha})], None, None)[0]

    hot, cold = prepare(-1), prepare(-2)
    for alpha in range(100):
        prepare(alpha)
        assert prepare(-1) is hot
    assert prepare(-2) is not cold


def test_a_shared_array_costs_the_same_however_many_there_are(daemon):
    def waits(frame):
        """How often it polls for a reply depends on the machine's load."""
        return frame is not None and (frame.f_code.co_name == "wait" or waits(frame.f_back))

    def steps():
        seen = []
        sys.setprofile(lambda frame, event, _: seen.append(event == "call" and not waits(frame)))
        arrays.append(client.empty(1))
        sys.setprofile(None)
        return sum(seen)

    arrays = []
    with daemon.connect("local") as client:
        counts = [steps() for _ in range(300)]
    assert 0 < min(counts[-20:]) <= min(counts[:20])
