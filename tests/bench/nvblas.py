"""Runs a NumPy program with NVIDIA's NVBLAS preloaded, from the CUDA wheels that PyTorch brings."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from remuld import BIN_DIR, LIB_DIR

# Of the square tiles that it sends to the GPU.
TILE = 4096


def library():
    found = (path for each in sys.path for path in Path(each).glob("nvidia/*/lib/libnvblas.so.*"))
    if (path := next(found, None)) is None:
        raise RuntimeError("no libnvblas.so is among Python's packages; install PyTorch for CUDA")
    return path


def host_blas():
    """It needs one with plain names for small calls, such as the daemon's."""
    linked = subprocess.check_output(["ldd", BIN_DIR / "remuld"], text=True)
    return Path(re.search(r"libopenblas\S* => (\S+)", linked)[1])


def output_of(program):
    """Returns the last line that it prints, and raises unless a product went to the GPU."""
    blas = host_blas()
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "nvblas.conf"), Path(folder, "log")
        settings = [f"CPU_BLAS_LIB {blas}", "GPU_LIST 0", f"TILE_DIM {TILE}"]
        settings += ["AUTOPIN_MEM_ENABLED", "TRACE_LOG_ENABLED", f"LOGFILE {log}"]
        config.write_text("".join(f"NVBLAS_{each}\n" for each in settings))
        preload = f"{library()} {LIB_DIR / 'libbench_nvblas_names.so'}"
        variables = os.environ | {"NVBLAS_CONFIG_FILE": str(config), "LD_PRELOAD": preload}
        variables["LD_LIBRARY_PATH"] = str(blas.parent)  # In a bundle, what it needs lies there.
        printed = subprocess.check_output(program, env=variables, text=True)
        if "[gpu]" not in (said := log.read_text()):
            raise RuntimeError(f"NVBLAS sent nothing to the GPU: {said[-200:]!r}")
    return printed.splitlines()[-1]
