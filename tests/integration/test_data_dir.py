"""--data-dir: what comes back after a restart, and what becomes of the rest."""

import contextlib
import os
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from programs import RandomProgram, assert_outputs
from reference import BF16, C64, C128, E4M3, E5M2, F16, F32, F64, I8, I32, I64, assert_same, whole
from remuld import eventually, refusal, used_bytes
from safetensors.numpy import load, load_file, save_file
from wire import Grpc

import remul
import remul.cli

ANN, BOB = "ann-0123456789abcdef", "bob-0123456789abcdef"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture(params=["own", "fake"])
def on_each_device(request, start_daemon, start_on_fake_gpu, folder):
    return (start_daemon if request.param == "own" else start_on_fake_gpu)("--data-dir", folder)


def restart(daemon):
    daemon.kill()
    daemon.start()


def files(folder):
    return sorted((folder / "files").iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in files(folder)}


def sql(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "manifest.sqlite")) as manifest, manifest:
        return manifest.execute(statement).fetchall()


def names(daemon, **options):
    with daemon.connect(**options) as client:
        return [each.name for each in (*client.list(), *client.programs())]


def test_tensors_come_back_with_their_generations(on_each_device, lane):
    types = F16, BF16, F32, F64, C64, C128, I8, I32, I64, E4M3, E5M2
    tensors = {str(dtype): whole((67, 65), dtype) for dtype in types} | {
        "scalar": np.array(3.0),
        "empty": whole((0, 4)),
        "no columns": whole((4, 0)),
        "vector": whole(700_001),
        "long rows": whole((2, 600_001)),
        "uploaded": whole((1101, 999)),
        "eight axes": whole((2,) * 8, C128),
        'wéird "name"/..': whole((3, 70, 65)),
    }
    with on_each_device.connect(lane) as client:
        for name, values in tensors.items():
            client.put(values, name)
        square = tensors["float32"]
        client.put(client.matmul(square, square.T, keep=True), "kept")
        tensors["kept"] = square @ square.T
        for name in "empty", "no columns", "vector", "float32", "complex128", "uploaded":
            for count in 1, 0, 70:
                rows = whole((count, *tensors[name].shape[1:]), tensors[name].dtype)
                client.append(name, rows)
                tensors[name] = np.concatenate([tensors[name], rows])
        client.put(square, "deleted").delete()
        generations = {each.name: each.generation for each in client.list()}
        restart(on_each_device)

        assert {each.name: each.generation for each in client.list()} == generations
        for name, values in tensors.items():
            found = client.get(name).numpy()
            assert (found.dtype, found.shape) == (values.dtype, values.shape)
            assert found.tobytes() == values.tobytes(), name
        # Padding is summed, along either axis.
        w, values = client.get("float32"), tensors["float32"]
        assert_same(w @ w.T, values @ values.T)
        assert_same(w.T @ w, values.T @ values)
        client.append("float32", square, if_generation=generations["float32"])
        restart(on_each_device)
        assert_same(w.numpy(), np.concatenate([values, square]))


def test_programs_come_back_on_any_device(start_daemon, start_on_fake_gpu, folder):
    made = {
        str(seed): RandomProgram(seed, dtype) for seed, dtype in enumerate([F32, F16, BF16, F32])
    }
    for first, second in (start_daemon, start_on_fake_gpu), (start_on_fake_gpu, start_daemon):
        daemon = first("--data-dir", folder)
        with daemon.connect() as client:
            generations = {
                name: client.put_program(each.program, name, fingerprint=name).generation
                for name, each in made.items()
            }
        daemon.kill()
        daemon = second("--data-dir", folder)
        with daemon.connect() as client:
            for name, each in made.items():
                model, inputs = client.program(name), each.call([3, 5])
                assert (model.generation, model.fingerprint) == (generations[name], name)
                assert_outputs(model(inputs, lengths=[3, 5]), each.program, inputs, [3, 5])
        daemon.kill()


def test_a_program_keeps_its_constants_and_shares_those_that_still_have_their_name(on_each_device):
    w, x, ids, bias = whole((1024, 512)), whole((3, 512)), np.array([5, 0, 1023]), whole(1024)
    with on_each_device.connect() as client:
        for name in "stays", "replaced", None:
            stored, p = client.put(w, name), remul.Program()
            rows = p.take(stored, p.input("ids", np.int64)) + p.input("x", F32, 512)
            p.output("y", p.matmul(rows, stored.T, bias=client.put(bias)))
            p.matmul(rows, whole((512, 7)))  # Nothing reads it.
            client.put_program(p, f"model {name}")
        client.put(w[:1], "replaced")
        restart(on_each_device)
        for model in client.programs():
            assert_same(model(x=x, ids=ids)["y"], (w[ids] + x) @ w.T + bias)
        before = used_bytes(client)
        client.delete("stays")
        assert used_bytes(client) == before
        client.delete("model stays")
        eventually(lambda: used_bytes(client) <= before - w.nbytes)


