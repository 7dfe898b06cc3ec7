"""Callers whose rows go through a program, or a chain, together."""

import collections
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from programs import FLOATS, RandomProgram, expect
from reference import F32, I32, assert_same, normal, whole
from remuld import PATIENCE

import remul


def together(daemon, client, calls):
    """Makes the calls at once, again and again until all that succeed have been merged.

    Yields each round's results, with the error in place of a failed call's.
    """

    def run(call):
        try:
            return call(), client.last_report.merged
        except remul.Error as error:
            return error, None

    unmerged, deadline = set(range(len(calls))), time.monotonic() + PATIENCE
    order = collections.deque(range(len(calls)))
    with ThreadPoolExecutor(len(calls)) as pool:
        while unmerged:
            assert time.monotonic() < deadline, f"calls {unmerged} were never merged"
            order.rotate()  # The first may well run alone.
            with daemon.frozen():
                futures = {index: pool.submit(run, calls[index]) for index in order}
                time.sleep(0.01)
            outcomes = [futures[index].result() for index in range(len(calls))]
            unmerged -= {index for index, (_, merged) in enumerate(outcomes) if merged != 1}
            yield [result for result, _ in outcomes]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("seed", range(100, 103))
def test_random_programs(daemon, client, lane, dtype, seed):
    made = RandomProgram([seed, lane == "local", FLOATS.index(dtype)], dtype)
    model = client.put_program(made.program, "random")
    arguments = [(made.call(lengths), lengths) for lengths in (made.lengths() for _ in range(5))]
    checks = [expect(made.program, *each) for each in arguments]
    calls = [partial(model, inputs, lengths=lengths) for inputs, lengths in arguments]
    for results in together(daemon, client, calls):
        for check, result in zip(checks, results, strict=True):
            check(result)


def encoder(dtype):
    p = remul.Program()
    h = p.input("x", dtype, 64) + p.take(normal((10, 64), dtype), p.input("ids", I32))
    h += p.take(normal((40, 64), dtype), p.positions())
    for causal in False, True:
        q, k, v = (h @ (normal((64, 64)) / 8) for _ in range(3))
        h = p.layer_norm(h + p.attention(q, k, v, heads=2, causal=causal))
    p.output("rows", p.softmax(h))
    p.output("mean", p.normalize(p.pool(h, "mean")))
    return p


def rows(count):
    return {"x": normal((count, 64)), "ids": np.arange(count) % 10}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_infinity_reach_no_other_sequence(daemon, client, dtype):
    p, lengths = encoder(dtype), [3, 7, 5]
    model, good = client.put_program(p, "m"), rows(15)
    check, calls = expect(p, good, lengths), []
    for poison in np.nan, np.inf, -np.inf:
        x = good["x"].copy()
        x[3:10] = poison
        calls += [partial(model, each, lengths=lengths) for each in (good, good | {"x": x})]
    for results in together(daemon, client, calls):
        for clean, poisoned in zip(results[::2], results[1::2], strict=True):
            check(clean)
            assert np.isnan(poisoned["rows"][3:10]).all()
            assert np.isnan(poisoned["mean"][1]).all()
            poisoned["rows"][3:10], poisoned["mean"][1] = clean["rows"][3:10], clean["mean"][1]
            check(poisoned)
    check(model(good, lengths=lengths))  # Nor through memory that is used again.


def test_bad_ids_and_lengths_fail_no_neighbour(daemon, client):
    p, good = encoder(F32), rows(6)
    model, check = client.put_program(p, "m"), expect(p, good, [2, 4])
    bad = [
        *((good | {"ids": [0, 0, 0, 0, 0, n]}, [2, 4]) for n in (10, -1, 2**32, -(2**63))),
        *((good, lengths) for lengths in ([2, 3], [2, 5], [0, 6], [7, -1], [2**31 - 1] * 2 + [8])),
        (rows(41), [41]),
        (rows(41), None),
    ]
    neighbour = partial(model, good, lengths=[2, 4])
    calls = [
        c for inputs, lengths in bad for c in (neighbour, partial(model, inputs, lengths=lengths))
    ]
    for results in together(daemon, client, calls):
        for result, error in zip(results[::2], results[1::2], strict=True):
            check(result)
            assert isinstance(error, remul.InvalidArgument)


def test_no_call_mixes_generations(client):
    def version(number):
        """Takes zeros to number * (250 * 250 + 250 + 1), by way of three constants."""
        p = remul.Program()
        h = p.input("x", F32, 8)
        for _ in range(3):
            h = p.matmul(h, 250 * np.eye(8), bias=np.full(8, number))
        p.output("y", h[:, : 4 + number % 2])  # The signature changes too.
        return p

    model, done = client.put_program(version(0), "m"), threading.Event()
    numbers = {model.generation: 0}

    def call():
        seen = []
        while not done.is_set():
            y = model(x=np.zeros((3, 8)))["y"]
            seen.append((client.last_report.generations[0].generation, y))
        return seen

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(call) for _ in range(4)]
        try:
            for number in range(1, 60):
                numbers[client.put_program(version(number), "m").generation] = number
                assert model(x=np.zeros((1, 8)))["y"][0, 0] == number * 62751
        finally:
            done.set()
    seen = [each for future in futures for each in future.result()]
    assert len({generation for generation, _ in seen}) > 1
    for generation, y in seen:
        number = numbers[generation]
        assert_same(y, np.full((3, 4 + number % 2), number * 62751, F32))


def test_chains_over_stored_matrices(daemon, client):
    weights, bias = [whole((24, 24)) for _ in range(3)], whole(24)
    stored = [client.put(weights[0], "w"), client.put(weights[1].T).T, client.put(weights[2])]
    stored_bias, batches = client.put(bias), [whole((count, 24)) for count in (1, 1, 2, 5, 17)]

    def run(x):
        chain = client.chain()
        for w in stored:
            x = chain.matmul(x, w, bias=stored_bias, activation="relu")
        return chain.run(x)[0]

    for results in together(daemon, client, [partial(run, x) for x in batches]):
        for result, x in zip(results, batches, strict=True):
            for w in weights:
                x = np.maximum(x @ w + bias, 0)
            assert_same(result, x)
