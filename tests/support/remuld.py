"""Runs the real daemon for a test."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import remul

ROOT = Path(__file__).parents[2]
BIN_DIR = Path(os.environ.get("REMUL_BIN_DIR", ROOT / "build/release/bin"))
DEVICES = os.environ.get("REMUL_TEST_DEVICES", "cpu")
# Only bounds how long a broken test hangs.
PATIENCE = 120


class Daemon:
    def __init__(self, *flags, devices=DEVICES):
        self._folder = tempfile.TemporaryDirectory(prefix="remul-")
        self._flags = ["--devices", devices, *flags]
        self.socket = f"{self._folder.name}/socket"
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        """Starts it, on the port and socket that it had before."""
        command = [BIN_DIR / "remuld", "--listen", self.address, "--socket", self.socket]
        self._process = subprocess.Popen(command + self._flags, stdout=subprocess.PIPE, text=True)
        line = self._process.stdout.readline()
        assert line.startswith("listening on "), line
        self.address = line.split()[-1]

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    @contextlib.contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def connect(self, transport="auto"):
        return remul.connect(self.address, transport=transport)

    def environment(self, **more):
        return os.environ | {"REMUL_ADDRESS": self.address} | more

    def run_script(self, source, *arguments, **environment):
        """Runs Python in a fresh process, and fails unless that ends well. Returns its output."""
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source), *arguments],
            env=self.environment(**environment),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def close(self):
        if self._process.returncode is None:
            self.kill()
        self._folder.cleanup()


def used_bytes(client):
    return sum(device.used_bytes for device in client.info().devices)


def eventually(condition):
    """Polls for something that the server does in its own time."""
    deadline = time.monotonic() + PATIENCE / 4
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
