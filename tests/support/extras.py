"""The outside programs that some tests need."""

import importlib.util
import os

import pytest


def missing(what):
    """Skips the test, or the test file. Under --all it fails instead."""
    if os.environ.get("REMUL_REQUIRE_EXTRAS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def need(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            missing(f"{module}, as from ./dev test --all")


def need_hub(*modules):
    """For a test that downloads a model and reads it with `modules`."""
    need(*modules)
    if os.environ.get("REMUL_GPT2_DATA"):
        pytest.skip("REMUL_GPT2_DATA stands in for downloads, and holds no other model")
