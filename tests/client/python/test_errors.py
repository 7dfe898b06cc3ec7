"""Bad arguments get an error that names the cause, and the client goes on working."""

import pickle
import socket

import numpy as np
import pytest
from reference import F16, F32, F64, assert_same, whole

import remul

A, B = np.ones((2, 3), F32), np.ones((3, 4), F32)
INVALID = remul.InvalidArgument

BAD_PRODUCTS = [
    (A, A, {}, INVALID, r"\(2, 3\).*inner sizes"),
    (A, 2.0, {}, INVALID, "needs an axis"),
    (np.ones((2, 2, 3)), np.ones((3, 3, 4)), {}, INVALID, "broadcast"),
    (A, None, {}, TypeError, "b is None"),
    (A.astype(np.int64), B, {}, TypeError, "a is int64.*astype"),
    (A, B.astype(bool), {}, TypeError, "b is bool"),
    (A, "text", {}, TypeError, "b is <U4"),
    (A, B, {"c": np.ones(3, F32)}, INVALID, r"c has shape \(3,\)"),
    (A, B, {"c": np.ones((1, 2, 4), F32)}, INVALID, "c has shape"),
    (A, B, {"beta": 1}, INVALID, "no c"),
    (A, B, {"alpha": 1j}, TypeError, "alpha"),
    (A, B, {"alpha": [1, 2]}, TypeError, "alpha"),
    (A, B, {"out": np.ones((4, 2), F32)}, INVALID, r"out has shape \(4, 2\)"),
    (A, B, {"out": np.broadcast_to(B[0], (2, 4))}, INVALID, "read-only"),
    (A, B, {"out": [[0.0] * 4] * 2}, TypeError, "out is of type list"),
    (A, B, {"out": np.ones((2, 4), F32), "out_dtype": F64}, INVALID, "out_dtype"),
    (A, B, {"out": np.ones((2, 4), F32), "keep": True}, INVALID, "keep"),
    (A, B, {"out_dtype": np.int32}, TypeError, "out_dtype is int32"),
    (A, B, {"out_dtype": F16, "keep": True}, TypeError, "astype"),
    (A, B, {"device": 99}, INVALID, "device"),
    (A, B, {"device": -1}, INVALID, "device is -1"),
    (A, B, {"device": "cuda"}, TypeError, "device"),
    (A, B, {"timeout": -1}, INVALID, "timeout is -1"),
    (A, B, {"timeout": float("nan")}, INVALID, "timeout is nan"),
    (A, B, {"timeout": 0}, remul.DeadlineExceeded, "(?i)timeout|deadline"),
    (A, B, {"alhpa": 2}, TypeError, "alhpa"),
]


def test_bad_products(client):
    for a, b, options, error, message in BAD_PRODUCTS:
        with pytest.raises(error, match=message):
            client.matmul(a, b, **options)
    assert_same(client.matmul(A, B, timeout=float("inf")), A @ B)


def test_a_bad_product_among_many_is_named_and_nothing_runs(client):
    out = np.zeros((2, 4), F32)
    with pytest.raises(INVALID, match=r"products\[1\].*inner sizes"):
        client.matmul_many([(A, B, {"out": out}), (A, A)])
    with pytest.raises(TypeError, match=r"products\[1\]"):
        client.matmul_many([(A, B, {"out": out}), (A,)])
    assert not out.any()


def test_a_stored_tensor_is_never_widened(client):
    with pytest.raises(TypeError, match=r"b is stored as float32.*astype\('float32'\)"):
        client.matmul(A.astype(F64), client.put(B, "b"))


def test_bad_names_and_store_options(client):
    for options, error, message in [
        ({"name": ""}, INVALID, "empty"),
        ({"name": 3}, TypeError, "name"),
        ({"name": "a\nb"}, INVALID, "name"),
        ({"name": "x" * 100_000}, remul.Error, "name"),
        ({"ttl": 1}, INVALID, "ttl"),
        ({"name": "w", "ttl": 0}, INVALID, "ttl is 0"),
        ({"name": "w", "if_generation": -1}, INVALID, "if_generation is -1"),
    ]:
        with pytest.raises(error, match=message):
            client.put(A, **options)
    with pytest.raises(remul.Error):
        client.get("x" * 100_000)
    assert client.list() == []


def test_a_full_device(start_daemon, lane):
    with start_daemon("--device-memory", "64MiB").connect(lane) as client:
        with pytest.raises(remul.ResourceExhausted):
            client.put(np.zeros(80 << 20, F16))
        assert_same(client.matmul(A, B), A @ B)


def test_a_closed_client(daemon, lane):
    client = daemon.connect(lane)
    w = client.put(whole((3, 3)))
    client.close()
    client.close()
    for use in w.numpy, client.info, lambda: client.submit(A, B), lambda: client.empty(1):
        with pytest.raises(remul.FailedPrecondition, match="closed"):
            use()


def test_no_server(tmp_path):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        with pytest.raises(remul.Unavailable, match=address):
            remul.connect(address)
        unserved.listen()
        with pytest.raises(remul.Unavailable, match=address):
            remul.connect(address, timeout=0.1)
        with pytest.raises(INVALID, match="tcp"):
            remul.connect(address, transport="tcp")
    with pytest.raises(remul.Unavailable, match="absent"):
        remul.connect(transport="local", socket=tmp_path / "absent")


def test_errors_can_cross_processes():
    error = pickle.loads(pickle.dumps(INVALID("why")))
    assert isinstance(error, ValueError)
    assert isinstance(error, remul.Error)
    assert (error.code, str(error)) == (3, "why")
