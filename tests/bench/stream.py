"""A large tensor up and down over loopback TCP."""

import functools
import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import grpc
import numpy as np

import remul
from remul.v1 import gemm_service_pb2 as service

from .figures import Figure, median_seconds
from .operands import WrongResult, random_array
from .programs import CHANNEL_OPTIONS, daemon, run, serving

BYTES = 1 << 30
ECHO_BYTES = 64 << 20
COLUMNS = 4096


def resident_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def measure_python(address):
    """Gives the figures that bench_stream does. The process must have no freed memory."""
    source = random_array((BYTES // 4 // COLUMNS, COLUMNS), "f32", seed=1)

    def step(call, own_bytes):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        start = time.perf_counter()
        result = call()
        return result, time.perf_counter() - start, resident_bytes("VmHWM") - before - own_bytes

    def there_and_back(array):
        stored, up, up_extra = step(lambda: client.put(array), 0)
        back, down, down_extra = step(stored.numpy, array.nbytes)
        stored.delete()
        if not all(map(np.array_equal, back, array)):
            raise WrongResult("the tensor changed on its way")
        return up, down, max(up_extra, down_extra)

    with remul.connect(address, transport="grpc") as client:
        before = resident_bytes("VmRSS")
        quarter = [there_and_back(source[: len(source) // 4]) for _ in range(2)]
        up, down, extra = zip(*(there_and_back(source) for _ in range(3)), strict=True)
    return {
        "up_seconds": statistics.median(up),
        "down_seconds": statistics.median(down),
        "quarter_extra_bytes": max(extra for _, _, extra in quarter),
        "extra_bytes": max(extra),
    }


@functools.cache
def measure(language):
    if language == "cpp":
        return run("bench_stream", daemon.address(), BYTES)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(measure_python, daemon.address()).result()


def rate(language, direction):
    return Figure(BYTES / measure(language)[f"{direction}_seconds"] / 1e9)


def mebibytes(language, figure):
    return Figure(measure(language)[figure] / 2**20)


def python_echo_seconds(address):
    request = service.ExecuteRequest()
    data = random_array((ECHO_BYTES // 4,), "f32", seed=1).tobytes()
    request.ops.add().copy.source.data = data
    with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        execute = channel.unary_unary(
            "/remul.v1.GemmService/Execute",
            service.ExecuteRequest.SerializeToString,
            service.ExecuteResponse.FromString,
        )
        seconds, response = median_seconds(lambda: execute(request), warm_ups=1, runs=3)
    if response.results[0].outputs[0].data != data:
        raise WrongResult("the echo differs")
    return seconds


@functools.cache
def echo(language):
    """Counts the bytes of both directions, since each takes about half of the round trip."""
    with serving("bench_echo") as address:
        if language == "cpp":
            seconds = run("bench_echo", address, ECHO_BYTES)["seconds"]
        else:
            seconds = python_echo_seconds(address)
    return Figure(2 * ECHO_BYTES / seconds / 1e9, f"round trip {seconds * 1e3:.0f} ms")


@functools.cache
def bare_tcp():
    connections = round(measure("cpp")["connections"])
    seconds = run("bench_bare_tcp", BYTES, connections)["seconds"]
    return Figure(BYTES / seconds / 1e9, f"{connections} connections")
