"""Large arrays reach the daemon by whichever way is open, and a cut one harms nothing."""

import contextlib

import numpy as np
import pytest
from certificates import Authority
from reference import assert_same, whole
from relay import OLDER, Relay
from remuld import eventually, used_bytes

import remul

A, B = whole((9000, 200)), whole((200, 200))


def check_large_calls(client):
    assert_same(client.matmul(A, B), A @ B)
    assert_same(client.put(A.T).numpy(), A.T)
    client.put(A[:5], "rows")
    assert_same(client.append("rows", A).numpy(), np.concatenate([A[:5], A]))
    assert_same(client.matmul(A, B, keep=True).T.numpy(), (A @ B).T)


def calls(daemon, method):
    return daemon.metric("remul_calls_total", method=method)


def connect(relay):
    return remul.connect(relay.address, transport="grpc")


def test_bulk_connections_are_kept(start_daemon):
    daemon = start_daemon()
    with Relay(daemon) as relay, connect(relay) as client:
        for _ in range(3):
            check_large_calls(client)
        assert 1 < relay.bulk_accepted <= 8
    assert (calls(daemon, "Carry"), calls(daemon, "BeginUpload")) == (0, 0)


@pytest.mark.parametrize("fate", ["close", "ignore"])
def test_behind_a_proxy_grpc_carries_them(start_daemon, monkeypatch, fate):
    monkeypatch.setattr("remul._transport.grpc.carriers._GREETING_SECONDS", 0.2)
    with Relay(start_daemon(), bulk=fate) as relay, connect(relay) as client:
        client.matmul(A, B)
        tries = relay.bulk_accepted
        check_large_calls(client)
        assert relay.bulk_accepted == tries > 0


def test_the_flag_turns_them_off(start_daemon):
    with Relay(start_daemon("--no-bulk")) as relay, connect(relay) as client:
        check_large_calls(client)
        assert relay.bulk_accepted == 0


def test_there_are_none_under_tls(start_daemon, tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    monkeypatch.setenv("REMUL_TLS_CA", str(authority.cert))
    with Relay(start_daemon(*authority.server_flags())) as relay, connect(relay) as client:
        check_large_calls(client)
        assert relay.bulk_accepted == 0


def test_with_no_connection_to_spare_the_calls_own_does_it_all(start_daemon):
    # The main thread has one of its own.
    with start_daemon("--max-connections", 3).connect("grpc") as client:
        assert_same(client.matmul(A, B), A @ B)


def test_those_that_the_daemon_has_closed_are_replaced(start_daemon):
    daemon = start_daemon("--upload-idle-ms", 2000)
    with daemon.connect("grpc") as client:
        client.matmul(A, B)
        eventually(lambda: daemon.metric("remul_held", budget="connections"), equals=2)
        assert_same(client.matmul(A, B), A @ B)
    assert calls(daemon, "Carry") == 0


def test_a_daemon_without_execute_stream_gets_uploads(start_daemon):
    daemon = start_daemon()
    with Relay(daemon, replace=OLDER) as relay, connect(relay) as client:
        before = used_bytes(client)
        check_large_calls(client)
        client.get("rows").delete()
        eventually(lambda: used_bytes(client), equals=before)
    assert calls(daemon, "ExecuteStream") == 0 < calls(daemon, "BeginUpload")


def test_a_long_list_is_one_call(start_daemon):
    daemon, products = start_daemon(), [(whole((128, 128)), whole((128, 128))) for _ in range(200)]
    with daemon.connect("grpc") as client:
        for result, (a, b) in zip(client.matmul_many(products), products, strict=True):
            assert_same(result, a @ b)
    assert daemon.metric("remul_calls_total") - calls(daemon, "GetServerInfo") == 1


def test_drops_travel_together(start_daemon, lane):
    daemon = start_daemon()
    with daemon.connect(lane) as client:
        before = used_bytes(client)
        kept = client.matmul_many([(B[:1], B[:, :2], {"keep": True})] * 500)
        with daemon.frozen():
            del kept
        assert used_bytes(client) == before
    assert calls(daemon, "DeleteTensor") <= 3


@pytest.mark.parametrize("make", ["product", "put", "snapshot"])
def test_what_a_lost_reply_names_is_freed(start_daemon, make):
    daemon = start_daemon()
    with Relay(daemon) as relay, connect(relay) as client:
        named, held = client.put(B, "b"), client.put(B)
        before = daemon.holdings()
        relay.cut_after(60, "down")
        with pytest.raises(remul.Unavailable):
            {
                "product": lambda: client.matmul(B, B, keep=True),
                "put": lambda: client.put(B),
                "snapshot": named.snapshot,
            }[make]()

        def tensors(holdings):
            return {key: held for key, held in holdings.items() if "tensor" in key[0]}

        eventually(lambda: tensors(daemon.holdings()), equals=tensors(before))
        assert tensors(before)
        assert_same(held.numpy(), B)  # So the lease has lasted.


@pytest.mark.parametrize("bulk", ["pass", "close"])
def test_cuts_at_random_points(start_daemon, bulk):
    daemon, random, failures = start_daemon(), np.random.default_rng(5), 0
    with Relay(daemon, bulk=bulk) as relay, connect(relay) as client:
        before, expected = used_bytes(client), A @ B
        for _ in range(20):
            out, keep = np.full_like(expected, 99), random.random() < 0.3
            way = "up" if keep else random.choice(["up", "down"])
            relay.cut_after(int(A.nbytes * random.random() ** 3), way, random.random() < 0.5)
            try:
                result = client.matmul(A, B, **({"keep": True} if keep else {"out": out}))
                assert_same(np.asarray(result), expected)
            except remul.Unavailable:
                failures += 1
                assert np.all(out == 99)
            result = None
            relay.cut_after(np.inf, way)
            # A connection that was idle shows its cut only now.
            with contextlib.suppress(remul.Unavailable):
                client.info()
        assert failures > 10
        assert_same(client.matmul(A, B), expected)
        eventually(lambda: used_bytes(client), equals=before)
    eventually(lambda: daemon.metric("remul_held", budget="connections"), equals=0)
    daemon.wait_for_replies()


def test_a_cut_says_when_out_may_be_partly_written(start_daemon, monkeypatch):
    monkeypatch.setattr("remul._transport.grpc.transfer.HELD_BACK_BYTES", 0)
    with Relay(start_daemon()) as relay, connect(relay) as client:
        relay.cut_after(A.nbytes // 2, "down")
        with pytest.raises(remul.Unavailable, match="partly written"):
            client.matmul(A, B, out=np.empty_like(A))
