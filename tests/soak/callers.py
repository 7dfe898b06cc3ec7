"""The processes that keep a daemon busy in a soak. Each checks all of its results."""

import concurrent.futures
import contextlib
import ctypes
import functools
import os
import signal
import sys
import time
import traceback
import types

import numpy as np
from reference import BF16, C64, F16, F32, F64, I8
from relay import Relay

import remul

K, N = 256, 384
# What a caller adds up, in memory that outlives it.
COUNTS = ("products", "swaps", "appends", "forks", "forks from C", "late", "interrupted", "cut")
# The name "log" grows to about this many rows, and then starts again.
LOG_ROWS = 8000
# Only bounds how long a broken caller hangs.
PATIENCE = 100


def whole(random, shape, dtype):
    return random.integers(-2, 3, shape, np.int8).astype(dtype)


def version(number):
    """What the name "w" holds. No two of 1000 versions in a row have an element in common."""
    return whole(np.random.default_rng(0), (K, N), F32) + np.float32(number % 1000 * 8)


def log_rows(tag, count):
    """What the name "log" is made of: multiples of one row, which starts with 1."""
    return np.tile(tag * (1.0 - np.arange(K) % 3), (count, 1))


def store_names(client):
    client.put(version(0), "w")
    client.put(log_rows(1, 1), "log")


def require(condition, what):
    if not condition:
        sys.exit(f"WRONG RESULT: {what}")


def require_product(d, a, b, random):
    """The operands are whole numbers, so a random projection must match exactly."""
    a, b, d = (np.real(each).astype(F64) for each in (a, b, d))
    x = random.integers(1, 1000, (b.shape[-1], 1)).astype(F64)
    require(np.array_equal(d @ x, a @ (b @ x)), f"{a.shape} @ {b.shape}")


def mixed(client, random, timeout, largest=False):
    dtype = [F32, F64, F16, BF16, I8, C64][random.integers(6)]
    m, n, k = np.exp(random.uniform(7.2 if largest else 0, 7.2, 3)).astype(int)
    batch = (3,) * (random.random() < 0.2)
    a, b = whole(random, (*batch, m, k), dtype), whole(random, (n, k), dtype).T
    options = {"out_dtype": F32 if dtype in (F16, BF16) else None, "timeout": timeout}
    match random.integers(4):
        case 0:
            d = client.matmul(a, client.put(b, timeout=timeout), **options)
        case 1:
            d = client.matmul(a, b, keep=True, **options).numpy(timeout=timeout)
        case 2:
            shared = client.empty(a.shape, dtype)
            shared[...] = a
            d = client.matmul(shared, b, **options)
        case _:
            d = client.matmul(a, b, **options)
    require_product(d, a, b, random)


def against_the_name(client, random, timeout):
    w, rows = client.get("w"), whole(random, (8, random.integers(2, 40), K), F32)
    rows[:, 0] = np.arange(K) == 0  # Its product is the first row of w, which tells the version.
    futures = [client.submit(each, w, timeout=timeout) for each in rows]
    concurrent.futures.wait(futures)
    for x, future in zip(rows, futures, strict=True):
        d = future.result()
        require_product(d, x, version(int(d[0, 0] + 2) // 8), random)


def swap(client, random, timeout):
    client.put(version(random.integers(1000)), "w", timeout=timeout)


def append(client, random, timeout):
    """The tenant's other callers append to the same name meanwhile."""
    tag, count = random.integers(2, 1 << 40), random.integers(1, 600)
    log = client.append("log", log_rows(tag, count), timeout=timeout)
    x = np.stack([np.arange(K) == 0, random.integers(0, 2, K)], axis=1).astype(F64)
    d = client.matmul(log, x, timeout=timeout)
    tags = d[:, :1]
    require((tags > 0).all() and np.array_equal(d, tags * (log_rows(1, 1) @ x)), "a row of the log")
    # They are gone if another caller has started it again.
    own = np.flatnonzero(tags == tag)
    require(len(own) == 0 or len(own) == count == own[-1] - own[0] + 1, "the appended rows")
    if len(d) > LOG_ROWS:
        client.put(log_rows(1, 1), "log", timeout=timeout)


def cut(address, token, random):
    """A streamed product, on connections that break at a random byte."""
    a, b = whole(random, (random.integers(2500, 9000), K), F32), whole(random, (K, N), F32)
    with (
        Relay(
            types.SimpleNamespace(address=address), bulk=random.choice(["pass", "close"])
        ) as relay,
        remul.connect(relay.address, transport="grpc", token=token) as client,
        contextlib.suppress(remul.Unavailable),
    ):
        way, every = random.choice(["up", "down"]), random.random() < 0.5
        relay.cut_after(int(1.2 * a.nbytes * random.random() ** 2), way, every)
        d = client.matmul(a, b, keep=bool(random.integers(2)), timeout=PATIENCE)
        require_product(np.asarray(d), a, b, random)


def forked(fork, client, random):
    """A child and its parent use one client at once."""
    childs_random = np.random.default_rng(random.integers(1 << 60))
    if (child := fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            mixed(client, childs_random, PATIENCE)
            against_the_name(client, childs_random, PATIENCE)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    mixed(client, random, PATIENCE)
    against_the_name(client, random, PATIENCE)
    require(os.waitpid(child, 0)[1] == 0, "a forked child failed")


def fork_from_c():
    """Runs none of Python's hooks. The interpreter survives that only if its other threads rest."""
    time.sleep(0.05)
    return ctypes.PyDLL(None).fork()


@contextlib.contextmanager
def interrupted_after(seconds):
    """0 is never. A signal that another thread took may reach Python after the block has ended."""

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    armed = False
    signal.signal(signal.SIGALRM, interrupt)
    try:
        armed = seconds > 0
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)


def one_event(client, random, warming):
    """Does one thing at random, and returns which of COUNTS it was."""
    # gRPC does not survive a fork.
    if client.transport == "local" and random.random() < 0.04:
        from_c = random.random() < 0.5
        forked(fork_from_c if from_c else os.fork, client, random)
        return "forks from C" if from_c else "forks"

    call = random.choice([mixed, against_the_name, swap, append], p=[0.55, 0.25, 0.1, 0.1])
    kind = {swap: "swaps", append: "appends"}.get(call, "products")
    # The standard library's waits for futures do not survive an interrupt.
    interrupts = call is not against_the_name and random.random() < 0.15
    short = random.random() < 0.2
    if warming and call is mixed and random.random() < 0.05:
        # The BLAS keeps buffers as large as its largest product needed.
        call = functools.partial(mixed, largest=True)
    try:
        with interrupted_after(random.uniform(1e-5, 5e-3) * interrupts):
            call(client, random, random.uniform(1e-4, 5e-3) if short else PATIENCE)
    except KeyboardInterrupt:
        return "interrupted"
    except remul.DeadlineExceeded:
        if not short:
            raise
        return "late"
    return kind


def report_unraisable(details):
    """An interrupt may come in a finalizer, where Python can only print it."""
    if details.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(details)


def call_forever(address, token, seed, counts, warming):
    sys.unraisablehook = report_unraisable
    random = np.random.default_rng(seed)
    with remul.connect(address, transport=("local", "grpc")[seed % 2], token=token) as client:
        while True:
            counts[COUNTS.index(one_event(client, random, warming))] += 1
            if client.transport == "grpc" and random.random() < 0.05:
                cut(address, token, random)
                counts[COUNTS.index("cut")] += 1
