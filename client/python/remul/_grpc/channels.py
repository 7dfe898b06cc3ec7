"""The gRPC connections to one server, and stubs for its methods."""

import ctypes
import functools
import os
import threading
import weakref
from typing import Any

import grpc
from google.protobuf.message import Message

from remul import _fork
from remul._deadline import Deadline, remaining
from remul.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Unavailable,
    from_status,
)
from remul.v1 import gemm_service_pb2

# Streams of one tensor each get a connection. Connection 0 also carries the unary calls.
CONNECTIONS = 4

_SERVICE = gemm_service_pb2.DESCRIPTOR.services_by_name["GemmService"]
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Else all channels would share one connection.
    ("grpc.max_receive_message_length", -1),
    # Pings end the calls to a host that has vanished.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
)

# The process that first used gRPC. Its forked children cannot.
_owner: int | None = None
_instances: "weakref.WeakSet[Channels]" = weakref.WeakSet()


class _Channel:
    """Closes when it is dropped and its calls have ended."""

    def __init__(self, address: str) -> None:
        self.channel = grpc.insecure_channel(address, _OPTIONS)
        self.stubs: dict[str, Any] = {}


@functools.cache
def _describe(method: str) -> tuple[str, str, Any]:
    """Returns the path, the kind of stub and the response class of a method in snake case."""
    found = _SERVICE.methods_by_name[method.title().replace("_", "")]
    kind = {
        "write_upload": "stream_unary",
        "read_tensor": "unary_stream",
        "open_lease": "unary_stream",
    }.get(method, "unary_unary")
    response = getattr(gemm_service_pb2, found.output_type.name)
    return f"/{_SERVICE.full_name}/{found.name}", kind, response


class Channels:
    """Connects on first use, and anew after a failure, so that no back-off delays a call."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.ended = False
        self._lock = threading.Lock()
        self._open: dict[int, _Channel] = {}
        self._all: weakref.WeakSet[_Channel] = weakref.WeakSet()
        _instances.add(self)

    @property
    def usable(self) -> bool:
        return _owner in (None, os.getpid())

    def stub(self, method: str, connection: int = 0) -> Any:
        """Returns a callable that takes and gives serialised messages."""
        channel = self._channel(connection)
        if method not in channel.stubs:
            path, kind, _ = _describe(method)
            try:
                channel.stubs[method] = getattr(channel.channel, kind)(path)
            except ValueError as error:
                raise self.translate(error) from None
        return channel.stubs[method]

    def call(self, method: str, request: Message, deadline: Deadline) -> Any:
        stub, payload = self.stub(method), request.SerializeToString()
        timeout = remaining(deadline)
        if timeout == 0:  # gRPC would round it up, and might run the call.
            raise DeadlineExceeded("the timeout passed before the call could be sent")
        try:
            reply = stub(payload, timeout=timeout)
        except (grpc.RpcError, ValueError) as error:
            raise self.translate(error) from None
        return _describe(method)[2].FromString(reply)

    def translate(self, error: Exception) -> Error:
        """Returns our error for one of gRPC's, which has a ValueError for a closed channel."""
        if self.ended or not isinstance(error, grpc.RpcError):
            return Cancelled("the client was closed during the call")
        code, details = error.code().value[0], error.details() or error.code().name
        if code != Unavailable.code:
            return from_status(code, details)
        self.disconnect()
        return Unavailable(f"remuld at {self.address} is unavailable: {details}")

    def disconnect(self) -> None:
        """Drops the connections, each once the calls on it have ended."""
        self._open = {}

    def close(self) -> None:
        """Cancels all calls and allows no more."""
        with self._lock:
            self.ended = True
            channels = list(self._all)
            self.disconnect()
        for each in channels:
            each.channel.close()

    def _channel(self, connection: int) -> _Channel:
        global _owner
        channel = self._open.get(connection)
        if channel is not None:
            return channel
        if not self.usable:
            raise FailedPrecondition(
                "gRPC cannot be used in a process that was forked after its parent had used it; "
                "use the local lane, multiprocessing's 'spawn' method, or connect after the fork"
            )
        with self._lock:
            if self.ended:
                raise Cancelled("the client was closed during the call")
            _owner = os.getpid()
            channel = self._open.setdefault(connection, _Channel(self.address))
            self._all.add(channel)
            return channel


def never_free(inherited: object) -> None:
    """Keeps a forked child from running gRPC's destructors, which would act for the parent."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


@_fork.in_child
def _disown() -> None:
    for channels in _instances:
        never_free(list(channels._all))
        channels._lock, channels._open, channels._all = threading.Lock(), {}, weakref.WeakSet()
