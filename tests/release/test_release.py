"""What was written against the release works with today's daemon and clients."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import extras
import pytest
from remuld import BIN_DIR, LIB_DIR, PATIENCE, REMULD, ROOT, run

from . import surface

# The release's tests of what its client asks of a daemon, on both lanes.
CLIENT_TESTS = ("backward", "chain", "matmul", "options", "stored", "types")
EXAMPLES = [
    *("dask_product", "quickstart", "unchanged_numpy"),
    *(
        pytest.param(name, marks=pytest.mark.download)
        for name in ("mlp_block", "nearest_tokens", "torch_generate")
    ),
]


def with_client_of(tree):
    return os.environ | {"PYTHONPATH": str(tree / "client/python"), "REMUL_BIN_DIR": str(BIN_DIR)}


def test_its_python_client_passes_its_tests_against_todays_daemon(release):
    options = {"env": with_client_of(release), "cwd": release, "timeout": 5 * PATIENCE}
    origin = run(sys.executable, "-c", "import remul; print(remul.__file__)", **options).stdout
    assert Path(origin.strip()).is_relative_to(release)
    files = (f"tests/client/python/test_{name}.py" for name in CLIENT_TESTS)
    done = run(sys.executable, "-m", "pytest", "-q", "-m", "not large", *files, **options)
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 200


@pytest.mark.parametrize("name", EXAMPLES)
def test_its_python_example_runs_on_todays_client(release, daemon, name):
    if name == "dask_product":
        extras.need("dask")
    if name == "torch_generate":
        extras.need_hub("torch", "transformers")
    example, environment = release / f"examples/{name}.py", daemon.environment()
    if name == "unchanged_numpy":
        environment["LD_PRELOAD"] = str(LIB_DIR / "libremul_blas.so")
    done = run(sys.executable, example, env=environment, timeout=10 * PATIENCE)
    assert re.search("match(es)? (NumPy|PyTorch)", done.stdout)


@pytest.mark.usefixtures("release")
def test_its_cpp_example_runs_on_todays_client(daemon):
    done = run(BIN_DIR / "released_quickstart", env=daemon.environment())
    assert done.stdout.count("is correct") == 2


def changes(part, old_tree, new_tree):
    """Returns the entries of the old surface that the new one lacks, or has otherwise."""
    old, new = (
        json.loads(run(sys.executable, surface.__file__, part, env=with_client_of(tree)).stdout)
        for tree in (old_tree, new_tree)
    )
    return {name: (entry, new.get(name)) for name, entry in old.items() if new.get(name) != entry}


@pytest.mark.parametrize("part", ["protocol", "python"])
def test_nothing_public_has_changed(release, part):
    assert changes(part, release, ROOT) == {}


def test_a_change_is_noticed(release, tmp_path):
    shutil.copytree(release / "client/python", tmp_path / "client/python")
    for file, old, new in (
        ("v1/tensor_pb2.py", r"TYPE_I8\x10\x07", r"TYPE_I8\x10\x7f"),
        ("v1/gemm_service_pb2.py", "GetServerInfo\\x12", "GetServerInfa\\x12"),
        ("v1/local_pb2.py", "timeout_us\\x18\\x02", "timeout_us\\x18\\x7f"),
        ("client.py", "if_generation", "if_version"),
    ):
        path = tmp_path / "client/python/remul" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    assert changes("protocol", release, tmp_path).keys() == {
        "remul.v1.DataType.DATA_TYPE_I8",
        "remul.v1.GemmService.GetServerInfo",
        "remul.v1.LocalRequest.timeout_us",
    }
    assert "remul.Client.put(if_generation=)" in changes("python", release, tmp_path)


@pytest.mark.parametrize(
    ("program", "source"),
    [(REMULD, "server/daemon/flags.cc"), (BIN_DIR / "remul-load", "client/load/main.cc")],
    ids=["remuld", "remul-load"],
)
def test_its_flags_are_still_there(release, program, source):
    flags = set(re.findall(r'"(--[a-z-]+)"', (release / source).read_text()))
    assert len(flags) > 20
    assert flags - set(re.findall(r"--[a-z-]+", run(program, "--help").stdout)) == set()
