"""A carrier that misbehaves is closed, and harms no call but its own."""

import socket
import struct

import grpc
import numpy as np
import pytest
from reference import assert_same, whole
from remuld import PATIENCE, eventually
from wire import Grpc

from remul.v1.transfer_pb2 import CarryRequest, Frame

PREFACE = b"remul bulk connection, form 1\n\n\n"
TOKENS = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob")}
ARRAY = "arrays { data_type: DATA_TYPE_F32 shape: [2, 3] }"
COPY = "execute { ops { copy { source { array: 0 } } } }"
ECHO = f"{COPY} {ARRAY} up_carriers: 1"
DATA = np.arange(6, dtype="<f4").tobytes()


@pytest.fixture
def guarded(start_daemon, tmp_path):
    path = tmp_path / "tokens.toml"
    path.write_text("".join(f'[{name}]\ntoken = "{token}"\n' for name, token in TOKENS.items()))
    daemon = start_daemon("--tokens", path, "--upload-idle-ms", 2000, "--lease-grace-ms", 100)
    with Grpc(daemon, TOKENS["ann"]) as ann, Grpc(daemon, TOKENS["bob"]) as bob:
        before = daemon.holdings()
        yield daemon, ann, bob
    with daemon.connect("grpc", token=TOKENS["bob"]) as client:
        a = whole((4000, 200))
        assert_same(client.put(a).numpy(), a)
    eventually(daemon.holdings, equals=before)
    assert daemon.stop() == 0


class Bulk(socket.socket):
    def __init__(self, daemon, preface=PREFACE):
        super().__init__()
        self.settimeout(PATIENCE)
        host, port = daemon.address.split(":")
        self.connect((host, int(port)))
        self.sendall(preface)
        self.greeting = self.read(32)

    def read(self, count):
        """Fewer bytes once the daemon has closed it."""
        data = b""
        try:
            while len(data) < count and (more := self.recv(count - len(data))):
                data += more
        except ConnectionResetError:
            pass
        return data

    def frame(self):
        return Frame.FromString(self.read(*struct.unpack("<I", self.read(4))))

    def is_closed(self):
        return len(self.read(1 << 20)) < 1 << 20

    def is_refused(self, ticket):
        self.sendall(ticket.encode())
        return self.read(1) == b""

    def serve(self, ticket, call):
        self.sendall(ticket.encode())
        [piece] = self.frame().pieces
        assert (piece.array, piece.start, piece.shape, piece.length) == (0, [0, 0], [2, 3], 24)
        self.sendall(DATA)
        assert not self.frame().pieces
        assert next(call).execute.results[0].outputs[0].data == DATA


def start(wire, text=ECHO):
    call = wire.start("ExecuteStream", text)
    tickets = next(call).tickets
    return call, *tickets.up, *tickets.down


def carry(wire, token, *messages):
    stub = wire.channel.stream_stream("/remul.v1.GemmService/Carry", CarryRequest.SerializeToString)
    call = stub(iter(messages), PATIENCE, [("authorization", f"Bearer {TOKENS[token]}")])
    return ending(call)[0]


def ending(call):
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    return "OK", ""


def test_a_connection_serves_one_ticket_after_another(guarded):
    daemon, ann, _ = guarded
    with Bulk(daemon) as bulk:
        assert bulk.greeting.decode() == ann.call("GetServerInfo").instance
        for _ in range(3):
            call, ticket = start(ann)
            bulk.serve(ticket, call)
        assert daemon.metric("remul_held", budget="connections", tenant="ann") == 2


def test_a_wrong_used_or_foreign_ticket_closes_only_that_connection(guarded):
    daemon, ann, bob = guarded
    with Bulk(daemon) as bobs:
        call, used = start(bob)
        bobs.serve(used, call)
        call, ticket = start(ann)
        assert bobs.is_refused(ticket)
    assert carry(bob, "bob", CarryRequest(ticket=ticket)) == "NOT_FOUND"
    for wrong in used, "0" * 32, ticket.upper() + "\n":
        with Bulk(daemon) as bulk:
            assert bulk.is_refused(wrong)
    with Bulk(daemon) as bulk, Bulk(daemon) as second:
        bulk.sendall(ticket.encode())
        assert bulk.frame().pieces
        assert second.is_refused(ticket)
        assert carry(ann, "ann", CarryRequest(ticket=ticket)) == "NOT_FOUND"
        bulk.sendall(DATA)
        assert next(call).execute.results[0].outputs[0].data == DATA


