"""Calls over a slow link, and over a distant one."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
from relay import Relay
from remuld import DEVICES, REMULD

import remul

from . import remote
from .figures import Figure, median_seconds
from .operands import check_product, random_array
from .programs import daemon

ROUND_TRIP = 0.02
TALL, WIDTH = 131072, 256
# A private network, in namespaces of our own.
SERVER, CLIENT = "10.0.0.1", "10.0.0.2"


def command(text):
    done = subprocess.run(text.split(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{text}: {done.stderr.strip()}")


@contextlib.contextmanager
def shaped_link():
    """Gives the commands that run a program at each end of 1 Gbit/s. It takes root."""
    with contextlib.ExitStack() as stack:
        names = [f"remul-bench-{os.getpid()}-{end}" for end in ("server", "client")]
        for name in names:
            command(f"ip netns add {name}")
            stack.callback(command, f"ip netns delete {name}")
        command(f"ip link add link0 netns {names[0]} type veth peer name link0 netns {names[1]}")
        for name, host in zip(names, (SERVER, CLIENT), strict=True):
            command(f"ip -n {name} address add {host}/24 dev link0")
            command(f"ip -n {name} link set link0 up")
            command(
                f"tc -n {name} qdisc add dev link0 root tbf rate 1gbit burst 256kb latency 20ms"
            )
        yield [["ip", "netns", "exec", name] for name in names]


def tall_seconds(address):
    """Returns the times of a product against a stored matrix, and of a `put` of its operand."""
    a, b = random_array((TALL, WIDTH), "f32", 1), random_array((WIDTH, WIDTH), "f32", 2)
    with remul.connect(address, transport="grpc") as client:
        w = client.put(b)
        upload, _ = median_seconds(lambda: client.put(a), warm_ups=1, runs=3)
        product, d = median_seconds(lambda: client.matmul(a, w), warm_ups=1, runs=3)
    check_product(a, b, d)
    return {"product": product, "upload": upload}


def tall_on_shaped_link(tls):
    daemon.address()  # The figures are labelled with its device.
    with shaped_link() as (at_server, at_client), remote.tls_flags(tls, f"IP:{SERVER}") as flags:
        serve = [REMULD, "--devices", DEVICES, "--listen", f"{SERVER}:0", "--insecure", *flags]
        serve += ["--log-level", "error"]
        with subprocess.Popen([*at_server, *serve], stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                call = [*at_client, sys.executable, "-m", __name__, address]
                seconds = json.loads(subprocess.check_output(call))
            finally:
                server.terminate()
    return {name: Figure(TALL * WIDTH * 4 / each / 1e9) for name, each in seconds.items()}


def round_trips(milliseconds):
    """`milliseconds(address)` goes through a relay, with the delay and without."""
    times = []
    for delay in 0, ROUND_TRIP:
        with Relay(daemon.start(), round_trip=delay) as relay:
            times.append(milliseconds(relay.address))
    note = f"{times[1]:.0f} ms, and {times[0]:.0f} ms without the delay"
    return Figure((times[1] - times[0]) / 1e3 / ROUND_TRIP, note)


def square_round_trips(language, n):
    return round_trips(lambda address: remote.square_ms(address, language, "f32", n).value)


def round_trips_after_drops(count):
    def milliseconds(address):
        row, times = np.ones((1, 8), np.float32), []
        with remul.connect(address, transport="grpc") as client:
            for _ in range(3):
                kept = client.matmul_many([(row, row.T, {"keep": True})] * count)
                kept.clear()
                seconds, stored = median_seconds(lambda: client.put(row), warm_ups=0, runs=1)
                times.append(seconds * 1e3)
                check_product(row, np.eye(8, dtype=np.float32), stored.numpy())
        return sorted(times)[1]

    return round_trips(milliseconds)


def lists(*counts):
    """Gives the time for each product of 128 x 128, by the length of their list."""
    figures = {}
    with (
        Relay(daemon.start(), round_trip=ROUND_TRIP) as relay,
        remul.connect(relay.address, transport="grpc") as client,
    ):
        for count in counts:
            a, b = (random_array((count, 128, 128), "f32", seed) for seed in (1, 2))
            products = list(zip(a, b, strict=True))
            seconds, results = median_seconds(lambda p=products: client.matmul_many(p), 2, 5)
            for index in range(0, count, 37):
                check_product(*products[index], results[index])
            figures[count] = Figure(seconds * 1e6 / count, f"{seconds * 1e3:.0f} ms in all")
    return figures


if __name__ == "__main__":
    print(json.dumps(tall_seconds(sys.argv[1])))
