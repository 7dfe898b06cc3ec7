"""What the machine is, and how much memory is in use."""

import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path

from remuld import DEVICES

HAS_GPU = DEVICES.startswith("cuda")


def use_one_gpu():
    """Puts the daemon, the baselines and nvidia-smi on the same card."""
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def ask_gpu(field):
    card = os.environ["CUDA_VISIBLE_DEVICES"]
    query = ["nvidia-smi", f"--id={card}", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).strip()


def gpu_used_mib():
    return float(ask_gpu("memory.used"))


def status_mib(field, status=None):
    """A size such as VmRSS, from the text of a process's status in /proc, or from our own."""
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) / 1024


def describe():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}",
        platform.freedesktop_os_release()["PRETTY_NAME"],
        f"Python {platform.python_version()}",
    ]
    for package in ("numpy", "grpcio", "torch"):
        found = importlib.metadata.distributions(name=package)
        parts += sorted({f"{package} {distribution.version}" for distribution in found})
    return ", ".join(parts)
