"""The local lane's rings, used as docs/protocol.md describes them."""

import contextlib
import mmap
import select
import socket

import grpc
import numpy as np
import pytest
from reference import assert_same, whole
from remuld import PATIENCE, eventually
from wire import PRODUCT, Local, inline, memfd

from remul.v1 import local_pb2

SLOTS, SLOT_BYTES = 256, 512
RING_BYTES = (1 + SLOTS) * SLOT_BYTES
REQUESTS, RESPONSES = 0, RING_BYTES
NUDGE = local_pb2.LocalRequest(nudge={}).SerializeToString()
DEPTH = 8


class Ringed(Local):
    """Python has no fences, so it nudges when told to, and never sleeps."""

    def __init__(self, daemon):
        with memfd(2 * RING_BYTES) as file:
            self.memory = mmap.mmap(file.fileno(), 0)
            self.words = np.frombuffer(self.memory, "<u4")
            self.next = {REQUESTS: 0, RESPONSES: 0}
            self.nudges = self.by_socket = 0
            super().__init__(daemon, rings=[file.fileno()])
            self.by_socket = 0  # The greeting may or may not fit a slot.

    def slot(self, ring):
        return ring + (1 + self.next[ring] % SLOTS) * SLOT_BYTES

    def sizes(self, ring):
        return self.words[(ring + SLOT_BYTES) // 4 :: SLOT_BYTES // 4][:SLOTS]

    def put(self, text):
        request = self.packet(text)
        data, at = request.SerializeToString(), self.slot(REQUESTS)
        eventually(lambda: self.words[at // 4] == 0)
        self.memory[at + 4 : at + 4 + len(data)] = data
        self.words[at // 4] = len(data)
        self.next[REQUESTS] += 1
        return request.id

    def nudge(self):
        self.socket.send(NUDGE)

    def receive(self):
        at = self.slot(RESPONSES)
        while True:
            eventually(lambda: self.words[at // 4] or select.select([self.socket], [], [], 0)[0])
            if size := int(self.words[at // 4]):
                response = local_pb2.LocalResponse.FromString(self.memory[at + 4 : at + 4 + size])
                self.words[at // 4] = 0
                self.next[RESPONSES] += 1
                return response
            response = super().receive()
            if not response.HasField("nudge"):
                self.by_socket += 1
                return response
            self.nudges += 1


@pytest.fixture(params=[2, 8], ids=["sleeping", "polling"])
def daemon(request, start_on_fake_gpu):
    return start_on_fake_gpu(cores=request.param)


@pytest.mark.parametrize(
    ("calls", "width", "by_socket"), [(21, 4, 0), (1000, 4, 1000 - SLOTS), (300, 960, 300)]
)
def test_responses_that_find_no_slot_come_by_the_socket(daemon, device, calls, width, by_socket):
    rows, w = whole((calls, 1, DEPTH)), whole((DEPTH, width))
    with daemon.connect("grpc") as client, Ringed(daemon) as local:
        client.put(w, "w")
        with device.failing("stalled"):
            ids = []
            for row in rows:
                gemm = f"a {inline(row)} b {{ stored {{ name: 'w' }} }}"
                ids.append(local.put(f"execute {{ ops {{ gemm {{ {gemm} }} }} }}"))
                local.nudge()
            daemon.wait_for_jobs(calls)
        eventually(lambda: daemon.metric("remul_calls_total", method="Execute") > calls)
        # The thread that has counted the last may not have answered it yet.
        eventually(lambda: np.count_nonzero(local.sizes(RESPONSES)), equals=calls - by_socket)
        responses = [local.receive() for _ in ids]
        daemon.wait_for_replies()
    assert local.by_socket == by_socket
    assert local.nudges <= 1
    results = {each.id: each.execute.results[0].outputs[0].data for each in responses}
    assert_same(np.array([np.frombuffer(results[i], np.float32) for i in ids]), rows[:, 0] @ w)


def test_each_side_asks_for_a_nudge_before_it_sleeps(daemon):
    with Ringed(daemon) as local:
        if local.next[RESPONSES] > local.nudges:
            assert local.socket.recv(16) == NUDGE
        for _ in range(3):
            eventually(lambda: local.words[REQUESTS // 4], equals=0)
            local.words[RESPONSES // 4] = 0
            call = local.put("list_tensors {}")
            local.words[REQUESTS // 4] = 1
            local.nudge()
            assert local.socket.recv(16) == NUDGE
            assert (local.words[RESPONSES // 4], local.receive().id) == (1, call)


def test_a_cancel_on_the_socket_finds_its_call_in_the_ring(daemon, device):
    with Ringed(daemon) as local, device.failing("stalled"):
        # The device takes the first two, and they do not merge.
        for _ in range(SLOTS // 2):
            last = local.put(
                f"execute {{ {PRODUCT} {PRODUCT.replace('gemm {', 'gemm { op_a: 2 op_b: 2')} }}"
            )
        local.socket.send(local_pb2.LocalRequest(id=last, cancel={}).SerializeToString())
        response = local.receive()
        assert (response.id, response.error.code) == (last, grpc.StatusCode.CANCELLED.value[0])


@pytest.mark.parametrize(
    ("size", "cause"), [(509, "has the size 509"), (2**32 - 1, "4294967295"), (3, "LocalRequest")]
)
def test_a_bad_slot_ends_its_connection_alone(daemon, size, cause):
    with Ringed(daemon) as other, Ringed(daemon) as local:
        local.words[local.slot(REQUESTS) // 4] = size
        # A daemon that polls may hang up before the nudge, or with it unread.
        with contextlib.suppress(ConnectionError):
            local.nudge()
        hang_up = select.poll()
        hang_up.register(local.socket, select.POLLHUP)
        assert hang_up.poll(PATIENCE * 1000)
        local.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # Clears the reset.
        assert cause in local.receive().error.message
        assert other.call(f"execute {{ {PRODUCT} }}").HasField("execute")


def test_unfit_memory_is_refused(daemon):
    with memfd(RING_BYTES) as short, memfd(2 * RING_BYTES, seals=0) as unsealed:
        for fds, cause in (
            ([], "is missing"),
            ([short.fileno()], "it must have 263168"),
            ([unsealed.fileno()], "is not sealed"),
        ):
            with Local(daemon, rings=fds) as local:
                assert cause in local.greeting.error.message


def test_rings_count_as_pinned_memory(start_daemon):
    def pinned():
        return daemon.metric("remul_memory_bytes", budget="pinned") - staging

    staging = 32 << 20
    daemon = start_daemon("--pinned-memory", staging + 3 * RING_BYTES)
    with Ringed(daemon), memfd(2 * RING_BYTES) as file:
        assert pinned() == 2 * RING_BYTES
        with Local(daemon, rings=[file.fileno()]) as second:
            assert "--pinned-memory" in second.greeting.error.message
            assert second.call("hello { version: 1 }").HasField("hello")
    eventually(pinned, equals=0)
