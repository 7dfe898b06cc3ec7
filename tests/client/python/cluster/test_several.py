"""One client of several daemons."""

import contextlib
import re
import socket
import threading

import numpy as np
import pytest
from certificates import Authority
from reference import assert_same, shared, whole
from relay import Relay
from remuld import PATIENCE, eventually
from safetensors.numpy import save_file

import remul
from remul._cluster import endpoints
from remul._session import session


@pytest.fixture
def pair(start_daemon):
    """Two daemons. The second has the devices 0 and 1, the first only 0."""
    return start_daemon(devices="cpu"), start_daemon(devices="cpu,cpu")


@pytest.fixture
def name_server(monkeypatch):
    """A list of the daemons that the name remul.test leads to."""
    listed, real = [], socket.getaddrinfo

    def resolve(host, *others, **options):
        if host != "remul.test":
            return real(host, *others, **options)
        if not listed:
            raise socket.gaierror("no such name")
        return [(0, 0, 0, "", ("127.0.0.1", int(each.address.split(":")[1]))) for each in listed]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return listed


def connect(daemons, lane="auto"):
    return remul.connect([daemon.address for daemon in daemons], transport=lane)


def holder_and_other(daemons, tensor):
    return sorted(daemons, key=lambda daemon: daemon.address != tensor.address)


def reaching_the_second(multiply, *operands):
    """Returns how many of ten calls the daemon with two devices gets."""
    count = 0
    for _ in range(10):
        with contextlib.suppress(remul.InvalidArgument):
            assert multiply(*(operands or ([2.0], [3.0])), device=1) == 6
            count += 1
    return count


def test_calls_are_spread(pair, lane, monkeypatch):
    monkeypatch.setenv("REMUL_ADDRESS", f" {pair[0].address} , {pair[1].address},\r\n")
    with remul.connect(transport=lane) as client:
        assert client.daemons().keys() == {daemon.address for daemon in pair}
        assert reaching_the_second(client.matmul) == 5
        assert reaching_the_second(lambda *a, **o: client.submit(*a, **o).result(PATIENCE)) == 5
        a, out = shared(client, whole((4, 4))), client.empty((4, 4), np.float32)
        for alpha in 1, 2:
            assert_same(client.matmul(a, a, alpha=alpha, out=out), alpha * a @ a)


def test_a_call_goes_where_fewest_are_in_flight(pair, lane):
    with connect(pair, lane) as client, pair[0].frozen():
        futures = [client.submit([2.0], [3.0]) for _ in pair]
        eventually(lambda: sum(future.done() for future in futures), equals=1)
        assert reaching_the_second(client.matmul) == 10


def test_bad_addresses():
    for address in "localhost", "localhost:0", "localhost:65536", "http://localhost:1", "::1:5":
        with pytest.raises(remul.InvalidArgument, match=re.escape(address)):
            remul.connect(address)
    for nothing in [], ",":
        with pytest.raises(remul.InvalidArgument, match="empty"):
            remul.connect(nothing)


def test_two_addresses_of_one_daemon_are_one(daemon, lane):
    with contextlib.closing(Relay(daemon)) as relay, connect([daemon, relay], lane) as client:
        assert len(client.daemons()) == 1
        client.put([1.0], "once")
        assert [tensor.name for tensor in client.list("once")] == ["once"]
        client.delete("once")


def test_a_daemon_that_is_lost_and_comes_back(pair, lane):
    pair[1].kill()
    with connect(pair, lane) as client:
        assert reaching_the_second(client.matmul) == 0
        pair[1].start()
        eventually(lambda: len(client.daemons()), equals=2)
        pair[0].kill()
        assert reaching_the_second(client.matmul) == 10
        pair[1].kill()
        with pytest.raises(remul.Unavailable):
            client.matmul([2.0], [3.0])
        with pytest.raises(remul.Unavailable, match=pair[1].address) as caught:
            connect(pair)
        assert pair[0].address in str(caught.value)
        pair[0].start()
        assert client.matmul([2.0], [3.0]) == 6


def test_calls_in_flight_fail_over_and_apply_beta_once(pair, lane):
    a = whole((4, 4))
    outs = [a.copy() for _ in range(6)]
    with connect(pair, lane) as client:
        pair[0].freeze()
        futures = [client.submit(a, a, beta=2, c=out, out=out) for out in outs]
        eventually(lambda: sum(future.done() for future in futures) >= 3)
        pair[0].kill()
        for future in futures:
            assert_same(future.result(PATIENCE), a @ a + 2 * a)


