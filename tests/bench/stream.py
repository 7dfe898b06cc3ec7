"""A large tensor up and down over loopback TCP."""

import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import grpc
import numpy as np

import remul
from remul.v1 import gemm_service_pb2 as service

from . import host, remote
from .figures import Figure, median_figure, median_seconds
from .operands import WrongResult, random_array
from .programs import CHANNEL_OPTIONS, daemon, run, serving

BYTES = 1 << 30
ECHO_BYTES = 64 << 20
COLUMNS = 4096


def random_matrix(size):
    return random_array((size // 4 // COLUMNS, COLUMNS), "f32", seed=1)


def require_equal(back, source):
    if back.shape != source.shape or not all(map(np.array_equal, back, source)):
        raise WrongResult("the tensor changed on its way")


def rates(size, up_seconds, down_seconds):
    return {"up": Figure(size / up_seconds / 1e9), "down": Figure(size / down_seconds / 1e9)}


def python_there_and_back(address, size):
    source = random_matrix(size)
    with remul.connect(address, transport="grpc") as client:
        # Nothing large has been freed yet, so the peak is also the present size.
        before = host.status_mib("VmHWM")
        up, stored = median_seconds(lambda: client.put(source), warm_ups=0, runs=3)
        up_extra = host.status_mib("VmHWM") - before
        down, back = median_seconds(stored.numpy, warm_ups=0, runs=3)
        down_extra = host.status_mib("VmHWM") - before - size / 2**20
    require_equal(back, source)
    return rates(size, up, down) | {"extra": Figure(max(up_extra, down_extra))}


def from_python():
    # Each size gets a process in which no earlier result's memory lies ready for reuse.
    context, addresses = multiprocessing.get_context("spawn"), [daemon.address()] * 2
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        quarter, whole = pool.map(python_there_and_back, addresses, [BYTES // 4, BYTES])
    return whole | {"quarter extra": quarter["extra"]}


def from_cpp():
    figures = run("bench_stream", daemon.address(), BYTES)
    return rates(BYTES, figures["up_seconds"], figures["down_seconds"]) | {
        "extra": Figure(figures["extra_bytes"] / 2**20),
        "quarter extra": Figure(figures["quarter_extra_bytes"] / 2**20),
    }


def bare_tcp(language):
    connections = remote.CONNECTIONS[language]
    seconds = run("bench_bare_tcp", BYTES, connections)["seconds"]
    return Figure(BYTES / seconds / 1e9, f"{connections} connections")


def under_tls(language):
    """Gives the rates of 1 GiB, and the lowest of any size from 4 MiB up."""
    found = {"up": {}, "down": {}}
    with remote.tls_flags(True) as flags:
        open_turns = {"cpp": cpp_turns, "python": python_turns}[language]
        for size in (BYTES >> shift for shift in range(0, 9, 2)):
            with open_turns(size, daemon.address(*flags)) as turn:
                turns = [turn() for _ in range(1 if size == BYTES else 5)]
            for way, rates in found.items():
                rate = median_figure([each[way] for each in turns]).value
                rates[size] = Figure(rate, f"{size >> 20} MiB")
    return {
        (way, key): figure
        for way, rates in found.items()
        for key, figure in (
            ("all", rates[BYTES]),
            ("lowest", min(rates.values(), key=lambda each: each.value)),
        )
    }


@contextlib.contextmanager
def python_turns(size, address=None):
    source = random_matrix(size)

    def turn():
        up, stored = median_seconds(lambda: client.put(source), warm_ups=0, runs=1)
        down, _ = median_seconds(stored.numpy, warm_ups=0, runs=1)
        stored.delete()
        return rates(size, up, down)

    with remul.connect(address or daemon.address(), transport="grpc") as client:
        require_equal(client.put(source).numpy(), source)
        yield turn


@contextlib.contextmanager
def cpp_turns(size, address=None):
    def turn():
        figures = run("bench_stream", address, size)
        return rates(size, figures["up_seconds"], figures["down_seconds"])

    address = address or daemon.address()
    yield turn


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


def echo(language):
    """Counts the bytes of both directions, since each takes about half of the round trip."""
    with serving("bench_echo") as address:
        if language == "cpp":
            seconds = run("bench_echo", address, ECHO_BYTES)["seconds"]
        else:
            seconds = python_echo_seconds(address)
    return Figure(2 * ECHO_BYTES / seconds / 1e9, f"round trip {seconds * 1e3:.0f} ms")
