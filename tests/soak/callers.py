"""The processes that keep a daemon busy in a soak. Each checks all of its results."""

import concurrent.futures
import functools
import sys

import numpy as np
from reference import BF16, C64, F16, F32, F64, I8

import remul

K, N = 256, 384
# What a caller adds up, in memory that outlives it.
COUNTS = ("right", "late", "swaps")


def whole(random, shape, dtype):
    return random.integers(-2, 3, shape, np.int8).astype(dtype)


def version(number):
    """What the name "w" holds. No two of 1000 versions in a row have an element in common."""
    return whole(np.random.default_rng(0), (K, N), F32) + np.float32(number % 1000 * 8)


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


def call_forever(address, token, seed, counts, warming):
    random = np.random.default_rng(seed)
    with remul.connect(address, transport=("local", "grpc")[seed % 2], token=token) as client:
        while True:
            call = random.choice([mixed, against_the_name, swap], p=[0.6, 0.3, 0.1])
            if warming and call is mixed and random.random() < 0.05:
                # The BLAS keeps buffers as large as its largest product needed.
                call = functools.partial(mixed, largest=True)
            short = random.random() < 0.2
            try:
                call(client, random, random.uniform(1e-4, 5e-3) if short else 100)
                counts[COUNTS.index("swaps" if call is swap else "right")] += 1
            except remul.DeadlineExceeded:
                if not short:
                    raise
                counts[COUNTS.index("late")] += 1