def test_a_call_that_may_have_written_its_out_does_not_fail_over(pair):
    a = whole((4, 4))
    with connect(pair, "local") as client:
        outs = [shared(client, a) for _ in range(2)]
        for out in outs * 2:  # Both daemons come to know both arrays.
            for _ in pair:
                client.matmul(a, a, alpha=0, c=out, out=out)
        pair[0].freeze()
        futures = [client.submit(a, a, beta=2, c=out, out=out) for out in outs]
        pair[0].kill()
        failed, done = sorted(futures, key=lambda future: future.exception(PATIENCE) is None)
        assert isinstance(failed.exception(), remul.Unavailable)
        assert_same(done.result(), a @ a + 2 * a)


def test_a_call_fails_over_only_once(start_daemon):
    daemons = [start_daemon() for _ in range(3)]
    tries = []

    def lose_the_daemon(done, _):
        if not done:
            tries.append(1)
            raise remul.Unavailable("lost")

    with connect(daemons) as client, pytest.raises(remul.Unavailable, match="lost"):
        client.matmul([2.0], [3.0], progress=lose_the_daemon)
    assert len(tries) == 2


def test_a_stuck_daemon_is_passed_by(pair, monkeypatch):
    monkeypatch.setattr(session, "_PROBE_SECONDS", 0.3)
    monkeypatch.setattr(endpoints, "_SOONEST_SECONDS", 0.05)

    def all_answer():
        with contextlib.suppress(remul.DeadlineExceeded):
            return [client.matmul([2.0], [3.0], timeout=0.2) for _ in pair] == [6, 6]

    with connect(pair, "grpc") as client, pair[0].frozen():
        eventually(all_answer)


def test_calls_without_a_timeout_leave_a_frozen_daemon(pair, lane, monkeypatch):
    monkeypatch.setattr(session, "_PROBE_SECONDS", 1)
    monkeypatch.setattr(endpoints, "_SOONEST_SECONDS", 0.05)
    with pair[1].connect() as direct, connect(pair, lane) as client:
        with pair[0].connect() as other:
            other.put([5.0], "there")
        held = client.get("there").snapshot()
        direct.put([3.0], "here")
        with pair[0].frozen():
            futures = [client.submit([2.0], [3.0]) for _ in range(4)]
            assert [2.0] @ client.get("here") == 6
            assert [future.result(PATIENCE) for future in futures] == [6] * 4
            with pytest.raises(remul.Unavailable, match="does not answer"):
                [2.0] @ held
        eventually(lambda: len(client.daemons()), equals=2)
        assert [2.0] @ held == 10


def test_what_a_client_stores_can_be_used_together(pair, lane):
    a = whole((4, 4))
    with connect(pair, lane) as client:
        tensors = [
            client.put(a),
            client.put(a, "w"),
            client.matmul(a, np.eye(4, dtype="f"), keep=True),
        ]
        tensors += [client.submit(a, a, alpha=0, c=a, keep=True).result(), client.put(a, "v")]
        for x in tensors:
            assert_same(client.submit(x, tensors[0].T).result(PATIENCE), a @ a.T)
            assert_same(x.snapshot() @ tensors[1], a @ a)
        for _ in range(8):  # Later clients find where the names are.
            with connect(pair, lane) as later:
                assert_same(later.matmul(later.put(a), later.get("w")), a @ a)
                assert_same(later.matmul(a, tensors[0]), a @ a)
        tensors[0].delete()
        with pytest.raises(remul.NotFound):
            a @ tensors[0]


def test_names_are_found_on_any_daemon(pair, lane):
    a = whole((4, 4))
    with pair[0].connect() as first, pair[1].connect() as second, connect(pair, lane) as client:
        first.put(a, "b")
        second.put(a, "a")
        assert [(each.name, each.address) for each in client.list()] == [
            ("a", pair[1].address),
            ("b", pair[0].address),
        ]
        follower = client.get("a")
        for name, direct in ("a", second), ("b", first):
            client.put(2 * a, name, if_generation=client.get(name).generation)
            assert client.append(name, a).address == direct.get(name).address
            assert_same(direct.get(name).numpy(), np.vstack([2 * a, a]))
        assert_same(follower @ a, np.vstack([2 * a, a]) @ a)
        for use in lambda: follower @ client.get("b").T, lambda: client.put(follower, "b"):
            with pytest.raises(remul.InvalidArgument, match=f"two daemons.*{pair[0].address}"):
                use()

        first.put(a, "a")
        for use in lambda: client.get("a"), lambda: client.put(a, "a"):
            with pytest.raises(remul.FailedPrecondition, match="different tensors"):
                use()
        assert len(client.list("a")) == 2
        client.delete("a")
        assert first.list("a") == second.list("a") == []
        with pytest.raises(remul.NotFound):
            client.delete("a")


