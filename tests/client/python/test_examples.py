"""The examples run as they stand."""

import re
import subprocess
import sys

import extras
import numpy as np
import pytest
from reference import normal
from remuld import PATIENCE, ROOT

DOWNLOADING = {"search_service", "mlp_block", "nearest_tokens", "torch_generate"}
NEED_EXTRAS = {
    "dask_product": lambda: extras.need("dask"),
    "search_service": lambda: extras.need_hub("tokenizers"),
    "torch_generate": lambda: extras.need_hub("torch", "transformers"),
}
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.download] * (path.stem in DOWNLOADING))
    for path in sorted((ROOT / "examples").glob("*.py"))
]


def run(daemon, *command):
    return subprocess.run(
        [sys.executable, *command],
        env=daemon.environment(),
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE,
    )


@pytest.mark.parametrize("path", EXAMPLES)
def test_example(daemon, path):
    if path.stem in NEED_EXTRAS:
        NEED_EXTRAS[path.stem]()
    done = run(daemon, path)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert re.search("match(es)? (NumPy|PyTorch|the batch)", done.stdout)


def test_nearest_tokens_from_a_saved_file(daemon, tmp_path):
    example, full, part = (
        ROOT / "examples/nearest_tokens.py",
        tmp_path / "a.npz",
        tmp_path / "b.npz",
    )
    matrix = normal((50, 16))
    matrix[7] = 3 * matrix[2]
    np.savez(full, matrix=matrix, tokens=[f"\u0120w{row}" for row in range(50)])
    assert run(daemon, example, "--data", full, "--save", part, "--rows", "20").returncode == 0
    assert "' w7' 1.00" in run(daemon, example, "--data", part, "w2").stdout
    assert "not among these 20 tokens: w30" in run(daemon, example, "--data", part, "w30").stderr


def test_mlp_block_from_a_saved_file(daemon, tmp_path):
    example, full, part = ROOT / "examples/mlp_block.py", tmp_path / "a.npz", tmp_path / "b.npz"
    shapes = {"c_fc.weight": (8, 32), "c_fc.bias": 32, "c_proj.weight": (32, 8), "c_proj.bias": 8}
    np.savez(full, x=normal((3, 8)), **{name: normal(shape) for name, shape in shapes.items()})
    assert run(daemon, example, "--data", full, "--save", part, "--units", "20").returncode == 0
    assert re.search("(?s)first 20 of.*matches NumPy", run(daemon, example, "--data", part).stdout)
    np.savez(part, x=normal((3, 8)))
    assert "lacks the block" in run(daemon, example, "--data", part).stderr
