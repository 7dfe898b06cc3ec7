"""The daemon when the system has no more memory, threads or descriptors for it."""

import contextlib
import os
import resource
import subprocess
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from reference import assert_same, whole
from remuld import PATIENCE, REMULD, eventually, late_threads
from wire import PRODUCT, Grpc, Local

import remul

MIB = 1 << 20
EXHAUSTED = remul.ResourceExhausted.code
LATE_BLAS_THREADS = late_threads("libopenblas")

# A sanitizer reserves terabytes, and ends the process when it cannot get more.
limits_memory = pytest.mark.skipif(
    b"san_init" in Path(REMULD).read_bytes(), reason="a sanitizer cannot run under RLIMIT_AS"
)


def address_space(daemon):
    return int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[0]) * resource.getpagesize()


def limit(daemon, what, most):
    resource.prlimit(daemon.pid, what, (most, resource.prlimit(daemon.pid, what)[1]))


def descriptors(daemon):
    return {int(name) for name in os.listdir(f"/proc/{daemon.pid}/fd")}


@limits_memory
def test_with_little_memory_left_small_calls_run_and_large_ones_are_refused(start_daemon, lane):
    daemon, a = start_daemon(devices="cpu"), whole((300, 300))
    with daemon.connect(lane) as client:
        w = client.put(a)
        limit(daemon, resource.RLIMIT_AS, address_space(daemon) + 100 * MIB)
        assert_same(client.matmul(a, w, timeout=PATIENCE), a @ a)
        tall = np.ones((20_000, 1), np.float32)
        with pytest.raises(remul.ResourceExhausted):
            client.matmul(tall, tall.T, keep=True, timeout=PATIENCE)
        assert_same(client.matmul(a, w, timeout=PATIENCE), a @ a)


@limits_memory
def test_with_no_memory_left_calls_are_answered_or_the_daemon_exits(start_daemon, lane):
    daemon = start_daemon(devices="cpu")
    with daemon.connect(lane) as client:
        client.info()
        limit(daemon, resource.RLIMIT_AS, address_space(daemon))
        for n in 8, 300, 900, 3000, 8:
            a = np.ones((n, n), np.float32)
            try:
                assert_same(client.matmul(a[:8], a, timeout=PATIENCE), a[:8] * n)
            except remul.ResourceExhausted:
                pass
            except remul.Unavailable:
                assert daemon.wait() != 0
                break


@limits_memory
def test_a_thread_that_cannot_start_ends_the_daemon(start_daemon):
    def list_services():
        method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        return remote.channel.stream_stream(method)(requests(), timeout=PATIENCE)

    def requests():
        yield b"\x3a\x01*"
        ended.wait()

    daemon, ended = start_daemon(devices="cpu"), threading.Event()
    with Grpc(daemon) as remote, contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        remote.call("Execute", PRODUCT)
        # Less than a stack. gRPC gives each open stream of reflection a thread.
        limit(daemon, resource.RLIMIT_AS, address_space(daemon) + MIB)
        for _ in range(8):
            stack.callback(list_services().cancel)
        assert daemon.wait() == 1
    assert "cannot start a thread" in daemon.log()


@limits_memory
@pytest.mark.parametrize("room", [-100, -300, -450])
@pytest.mark.parametrize("threads", ["prompt", "late"])
def test_with_too_little_memory_to_start_it_exits(start_daemon, tmp_path, room, threads):
    # Without arenas for each thread, all the address space that it takes is needed.
    environment = {"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "2"}
    needed = address_space(start_daemon(devices="cpu", environment=environment))
    if threads == "late":
        environment |= LATE_BLAS_THREADS
    command = ["prlimit", f"--as={needed + room * MIB}", REMULD, "--devices", "cpu"]
    command += ["--listen", "127.0.0.1:0", "--socket", tmp_path / "s", "--metrics", "127.0.0.1:0"]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode != 0
    assert "listening" not in done.stdout


@limits_memory
def test_it_starts_with_all_of_its_blas_buffers_however_late_the_threads_are(start_daemon):
    environment = {"MALLOC_ARENA_MAX": "1"}
    prompt = address_space(start_daemon(devices="cpu", environment=environment))
    late = address_space(start_daemon(devices="cpu", environment=environment | LATE_BLAS_THREADS))
    assert late == pytest.approx(prompt, abs=64 * MIB), "a buffer has 128 MiB"


def test_a_region_that_finds_no_descriptor_is_refused(start_daemon):
    daemon = start_daemon()
    with Local(daemon) as local:
        lowest_free = min(set(range(1000)) - descriptors(daemon))
        limit(daemon, resource.RLIMIT_NOFILE, lowest_free)
        error = local.register(4096).error
        assert (error.code, "ulimit -n" in error.message) == (EXHAUSTED, True)
        with pytest.raises(remul.Unavailable), daemon.connect("grpc") as client:
            client.info(timeout=PATIENCE)
        limit(daemon, resource.RLIMIT_NOFILE, 1000)
        assert local.register(4096).register_region.region


@pytest.mark.parametrize("wire", [Local, Grpc])
def test_connections_past_the_limit_of_descriptors_are_refused(start_daemon, wire):
    def outcome(connection):
        if wire is Local:
            return connection.greeting.error.code
        return grpc.StatusCode[connection.failure("Execute", PRODUCT)[0]].value[0]

    daemon = start_daemon()
    with Local(daemon) as first:
        limit(daemon, resource.RLIMIT_NOFILE, len(descriptors(daemon)) + 30)
        with contextlib.ExitStack() as stack:
            codes = [outcome(stack.enter_context(wire(daemon))) for _ in range(60)]
            assert (codes[0], codes[-1], set(codes)) == (0, EXHAUSTED, {0, EXHAUSTED})
            assert daemon.page("/healthz")[0] == 200
            assert first.register(4096).register_region.region

        def admitted():
            with wire(daemon) as connection:
                return outcome(connection) == 0

        eventually(admitted)