def test_tensors_go_with_their_daemon_and_a_name_can_be_stored_anew(pair, lane):
    a = whole((4, 4))
    with connect(pair, lane) as client:
        unnamed, named = client.put(a), client.put(a, "w")
        holder, other = holder_and_other(pair, named)
        holder.kill()
        for tensor in unnamed, named:
            with pytest.raises(remul.Unavailable):
                a @ tensor
        with pytest.raises(remul.NotFound, match=f"no answer from {holder.address}"):
            client.get("w")
        assert client.put(2 * a[:2], "w").address == other.address
        assert_same(named @ a, 2 * a[:2] @ a)


def test_preloaded_tensors_are_on_every_daemon(start_daemon, tmp_path, lane):
    save_file({"w": np.array([3.0])}, tmp_path / "w.safetensors")
    preload = "--preload", str(tmp_path / "w.safetensors")
    pair = start_daemon(*preload, devices="cpu"), start_daemon(*preload, devices="cpu,cpu")
    with connect(pair, lane) as client:
        (w,) = client.list()
        assert (w.preloaded, w.address) == (True, None)
        assert reaching_the_second(client.matmul, [2.0], w) == 5
        x = client.put([2.0])
        assert [x @ w, x @ w, x @ w.snapshot()] == [6, 6, 6]
        for change in w.delete, lambda: client.put([1.0], "w"), lambda: client.append("w", [1.0]):
            with pytest.raises(remul.FailedPrecondition, match="preloaded"):
                change()
        pair[0].kill()
        assert reaching_the_second(client.matmul, [2.0], w) == 10


def test_a_name_is_resolved_again(pair, start_daemon, name_server, monkeypatch):
    with pytest.raises(remul.Unavailable, match=r"cannot resolve remul\.test:1"):
        remul.connect("remul.test:1")
    name_server[:] = [lost := start_daemon()]
    with remul.connect("remul.test:1", transport="grpc") as client:
        name_server[:] = pair[1:]
        lost.kill()
        assert reaching_the_second(client.matmul) == 10

    monkeypatch.setattr(endpoints, "_SOONEST_SECONDS", 0.05)
    monkeypatch.setattr(endpoints, "_LATEST_SECONDS", 0.05)
    with remul.connect("remul.test:1") as client:
        w = client.put([3.0])
        name_server[:] = pair
        eventually(lambda: reaching_the_second(client.matmul), equals=5)
        name_server[:] = pair[:1]
        eventually(lambda: reaching_the_second(client.matmul), equals=0)
        assert [2.0] @ w == 6


def test_tls_verifies_the_name_and_not_its_addresses(start_daemon, name_server, tmp_path):
    authority = Authority(tmp_path)
    flags, tls = authority.server_flags("DNS:remul.test"), remul.Tls(ca=authority.cert)
    name_server[:] = start_daemon(*flags), start_daemon(*flags)
    with remul.connect("remul.test:1", transport="grpc", tls=tls) as client:
        assert len(client.daemons()) == 2
    name_server[:] = [start_daemon(*authority.server_flags("IP:127.0.0.1"))]
    with pytest.raises(remul.Unavailable, match=r"another name than remul\.test"):
        remul.connect("remul.test:1", tls=tls)


def test_a_dropped_client_stops_its_threads(pair):
    before = set(threading.enumerate())
    client = connect(pair)
    client.submit([2.0], [3.0], progress=lambda *_: None).result(PATIENCE)
    del client
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_forked_child_goes_on_with_the_local_daemons(pair):
    script = """
        import os, sys, remul
        client = remul.connect(sys.argv[1:])
        w = client.put([3.0])
        if os.fork() == 0:
            assert [client.submit([2.0], x).result() for x in (w, [3.0], [3.0])] == [6, 6, 6]
            assert len(remul.connect(sys.argv[1:]).daemons()) == 2
            sys.exit(0)
        print(os.wait()[1], [2.0] @ w)
    """
    assert pair[0].run_script(script, *(daemon.address for daemon in pair)) == "0 6.0\n"
