"""The `remul` command."""

import io
import json
import os
import pickle
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from certificates import Authority
from reference import BF16, C128, E4M3, F32, assert_same, whole
from remuld import PATIENCE, ROOT
from safetensors.numpy import load_file, save_file

import remul
from remul.cli import exporting, main, terminal


@pytest.fixture(autouse=True)
def _in_a_folder(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REMUL_ADDRESS", daemon.address)
    yield
    with daemon.connect() as client:
        for tensor in client.list():
            tensor.delete()


@pytest.fixture
def run(capsys):
    def succeed(command):
        status, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return succeed


@pytest.fixture
def fail(capsys):
    def refuse(command, cause):
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        status, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert (status, out) == (1, "")
        assert re.fullmatch(f"remul: .*{cause}.*\n", err), err
        assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        return err

    return refuse


def test_the_manuals_example(run):
    a, b = whole((3, 4)), whole((4, 5))
    np.save("a.npy", a)
    np.save("b.npy", b)
    example = re.search("(?s)```sh\n(.*?)```", (ROOT / "docs/cli.md").read_text())[1]
    shown = "".join(run(line.removeprefix("remul ")) for line in example.splitlines())
    assert re.search(r"device 0 .* of 2\.00GiB", shown)
    assert re.search(r"weights +float32 +\(4, 5\) +80B +127", shown)
    assert_same(np.load("d.npy"), a @ b)
    assert_same(load_file("weights.safetensors")["weights"], b)
    assert len({Path(name).stat().st_mode for name in os.listdir()}) == 1
    assert "weights" not in run("ls")


def test_ls_as_json(run, daemon):
    program = remul.Program()
    program.output("y", program.matmul(program.input("x", F32, 4), whole((4, 2))))
    with daemon.connect() as client:
        w, p = client.put(whole((4, 5), BF16), "m/w\u202e"), client.put_program(program, "m/p")
        client.put(whole(1), "other")
        listed = json.loads(run("ls m/ --json"))
        p.delete()
    assert [each.pop("daemon") for each in listed] == [daemon.address] * 2
    assert [each.pop("generation") for each in listed] == [p.generation, w.generation]
    assert listed == [
        {"name": "m/p", "kind": "program", "bytes": p.nbytes},
        {"name": w.name, "kind": "tensor", "bytes": 40}
        | {"dtype": "bfloat16", "shape": [4, 5], "preloaded": False},
    ]
    assert json.loads(run("ls absent --json")) == []


def test_files_as_the_libraries_write_them(run, lane):
    a, b = whole((3, 4)), whole((4, 5))
    np.save("fortran.npy", np.asfortranarray(a))
    np.save("big.npy", a.astype(">f4"))
    Path("big.npy").rename("BIG.NPY")
    np.savez("one.npz", a)
    np.savez_compressed("two.npz", a=np.asfortranarray(a.astype(">f4")), b=b)
    save_file({"x:a": a.astype(BF16), "a8": a.astype(E4M3)}, "m.safetensors")
    run("put two.npz:b b.npy")
    for operand in [
        "fortran.npy",
        "BIG.NPY",
        "one.npz",
        "two.npz:a",
        "m.safetensors:x:a",
        "m.safetensors:a8",
    ]:
        run(f"matmul {operand} @b.npy -o d.npy --alpha 2 --transport {lane}")
        assert_same(np.load("d.npy"), 2 * a @ b)

    assert run("put m.safetensors --prefix m/").split() == ["m/a8", "m/x:a"]
    run("get m/x:a -o x.safetensors")
    assert_same(load_file("x.safetensors")["m/x:a"].astype(F32), a)
    assert re.findall(r"m/\S+ +(\w+)", run("ls m/")) == ["float8_e4m3fn", "bfloat16"]
    for name, array in ("empty", a[:0]), ("scalar", np.array(1.5)):
        np.save(name, array)
        run(f"put {name}.npy")
        run(f"get {name} -o d.npy")
        assert_same(np.load("d.npy"), array)
    np.save("v.npy", a[0])
    run("matmul v.npy v.npy -o v.npy --out-dtype float64")
    assert_same(np.load("v.npy"), np.float64(a[0] @ a[0]))


def checkpoint(folder, index=True):
    """Returns the tensors of a new one with two shards."""
    Path(folder).mkdir()
    tensors, places = {"a": whole((2, 3)), "b": whole(4, BF16)}, {}
    for number, (key, tensor) in enumerate(tensors.items(), 1):
        places[key] = f"model-0000{number}-of-00002.safetensors"
        save_file({key: tensor}, f"{folder}/{places[key]}")
    if index:
        text = json.dumps({"weight_map": places}, indent=1).replace("\n", "\r\n")
        Path(folder, "model.safetensors.index.json").write_text(text, "utf-8-sig")
        save_file({"stray": whole(1)}, f"{folder}/consolidated.safetensors")
    return tensors


@pytest.mark.parametrize("path", ["m", "m/", "m/model.safetensors.index.json", "bare"])
def test_put_of_a_checkpoint(daemon, run, path):
    tensors = checkpoint(path.split("/")[0], index=path != "bare")
    assert run(f"put {path} --prefix llama/").split() == ["llama/a", "llama/b"]
    with daemon.connect() as client:
        for key, tensor in tensors.items():
            assert_same(client.get(f"llama/{key}").numpy(), tensor)


def test_a_damaged_checkpoint_stores_nothing(run, fail):
    second = "model-00002-of-00002.safetensors"
    for folder in "gap", "bare", "cut", "lacking", "twice", "outside":
        checkpoint(folder, index=folder != "bare")
    Path("empty").mkdir()
    Path("gap", second).unlink()
    Path("bare", second).unlink()
    Path("cut", second).write_bytes(Path("cut", second).read_bytes()[:-1])
    save_file({"c": whole(1)}, f"lacking/{second}")
    save_file({"a": whole(1), "b": whole(1)}, f"twice/{second}")
    Path("outside/model.safetensors.index.json").write_text('{"weight_map": {"a": "../x"}}')
    Path("config.json").write_text("{}")
    for path, cause in [
        ("empty", "no .safetensors file"),
        ("gap", f"{second}.*No such file"),
        ("bare", f"lacks {second}"),
        ("cut", second),
        ("lacking", "lacks 'b'"),
        ("twice", "'a' is in another file"),
        ("outside", "does not put 'a' in a file of its folder"),
        ("config.json", "no weight_map"),
    ]:
        fail(f"put {path}", cause)
    assert run("ls").count("\n") == 1


def test_a_tensor_of_another_type_is_named_and_left_out(fail, capsys):
    save_file({"w": whole(2), "causal": np.ones(2, bool)}, "m.safetensors")
    assert main(["put", "m.safetensors"]) == 0
    out, err = capsys.readouterr()
    assert (out, err) == (
        "w\n",
        "remul: 'causal' is BOOL, a type that remul lacks, so it is left out\n",
    )
    fail("put m.safetensors:causal", "'causal' is BOOL")


def test_a_sparse_matrix_is_refused_as_such(fail):
    np.savez("s.npz", format=b"csr", shape=[1, 1], data=[1.0], indices=[0], indptr=[0, 1])
    fail("matmul s.npz s.npz -o d.npy", "sparse")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pickles_are_refused(fail):
    objects = np.array([Trap()])
    np.save("objects.npy", objects)
    np.savez("objects.npz", a=np.ones(1), b=objects)
    Path("plain.npy").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(Trap()))
    for name in os.listdir():
        fail(f"put {name}", f"{name}.*pickles are refused")
    assert not Path("unpickled").exists()