def test_a_name_that_is_not_durable_is_forgotten(start_daemon, folder, lane):
    daemon, large, p = start_daemon("--data-dir", folder), whole((1100, 999)), remul.Program()
    p.output("y", p.matmul(p.input("x", F32, 1100), large))
    with daemon.connect(lane) as client:
        client.put(large, "was durable")
        client.put(large, "was durable", durable=False)
        client.append("was durable", large)
        client.put_program(p, "model", durable=False)
        assert (files(folder), daemon.metric("remul_disk_bytes")) == ([], 0)
        client.put(large, "is durable", durable=False)
        client.put(large[:2], "is durable")
    restart(daemon)
    assert names(daemon) == ["is durable"]


def test_durable_means_nothing_without_a_folder(client):
    assert client.put(np.ones(2), "w", durable=False).shape == (2,)
    assert "data_dir" not in client.info().features


def test_expiry_goes_by_the_wall_clock(start_daemon, folder):
    daemon, large = start_daemon("--data-dir", folder), whole((300, 300))
    with daemon.connect() as client:
        client.put(large, "while it runs", ttl=0.01)
        eventually(lambda: files(folder), equals=[])
        client.put(large, "hour", ttl=3600)
        client.put(large, "after the restart", ttl=2)
        client.append("after the restart", large)
        client.put(large, "while it is down", ttl=0.2)
    daemon.kill()
    time.sleep(0.2)
    daemon.start()
    assert "while it is down" not in names(daemon)
    eventually(lambda: (names(daemon), len(files(folder))), equals=(["hour"], 1))


def test_generations_rise_even_if_the_clock_has_gone_back(start_daemon, folder):
    daemon, ahead = start_daemon("--data-dir", folder), 1 << 60
    daemon.kill()
    sql(folder, f"UPDATE counters SET generation = {ahead}")
    for _ in range(2):
        daemon.start()
        with daemon.connect() as client:
            w = client.put(np.ones(1), "w")
            assert w.generation > ahead
            ahead = w.generation
            w.delete()
        daemon.kill()


def test_racing_changes_are_all_kept(start_daemon, folder):
    daemon = start_daemon("--data-dir", folder)
    with daemon.connect() as client, ThreadPoolExecutor(8) as pool:
        count = client.put(np.zeros(1), "count")
        client.put(np.zeros(0), "log")

        def work(number):
            client.append("log", np.full(1, float(number)))
            while True:
                old = count.snapshot()
                with contextlib.suppress(remul.FailedPrecondition):
                    return client.put(old.numpy() + 1, "count", if_generation=old.generation)

        list(pool.map(work, range(40)))
        log = client.get("log").numpy()
        assert daemon.stop() == 0
        daemon.start()
        assert_same(client.get("log").numpy(), log)
        assert (sorted(log), count.numpy()) == ([*range(40)], 40)


def test_an_append_writes_only_its_rows_and_parts_are_safetensors(start_daemon, folder):
    daemon, w = start_daemon("--data-dir", folder), whole((4000, 256))

    def written():
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text())[1])

    with daemon.connect() as client:
        client.put(w[:3000], "w")
        client.append("w", w[3000:3999])
        before = written()
        client.append("w", w[3999:])
        assert written() - before < 64 << 10
    daemon.kill()
    parts = [*map(load_file, files(folder)), load(sql(folder, "SELECT max(data) FROM parts")[0][0])]
    assert_same(np.concatenate([part["values"] for part in parts]), w)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.rglob("*")])


@pytest.mark.parametrize(
    ("first", "width", "parts"),
    [
        pytest.param(3, 4, 1 + 1 + 11, id="merged again"),
        pytest.param(0, 4, 1 + 1 + 11, id="from empty"),
        pytest.param(3, 1000, 1 + 1 + 11, id="a file is merged again"),
        pytest.param(3, 5000, 1 + 2 + 10, id="large enough"),
    ],
)
def test_small_appends_are_merged(start_daemon, folder, first, width, parts):
    daemon, w = start_daemon("--data-dir", folder), whole((first + 140, width))
    with daemon.connect() as client:
        client.put(w[:first], "w")
        for row in w[first:]:
            client.append("w", row[None])
        counted = daemon.metric("remul_disk_bytes")
        daemon.kill()
        [(count, size, filed)] = sql(folder, "SELECT count(*), sum(bytes), count(file) FROM parts")
        assert (count, size, filed) == (parts, counted, len(files(folder)))
        daemon.start()
        assert_same(client.get("w").numpy(), w)


