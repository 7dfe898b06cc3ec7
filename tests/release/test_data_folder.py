"""A data folder that a release has written opens whole in every later one.

data_v1 is what `write` left, and data_v1_indexes what `write_indexes` did. They must never be made
again. A new format gets folders beside them.
"""

import shutil
from pathlib import Path

import numpy as np
from indexes import Model
from reference import BF16, C128, F16, F32, I8, assert_same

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


INDEXES = {
    "f32": (65, "dot", F32),
    "f16": (7, "cosine", F16),
    "bf16": (3, "l2", BF16),
    "int8": (20, "l2", I8),
}


def change(index):
    """Returns the index, or the model, after its changes. Those of f32 begin with a file."""
    rows = 500 if index.dtype == F32 else 9
    for ids in np.arange(rows), np.array([2, 1 << 62]):
        vectors = np.cos(np.outer(ids % 1001 + len(ids), np.arange(index.dim)))
        index = index.upsert(ids, vectors, ids % 3 - 1) or index
    left = index.remove([0, 5])
    return left if isinstance(index, Model) else index


def write_indexes(client):
    for name, kind in INDEXES.items():
        change(client.create_index(name, *kind))
    client.create_index("empty", 2)


def test_the_indexes_of_format_1_open(start_daemon, tmp_path):
    shutil.copytree(Path(__file__).with_name("data_v1_indexes"), tmp_path / "data")
    with start_daemon("--data-dir", tmp_path / "data").connect() as client:
        assert client.index("empty").shape == (0, 2)
        for name, kind in INDEXES.items():
            index, model, queries = client.index(name), change(Model(*kind)), pattern(2, kind[0])
            model.check_rows(index)
            model.check_search(index.search(queries, 600, [-1, 1]), queries, 600, [-1, 1])
