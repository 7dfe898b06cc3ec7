"""The choice of lane, deadlines, and servers or networks that go away."""

import contextlib
import os
import socket
import time

import numpy as np
import pytest
from reference import F32, assert_same, shared, whole
from relay import Relay
from remuld import PATIENCE, eventually, used_bytes

import remul
from remul._session import session
from remul._transport.grpc import channels


def test_auto_takes_only_the_servers_own_socket(daemon, start_daemon, tmp_path):
    stranger = start_daemon().socket
    for path, expected in (None, "local"), (stranger, "grpc"), (tmp_path / "absent", "grpc"):
        with remul.connect(daemon.address, socket=path) as client:
            assert client.transport == expected
            assert client.matmul([2.0], [3.0]) == 6


def test_a_socket_alone_needs_no_grpc(daemon):
    script = """
        import sys, grpc, remul
        del grpc.insecure_channel
        with remul.connect(transport="local", socket=sys.argv[1]) as client:
            w = client.put([[2.0]])
            print(client.matmul([3.0], w.snapshot()), w.numpy(), client.list("none"))
    """
    assert daemon.run_script(script, daemon.socket) == "[6.] [[2.]] []\n"


@pytest.mark.parametrize("missing", ["os.memfd_create", "fcntl.F_ADD_SEALS"])
def test_a_python_without_shared_memory_falls_to_grpc(daemon, monkeypatch, missing):
    monkeypatch.delattr(missing)
    with daemon.connect() as client:
        assert client.transport == "grpc"
        assert client.matmul([2.0], [3.0]) == 6
    with pytest.raises(remul.Unavailable, match="memfd_create"):
        daemon.connect("local")


def test_proxies_are_ignored(daemon):
    script = "import remul; print(remul.connect(transport='grpc').matmul([2.0], [3.0]))"
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], proxy)
        assert daemon.run_script(script, no_proxy="", no_grpc_proxy="", **proxies) == "6.0\n"


def test_a_deadline_passes_while_the_server_is_stuck(start_daemon, lane):
    daemon = start_daemon()
    a, out = whole((4, 4)), np.zeros((4, 4), F32)
    with daemon.connect(lane) as client:
        with daemon.frozen():
            future = client.submit(a, a, out=out, timeout=0.05)
            with pytest.raises(remul.DeadlineExceeded):
                client.matmul(a, a, out=out, timeout=0.05)
            assert isinstance(future.exception(PATIENCE), remul.DeadlineExceeded)
        # The server now answers those calls, which must not reach the buffers of these.
        for _ in range(20):
            b = whole((4, 4))
            assert_same(client.matmul(b, b), b @ b)
        assert not out.any()


def test_short_deadlines_give_the_result_or_the_error(client):
    a, b = whole((64, 256)), whole((256, 256))
    w = client.put(b)
    futures = [client.submit(a, w, timeout=1e-5 * index) for index in range(300)]
    for future in futures:
        with contextlib.suppress(remul.DeadlineExceeded):
            assert_same(future.result(PATIENCE), a @ b)
    assert isinstance(futures[0].exception(), remul.DeadlineExceeded)
    assert_same(a @ w, a @ b)


def test_the_server_dies_in_mid_call_and_comes_back(start_daemon, lane):
    daemon = start_daemon()
    with daemon.connect(lane) as client:
        a, out = shared(client, whole((4, 4))), client.empty((4, 4), F32)
        old, named = client.put(a), client.put(a, "w")
        client.matmul(a, a, out=out)
        daemon.freeze()
        futures = [client.submit(a, old), client.submit(whole((500_000, 4)), a)]
        daemon.kill()
        for future in futures:
            assert isinstance(future.exception(PATIENCE), remul.Unavailable)
        with pytest.raises(remul.Unavailable):
            client.matmul(a, a)

        daemon.start()
        a[...] = whole((4, 4))
        assert_same(client.matmul(a, a, out=out), a @ a)
        for tensor in old, named:
            with pytest.raises(remul.NotFound):
                a @ tensor
        client.put(client.put(a), "w")
        assert_same(a @ named, a @ a)


