"""Loads a daemon of its own with callers that fork, are interrupted and are killed.

Then checks that nothing has leaked.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from remuld import Daemon, eventually

from . import callers

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob")}


def resident_mib(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    sizes = dict(re.findall(r"^(\w+):\s+(\d+) kB", status, re.MULTILINE))
    return int(sizes["VmRSS"]) / 1024


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/fd"))


class Crowd:
    def __init__(self, daemon, size):
        self._daemon, self._seeds = daemon, itertools.count()
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([callers.__name__])
        self.counts = [self._context.RawArray("q", len(callers.COUNTS)) for _ in range(size)]
        self.killed = 0

    def _start(self, place, warming):
        token = list(TOKENS.values())[place % 2]
        arguments = (
            self._daemon.address,
            token,
            next(self._seeds) * 2 + place // 2,
            self.counts[place],
        )
        process = self._context.Process(
            target=callers.call_forever, args=(*arguments, warming), daemon=True
        )
        process.start()
        return process

    def _kill(self, process):
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            sys.exit("FAILED: a caller ended by itself")
        self.killed += 1

    def run(self, seconds, warming=False):
        members = [self._start(place, warming) for place in range(len(self.counts))]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(random.uniform(0, 1))
            place = random.randrange(len(members))
            self._kill(members[place])
            members[place] = self._start(place, warming)
        for member in members:
            self._kill(member)


def store_names(daemon):
    """Gives the names their first values, once no caller is left that could change them."""

    def wait_for_callers():
        eventually(lambda: daemon.metric("remul_held", budget="connections"), equals=0)
        daemon.wait_for_replies()

    wait_for_callers()
    for token in TOKENS.values():
        with daemon.connect(token=token) as client:
            callers.store_names(client)
    wait_for_callers()


def at_rest(daemon, holdings, fds):
    """Waits until the daemon holds what it did at first, and returns its resident MiB then."""
    store_names(daemon)
    eventually(lambda: (daemon.holdings(), descriptors(daemon)), equals=(holdings, fds))
    time.sleep(3)
    return resident_mib(daemon)


def soak(daemon, seconds, size):
    with daemon.connect(token=TOKENS["ann"]) as client:
        device = client.info().devices[0].name
    store_names(daemon)
    time.sleep(3)
    start, crowd = (daemon.holdings(), descriptors(daemon)), Crowd(daemon, size)

    crowd.run(seconds / 5, warming=True)
    warm = at_rest(daemon, *start)
    crowd.run(seconds * 4 / 5)
    last = at_rest(daemon, *start)

    counts = dict(zip(callers.COUNTS, map(sum, zip(*crowd.counts, strict=True)), strict=True))
    events = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    print(
        f"{seconds:g} s on {device}, with every result right: {events}, {crowd.killed} killed.\n"
        f"Budgets and descriptors ({start[1]}) are as at the start. "
        f"Resident memory: {warm:.0f} MiB after the warm-up, {last:.0f} MiB at the end."
    )
    if not all(counts.values()):
        sys.exit("FAILED: one kind of event never happened")
    if last > 1.1 * warm:
        sys.exit("FAILED: resident memory grew by over 10%")
    if daemon.stop() != 0:
        sys.exit("FAILED: the daemon did not stop cleanly")


def main():
    parser = argparse.ArgumentParser("./dev soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="default: 600")
    parser.add_argument("--callers", type=int, default=4, help="default: 4")
    arguments = parser.parse_args()
    random.seed(0)
    with tempfile.NamedTemporaryFile("w") as tokens:
        tokens.writelines(f'[{name}]\ntoken = "{token}"\n' for name, token in TOKENS.items())
        tokens.flush()
        flags = "--tokens", tokens.name, "--lease-grace-ms", 1000, "--log-level", "warning"
        with contextlib.closing(Daemon(*flags)) as daemon:
            os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the callers' checks.
            soak(daemon, arguments.seconds, arguments.callers)


if __name__ == "__main__":
    main()
