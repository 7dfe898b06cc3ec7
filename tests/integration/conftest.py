"""A GPU that stalls or fails on command."""

import contextlib

import pytest
from remuld import DEVICES, LIB_DIR

# As in FakeDevice::Faults.
FAULTS = ("allocation", "launch", "lost", "stalled", "wrong", "no_gelu", "no_fp8")


class Device:
    def __init__(self, path):
        self.path = path
        # What gives it to a daemon.
        self.environment = {
            "LD_PRELOAD": str(LIB_DIR / "libremul_fake_gpu.so"),
            "REMUL_FAULTS": str(path),
        }
        path.write_bytes(bytes(len(FAULTS)))

    def set(self, fault, on=True):
        with self.path.open("r+b") as file:
            file.seek(FAULTS.index(fault))
            file.write(bytes([on]))

    @contextlib.contextmanager
    def failing(self, fault):
        self.set(fault)
        try:
            yield
        finally:
            self.set(fault, False)


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path / "faults")


@pytest.fixture
def start_on_fake_gpu(start_daemon, device):
    def start(*flags, cores=None, devices="cuda"):
        """With `cores`, the daemon takes the machine to have that many."""
        environment = device.environment | ({"REMUL_CORES": str(cores)} if cores else {})
        return start_daemon(*flags, devices=devices, environment=environment)

    return start


@pytest.fixture
def start_on_gpu(start_daemon, device):
    """The real one if the tests run on it. Else a fake, to which small products are as large."""

    def start(*flags, step_seconds=2e-3):
        if DEVICES != "cpu":
            return start_daemon(*flags)
        traits = {"REMUL_SLOW_F32": "1", "REMUL_STEP_SECONDS": str(step_seconds)}
        return start_daemon(*flags, devices="cuda", environment=device.environment | traits)

    return start
