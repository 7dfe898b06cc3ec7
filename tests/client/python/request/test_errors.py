"""Bad arguments get an error that names the cause, and the client goes on working."""

import pickle
import socket

import numpy as np
import pytest
from reference import E4M3, F16, F32, F64, assert_same, whole

import remul

A, B = np.ones((2, 3), F32), np.ones((3, 4), F32)
A8, B8 = A.astype(np.int8), B.astype(np.int8)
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
    (A.astype(np.uint8), B, {}, TypeError, "a is uint8.*astype"),
    (A, B.astype(np.int32), {}, TypeError, "b is int32.*astype"),
    (A, B, {"out_dtype": np.int8}, TypeError, "only int8 operands"),
    (A, B, {"out_dtype": E4M3}, TypeError, "out_dtype is float8_e4m3fn"),
    (A * 1j, B, {"out_dtype": F32}, TypeError, "imaginary"),
    (A * 1j, B, {"scale_a": 2}, INVALID, "scale_a"),
    (A * 1j, B, {"activation": "relu"}, INVALID, "activation"),
    (A8, B8, {"scale_b": 0.5}, INVALID, "no scale_b.*out_dtype"),
    (A8, B8, {"alpha": 2}, INVALID, "no alpha.*out_dtype"),
    (A8, B8, {"c": B[0], "out_dtype": np.int8}, TypeError, "c is float32"),
    (A, B, {"adjoint_a": True}, INVALID, r"\(3, 2\).*adjoint.*inner sizes"),
    (A, B, {"bias": np.ones(2)}, INVALID, r"bias has shape \(2,\).*4 columns"),
    (A, B, {"bias": np.ones((2, 4))}, INVALID, "bias has shape.*as c"),
    (A, B, {"bias": 1.0}, INVALID, "bias has shape"),
    (A, B, {"bias": B[0] * 1j}, TypeError, "bias is complex64"),
    (A, B, {"scale_a": np.ones(3)}, INVALID, r"scale_a has shape \(3,\).*\(2, 1\)"),
    (A, B, {"scale_a": np.ones((1, 2))}, INVALID, "scale_a has shape"),
    (A, B, {"scale_b": np.ones((4, 1))}, INVALID, r"scale_b has shape.*\(1, 4\)"),
    (A, B, {"scale_b": "2"}, TypeError, "scale_b is <U1"),
    (A, B, {"activation": "tanh"}, INVALID, "'tanh'.*'gelu'"),
    (A, B, {"precision": "half"}, INVALID, "'half'.*'tf32'"),
    (A, B, {"algorithm": ["x"]}, TypeError, "algorithm"),
    (A, B, {"top_k": 0}, INVALID, "top_k is 0"),
    (A, B, {"top_k": 5}, INVALID, r"top_k is 5.*\(2, 4\)"),
    (A, B, {"top_k": 1.5}, TypeError, "top_k is 1.5"),
    (A[0], B[:, 0], {"top_k": 1}, INVALID, "last axis"),
    (A * 1j, B, {"top_k": 1}, TypeError, "rank is complex64"),
    (A, B, {"top_k": 4, "out": np.ones((2, 4), F32)}, INVALID, "out and top_k"),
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
    with start_daemon("--device-memory", "64MiB", "--workspace", "4MiB").connect(lane) as client:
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
