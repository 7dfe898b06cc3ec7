"""A daemon and a client in a real cgroup of 2 GiB and one core."""

import contextlib
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import remuld
from remuld import PATIENCE, eventually, run
from wire import Grpc

import remul
from remul.v1.gemm_service_pb2 import ExecuteRequest
from remul.v1.tensor_pb2 import DATA_TYPE_F32

MIB = 1 << 20
LIMIT = 2048 * MIB
# By version, and then by the controller of v1.
FILES = {
    1: {
        "memory": {"memory.limit_in_bytes": LIMIT},
        "cpu": {"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": 100_000},
    },
    2: {"": {"memory.max": LIMIT, "cpu.max": "100000 100000"}},
}


@pytest.fixture
def confined(tmp_path):
    """Gives a function that makes a program's twin, which runs in a child of our own cgroup."""

    def remove(folder):
        eventually(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()

    def twin(program):
        script = tmp_path / Path(program).name
        script.write_text(f'#!/bin/sh -e\n{entering}exec "{program}" "$@"\n')
        script.chmod(0o755)
        return script

    lines = re.findall(r"^\d+:(.*?):/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    own = {name: path for names, path in lines for name in names.split(",")}
    entering = ""
    with contextlib.ExitStack() as stack:
        try:
            for controller, files in FILES[1 if "memory" in own else 2].items():
                folder = Path("/sys/fs/cgroup", controller, own[controller], f"remul-{os.getpid()}")
                folder.mkdir()
                stack.callback(remove, folder)
                for name, value in files.items():
                    (folder / name).write_text(str(value))
                entering += f"echo $$ > '{folder}/cgroup.procs'\n"
        except (OSError, KeyError) as error:
            pytest.skip(f"no cgroup can be made here: {error}")
        yield twin


@pytest.fixture
def start_confined(confined, monkeypatch, start_daemon):
    monkeypatch.setattr(remuld, "REMULD", confined(remuld.REMULD))
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    return lambda *flags: start_daemon(*flags, devices="cpu")


def test_budgets_and_threads_follow_it(confined, start_confined):
    with start_confined().connect() as client:
        info = client.info()
    assert "1 threads" in info.devices[0].name
    budgets = (
        info.devices[0].memory_bytes,
        info.limits.max_pinned_bytes,
        info.limits.max_queued_bytes,
    )
    assert budgets == (768 * MIB, 512 * MIB, 256 * MIB)
    source = "from remul._base.copying import CORES; print(CORES)"
    assert run(confined(sys.executable), "-c", source).stdout == "1\n"


def test_flags_win_with_a_warning(start_confined):
    daemon = start_confined("--device-memory", "3GiB", "--queue-memory", "1GiB")
    assert "the budgets come to 4608 MiB, but the cgroup allows 2048 MiB" in daemon.log()


@pytest.mark.skipif("REMUL_TEST_DAEMON" in os.environ, reason="sanitizers take memory of their own")
def test_a_flood_is_refused_and_the_daemon_lives(start_confined):
    daemon = start_confined()
    with daemon.connect("local") as client:
        block = client.empty((64, MIB // 4), np.float32)
        with pytest.raises(remul.ResourceExhausted, match="device-memory"):
            [client.put(block, f"w{number}") for number in range(LIMIT // block.nbytes)]

    # With what is stored, these requests come to more than the limit.
    request, n = ExecuteRequest(), 1000
    gemm = request.ops.add().gemm
    for operand in gemm.a, gemm.b:
        operand.layout.data_type, operand.data = DATA_TYPE_F32, np.ones(n * n, "<f4").tobytes()
        operand.layout.shape[:] = n, n
    message, expected = request.SerializeToString(), np.full(n * n, n, "<f4").tobytes()
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Grpc(daemon)) for _ in range(4)]
        stubs = [wire.channel.unary_unary("/remul.v1.GemmService/Execute") for wire in wires]
        calls = [stub.future(message, timeout=PATIENCE) for _ in range(48) for stub in stubs]
        assert {call.code().name for call in calls} == {"OK", "RESOURCE_EXHAUSTED"}
    assert all(expected in call.result() for call in calls if not call.exception())
    with daemon.connect() as client:
        assert client.matmul([2.0], [3.0]) == 6
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{daemon.pid}/status").read_text())
    assert int(peak[1]) * 1024 < LIMIT
    assert daemon.stop() == 0
