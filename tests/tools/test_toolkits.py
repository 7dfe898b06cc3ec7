"""What the build makes of each release of CUDA."""

import os

import pytest
from remuld import ROOT, run

# It stops where tools/cuda.cmake would turn to the compiler itself.
SCRIPT = f"""
    cmake_minimum_required(VERSION 3.25)
    macro(enable_language)
      message("for ${{CMAKE_CUDA_ARCHITECTURES}}.")
      return()
    endmacro()
    set(REMUL_CUDA ON)
    include({ROOT}/tools/cuda.cmake)
    message("REMUL_CUDA is ${{REMUL_CUDA}}")
"""


@pytest.mark.parametrize(
    ("release", "said", "cuda"),
    [
        ("11.8", "is of CUDA 11.8, and the GPU back end needs 12.0", "OFF"),
        ("12.0", "for 75;80-real;90-real.", "ON"),
        ("12.8", "for 75;80-real;90-real;100-real;120-real.", "ON"),
        ("13.0", "for 75;80-real;90-real;100-real;120-real.", "ON"),
    ],
)
def test_the_release_of_nvcc_decides(tmp_path, release, said, cuda):
    nvcc, script = tmp_path / "nvcc", tmp_path / "script.cmake"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n")
    nvcc.chmod(0o755)
    script.write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    printed = run("cmake", f"-DCMAKE_CUDA_COMPILER={nvcc}", "-P", script, env=environment).stderr
    assert said in " ".join(printed.split())
    assert f"REMUL_CUDA is {cuda}" in printed
