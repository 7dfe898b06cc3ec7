"""`remuld --check`, and GPUs that lack a feature."""

import os
import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from reference import assert_same, whole
from remuld import DEVICES, LIB_DIR, PATIENCE, REMULD

ALL = "host-pointers,memory-pools,virtual-memory,epilogues,fp8"


def check(*flags, environment=None):
    variables = os.environ | (environment or {})
    done = subprocess.run(
        [REMULD, "--check", *flags], env=variables, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode == 0) == done.stdout.endswith("all is well\n"), done.stderr
    return done


@pytest.fixture
def check_fake_gpu(device):
    return lambda *flags: check("--devices", "cuda", *flags, environment=device.environment)


def test_it_passes_beside_a_daemon(daemon):
    done = check("--devices", DEVICES, "--listen", daemon.address, "--queue-memory", "99MiB")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--queue-memory: 99 MiB" in done.stdout
    assert re.search(r"products: ([1-9]\d) of \1 are right", done.stdout)


@pytest.mark.skipif(
    not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()),
    reason="this processor has no AVX2",
)
def test_a_processor_that_openblas_does_not_know_gets_avx2():
    unknown = {"LD_PRELOAD": str(LIB_DIR / "libremul_unknown_cpu.so")}
    done = check("--devices", "cpu", environment=unknown)
    assert done.returncode == 0, done.stdout + done.stderr
    kernels = os.environ.get("OPENBLAS_CORETYPE", "Haswell")
    assert f"cpu ({kernels.lower()}," in done.stdout.lower()


@pytest.mark.parametrize("without", ["", "epilogues,fp8", "ALL"])
def test_each_device_is_tried(device, without):
    flags = "--devices", "cuda:0,cuda:0", "--cuda-without", without
    done = check(*flags, environment=device.environment)
    assert (done.returncode, "Failure" in done.stdout) == (0, False), done.stdout + done.stderr
    assert len(re.findall(r"link: \S+ GB/s to it", done.stdout)) == 2
    named = re.findall(r"library: .*without (.*)", done.stdout)
    assert named == [ALL if without == "ALL" else without] * (2 if without else 0)


def test_a_wrong_number_is_named(device, check_fake_gpu):
    device.set("wrong")
    done = check_fake_gpu()
    assert done.returncode == 1
    assert "f16 by f16 to f32: element [0, 0] has " in done.stdout
    assert "bf16 by bf16" not in done.stdout
    assert "--cuda-without all" in done.stderr


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("launch", "launch failed"), ("lost", "device failed"), ("stalled", "is stuck")],
)
def test_a_failing_device_fails_it(device, check_fake_gpu, fault, cause):
    device.set(fault)
    done = check_fake_gpu("--stall-ms", "50" if fault == "stalled" else "10s")
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_an_epilogue_without_an_algorithm_is_not_fused(device, start_on_fake_gpu):
    device.set("no_gelu")
    with start_on_fake_gpu().connect() as client:
        assert client.info().devices[0].library.endswith("without epilogues")
        a = np.full((4, 16), 2, ml_dtypes.bfloat16)
        assert_same(client.matmul(a, a.T, activation="gelu"), np.full((4, 4), 64, a.dtype))


def test_fp8_without_an_algorithm_is_widened(device, start_on_fake_gpu):
    device.set("no_fp8")
    with start_on_fake_gpu().connect() as client:
        assert client.info().devices[0].library.endswith("without fp8")
        a, b = whole((5, 20)).astype(ml_dtypes.float8_e5m2), whole((20, 7))
        b = b.astype(ml_dtypes.float8_e4m3fn)
        assert_same(client.matmul(a, b), a.astype(np.float32) @ b.astype(np.float32))


def test_without_virtual_memory_a_tensor_still_grows(start_on_fake_gpu, lane):
    rows = whole((3000, 1024))
    with start_on_fake_gpu("--cuda-without", "all").connect(lane) as client:
        client.put(rows[:2000], "w")
        client.append("w", rows[2000:])
        assert_same(client.get("w").numpy(), rows)
