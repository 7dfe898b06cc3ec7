"""CUDA MPS, by which the kernels of several processes run on one GPU at the same time."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

from remuld import eventually

CONTROL = "nvidia-cuda-mps-control"


def ask(environment, command):
    options = {"input": command + "\n", "capture_output": True, "text": True, "timeout": 30}
    return subprocess.run([CONTROL], env=os.environ | environment, **options)


def is_running(process):
    with contextlib.suppress(OSError):
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    return False


@contextlib.contextmanager
def serving():
    """Runs a private MPS, which changes no setting of the GPU. Gives its clients' variables."""
    with tempfile.TemporaryDirectory(prefix="mps-") as folder:
        environment = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([CONTROL, "-f"], env=os.environ | environment, **quiet) as control:
            try:
                while ask(environment, "get_server_list").returncode != 0:
                    if control.poll() is not None:
                        log = "".join(map(Path.read_text, Path(folder).glob("*.log")))
                        raise RuntimeError(f"MPS did not start: {log}")
                    time.sleep(0.02)
                # MPS numbers the GPUs that it was given from 0.
                yield environment | {"CUDA_VISIBLE_DEVICES": "0"}
            finally:
                servers = ask(environment, "get_server_list").stdout.split()
                ask(environment, "quit")
    # Their memory must not count for the next measurement.
    eventually(lambda: not any(map(is_running, servers)))


def require_clients(environment, count):
    """A process that does not find MPS quietly runs without it."""
    servers = ask(environment, "get_server_list").stdout.split()
    found = sum(len(ask(environment, f"get_client_list {s}").stdout.split()) for s in servers)
    if found != count:
        raise RuntimeError(f"MPS has {found} clients, not {count}")
