"""Runs measurements in another process, so that a crash or a hang costs one figure only."""

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import signal
import traceback

from .programs import daemon


def serve(pipe, timeout):
    os.setpgid(0, 0)  # What it starts can then be ended with it.
    faulthandler.enable()
    try:
        while measure := pipe.recv():
            faulthandler.dump_traceback_later(timeout, exit=True)
            daemon.wait_for_tuning()  # Else it would share the device with the next baseline.
            pipe.send(dataclasses.asdict(measure()) | {"device": daemon.device})
        daemon.stop()
    except Exception as error:
        traceback.print_exc()
        daemon.stop()  # Shows its log.
        pipe.send({"error": f"{type(error).__name__}: {error}"})


class Worker:
    """The process stays while it succeeds, since it holds the daemon, torch and shared figures."""

    def __init__(self, timeout):
        self._timeout = timeout
        self._process = None

    def measure(self, function):
        """Returns the fields of the Figure that `function` gives, or else `error`."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=serve, args=(theirs, self._timeout))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(function)
            figure = self._pipe.recv()
        except (EOFError, ConnectionError):
            figure = {"error": f"it crashed, or took over {self._timeout:g} s"}
        if "error" in figure:
            self._kill()
        return figure

    def close(self):
        if self._process is not None:
            with contextlib.suppress(ConnectionError):
                self._pipe.send(None)
            self._process.join(3)
            self._kill()

    def _kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self._pipe.close()
        self._process = None
