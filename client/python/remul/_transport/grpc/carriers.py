"""The two kinds of carrier: bulk connections, and gRPC streams. transfer.proto describes them."""

import contextlib
import queue
import socket
import time
from typing import Protocol

import grpc

from remul._base.deadline import Deadline, remaining, sooner
from remul._transport.framing import field_header, sole_field
from remul._transport.grpc.channels import Channels
from remul.v1.transfer_pb2 import CarryRequest, CarryResponse

_PREFACE = b"remul bulk connection, form 1\n\n\n"
# What does not answer by then is not the daemon, and is not asked again for a while.
_GREETING_SECONDS = 2.0
_PAUSE_SECONDS = 600.0
_MOST_IDLE = 32
# Each system call ends with a wait for the GIL, so one brings a frame's size and its header.
_READ_AHEAD_BYTES = 4096
# A host that has vanished is noticed after 50 s, as by gRPC's pings.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
# A program that embeds Python may not ignore SIGPIPE.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Carrier(Protocol):
    """A stream of bytes each way. Its methods raise OSError once it has broken."""

    def begin(self, ticket: str) -> None: ...

    def send(self, parts: list[memoryview]) -> None: ...

    def receive(self, into: memoryview) -> None: ...

    def cancel(self) -> None:
        """Breaks it, from another thread."""

    def finish(self) -> None:
        """Due after the last frame."""

    def close(self, reusable: bool) -> None: ...


class BulkCarrier:
    def __init__(self, owner: "BulkConnections", connection: socket.socket) -> None:
        self._owner = owner
        self._socket = connection
        self._unread = memoryview(b"")

    def begin(self, ticket: str) -> None:
        self._socket.sendall(ticket.encode(), _NO_SIGNAL)

    def send(self, parts: list[memoryview]) -> None:
        for part in parts if len(parts) < 8 else [b"".join(parts)]:
            self._socket.sendall(part, _NO_SIGNAL)

    def receive(self, into: memoryview) -> None:
        while into:
            if not self._unread and len(into) < _READ_AHEAD_BYTES:
                self._unread = memoryview(self._socket.recv(_READ_AHEAD_BYTES))
            if count := min(len(into), len(self._unread)):
                into[:count], self._unread = self._unread[:count], self._unread[count:]
            elif not (count := self._socket.recv_into(into, 0, socket.MSG_WAITALL)):
                raise ConnectionError("the server closed a bulk connection")
            into = into[count:]

    def cancel(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def finish(self) -> None:
        pass

    def close(self, reusable: bool) -> None:
        if reusable:
            self._owner.keep(self._socket)
        else:
            self.cancel()  # A forked child may have it open too.
            self._socket.close()


class BulkConnections:
    """Makes the bulk connections to one daemon, and keeps those that are idle."""

    def __init__(self, address: str, instance: str) -> None:
        host, _, port = address.rpartition(":")
        self._address = host.strip("[]"), int(port)
        self._instance = instance.encode()
        self._idle: list[tuple[float, socket.socket]] = []
        self._paused_until = 0.0
        self._closed = False

    @property
    def possible(self) -> bool:
        return time.monotonic() >= self._paused_until

    def pause(self) -> None:
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    def take(self) -> BulkCarrier:
        """Returns an idle one, which the server may have closed."""
        try:
            return BulkCarrier(self, self._idle.pop()[1])
        except IndexError:
            raise ConnectionError("no bulk connection is idle") from None

    def connect(self, deadline: Deadline) -> BulkCarrier:
        if not self.possible:
            raise ConnectionError("bulk connections have failed")
        limit, connection = sooner(deadline, _GREETING_SECONDS), None
        try:
            connection = socket.create_connection(self._address, remaining(limit))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEP_ALIVE.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            carrier, greeting = BulkCarrier(self, connection), bytearray(len(self._instance))
            carrier.send([memoryview(_PREFACE)])
            carrier.receive(memoryview(greeting))
            if greeting != self._instance:
                raise ConnectionError("something other than the daemon has answered")
            connection.settimeout(None)
        except OSError:
            if connection is not None:
                connection.close()
            if limit != deadline:
                self.pause()
            raise
        return carrier

    def keep(self, connection: socket.socket) -> None:
        self._idle.append((time.monotonic(), connection))
        self.trim(float("inf") if self._closed else 0.0)

    def trim(self, unused_since: float) -> None:
        with contextlib.suppress(IndexError):
            while self._idle[0][0] < unused_since or len(self._idle) > _MOST_IDLE:
                self._idle.pop(0)[1].close()

    def close(self) -> None:
        self._closed = True
        self.trim(float("inf"))


class GrpcCarrier:
    def __init__(
        self, channels: Channels, connection: int, max_message_bytes: int, deadline: Deadline
    ) -> None:
        self._most = max_message_bytes // 2
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # A True for each message that may be queued, or a False once it has ended.
        self._room: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._room.put(True)
        self._unread = memoryview(b"")
        outgoing, room = self._outgoing, self._room

        def next_message() -> bytes | None:
            message = outgoing.get()
            room.put(True)
            return message

        try:
            self._stub = channels.stub("carry", connection)  # It keeps its channel open.
            self._call = self._stub(
                iter(next_message, None), remaining(deadline), channels.metadata
            )
        except ValueError as error:
            raise channels.translate(error) from None

    def begin(self, ticket: str) -> None:
        self._put(CarryRequest(ticket=ticket).SerializeToString())

    def send(self, parts: list[memoryview]) -> None:
        if (nbytes := sum(map(len, parts))) <= self._most:
            self._put(b"".join([field_header(CarryRequest.DATA_FIELD_NUMBER, nbytes), *parts]))
            return
        for part in parts:
            for start in range(0, len(part), self._most):
                self.send([part[start : start + self._most]])

    def receive(self, into: memoryview) -> None:
        while into:
            if not self._unread:
                try:
                    message = next(self._call)
                except (grpc.RpcError, StopIteration) as error:
                    details = error.details() if isinstance(error, grpc.RpcError) else "it ended"
                    raise ConnectionError(details) from None
                data = sole_field(message, CarryResponse.DATA_FIELD_NUMBER)
                self._unread = data or memoryview(CarryResponse.FromString(message).data)
            count = min(len(into), len(self._unread))
            into[:count] = self._unread[:count]
            into, self._unread = into[count:], self._unread[count:]

    def cancel(self) -> None:
        self._call.cancel()
        self._room.put(False)
        self._outgoing.put(None)

    def finish(self) -> None:
        """Waits until the server has all that was sent. If it has not, the call says so."""
        self._outgoing.put(None)
        with contextlib.suppress(grpc.RpcError):
            next(self._call, None)

    def close(self, reusable: bool) -> None:
        self.cancel()

    def _put(self, message: bytes) -> None:
        if not self._room.get():
            raise ConnectionError("the stream has been cancelled")
        self._outgoing.put(message)
