"""Clients in processes that fork, are interrupted or are killed."""

import subprocess
import sys

import pytest
from remuld import PATIENCE, WITHOUT_FORK_HANDLERS, eventually, late_threads, used_bytes

FORKING = """
import multiprocessing, os, sys, traceback
import numpy as np
import remul

client = remul.connect(transport=sys.argv[1])
a = np.arange(16.0).reshape(4, 4)
large = np.ones((300_000, 4))
w, out = client.put(a), client.empty((4, 4))
client.submit(a, w, out=out).result()
client.matmul(large, w)

def fork(child):
    pid = os.fork()
    if pid == 0:
        child()
        sys.exit(0)  # With finalizers and exit handlers, as multiprocessing has not.
    for _ in range(200):
        assert np.array_equal(a.T @ w, a.T @ a)
    assert os.waitpid(pid, 0)[1] == 0
    assert np.array_equal(out, a @ a)
    assert np.array_equal(client.matmul(a, w, keep=True).numpy(), a @ a)
"""


def test_a_forked_child_connects_anew_on_the_local_lane(daemon):
    script = """
def child():
    global w
    for alpha in range(200):
        assert np.array_equal(client.matmul(a, w, alpha=alpha, out=out), alpha * a @ a)
    assert np.array_equal(client.submit(a, a).result(), a @ a)
    assert np.array_equal(client.matmul(large, w), large @ a)
    assert remul.connect().transport == "local"
    del w
    client.info()

fork(child)

def scaled(alpha):
    return client.matmul(a, w, alpha=alpha)

with multiprocessing.get_context("fork").Pool(3) as pool:
    assert np.array_equal(pool.map(scaled, range(50)), [n * a @ a for n in range(50)])
"""
    daemon.run_script(FORKING + script, "auto")


def test_a_forked_child_is_told_that_it_cannot_use_grpc(daemon):
    script = """
def child():
    for use in lambda: a @ w, lambda: remul.connect(transport="grpc"):
        try:
            use()
        except remul.FailedPrecondition as error:
            print(error, flush=True)
    client.close()

fork(child)
"""
    output = daemon.run_script(FORKING + script, "grpc", **WITHOUT_FORK_HANDLERS)
    assert output.count("'spawn'") == 2


@pytest.mark.parametrize(
    ("lane", "ending"), [("local", "none"), ("grpc", "close"), ("grpc", "interrupt")]
)
def test_a_fork_waits_until_grpc_has_shut_down(daemon, lane, ending):
    script = f"""
        import contextlib, os, signal, sys
        import remul

        remul._transport.grpc.shutdown._SECONDS = {PATIENCE}
        client = remul.connect(transport=sys.argv[1])
        if {ending == "close"}:
            client.close()
        if {ending == "interrupt"}:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            remul._transport.grpc.channels.parse = lambda *_: signal.raise_signal(signal.SIGALRM)
            with contextlib.suppress(KeyboardInterrupt):
                client.info()
        if os.fork() == 0:
            # If gRPC was still running, its fork handlers have started threads here.
            print(len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
    """
    assert daemon.run_script(script, lane, **late_threads("cygrpc")) == "1\n"


def test_an_interrupted_call_leaves_the_client_working(daemon, lane):
    script = """
        import signal, sys
        import numpy as np
        import remul

        client = remul.connect(transport=sys.argv[1])
        a = np.ones((1000, 1000), np.float32)
        w = client.put(a)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in 0.002, 0.01, 0.03:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    a @ w
            except KeyboardInterrupt:
                assert np.all(client.matmul(a, w, alpha=2) == 2000)
    """
    daemon.run_script(script, lane)


def test_a_killed_client_frees_its_memory(start_daemon, lane):
    script = """
import sys, remul
client = remul.connect(transport=sys.argv[1])
array = client.empty((4096, 2048))
array[...] = 1
w = client.put(array)
print(flush=True)
while True:
    array[:8] @ w.T
"""
    daemon = start_daemon("--lease-grace-ms", "100")
    command = [sys.executable, "-c", script, lane]
    with (
        daemon.connect("grpc") as observer,
        subprocess.Popen(command, env=daemon.environment(), stdout=subprocess.PIPE) as process,
    ):
        try:
            assert process.stdout.readline() == b"\n"
            used, pinned = used_bytes(observer), observer.info().pinned_bytes
        finally:
            process.kill()
        eventually(lambda: used_bytes(observer) <= used - (60 << 20))
        if lane == "local":
            eventually(lambda: observer.info().pinned_bytes <= pinned - (60 << 20))
