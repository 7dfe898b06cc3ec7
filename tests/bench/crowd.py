"""Calls from many Python processes at once."""

import functools
import multiprocessing
import time

import remul

from . import host, pytorch
from .figures import Figure
from .operands import check_small, small_queries, small_weights
from .programs import daemon

SECONDS = 1.5


def remul_caller(address, row):
    client = remul.connect(address, transport="local")
    w = client.get("w")
    return lambda: client.matmul(row, w)


def member(pipe, make_caller, row, check):
    call = make_caller(row)
    for _ in range(100):
        call()
    pipe.send("warm")
    pipe.recv()

    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        result = call()
        calls += 1
    check(result)
    pipe.send(calls / elapsed)
    # Keeps up the load until all have finished and the memory has been read.
    while not pipe.poll():
        call()


def run_crowd(make_caller, tasks):
    """Returns the calls a second of all together, and the GPU's used MiB under that load.

    Each task is one process's operand, and a function that checks its result.
    """
    context = multiprocessing.get_context("spawn")
    pipes, members = [], []
    for task in tasks:
        ours, theirs = context.Pipe()
        members.append(context.Process(target=member, args=(theirs, make_caller, *task)))
        members[-1].start()
        theirs.close()
        pipes.append(ours)

    for pipe in pipes:
        pipe.recv()
    daemon.wait_for_tuning()
    for pipe in pipes:
        pipe.send("go")
    rate = sum(pipe.recv() for pipe in pipes)
    used = host.gpu_used_mib()
    for pipe in pipes:
        pipe.send("stop")
    for process in members:
        process.join()
    return rate, used


def small_tasks(count):
    return [(x, functools.partial(check_small, expected=d)) for x, d in small_queries(count)]


@functools.cache
def through_remul(count, *flags):
    daemon.stop()
    before = host.gpu_used_mib()
    address = daemon.address(*flags)
    with remul.connect(address) as client:
        client.put(small_weights(), name="w")
    rate, used = run_crowd(functools.partial(remul_caller, address), small_tasks(count))
    return {"rate": rate, "memory": used - before}


@functools.cache
def through_pytorch(count):
    daemon.stop()
    before = host.gpu_used_mib()
    rate, used = run_crowd(pytorch.small_pinned_caller, small_tasks(count))
    return {"rate": rate, "memory": used - before}


def ours(what, count, *flags):
    return Figure(through_remul(count, *flags)[what])


def theirs(what, count):
    return Figure(through_pytorch(count)[what])
