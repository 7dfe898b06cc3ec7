"""A data folder that a release has written opens whole in every later one.

data_v1 is what `write` left, and must never be made again. A new format gets a folder beside it.
"""

import shutil
from pathlib import Path

import numpy as np
from reference import BF16, C128, F32, assert_same

import remul

TOKEN = "ann-0123456789abcdef"


def pattern(*shape, dtype=F32):
    return (np.arange(np.prod(shape)) % 7 - 3).reshape(shape).astype(dtype)


TENSORS = {
    "grown": pattern(520, 65),
    "half": pattern(3, 5, dtype=BF16),
    "complex": pattern(2, 2, dtype=C128) * (1 + 2j),
    "scalar": np.array(3.5),
    "empty": pattern(0, 4),
    "weight": pattern(6, 8),
    "for ninety years": pattern(2),
}


def write(client):
    for name, values in TENSORS.items():
        ttl = 90 * 365 * 86400 if name == "for ninety years" else None
        client.put(values[:510] if name == "grown" else values, name, ttl=ttl)
    client.append("grown", TENSORS["grown"][510:])
    p = remul.Program()
    rows = p.take(pattern(5, 8), p.input("ids", np.int32))
    hidden = p.matmul(rows, client.get("weight").T, bias=pattern(6), activation="relu")
    p.output("y", p.matmul(hidden, pattern(4, 6).T))
    client.put_program(p, "model", fingerprint="first")


def test_a_folder_of_format_1_opens(start_daemon, tmp_path):
    shutil.copytree(Path(__file__).with_name("data_v1"), tmp_path / "data")
    (tmp_path / "tokens.toml").write_text(f'[ann]\ntoken = "{TOKEN}"\n')
    daemon = start_daemon("--data-dir", tmp_path / "data", "--tokens", tmp_path / "tokens.toml")
    with daemon.connect(token=TOKEN) as client:
        assert [each.name for each in client.list()] == sorted(TENSORS)
        for name, values in TENSORS.items():
            assert_same(client.get(name).numpy(), values)
        model, ids = client.program("model"), np.array([4, 0], np.int32)
        hidden = np.maximum(pattern(5, 8)[ids] @ TENSORS["weight"].T + pattern(6), 0)
        assert_same(model(ids=ids)["y"], hidden @ pattern(4, 6).T)
        assert (model.fingerprint, model.generation) == ("first", 1798583622441168)
        assert client.append("grown", pattern(1, 65)).first_row == 520
