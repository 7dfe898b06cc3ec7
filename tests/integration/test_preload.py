"""--preload."""

import contextlib
import json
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
    assert "not a file" in refusal("--preload", os.devnull)
    assert "in an earlier file too" in refusal("--preload", weights, "--preload", weights)
    save_file({"w": whole((4096, 4096))}, weights)
    assert "--device-memory" in refusal("--preload", weights, "--device-memory", "32MiB")


SHARDS = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
INDEX = "model.safetensors.index.json"


@pytest.fixture
def checkpoint(tmp_path):
    folder = tmp_path / "model,v=1"
    folder.mkdir()
    for n, shard in enumerate(SHARDS):
        save_file({f"w{n}": np.full((2, 3), n, np.float32)}, folder / shard)
    weight_map = {f"w{n}": shard for n, shard in enumerate(SHARDS)}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (folder / "config.json").write_text("{}")
    return folder


def test_all_shards_of_a_checkpoint_load_under_a_prefix(start_daemon, checkpoint, tmp_path):
    plain = tmp_path / "plain"
    plain.mkdir()
    for shard in SHARDS:
        (plain / shard).symlink_to(checkpoint / shard)
    save_file({"other": np.ones(1)}, checkpoint / "consolidated.safetensors")
    sources = checkpoint, f"a/b/={checkpoint / INDEX}", f"c.={plain},default=d:={plain}/"
    with start_daemon("--preload", *sources).connect() as client:
        assert {each.name: each.numpy().tolist() for each in client.list()} == {
            f"{prefix}w{n}": [[n] * 3] * 2 for prefix in ("", "a/b/", "c.", "d:") for n in range(3)
        }


def test_a_checkpoint_that_is_not_whole_stops_the_start(checkpoint):
    assert "a prefix ends in" in refusal("--preload", f"llama={checkpoint}")
    assert "weight_map" in refusal("--preload", checkpoint / "config.json")
    save_file({"x": np.ones(1)}, checkpoint / SHARDS[1])
    assert f'{SHARDS[1]} lacks "w1"' in refusal("--preload", checkpoint)
    (checkpoint / SHARDS[1]).unlink()
    assert f"{SHARDS[1]}: cannot read it" in refusal("--preload", checkpoint)
    (checkpoint / INDEX).write_text('{"weight_map": {"w": "../w.safetensors"}}')
    assert "a file of its folder" in refusal("--preload", checkpoint)
    (checkpoint / INDEX).unlink()
    assert f"lacks {SHARDS[1]}" in refusal("--preload", checkpoint)
    for shard in SHARDS[::2]:
        (checkpoint / shard).unlink()
    assert "no .safetensors file" in refusal("--preload", checkpoint)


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
