"""SIGTERM ends the daemon whatever its clients, its log and its device do."""

import contextlib
import os
import signal
import socket
import subprocess

import numpy as np
import pytest
from certificates import Authority
from remuld import PATIENCE, REMULD, eventually
from wire import PRODUCT, Grpc, Local

from remul.v1.gemm_service_pb2 import ReadTensorRequest


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--drain-ms", 100)


def tcp(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)))


def frame(kind, flags, stream, payload):
    """Returns a frame of HTTP/2."""
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def begin_call(connection, method):
    """Opens a stream, with windows so wide that only the socket holds the daemon back."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/remul.v1.GemmService/{method}",
        ":authority": "remul",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = "".join(f"\0{len(key):c}{key}{len(text):c}{text}" for key, text in headers.items())
    connection.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(4, 0, 0, b"\0\4" + (1 << 30).to_bytes(4))
        + frame(8, 0, 0, (1 << 30).to_bytes(4))
        + frame(1, 4, 1, block.encode())
    )


@pytest.mark.parametrize("half_closed", [False, True])
def test_a_grpc_client_that_stops_in_a_download(daemon, half_closed):
    with daemon.connect() as client, tcp(daemon.address) as stopped:
        client.put(np.ones((64, 1 << 18), np.float32), "w")
        request = ReadTensorRequest(tensor={"name": "w"}).SerializeToString()
        begin_call(stopped, "ReadTensor")
        stopped.sendall(frame(0, 1, 1, len(request).to_bytes(5) + request))
        eventually(lambda: len(stopped.recv(1 << 14, socket.MSG_PEEK)), equals=1 << 14)
        if half_closed:
            stopped.shutdown(socket.SHUT_WR)
        assert daemon.stop() == 0


@pytest.mark.parametrize("method", ["WriteUpload", "Execute", "StatTensor"])
def test_a_grpc_client_that_stops_in_a_request(daemon, method):
    with tcp(daemon.address) as stopped:
        begin_call(stopped, method)
        stopped.sendall(frame(0, 0, 1, (1 << 20).to_bytes(5) + bytes(1000)))
        assert stopped.recv(1)
        assert daemon.stop() == 0


def test_clients_that_stop_before_their_first_request(daemon):
    with contextlib.ExitStack() as stack:
        for address, start in (daemon.address, b"PRI *"), (daemon.metrics_address, b"GET /metr"):
            stack.enter_context(tcp(address))
            stack.enter_context(tcp(address)).sendall(start)
        assert daemon.page("/healthz")[0] == 200
        assert daemon.stop() == 0


def test_a_client_that_stops_in_the_tls_handshake(start_daemon, tmp_path):
    daemon = start_daemon("--drain-ms", 100, *Authority(tmp_path).server_flags())
    with tcp(daemon.address) as stopped:
        stopped.sendall(b"\x16\x03\x01\x02\x00")
        assert daemon.page("/healthz")[0] == 200
        assert daemon.stop() == 0


def test_a_local_client_that_stops_reading(daemon):
    with Local(daemon) as stopped:
        for _ in range(1000):
            stopped.send(f"execute {{ {PRODUCT} }}")
        eventually(lambda: daemon.metric("remul_calls_total", method="Execute"), equals=1000)
        assert daemon.metric("remul_memory_bytes", budget="queue") > 0
        assert daemon.stop() == 0


def test_a_device_that_is_stuck(start_on_fake_gpu, device):
    daemon = start_on_fake_gpu("--drain-ms", 0, "--stall-ms", 300)
    with Grpc(daemon) as remote, device.failing("stalled"):
        call = remote.start("Execute", PRODUCT)
        # A job that had not reached the device would simply be dropped.
        eventually(lambda: daemon.page("/healthz")[0], equals=503)
        assert daemon.stop() == 1
        assert call.code().name == "UNAVAILABLE"
    assert "a device may be stuck" in daemon.log()


def test_a_start_that_waits_for_a_file(tmp_path):
    os.mkfifo(tokens := tmp_path / "tokens")
    command = REMULD, "--devices", "cpu", "--tokens", tokens, "--drain-ms", "0"
    with subprocess.Popen(command) as process, tokens.open("w"):
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 1
