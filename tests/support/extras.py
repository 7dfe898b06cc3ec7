"""The outside programs that some tests need."""

import importlib.util
import os

import pytest


def need(*modules):
    """Skips the test, or the test file, unless all are installed. Under --all it fails instead."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            if os.environ.get("REMUL_REQUIRE_EXTRAS"):
                pytest.fail(f"{module} is not installed")
            pytest.skip(f"needs {module}, as from ./dev test --all", allow_module_level=True)


def need_distilgpt2():
    need("torch", "transformers")
    if os.environ.get("REMUL_GPT2_DATA"):
        pytest.skip("REMUL_GPT2_DATA stands in for downloads, and does not hold distilgpt2")