def test_an_append_goes_on_without_room_to_merge(start_daemon, folder):
    daemon, w = start_daemon("--data-dir", folder, "--disk-limit", "1MiB"), whole((80, 2500))
    with daemon.connect() as client:
        client.put(w[:1], "w")
        for row in w[1:]:
            client.append("w", row[None])
        daemon.kill()
        assert sql(folder, "SELECT count(*) FROM parts") == [(80,)]
        daemon.start()
        assert_same(client.get("w").numpy(), w)


@pytest.mark.parametrize("daemons", [1, 2])
def test_rm_drops_a_damaged_name(start_daemon, folder, daemons):
    daemon = start_daemon("--data-dir", folder)
    with daemon.connect() as client:
        client.put(whole((300, 300)), "bad")
    daemon.kill()
    files(folder)[0].write_text("damaged")
    daemon.start()
    addresses = [daemon.address, *(start_daemon().address for _ in range(daemons - 1))]
    command = ["rm", "bad", "--address", ",".join(addresses)]
    assert remul.cli.main(command) == 0
    assert (files(folder), daemon.metric("remul_disk_bytes")) == ([], 0)
    assert remul.cli.main(command) == 1


def test_saving_and_loading_take_little_memory(start_daemon, folder):
    daemon, mebibytes = start_daemon("--data-dir", folder, devices="cpu"), 128

    def peak():
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])
            >> 10
        )

    idle = peak()
    # It is made on the device, since an upload has staging memory of its own.
    with daemon.connect("grpc") as client, Grpc(daemon) as wire:
        client.put(whole((mebibytes << 8, 1)), "a")
        client.put(whole((1, 1024)), "b")
        a, b = (f"{name} {{ stored {{ name: '{name}' }} }}" for name in "ab")
        wire.call("Execute", f"ops {{ gemm {{ {a} {b} d {{ store {{ name: 'w' }} }} }} }}")
    assert peak() - idle < mebibytes * 1.5
    restart(daemon)
    assert mebibytes / 2 < peak() - idle < mebibytes * 1.5


def test_the_limit_refuses_a_write_and_keeps_the_old_value(start_daemon, folder, lane):
    daemon, w = start_daemon("--data-dir", folder, "--disk-limit", "1MiB"), whole((600, 256))
    with daemon.connect(lane) as client:
        stored = client.put(w, "w")
        for _ in range(2):
            for change in client.put, lambda rows, name: client.append(name, rows):
                with pytest.raises(remul.ResourceExhausted, match=r'"w".*--disk-limit'):
                    change(w + 1, "w")
            assert_same(stored.numpy(), w)
            restart(daemon)
        client.append("w", w[:9])
        assert_same(stored.numpy(), np.concatenate([w, w[:9]]))
        client.put(w, "other", durable=False)
        stored.delete()
        client.put(w, "other")
    assert "needs --data-dir" in refusal("--disk-limit", "1GiB")


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "an element": lambda path: flip(path, -1),
    "the header": lambda path: flip(path, 12),
    "its length": lambda path: flip(path, 6),
    "cut short": lambda path: os.truncate(path, 1000),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_never_served(start_daemon, folder, damage):
    daemon, w, p = start_daemon("--data-dir", folder), whole((300, 300)), remul.Program()
    p.output("y", p.matmul(p.input("x", F32, 300), w))
    with daemon.connect() as client:
        client.put(w, "bad")
        client.append("bad", w)
        client.put_program(p, "bad model")
        client.put(w, "good")
        daemon.kill()
        damaged = files(folder)[1:3]
        for path in damaged:
            DAMAGE[damage](path)
        (folder / "files/000000000099.safetensors").write_text("It could be the missing one.")
        before = contents(folder)
        daemon.start()
        for name, path in zip(["bad", "bad model"], damaged, strict=True):
            assert (
                f'"{name}" of the tenant "default" is not served: {path} is damaged' in daemon.log()
            )
        assert (names(daemon), contents(folder)) == (["good"], before)
        assert_same(client.get("good").numpy(), w)

        client.put(w[:1], "bad")
        client.delete("bad model")
        restart(daemon)
        assert (names(daemon), len(files(folder))) == (["bad", "good"], 1)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE parts SET data = CAST(substr(data, 1, bytes - 1) || 'x' AS BLOB) WHERE id = 1",
        "UPDATE parts SET id = 9 WHERE id = 1",
        "DELETE FROM parts WHERE id = 2",
        "UPDATE names SET generation = 1 WHERE id = 1",
        "UPDATE names SET expires_us = 1 WHERE id = 1",
        "UPDATE names SET name = 'other' WHERE id = 1",
    ],
)
def test_a_damaged_entry_of_the_manifest_is_never_served(start_daemon, folder, statement):
    daemon = start_daemon("--data-dir", folder)
    with daemon.connect() as client:
        client.put(np.ones(3), "bad")
        client.append("bad", np.zeros(3))
        client.put(np.ones(3), "good")
    daemon.kill()
    sql(folder, statement)
    daemon.start()
    assert "is not served: its entry in the manifest is damaged" in daemon.log()
    assert names(daemon) == ["good"]
    daemon.kill()
    assert sql(folder, "SELECT count(*) FROM names") == [(2,)]


