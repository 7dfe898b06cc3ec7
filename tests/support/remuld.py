"""Runs the real daemon for a test."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.error
import urllib.request
from pathlib import Path

import remul

ROOT = Path(__file__).parents[2]
BIN_DIR = Path(os.environ.get("REMUL_BIN_DIR", ROOT / "build/release/bin"))
LIB_DIR = BIN_DIR.parent / "lib"
REMULD = os.environ.get("REMUL_TEST_DAEMON", BIN_DIR / "remuld")
DEVICES = os.environ.get("REMUL_TEST_DEVICES", "cpu")
# Only bounds how long a broken test hangs.
PATIENCE = 120
# grpcio's own fork handlers can crash a child whose parent has a gRPC client open.
WITHOUT_FORK_HANDLERS = {"GRPC_ENABLE_FORK_SUPPORT": "0"}


class Daemon:
    def __init__(self, *flags, devices=DEVICES, environment=None):
        self._folder = tempfile.TemporaryDirectory(prefix="remul-")
        self._flags = ["--devices", devices, *map(str, flags)]
        if "--metrics" not in flags:
            self._flags += ["--metrics", "127.0.0.1:0"]
        self._environment = os.environ | (environment or {})
        self._log = Path(self._folder.name, "log")
        self.socket = f"{self._folder.name}/socket"
        # It never listens, but keeps other programs from getting the port before a restart.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self.start()

    def start(self):
        """Starts it, on the port and socket that it had before."""
        command = [REMULD, "--listen", self.address, "--socket", self.socket, *self._flags]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                command, env=self._environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.pid = self._process.pid
        line = self._process.stdout.readline()
        assert line == f"listening on {self.address}\n", line + self.log()
        self.metrics_address = self._process.stdout.readline().split()[-1]

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self):
        """Returns its exit status."""
        self._process.communicate(timeout=PATIENCE)
        return self._process.returncode

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self._process.kill()
        self.wait()

    def log(self):
        return self._log.read_text()

    def page(self, path):
        """Returns the HTTP status and the text."""
        return fetch(f"http://{self.metrics_address}{path}")

    def series(self):
        """Returns the metrics, as (name, labels, value)."""
        lines = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", self.page("/metrics")[1], re.MULTILINE)
        return [
            (name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value))
            for name, labels, value in lines
        ]

    def metric(self, name, **labels):
        """Returns the sum of the series that have these labels."""
        return sum(
            value
            for each, has, value in self.series()
            if each == name and labels.items() <= has.items()
        )

    def wait_for_jobs(self, count):
        eventually(lambda: self.metric("remul_queue_jobs"), equals=count)

    def wait_for_replies(self):
        """A call counts until its reply has been sent, which the caller may see first."""
        eventually(lambda: self.metric("remul_memory_bytes", budget="queue"), equals=0)

    def holdings(self):
        """Returns what is held of each budget once no call is under way, leaving out zeros."""
        self.wait_for_replies()
        return {
            (labels["budget"], labels.get("device"), labels["tenant"]): value
            for name, labels, value in self.series()
            if name in ("remul_held", "remul_memory_bytes") and value
        }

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

    def connect(self, transport="auto", **options):
        return remul.connect(self.address, transport=transport, **options)

    def environment(self, **more):
        return os.environ | {"REMUL_ADDRESS": self.address} | more

    def run_script(self, source, *arguments, **environment):
        """Runs Python in a fresh process, and fails unless that ends well. Returns its output."""
        command = sys.executable, "-c", textwrap.dedent(source), *arguments
        return run(*command, env=self.environment(**environment)).stdout

    def close(self):
        if self._process.returncode is None:
            self.kill()
        print(self.log()[-5000:], end="", file=sys.stderr)
        self._port.close()
        self._folder.cleanup()


def run(*command, timeout=PATIENCE, **options):
    """Runs a program, and fails with its output unless it ends well."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def refusal(*flags, listen="127.0.0.1:0", environment=None):
    """Returns the message of a daemon that must not start."""
    command = [REMULD, "--devices", "cpu", "--listen", listen, *map(str, flags)]
    variables = os.environ | (environment or {})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode > 0, done.stdout) == (True, ""), done.stderr
    return done.stderr


def late_threads(library):
    """Returns the variables with which the threads of a library start half a second late."""
    preload = LIB_DIR / "libremul_late_threads.so"
    return {"LD_PRELOAD": str(preload), "REMUL_LATE_THREADS": library}


def fetch(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def used_bytes(client):
    return sum(device.used_bytes for device in client.info().devices)


def eventually(look, equals=None):
    """Polls until `look()` is true, or equals a value, which the server does in its own time."""
    deadline = time.monotonic() + PATIENCE / 4
    while True:
        seen = look()
        if seen if equals is None else seen == equals:
            return
        assert time.monotonic() < deadline, f"it stayed {seen!r} (equals={equals!r})"
        time.sleep(0.01)