def test_errors_take_one_line_and_change_nothing(run, fail):
    np.save("a.npy", whole((30, 40)))
    np.save("z.npy", whole(2, C128))
    np.savez("two.npz", good=np.ones(2), mask=np.ones(2, bool))
    np.savez("fine.npz", x=np.ones(2), y=np.ones(2))
    save_file({"h": whole((20, 20), BF16)}, "h.safetensors")
    for name in "a.npy", "two.npz", "h.safetensors":
        for size in 0, 20, 200:
            Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:size])
            fail(f"put cut-{name}", f"cannot read cut-{name}")
    Path("d.npy").write_text("the old result")
    Path("folder.npy").mkdir()
    run("put h.safetensors")
    for command, cause in [
        ("put absent.npy", "absent.npy: No such file"),
        ("put two.npz", "'mask' of two.npz is bool"),
        ("put two.npz:third", "no key 'third'"),
        ("put fine.npz name", "2 tensors.*fine.npz:x"),
        ("put a.npy ''", "name is empty"),
        ("matmul a.npy a.npy -o d.npy", "inner sizes"),
        ("matmul a.csv a.npy -o d.npy", "a.csv.*must end in"),
        ("matmul h h -o d.npy", "cannot hold bfloat16"),
        ("matmul z.npy z.npy -o h.safetensors", "cannot write h.safetensors.*complex128"),
        ("matmul z.npy z.npy -o folder.npy", "not a plain file"),
        ("get h -o h.txt", "must end in"),
        ("get h -o absent/h.safetensors", "no folder absent"),
        ("get absent -o d.npy", "absent"),
        ("rm h absent", "absent"),
        ("ls --address nowhere", "HOST:PORT"),
        ("ls --timeout -1", "timeout"),
        ("ls --token-file two.npz", "two.npz must hold one token"),
    ]:
        fail(command, cause)
    assert [line.split()[0] for line in run("ls").splitlines()] == ["NAME", "h"]


