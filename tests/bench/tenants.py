"""A daemon with several tenants, and load on it from threads and from remul-load."""

import contextlib
import functools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from remuld import DEVICES

from .programs import daemon, run

# The exit status of remul-load when its only errors are refusals.
REFUSED = 4
WEIGHTS = {"light": 1, "heavy": 3, "other": 1}
TOKENS = {name: f"{name}-0123456789abcdef" for name in WEIGHTS}


@functools.cache
def token_file():
    file = tempfile.NamedTemporaryFile("w")  # noqa: SIM115 (It lasts as long as the process.)
    for name, weight in WEIGHTS.items():
        print(f'[{name}]\ntoken = "{TOKENS[name]}"\nweight = {weight}', file=file, flush=True)
    return file


def start(*flags, devices=DEVICES):
    flags = "--tokens", token_file().name, *flags
    return daemon.start(*flags, devices=devices, token=TOKENS["light"])


@contextlib.contextmanager
def repeating(call, threads):
    """Keeps that many calls going, and gives a list of the times at which they ended."""
    ends, stop = [], threading.Event()

    def repeat():
        while not stop.is_set():
            call()
            ends.append(time.monotonic())

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield ends
        finally:
            stop.set()
    for future in futures:
        future.result()


def load(server, *flags, may_refuse=False):
    """Returns the runs of remul-load as the tenant "light", in which no call may fail."""
    environment = server.environment(REMUL_TOKEN=TOKENS["light"])
    good = (0, REFUSED) if may_refuse else (0,)
    flags = "--format", "json", "--warmup", 0.2, *flags
    return run("remul-load", *flags, env=environment, good=good)["runs"]