def test_an_unused_ticket_expires_and_a_stalled_transfer_ends(guarded):
    daemon, ann, _ = guarded
    wide = "{ layout { data_type: 1 shape: 100000000 strides: 0 } data: 'abcd' }"
    fetch = f"execute {{ ops {{ copy {{ source {wide} output {{ array: 0 }} }} }} }}"
    fetch += " arrays { data_type: 1 shape: 100000000 } down_carriers: 1"
    (unused, expired), (sending, up), (reading, down) = start(ann), start(ann), start(ann, fetch)
    with Bulk(daemon) as sender, Bulk(daemon) as reader, Bulk(daemon) as idle:
        sender.sendall(up.encode())
        sender.frame()
        sender.sendall(DATA[:5])
        reader.sendall(down.encode())
        for call in unused, sending, reading:
            code, message = ending(call)
            assert (code, "--upload-idle-ms" in message) == ("DEADLINE_EXCEEDED", True)
        # Though the reader has made no room for the end of its stream.
        eventually(lambda: daemon.metric("remul_held", budget="connections"), equals=1)
        assert sender.is_closed()
        assert idle.is_closed()
    with Bulk(daemon) as bulk:
        assert bulk.is_refused(expired)


def test_stray_bytes(guarded):
    daemon, ann, _ = guarded
    with Bulk(daemon, b"random words that go on and on and on") as bulk:
        assert bulk.greeting == b""
    call, ticket = start(ann)
    with Bulk(daemon) as bulk:
        bulk.sendall(ticket.encode())
        bulk.frame()
        bulk.sendall(DATA + b"x" * 32)
        assert bulk.is_closed()
    assert ending(call)[0] in ("OK", "UNAVAILABLE")
    for data in DATA[:-1], DATA + b"x":
        call, ticket = start(ann)
        carry(ann, "ann", CarryRequest(ticket=ticket), CarryRequest(data=data))
        assert ending(call)[0] in ("UNAVAILABLE", "OK")[: 1 + (len(data) > 24)]
    assert carry(ann, "ann", CarryRequest(data=DATA)) == "INVALID_ARGUMENT"
    assert carry(ann, "ann") == "INVALID_ARGUMENT"


def test_a_bad_request_gets_no_tickets(guarded):
    _, ann, _ = guarded
    to_array = "execute { ops { copy { source { array: 0 } output { array: %d } } } }"
    both = "up_carriers: 1 down_carriers: 1"
    for method, text, words in [
        ("ExecuteStream", f"{COPY} {ARRAY}", "up_carriers is 0"),
        ("ExecuteStream", f"{COPY} {ARRAY} up_carriers: 65", "up_carriers is 65"),
        ("ExecuteStream", f"{COPY} up_carriers: 1", "ops[0].copy.source.array is 0"),
        ("ExecuteStream", f"{COPY} arrays {{ data_type: 1 shape: -1 }}", "arrays[0].shape"),
        ("ExecuteStream", f"{to_array % 0} {ARRAY} {both}", "needs one of its own"),
        ("ExecuteStream", f"{to_array % 1} {ARRAY} {ARRAY} up_carriers: 1", "down_carriers is 0"),
        (
            "ExecuteStream",
            f"{to_array % 1} {ARRAY} {ARRAY.replace('2, 3', '3, 2')} {both}",
            "f32[3, 2]",
        ),
        ("Execute", "ops { copy { source { array: 0 } } }", "only an ExecuteStreamRequest"),
        ("DeleteTensor", "tensor { name: 'w' } handles: 'h'", "one of the two"),
    ]:
        code, message = ann.failure(method, text)
        assert (code, words in message) == ("INVALID_ARGUMENT", True), message


def test_a_chosen_handle_must_be_new_and_well_formed(guarded):
    _, ann, bob = guarded

    def put(wire, handle):
        source = "{ layout { data_type: 1 shape: 1 } data: 'abcd' }"
        store = f"output {{ store {{ handle: '{handle}' }} }}"
        return wire.failure(
            "Execute", f"ops {{ copy {{ source {source} {store} }} }} lease: '{wire.lease()}'"
        )[0]

    mine, stat = "a" * 32, f"tensor {{ handle: '{'a' * 32}' }}"
    assert put(ann, mine) == "OK"
    for wire, handle in (ann, mine), (bob, mine), (ann, "a"), (ann, "G" * 32):
        assert put(wire, handle) == "INVALID_ARGUMENT"
    bob.call("DeleteTensor", f"handles: '{mine}'")
    assert ann.failure("StatTensor", stat)[0] == "OK"
    ann.call("DeleteTensor", f"handles: ['unknown', '{mine}']")
    assert ann.failure("StatTensor", stat)[0] == "NOT_FOUND"
