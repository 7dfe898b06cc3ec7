"""Runs measurements in another process, so that a crash or a hang costs one of them only."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection

from .programs import daemon


class Failure(Exception):
    """A measurement raised, crashed or hung."""


def serve(pipe, timeout):
    faulthandler.enable()
    try:
        while request := pipe.recv():
            function, arguments = request
            faulthandler.dump_traceback_later(timeout, exit=True)
            pipe.send((function(*arguments), None))
            faulthandler.cancel_dump_traceback_later()
        daemon.stop()
    except Exception as error:
        traceback.print_exc()
        daemon.stop()  # Shows its log.
        pipe.send((None, f"{type(error).__name__}: {error}"))


class Worker:
    """The process stays while it succeeds, since it holds the daemon and PyTorch.

    With `release`, a folder that has bin/ and client/python/, it uses those programs and client.
    """

    def __init__(self, timeout, release=None):
        self._timeout = timeout
        self._release = release
        self._process = None

    def call(self, function, *arguments):
        self.begin(function, *arguments)
        return self.finish()

    def begin(self, function, *arguments):
        if self._process is None:
            self._start()
        with contextlib.suppress(ConnectionError):
            self._pipe.send((function, arguments))

    def finish(self):
        """Returns the function's result, or raises Failure."""
        try:
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            error = f"it crashed, or took over {self._timeout:g} s"
        if error:
            self.kill()
            raise Failure(error)
        return result

    def close(self):
        if self._process is not None:
            with contextlib.suppress(ConnectionError, subprocess.TimeoutExpired):
                self._pipe.send(None)
                self._process.wait(3)
            self.kill()

    def kill(self):
        """Ends the process and all that it has started. The next call starts another."""
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._pipe.close()
            self._process = None

    def _start(self):
        environment, paths = dict(os.environ), list(sys.path)
        if self._release:
            environment["REMUL_BIN_DIR"] = str(self._release / "bin")
            paths.insert(0, str(self._release / "client/python"))
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno()), str(self._timeout)],
                env=environment | {"PYTHONPATH": os.pathsep.join(paths)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])), float(sys.argv[2]))