def test_names_stay_text(run, fail):
    np.save("a.npy", np.ones(1))
    assert run("put a.npy 'größe\u202e\u2028'") == "größe\\u202e\\u2028\n"
    assert "größe\\u202e\\u2028 " in run("ls")
    fail("put '\x1b[2J\n.npy'", re.escape("\\x1b[2J\\n.npy"))


def test_a_long_transfer_has_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    np.save("a.npy", np.ones(1000))
    monkeypatch.setattr(terminal, "_BAR_DELAY_SECONDS", 0)
    for stream, has_bar in (Terminal(), True), (io.StringIO(), False):
        monkeypatch.setattr(sys, "stderr", stream)
        assert main(["put", "a.npy", "weights"]) == 0
        assert ("weights: " in stream.getvalue()) == has_bar


def test_several_daemons(daemon, start_daemon, run):
    other = start_daemon()
    a, both = whole((4, 4)), f"--address {daemon.address},{other.address}"
    np.savez("m.npz", x=a, y=a.T)
    assert json.loads(run(f"info --json {both}")).keys() == {daemon.address, other.address}
    run(f"put m.npz:x {both}")
    run(f"put m.npz:y {both}")
    run(f"matmul x y -o d.npy {both}")
    assert_same(np.load("d.npy"), a @ a.T)


