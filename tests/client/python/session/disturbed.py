"""A program whose calls are disturbed at seeded random points: LANE DISTURBANCE ROUNDS [CALL].

The points are those at which Python runs signal handlers: the start of a function, and the return
from a built-in one. Meanwhile other threads make calls, which nothing may harm.
"""

import faulthandler
import os
import random
import signal
import sys
import threading

import numpy as np
from forced_rings import force_rings

import remul
from remul._transport.local import panels

lane, disturbance, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
faulthandler.dump_traceback_later(100, exit=True)
chance = random.Random(int(os.environ.get("SEED", 7)))
parent = os.getpid()
if lane == "rings":
    lane = "local"
    force_rings(setattr)
    panels._PANEL_BYTES = 2 << 20
client = remul.connect(transport=lane)
socket = client.info().socket_path
a = np.arange(16.0).reshape(4, 4)
tall = np.arange(560_000.0).reshape(-1, 4) % 11
w, out = client.put(a), client.empty((4, 4))


def shared(n):
    return client.matmul(a, w, alpha=n, out=out)


def connected(n):
    # A forked child cannot go on with the gRPC call that asks for the socket.
    with remul.connect(transport=lane, socket=socket) as other:
        return other.matmul(a, other.put(n * a))


def fresh(n):
    array = client.empty((4, 4))
    array[...] = n * a
    return array @ w


# Each gives n * a @ a.
CALLS = [
    lambda n: client.matmul(n * a, w),
    lambda n: client.matmul(n * a, w, timeout=90),
    lambda n: client.submit(n * a, w).result(),
    lambda n: client.matmul(n * a, w, keep=True).numpy(),
    lambda n: a @ client.put(n * a, "disturbed").snapshot(),
    lambda n: client.matmul(np.vstack([tall, n * a]), w)[-4:],
    lambda n: client.matmul(np.vstack([tall, n * a]), a)[-4:],
    shared,
    connected,
    fresh,
]


def check(call):
    n = chance.randrange(1, 1000)
    assert np.array_equal(call(n), n * a @ a)


def interrupt(*_):
    raise KeyboardInterrupt


def alarm(*_):
    raise TimeoutError


def reenter(*_):
    assert np.array_equal(w.numpy(), a)
    check(chance.choice([CALLS[0], CALLS[3], CALLS[5]]))


def fork(*_):
    """On the local lane, the child goes on with the call that it was forked in."""
    if child := os.fork():
        children.append(child)
    elif lane == "grpc":
        os._exit(0)
    else:
        signal.alarm(60)


def disturbed(call, point):
    """Makes the call, and returns how many points it had."""
    count = 0

    def step(frame, event, _):
        nonlocal count
        count += event in ("call", "c_return")
        if count == point and event in ("call", "c_return"):
            sys.setprofile(None)
            globals()[disturbance]()

    n, result = chance.randrange(1, 1000), None
    try:
        sys.setprofile(step)
        result = call(n)
        sys.setprofile(None)
    except (KeyboardInterrupt, TimeoutError):
        assert disturbance in ("interrupt", "alarm")
    except remul.Error:
        if os.getpid() == parent:
            raise
    assert result is None or np.array_equal(result, n * a @ a)
    if os.getpid() != parent:
        check(CALLS[0])
        os._exit(0)
    return count


def bystander():
    x, turn = np.full((1, 4), 3.0), 0
    while not stop.wait(0.002):
        turn += 1
        operand = tall if turn % 50 == 0 else x
        future = client.submit(x, w)
        # OpenBLAS's own threads do not survive a fork.
        assert np.array_equal(operand @ w, np.einsum("ik,kj", operand, a))
        assert np.array_equal(future.result(), x @ a)
    finished.append(True)


sys.unraisablehook = lambda _: None  # As from an interrupt in a finalizer.
chosen = [globals()[name] for name in sys.argv[4:]] or CALLS
children, finished, stop = [], [], threading.Event()
points = [min(disturbed(call, -1) for _ in range(2)) for call in chosen]
threads = [threading.Thread(target=bystander, daemon=True) for _ in range(2)]
for thread in threads:
    thread.start()
for _ in range(rounds):
    for call, count in zip(chosen, points, strict=True):
        disturbed(call, chance.randrange(1, count))
        check(CALLS[0])
        while children:
            assert os.waitpid(children.pop(), 0)[1] == 0
stop.set()
for thread in threads:
    thread.join()
assert len(finished) == len(threads)
for call in CALLS:
    check(call)
client.delete("disturbed")
