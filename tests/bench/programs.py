"""Starts the daemon and the C++ benchmark programs."""

import contextlib
import functools
import json
import os
import subprocess
import time
from pathlib import Path

import grpc
import remuld
from remuld import BIN_DIR, DEVICES

from remul.v1 import gemm_service_pb2 as service

CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def command(program, *arguments):
    return [str(BIN_DIR / program), *map(str, arguments)]


def run(program, *arguments, env=None, good=(0,)):
    """Runs a program to its end, and returns the JSON that it printed."""
    done = subprocess.run(command(program, *arguments), env=env, capture_output=True, text=True)
    if done.returncode not in good:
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


class Daemon:
    """One remuld at a time. Starting one on a GPU is slow, so rows with equal flags share it."""

    def __init__(self):
        self._server = None
        self._flags = None
        self._token = self._trust = None
        # That of the last daemon, which the figures are labelled with.
        self.device = ""

    def start(self, *flags, devices=DEVICES, token=None):
        """Returns a daemon with these flags. One that wants tokens needs one as `token`."""
        if (devices, flags) != self._flags:
            self.stop()
            self._server = remuld.Daemon("--log-level", "warning", *flags, devices=devices)
            self._flags, self._token = (devices, flags), token
            authority = os.environ.get("REMUL_TLS_CA") if "--tls-cert" in flags else None
            self._trust = authority and grpc.ssl_channel_credentials(Path(authority).read_bytes())
            device = self.info().devices[0]
            self.device = f"{device.name} ({device.library})"
        return self._server

    def address(self, *flags, devices=DEVICES):
        return self.start(*flags, devices=devices).address

    def info(self):
        metadata = [("authorization", f"Bearer {self._token}")] if self._token else []
        if self._trust:
            connect = functools.partial(grpc.secure_channel, credentials=self._trust)
        else:
            connect = grpc.insecure_channel
        with connect(self._server.address, options=CHANNEL_OPTIONS) as channel:
            ask = channel.unary_unary("/remul.v1.GemmService/GetServerInfo")
            return service.GetServerInfoResponse.FromString(ask(b"", timeout=10, metadata=metadata))

    def wait_for_tuning(self):
        """Returns once no shape is due to be tuned. Nothing else may call the daemon meanwhile."""
        deadline = time.monotonic() + 30
        while self._server and self.info().devices[0].plans_waiting:
            if time.monotonic() > deadline:
                raise RuntimeError("the daemon's tuning did not end")
            time.sleep(0.05)

    def store(self, workload):
        """Returns once the large regions that this took are gone, since unpinning stalls calls."""
        before = self.info().pinned_bytes
        with self._server.connect("local", token=self._token) as client:
            workload.store(client)
        remuld.eventually(lambda: self.info().pinned_bytes < before + (256 << 20))

    def stop(self):
        if self._server:
            self._server.close()
        self._server = self._flags = None


daemon = Daemon()


def measure(function, arguments):
    """Returns the function's figures, and the device of the last daemon."""
    daemon.wait_for_tuning()  # Else it would share the device with a baseline.
    return function(*arguments), daemon.device