def test_a_secured_server(start_daemon, tmp_path, run, fail):
    authority, token = Authority(tmp_path), "0123456789abcdef"
    cert, key = authority.issue("client")
    Path("tokens.toml").write_text(f'[batch]\ntoken = "{token}"\n')
    Path("token").write_bytes(f"\ufeff{token}\r\n\r\n".encode())
    flags = "--tls-client-ca", str(authority.cert), "--tokens", "tokens.toml"
    secure = start_daemon(*authority.server_flags("DNS:gpu.test"), *flags)
    command = f"info --address {secure.address} --tls-ca {authority.cert} --tls-cert {cert} "
    command += f"--tls-key {key} --tls-server-name gpu.test"
    assert re.search("tenant +batch", run(f"{command} --token-file token"))
    fail(command, "token")
    assert token not in fail(f"{command} --token-file tokens.toml", "one token")

    # Only a process of its own shows what gRPC itself writes.
    program = sys.executable, "-c", "import sys, remul.cli; sys.exit(remul.cli.main())"
    for words, status, cause in [
        (["ls", "--tls", "--address", secure.address], 1, "not trusted"),
        (["get", "w"], 2, "--output"),
    ]:
        done = subprocess.run([*program, *words], capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == status
        assert re.fullmatch(f"remul.*{cause}.*\n", done.stderr), done.stderr


def test_export_writes_the_tensors_of_a_prefix_in_chunks(run, daemon, monkeypatch):
    monkeypatch.setattr(exporting, "_CHUNK_BYTES", 1000)
    tensors = {
        "m/odd": whole(3, BF16),
        "m/rows": whole((70, 67)),
        "m/long rows": whole((2, 3, 301)),
        "m/scalar": np.array(2.0),
        "m/émpty": whole((0, 4)),
    }
    with daemon.connect() as client:
        for name, values in (tensors | {"other": whole(2)}).items():
            client.put(values, name)
    assert run("export m/ -o m.safetensors") == ""
    found = load_file("m.safetensors")
    assert found.keys() == tensors.keys()
    for name, values in tensors.items():
        assert_same(found[name], values)


def test_export_names_what_it_leaves_out(daemon, capsys):
    p = remul.Program()
    p.output("y", p.input("x", F32, 2))
    with daemon.connect() as client:
        model = client.put_program(p, "model")
        for name, dtype in ("w", F32), ("complex", C128), ("__metadata__", F32):
            client.put(whole(2, dtype), name)
        assert main(["export", "", "-o", "all.safetensors"]) == 0
        model.delete()
    left_out = re.findall("'(.*)'.* left out", capsys.readouterr().err)
    assert (left_out, [*load_file("all.safetensors")]) == (
        ["model", "__metadata__", "complex"],
        ["w"],
    )


def test_an_index_is_listed_exported_and_removed(run, fail, daemon, monkeypatch):
    monkeypatch.setattr(exporting, "_CHUNK_BYTES", 1000)
    ids, vectors = 3 * np.arange(200), whole((200, 7))
    with daemon.connect() as client:
        index = client.create_index("docs", 7, "l2", np.float16)
        index.upsert(ids[::-1], vectors[::-1], ids[::-1] % 5)
        assert re.search(r"docs +index +\(200, 7\)", run("ls"))
        run("export docs -o docs.safetensors")

        def change_then_fetch(*arguments, fetch=remul.RemoteIndex.fetch, **options):
            index.upsert(0, np.ones(7))
            return fetch(*arguments, **options)

        monkeypatch.setattr(remul.RemoteIndex, "fetch", change_then_fetch)
        fail("export docs -o docs.safetensors", "changed during the export")
        run("rm docs")
        assert client.indexes() == []
    found = load_file("docs.safetensors")
    for key, values in ("ids", ids), ("tags", ids % 5), ("vectors", vectors):
        assert_same(found[f"docs/{key}"], values)


def test_export_is_of_one_generation_and_whole_or_absent(run, fail, daemon, monkeypatch):
    monkeypatch.setattr(exporting, "_CHUNK_BYTES", 1000)
    w, fetch = whole((70, 67)), remul.RemoteTensor.numpy
    with daemon.connect() as client:
        client.put(w, "w")

        def replace_then_fetch(tensor, **options):
            client.put(w + 1, "w")
            return fetch(tensor, **options)

        monkeypatch.setattr(remul.RemoteTensor, "numpy", replace_then_fetch)
        run("export w -o w.safetensors")
    assert_same(load_file("w.safetensors")["w"], w)

    def lose_the_daemon(*_, **__):
        raise remul.Unavailable("it has gone")

    monkeypatch.setattr(remul.RemoteTensor, "numpy", lose_the_daemon)
    fail("export w -o w.safetensors", "it has gone")
    fail("export x -o w.safetensors", "no tensor to export")
    fail("export w -o w.npy", "must end in .safetensors")


def test_put_can_keep_names_out_of_the_data_folder(run, start_daemon):
    own = start_daemon("--data-dir", "data")
    np.save("a.npy", whole(3))
    run(f"put a.npy kept --address {own.address}")
    run(f"put a.npy lost --no-durable --address {own.address}")
    own.kill()
    own.start()
    assert re.findall("kept|lost", run(f"ls --address {own.address}")) == ["kept"]
