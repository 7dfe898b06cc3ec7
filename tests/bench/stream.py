"""A large tensor up and down over loopback TCP."""

import functools
import multiprocessing
import re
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


def peak_resident_bytes():
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def python_there_and_back(address, size):
    source = random_array((size // 4 // COLUMNS, COLUMNS), "f32", seed=1)
    with remul.connect(address, transport="grpc") as client:
        # Nothing large has been freed yet, so the peak is also the present size.
        before = peak_resident_bytes()
        up, stored = median_seconds(lambda: client.put(source), warm_ups=0, runs=3)
        up_extra = peak_resident_bytes() - before
        down, back = median_seconds(stored.numpy, warm_ups=0, runs=3)
        down_extra = peak_resident_bytes() - before - size
    if back.shape != source.shape or not all(map(np.array_equal, back, source)):
        raise WrongResult("the tensor changed on its way")
    return {"up_seconds": up, "down_seconds": down, "extra_bytes": max(up_extra, down_extra)}


@functools.cache
def measure(language):
    address = daemon.address()
    if language == "cpp":
        return run("bench_stream", address, BYTES)
    # Each size gets a process in which no earlier result's memory lies ready for reuse.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        quarter, whole = pool.map(python_there_and_back, [address] * 2, [BYTES // 4, BYTES])
    return whole | {"quarter_extra_bytes": quarter["extra_bytes"]}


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
