"""Tenants beside each other.

A hog is a function that takes a client, checks one result, and returns the call to repeat.
"""

import contextlib
import functools
import itertools
import time

import numpy as np

from . import tenants
from .figures import Figure
from .operands import TOP, WrongResult, check_matches, check_product, fill_random, random_array
from .small import where_time_went
from .tenants import TOKENS, repeating


def large_products(client, n):
    a, b, d = (client.empty((n, n), np.float32) for _ in range(3))
    fill_random(a, seed=1)
    fill_random(b, seed=2)
    check_product(a, b, client.matmul(a, b, out=d))
    return lambda: client.matmul(a, b, out=d)


def narrow_search(client):
    """Its time goes into selecting, and next to none into multiplying."""
    queries, points = random_array((1000, 3), "f32", 1), random_array((3, 200_000), "f32", 2)
    call = functools.partial(client.matmul, client.put(queries), client.put(points), top_k=TOP)
    scores = np.einsum("ik,kn->in", queries[:8].astype(np.float64), points)
    order = np.argsort(-scores)[:, : 5 * TOP]
    check_matches([part[:8] for part in call()], (np.take_along_axis(scores, order, 1), order), 3)
    return call


def ascending_scores(client):
    """Each score displaces one of the best so far."""
    rows, length, k = 32, 2_000_000, 1000
    scores = client.put(np.tile(np.arange(length, dtype=np.float32), (rows, 1)))
    if not (client.top_k(scores, k)[1] == length - 1 - np.arange(k)).all():
        raise WrongResult("the top of ascending scores is not their end")
    return lambda: client.top_k(scores, k)


def tiny_matrices(client):
    a, b = (random_array((4_000_000, 3, 3), "f32", seed) for seed in (1, 2))
    call = functools.partial(client.matmul, client.put(a), client.put(b), keep=True)
    if not np.allclose(call()[::997].numpy(), a[::997] @ b[::997], rtol=0, atol=1e-5):
        raise WrongResult("a product of tiny matrices is off")
    return call


def appends_and_drops(client):
    rows, numbers = random_array((256, 1024), "f32", seed=1), itertools.count()

    def call():
        name = f"growing/{next(numbers)}"
        client.put(rows, name)
        grown = client.append(name, rows)
        if not np.array_equal(grown[-1].numpy(), rows[-1]):
            raise WrongResult("an appended row is off")
        grown.delete()

    return call


def small_calls(server, work):
    """Calls arrive on a schedule. A caller that waited would count a long stall only once."""
    dtype, shape, rate = work
    flags = "--dtype", dtype, "--shape", shape, "--rate", rate, "--duration", 1000 / rate
    [only] = tenants.load(server, *flags, "--samples", 8)
    if only["missed"]:
        raise RuntimeError(f"{only['missed']} small calls found too many others waiting")
    median = f"p50 {only['latency_us']['p50']:.0f} us; "
    return Figure(only["latency_us"]["p99"] / 1e3, median + where_time_went(only))


def alone(devices, work):
    return small_calls(tenants.start(devices=devices), work)


def beside(devices, work, hog, *arguments):
    server = tenants.start(devices=devices)
    with server.connect(token=TOKENS["other"]) as client:
        with repeating(hog(client, *arguments), threads=2) as ends:
            figure = small_calls(server, work)
        return Figure(figure.value, f"{len(ends)} calls of the hog; {figure.note}")


def shares(*sizes, seconds=2):
    """Each tenant's part of the device in percent: its rate, over its rate when it is alone."""

    def rates(names, seconds):
        with contextlib.ExitStack() as stack:
            ends = {name: stack.enter_context(repeating(calls[name], 4)) for name in names}
            time.sleep(seconds / 4)
            start = time.monotonic()
            time.sleep(seconds)
            counted = {name: [end for end in ends[name] if end > start] for name in names}
        return {name: (len(at) - 1) / (max(at) - min(at)) for name, at in counted.items()}

    server = tenants.start()
    with contextlib.ExitStack() as stack:
        calls, lone = {}, {}
        for name, n in zip(("light", "heavy"), sizes, strict=True):
            client = stack.enter_context(server.connect(token=TOKENS[name]))
            a, b = (random_array((n, n), "f32", seed) for seed in (1, 2))
            calls[name] = functools.partial(client.matmul, client.put(a), client.put(b), keep=True)
            check_product(a, b, calls[name]().numpy())
            lone |= rates([name], seconds / 3)
        together = rates(calls, seconds)
    return {name: Figure(100 * together[name] / lone[name]) for name in calls}
