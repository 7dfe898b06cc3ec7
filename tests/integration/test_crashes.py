"""A data folder under kills, power cuts, and writes and flushes that fail.

Each writer has three names. Whatever happens, they hold what was last acknowledged, or else all
of the one change that got no answer. $REMUL_KILLS sets the number of kills.
"""

import contextlib
import errno
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import numpy as np
import pytest
from faulty_disk import KILL, STALL, FaultyDisk
from reference import assert_same, whole
from remuld import PATIENCE, eventually
from wire import METHODS, Grpc

import remul
from remul.v1 import gemm_service_pb2 as messages
from remul.v1 import index_pb2
from remul.v1.tensor_pb2 import DATA_TYPE_F32, DATA_TYPE_I64, Tensor

KILLS = int(os.environ.get("REMUL_KILLS", 200 if os.environ.get("REMUL_REQUIRE_EXTRAS") else 20))
WIDTH = 64
# Rows that lie in the manifest, and that make a file.
FEW, MANY = 3, 600


class Held(NamedTuple):
    data: bytes | dict[int, bytes]  # An index's is by id.
    program: bool = False
    durable: bool = True


def by_id(ids, vectors):
    return dict(zip(ids.tolist(), map(bytes, vectors.reshape(-1, WIDTH)), strict=True))