def test_a_restart_between_calls_goes_unnoticed(start_daemon, lane):
    daemon = start_daemon()
    a = whole((4, 4))
    with daemon.connect(lane) as client:
        for multiply in client.matmul, lambda x, y: client.submit(x, y).result(PATIENCE):
            client.put(a)
            daemon.kill()
            daemon.start()
            assert_same(multiply(a, a), a @ a)
            assert_same(client.put(a).numpy(), a)


def test_an_idle_client_resumes_its_lease_after_a_break(daemon):
    a = whole((4, 4))
    with (
        contextlib.closing(Relay(daemon)) as relay,
        remul.connect(relay.address, transport="grpc") as client,
    ):
        w, before = client.put(a), relay.accepted
        relay.cut()
        eventually(lambda: relay.accepted > before)
        assert_same(client.put(w).numpy(), a)


def test_a_lease_outlasts_an_outage_shorter_than_its_grace(start_daemon):
    grace = 2.5
    daemon, a = start_daemon("--lease-grace-ms", str(int(grace * 1000))), whole((4, 4))
    with (
        contextlib.closing(Relay(daemon)) as relay,
        remul.connect(relay.address, transport="grpc") as client,
    ):
        w = client.put(a)
        with relay.down(), pytest.raises(remul.Unavailable):
            a @ w
        time.sleep(grace + 0.5)  # A lease that nobody resumed is over by then.
        assert_same(a @ w, a @ a)


def test_pings_end_a_call_to_a_silent_host(start_daemon, monkeypatch):
    monkeypatch.setattr(channels, "_PING_MS", 500)
    monkeypatch.setattr(channels, "_PING_TIMEOUT_MS", 500)
    daemon = start_daemon()
    with daemon.connect("grpc") as client:
        with daemon.frozen(), pytest.raises(remul.Unavailable):
            client.matmul([2.0], [3.0], timeout=15)
        assert client.matmul([2.0], [3.0]) == 6


def test_an_idle_client_gives_up_its_buffers_but_not_its_tensors(start_daemon, monkeypatch):
    monkeypatch.setattr(session, "_IDLE_SECONDS", 0.1)
    daemon, a = start_daemon("--lease-grace-ms", "100"), whole((4, 4))
    with daemon.connect("grpc") as remote, daemon.connect("local") as local:
        tensors, pinned = [remote.put(a), local.put(a)], remote.info().pinned_bytes
        eventually(lambda: remote.info().pinned_bytes < pinned)
        for w in tensors:
            assert_same(a @ w, a @ a)


def test_a_large_tensor_uses_several_connections(daemon):
    with (
        contextlib.closing(Relay(daemon)) as relay,
        remul.connect(relay.address, transport="grpc") as client,
    ):
        client.put(np.zeros(4 << 20))
        assert relay.accepted > 1


def test_dropped_arrays_and_clients_leave_nothing(start_daemon, lane):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    daemon = start_daemon()
    with daemon.connect("local") as observer:
        array = observer.empty(8 << 20)
        pinned = observer.info().pinned_bytes
        del array
        eventually(lambda: observer.info().pinned_bytes <= pinned - (64 << 20))

        kept = daemon.connect("grpc")  # gRPC's own descriptors exist while any channel does.
        before, used = descriptors(), used_bytes(observer)
        for _ in range(10):
            client = daemon.connect("auto" if lane == "local" else lane)
            tensor = client.put(client.empty(2 << 20))
        del client, tensor
        eventually(lambda: descriptors() <= before)
        eventually(lambda: used_bytes(observer) < used + (64 << 20))
        kept.close()


def test_closing_ends_the_lease_without_its_grace_time(start_daemon):
    daemon = start_daemon("--lease-grace-ms", "600000")
    for _ in range(20):
        with daemon.connect("grpc") as client:
            held = client.put([1.0])
    del held
    eventually(lambda: daemon.metric("remul_held", budget="leases"), equals=0)