def test_what_stops_the_start_deletes_nothing(start_daemon, folder, tmp_path):
    daemon, manifest = start_daemon("--data-dir", folder), folder / "manifest.sqlite"
    with daemon.connect() as client:
        client.put(whole((2000, 1000)), "w")
    assert "another daemon is using it" in refusal("--data-dir", folder)
    daemon.kill()
    sql(folder, "PRAGMA wal_checkpoint")
    before, sound = contents(folder), manifest.read_bytes()
    message = refusal("--data-dir", folder, "--device-memory", "4MiB")
    assert re.search(r'cannot load "w".*--device-memory', message)
    sql(folder, "PRAGMA user_version = 2")
    assert "it has format 2" in refusal(environment={"REMULD_DATA_DIR": str(folder)})
    for damaged in b"", b"not a database" * 100, sound[:-4096], sound[:-4096] + bytes(4096):
        manifest.write_bytes(damaged)
        assert "manifest.sqlite is damaged" in refusal("--data-dir", folder)
        assert manifest.read_bytes() == damaged
    manifest.unlink()
    assert "manifest.sqlite is damaged: it is missing" in refusal("--data-dir", folder)
    assert contents(folder) == before
    assert "No such file or directory" in refusal("--data-dir", tmp_path / "no/such")

    manifest.write_bytes(sound)
    (tmp_path / "remuld.toml").write_text('data-dir = "data"\ndisk-limit = "1GiB"')
    assert names(start_daemon("--config", tmp_path / "remuld.toml")) == ["w"]


def test_a_preloaded_name_hides_the_stored_one(start_daemon, folder, tmp_path):
    daemon, path = start_daemon("--data-dir", folder), tmp_path / "m.safetensors"
    save_file({"w": np.zeros(2), "only preloaded": np.zeros(2)}, path)
    with daemon.connect() as client:
        client.put(np.ones(3), "w")
    daemon.kill()
    preloading = start_daemon("--data-dir", folder, "--preload", path)
    assert re.search('"w".* kept but not served, since --preload', preloading.log())
    with preloading.connect() as client:
        assert_same(client.get("w").numpy(), np.zeros(2))
        with pytest.raises(remul.FailedPrecondition):
            client.delete("w")
    preloading.kill()
    daemon.start()
    with daemon.connect() as client:
        assert {w.name: w.numpy().tolist() for w in client.list()} == {"w": [1, 1, 1]}


def test_tenants_are_known_by_name_and_an_absent_one_keeps_its_names(
    start_daemon, folder, tmp_path
):
    tokens, ann, bob = (
        tmp_path / "tokens.toml",
        f'[ann]\ntoken = "{ANN}"\n',
        f'[bob]\ntoken = "{BOB}"\n',
    )
    tokens.write_text(ann + bob)
    daemon = start_daemon("--data-dir", folder, "--tokens", tokens)
    for token in ANN, BOB:
        with daemon.connect(token=token) as client:
            client.put(whole((300, 300)), token[:3])
    tokens.write_text(bob)
    restart(daemon)
    assert 'not served, since there is no tenant "ann"' in daemon.log()
    assert names(daemon, token=BOB) == ["bob"]
    tokens.write_text(bob + ann)
    restart(daemon)
    assert [names(daemon, token=token) for token in (ANN, BOB)] == [["ann"], ["bob"]]


def test_a_tensor_returns_to_its_device_if_that_is_there(start_daemon, folder):
    daemon, w = start_daemon("--data-dir", folder, devices="cpu,cpu"), whole((1000, 1000))
    with daemon.connect() as client:
        client.put(w, "w", device=1)
        restart(daemon)
        first, second = (device.used_bytes for device in client.info().devices)
        assert second - first >= w.nbytes
    daemon.kill()
    with start_daemon("--data-dir", folder).connect() as client:
        assert_same(client.get("w").numpy(), w)
