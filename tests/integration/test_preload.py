"""--preload."""

import contextlib
import os

import numpy as np
import pytest
from reference import BF16, I64, assert_product, assert_same, normal, whole
from remuld import refusal
from safetensors.numpy import load_file, save_file

import remul

TOKEN = "0123456789abcdef"


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "a=b.safetensors"
    save_file({"w": whole((5, 7))}, path)
    return path


def test_tensors_are_there_from_the_start_and_after_a_restart(start_daemon, tmp_path, lane):
    tensors = {
        "large": whole((1100, 999)),
        "half": whole((65, 67), BF16),
        "ids": whole(9, I64),
        "scalar": np.array(3.0),
        "empty": whole((0, 4)),
    }
    save_file(tensors | {"mask": np.ones(3, bool)}, tmp_path / "m.safetensors", {"format": "np"})
    daemon = start_daemon("--preload", tmp_path / "m.safetensors")
    assert 'left out "mask"' in daemon.log()
    with daemon.connect(lane) as client:
        assert [each.name for each in client.list()] == sorted(tensors)
        for name, values in tensors.items():
            assert_same(client.get(name).numpy(), values)
        w = client.get("large")
        for change in (
            w.delete,
            lambda: client.put([1.0], "large"),
            lambda: client.append("large", w[:1]),
        ):
            with pytest.raises(remul.FailedPrecondition, match="preload"):
                change()
        daemon.kill()
        daemon.start()
        with contextlib.suppress(remul.Unavailable):  # It may only now learn of the break.
            client.info()
        assert_same(w[:2].numpy(), tensors["large"][:2])


def test_with_tokens_a_file_belongs_to_a_tenant(start_daemon, tmp_path, weights):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(f'[ann]\ntoken = "a{TOKEN}"\n[bob]\ntoken = "b{TOKEN}"\n')
    assert "say whose it is" in refusal("--tokens", tokens, "--preload", weights)
    assert "is not a tenant" in refusal("--tokens", tokens, "--preload", f"eve={weights}")
    daemon = start_daemon("--tokens", tokens, "--preload", f"ann={weights}")
    with daemon.connect(token="a" + TOKEN) as ann, daemon.connect(token="b" + TOKEN) as bob:
        assert ([each.name for each in ann.list()], bob.list()) == (["w"], [])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: b"", "it ends too early"),
        (lambda whole: whole[:-1], "but its header describes"),
        (lambda whole: whole + b"x", "but its header describes"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "its header claims"),
        (lambda whole: whole.replace(b"{", b"[", 1), "not a JSON object"),
        (lambda whole: whole.replace(b"[5,7]", b"[5,8]"), "but has 140 bytes"),
        (lambda whole: whole.replace(b"[5,7]", b"[-35]"), "lacks a proper"),
    ],
)
def test_a_damaged_file_stops_the_start(weights, damage, cause):
    weights.write_bytes(damage(weights.read_bytes()))
    message = refusal("--preload", weights)
    assert f"--preload {weights}: it is damaged" in message
    assert cause in message


def test_other_files_that_cannot_be_loaded(weights, tmp_path):
    assert "No such file" in refusal("--preload", tmp_path / "absent")
    assert "not a file" in refusal("--preload", tmp_path)
    assert "in an earlier file too" in refusal("--preload", weights, "--preload", weights)
    save_file({"w": whole((4096, 4096))}, weights)
    assert "--device-memory" in refusal("--preload", weights, "--device-memory", "32MiB")


@pytest.mark.download
@pytest.mark.skipif("REMUL_GPT2_DATA" in os.environ, reason="needs GPT-2's whole file")
def test_gpt2(start_daemon):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    tensors, x = load_file(path), normal((2, 768))
    with start_daemon("--preload", path).connect() as client:
        assert {each.name: each.shape for each in client.list()} == {
            name: values.shape for name, values in tensors.items()
        }
        assert_product(x @ client.get("wte.weight").T, x, tensors["wte.weight"].T)
