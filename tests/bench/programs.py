"""Starts the daemon and the C++ benchmark programs."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import grpc

from remul.v1 import gemm_service_pb2 as service

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("REMUL_BIN_DIR", ROOT / "build/release/bin"))
DEVICES = os.environ.get("REMUL_TEST_DEVICES", "cpu")

CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def command(program, *arguments):
    return [str(BIN / program), *map(str, arguments)]


def run(program, *arguments):
    """Runs a program to its end, and returns the JSON that it printed."""
    done = subprocess.run(command(program, *arguments), capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{program} exited with {done.returncode}: {done.stderr.strip()}")
    return json.loads(done.stdout)


@contextlib.contextmanager
def serving(program, *arguments):
    """Runs a server, and gives its address."""
    with subprocess.Popen(
        command(program, *arguments), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            line = server.stdout.readline()
            if not line.startswith("listening on "):
                raise RuntimeError(f"{program} did not start")
            yield line.split()[-1]
        finally:
            server.terminate()


def server_info(address):
    with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        reply = channel.unary_unary("/remul.v1.GemmService/GetServerInfo")(b"", timeout=10)
    return service.GetServerInfoResponse.FromString(reply)


class Daemon:
    """One remuld at a time. Starting one on a GPU is slow, so rows with equal flags share it."""

    def __init__(self):
        self._running = contextlib.ExitStack()
        self._flags = None
        self._address = None
        # That of the last daemon, which the figures are labelled with.
        self.device = ""

    def address(self, *flags, devices=DEVICES):
        flags = ("--devices", devices, *flags)
        if flags != self._flags:
            self.stop()
            socket = Path(self._running.enter_context(tempfile.TemporaryDirectory()), "socket")
            server = serving("remuld", "--listen", "127.0.0.1:0", "--socket", socket, *flags)
            self._address = self._running.enter_context(server)
            self._flags = flags
            self.label(server_info(self._address))
        return self._address

    def label(self, info):
        self.device = f"{info.devices[0].name} ({info.devices[0].library})"

    def wait_for_tuning(self):
        """Returns once no shape is due to be tuned. Nothing else may call the daemon meanwhile."""
        deadline = time.monotonic() + 30
        while self._flags and server_info(self._address).devices[0].plans_waiting:
            if time.monotonic() > deadline:
                raise RuntimeError("the daemon's tuning did not end")
            time.sleep(0.05)

    def stop(self):
        self._flags = None
        self._running.close()


daemon = Daemon()