class Writer:
    """Calls without the client, which would retry."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.first, self.second = f"{seed}/first", f"{seed}/second"
        self.third = f"{seed}/third"
        self.acknowledged, self.unanswered, self.generations = {}, None, {}
        self.changes = 0

    def put(self, wire, rows, durable=True):
        """Sets both names in one request."""
        request, after = messages.ExecuteRequest(), dict(self.acknowledged)
        for name, count in (self.first, rows), (self.second, FEW):
            source = self._rows(count)
            store = {"name": name, "memory_only": not durable}
            request.ops.add(copy={"source": source, "output": {"store": store}})
            after[name] = Held(source.data, durable=durable)
        results = self._change(wire, "Execute", request, after).results
        self.generations |= {
            r.outputs[0].stored.name: r.outputs[0].stored.generation for r in results
        }

    def put_program(self, wire):
        weight = self._rows(WIDTH)
        nodes = [
            {"input": {"name": "x", "data_type": DATA_TYPE_F32, "width": WIDTH}},
            {"matmul": {}},
        ]
        program = {"nodes": nodes, "outputs": [{"name": "y", "node": 1}], "constants": [weight]}
        op = {"put_program": {"program": program, "store": {"name": self.second}}}
        after = self.acknowledged | {self.second: Held(weight.data, program=True)}
        response = self._change(wire, "Execute", messages.ExecuteRequest(ops=[op]), after)
        self.generations[self.second] = response.results[0].program.generation

    def append(self, wire, rows):
        if (old := self.acknowledged.get(self.first)) is None:
            return self.put(wire, rows)
        request = messages.AppendRowsRequest(tensor={"name": self.first}, rows=self._rows(rows))
        after = self.acknowledged | {self.first: old._replace(data=old.data + request.rows.data)}
        self.generations[self.first] = self._change(
            wire, "AppendRows", request, after
        ).tensor.generation

    def delete(self, wire):
        if self.first not in self.acknowledged:
            return self.put(wire, MANY)
        after = {name: held for name, held in self.acknowledged.items() if name != self.first}
        self._change(
            wire, "DeleteTensor", messages.DeleteTensorRequest(tensor={"name": self.first}), after
        )

    def create_index(self, wire):
        request = index_pb2.CreateIndexRequest(
            store={"name": self.third}, dim=WIDTH, metric="METRIC_DOT", data_type=DATA_TYPE_F32
        )
        after = self.acknowledged | {self.third: Held({})}
        response = self._change(wire, "CreateIndex", request, after)
        self.generations[self.third] = response.index.generation

    def update_index(self, wire, rows):
        """Removes some ids, and adds or replaces as many."""
        if (old := self.acknowledged.get(self.third)) is None:
            return self.create_index(wire)
        removed, ids = (self.random.choice(2 * MANY, rows, replace=False) for _ in range(2))
        layout = {"data_type": DATA_TYPE_I64, "shape": [rows]}
        request = index_pb2.UpdateIndexRequest(
            name=self.third,
            remove=Tensor(layout=layout, data=removed.tobytes()),
            ids=Tensor(layout=layout, data=ids.tobytes()),
            vectors=self._rows(rows),
        )
        held = {key: old.data[key] for key in old.data.keys() - removed.tolist()}
        held |= by_id(ids, np.frombuffer(request.vectors.data, "f4"))
        after = self.acknowledged | {self.third: Held(held)}
        response = self._change(wire, "UpdateIndex", request, after)
        self.generations[self.third] = response.index.generation

    def run_until_killed(self, wire):
        try:
            while True:
                CHANGES[self.random.choice([*CHANGES])](self, wire)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise

    def check(self, client, restarted=True):
        found, generations = {}, {}
        prefix = self.first.removesuffix("first")
        for tensor in client.list(prefix):
            found[tensor.name] = Held(tensor.numpy().tobytes())
            generations[tensor.name] = tensor.generation
        for model in client.programs(prefix):
            found[model.name] = Held(model(x=np.eye(WIDTH, dtype="f4"))["y"].tobytes(), True)
            generations[model.name] = model.generation
        for index in client.indexes(prefix):
            ids = index.ids()
            found[index.name] = Held(by_id(ids, index.fetch(ids)))
            generations[index.name] = index.generation
            assert set(index.search(np.ones(WIDTH), len(ids) + 1)[1]) == {*ids, -1}

        def matches(state):
            kept = {
                n: h._replace(durable=True) for n, h in state.items() if h.durable or not restarted
            }
            return found == kept

        if matches(self.acknowledged):
            assert generations == {name: self.generations[name] for name in found}
        else:
            assert self.unanswered is not None
            assert matches(self.unanswered)
        if restarted:
            self.acknowledged, self.unanswered, self.generations = found, None, generations

    def _rows(self, count):
        data = self.random.integers(1, 1 << 20, (count, WIDTH)).astype("f4").tobytes()
        return Tensor(layout={"data_type": DATA_TYPE_F32, "shape": (count, WIDTH)}, data=data)

    def _change(self, wire, method, request, after):
        self.unanswered = after
        call = wire.channel.unary_unary(f"/remul.v1.GemmService/{method}")
        answer = call(request.SerializeToString(), timeout=PATIENCE)
        self.acknowledged, self.unanswered = after, None
        self.changes += 1
        return getattr(messages, METHODS[method].output_type.name).FromString(answer)


CHANGES = {
    "small put": lambda writer, wire: writer.put(wire, FEW),
    "large put": lambda writer, wire: writer.put(wire, MANY),
    "put in memory": lambda writer, wire: writer.put(wire, FEW, durable=False),
    "small append": lambda writer, wire: writer.append(wire, FEW),
    "large append": lambda writer, wire: writer.append(wire, MANY),
    "program": Writer.put_program,
    "delete": Writer.delete,
    "small change of an index": lambda writer, wire: writer.update_index(wire, FEW),
    "large change of an index": lambda writer, wire: writer.update_index(wire, MANY),
}


@pytest.fixture
def disk(tmp_path):
    return FaultyDisk(tmp_path)


@pytest.fixture
def on_disk(start_daemon, disk):
    return start_daemon("--data-dir", disk.folder, environment=disk.environment)


def restart_and_check(daemon, *writers):
    daemon.start()
    assert "is not served" not in daemon.log()
    with daemon.connect("grpc") as client:
        for writer in writers:
            writer.check(client)


def kill_while_writing(daemon, writers, seconds):
    with Grpc(daemon) as wire, ThreadPoolExecutor(len(writers)) as pool:
        wire.call("GetServerInfo")
        running = [pool.submit(writer.run_until_killed, wire) for writer in writers]
        time.sleep(seconds)
        daemon.kill()
        for each in running:
            each.result()


def test_kills_at_random_moments(start_daemon, tmp_path):
    daemon, random = start_daemon("--data-dir", tmp_path), np.random.default_rng(0)
    writers = [Writer(seed) for seed in range(4)]
    for _ in range(KILLS):
        kill_while_writing(daemon, writers, random.uniform(0, 0.06))
        restart_and_check(daemon, *writers)
    print(f"{KILLS} kills, {sum(each.changes for each in writers)} acknowledged changes")
    assert any(each.changes for each in writers)
    # No kill has left a file behind.
    with daemon.connect() as client:
        for named in *client.list(), *client.programs(), *client.indexes():
            named.delete()
    assert list((tmp_path / "files").iterdir()) == []
    assert daemon.metric("remul_disk_bytes") == 0


def test_power_cuts_at_random_moments(on_disk, disk):
    writers, random = [Writer(seed) for seed in range(4)], np.random.default_rng(1)
    for turn in range(4 + KILLS // 10):
        kill_while_writing(on_disk, writers, random.uniform(0.02, 0.1))
        disk.cut_power(random if turn % 2 else None)
        restart_and_check(on_disk, *writers)


def fail_each_call(daemon, disk, change, fault, count):
    """Spoils each write and flush of a change in turn, and yields the writer and the error."""
    writer = Writer(0)
    for after in itertools.count():
        with Grpc(daemon) as wire:
            if "index" in change:
                writer.create_index(wire)
                writer.update_index(wire, MANY)
            else:
                writer.put(wire, MANY)
            begin = disk.calls
            disk.spoil(fault, after, count)
            try:
                CHANGES[change](writer, wire)
            except grpc.RpcError as error:
                yield writer, error
                continue
        assert disk.calls - begin <= after, "a change was acknowledged in spite of a failure"
        assert after >= 3
        return


@pytest.mark.parametrize(
    "change", ["large put", "large append", "delete", "large change of an index"]
)
def test_a_power_cut_at_each_write_and_flush(on_disk, disk, change):
    random = np.random.default_rng(2)
    for turn, (writer, _) in enumerate(fail_each_call(on_disk, disk, change, KILL, 1)):
        on_disk.wait()
        disk.mend()
        if turn % 2:  # What a restart has served is never taken back.
            restart_and_check(on_disk, writer)
            on_disk.kill()
        disk.cut_power(random)
        restart_and_check(on_disk, writer)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("fault", "count"), [(errno.ENOSPC, 1000), (errno.EIO, 1)])
def test_a_failed_write_or_flush_keeps_the_old_values(on_disk, disk, change, fault, count):
    for writer, error in fail_each_call(on_disk, disk, change, fault, count):
        assert error.code().name in ("RESOURCE_EXHAUSTED", "INTERNAL")
        assert "could not be written to the data folder" in error.details()
        writer.unanswered = None
        with on_disk.connect("grpc") as client:
            writer.check(client, restarted=False)
        disk.mend()
    assert len(list((disk.folder / "files").iterdir())) <= 2
    on_disk.kill()
    disk.mend()
    disk.cut_power()
    restart_and_check(on_disk, writer)


def test_a_merge_of_small_parts_that_fails_at_each_write_loses_none(on_disk, disk):
    writer = Writer(0)
    with Grpc(on_disk) as wire:
        writer.put(wire, FEW)
        for _ in range(64):
            writer.append(wire, 10)
        for after in itertools.count():
            disk.spoil(errno.EIO, after, 1)
            with contextlib.suppress(grpc.RpcError):
                writer.append(wire, FEW)
                break
    # The parts were in the manifest, and are now one file.
    assert (after >= 3, len(list((disk.folder / "files").iterdir()))) == (True, 1)
    on_disk.kill()
    disk.mend()
    disk.cut_power()
    restart_and_check(on_disk, writer)


@pytest.mark.parametrize("lasting", [False, True])
def test_a_commit_whose_flush_failed_is_whole_or_absent_after_a_kill(on_disk, disk, lasting):
    writer, calls = Writer(0), 0
    with Grpc(on_disk) as wire:
        for _ in range(3):
            begin = disk.calls
            writer.put(wire, MANY)
            calls = disk.calls - begin
        disk.spoil(errno.EIO, calls - 1, 1000 if lasting else 1)
        with pytest.raises(grpc.RpcError, match="disk I/O error"):
            writer.put(wire, MANY)
    on_disk.kill()
    disk.mend()
    if not lasting:  # The disk has taken another write.
        writer.unanswered = None
    restart_and_check(on_disk, writer)


def test_no_one_sees_a_change_or_waits_while_the_disk_is_busy(on_disk, disk, lane):
    old, new = whole((4, 4)), whole((4, 4))
    with on_disk.connect(lane) as client, ThreadPoolExecutor() as pool:
        w = client.put(old, "w")
        for change in (lambda: client.put(new, "w")), lambda: client.append("w", old), w.delete:
            before, calls = w.numpy(), disk.calls
            disk.spoil(STALL)
            changing = pool.submit(change)
            eventually(lambda calls=calls: disk.calls > calls)
            assert_same(client.matmul(w, client.put(old), timeout=PATIENCE), before @ old)
            assert not changing.done()
            disk.mend()
            changing.result(PATIENCE)
        with pytest.raises(remul.NotFound):
            w.numpy()


def test_a_power_cut_during_the_first_start_leaves_a_folder_that_opens(start_daemon, tmp_path):
    for after in range(0, 100, 4):
        disk = FaultyDisk(tmp_path / str(after))
        disk.spoil(KILL, after)
        try:
            start_daemon("--data-dir", disk.folder, environment=disk.environment)
            break
        except AssertionError:
            disk.cut_power(np.random.default_rng(after))
        start_daemon("--data-dir", disk.folder).kill()
    assert 0 < after < 90
