"""The gRPC connections to one server, and stubs for its methods."""

import ctypes
import functools
import importlib
import os
import re
import sys
import traceback
import weakref
from collections.abc import Container
from typing import Any

import grpc
from google.protobuf.message import Message

from remul._base import fork
from remul._base.backoff import call_with_retries
from remul._base.credentials import Credentials
from remul._base.deadline import Deadline, after, remaining
from remul._base.threads import Pool, is_main, spawn, wait_until
from remul._transport.grpc import shutdown
from remul.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Unavailable,
    from_status,
)
from remul.v1 import gemm_service_pb2

# How many the streams of one call share, each way. Connection 0 also carries the unary calls.
CONNECTIONS = 4
# An interrupt can leave one of grpcio's locks held, or a call that nobody ends. Closing or freeing
# its channel then waits for ever. So the main thread closes none, and makes only unary calls, on a
# connection that no other thread uses and that it drops if a call is interrupted.
_MAIN_THREAD = -1
_CLOSING_SECONDS = 2.0

# Its threads make the streaming calls.
stream_pool = Pool("remul-stream", 4096)

_SERVICE = gemm_service_pb2.DESCRIPTOR.services_by_name["GemmService"]
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Else all channels would share one connection.
    ("grpc.max_receive_message_length", -1),
    ("grpc.http2.max_pings_without_data", 0),
    # Left to itself, the window grows for as long as a download outruns its reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 8 << 20),
)
# Pings end the calls to a host that has vanished: their interval, and the wait for an answer.
_PING_MS = 30_000
_PING_TIMEOUT_MS = 20_000

# What gRPC says of a connection that failed, and what that means with TLS and without it.
_TLS_CAUSES = {
    "certificate has expired|not yet valid": (
        "its TLS certificate has expired or is not yet valid; renew it, or set the clock"
    ),
    "CERTIFICATE_VERIFY_FAILED": "its TLS certificate is not trusted; give its authority as the ca",
    "not in peer certificate|Hostname Verification": (
        "its TLS certificate is for another name than {name}; connect by that, or give server_name"
    ),
    "WRONG_VERSION_NUMBER": "it does not use TLS",
    "(?i)closed|reset|broken pipe|end of|alert": (
        "it ended the TLS handshake; it may want a client certificate that it trusts, or use no "
        "TLS, or have an Ed25519 or P-521 key, which grpcio does not take"
    ),
}
_PLAIN_CAUSES = {"(?i)closed|reset|broken pipe|end of": "it hung up at once; it may want TLS"}

# The process that first used gRPC. Its forked children cannot.
_owner: int | None = None
_gevent_suited = False


class _Channel:
    """Closes when it is dropped and its calls have ended."""

    def __init__(self, address: str, tls: grpc.ChannelCredentials | None, name: str) -> None:
        options: list[tuple[str, Any]] = [
            *_OPTIONS,
            ("grpc.primary_user_agent", f"remul-pid/{os.getpid()}"),  # For `remul top`.
            ("grpc.keepalive_time_ms", _PING_MS),
            ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
            ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
        ]
        if tls is None:
            self.channel = grpc.insecure_channel(address, options)
        else:
            options.append(("grpc.ssl_target_name_override", name))
            self.channel = grpc.secure_channel(address, tls, options)
        self.stubs: dict[str, Any] = {}
        self.closed = False

    def close(self) -> None:
        self.channel.close()
        self.closed = True

    def close_apart(self) -> None:
        """Closes it on a thread of its own, which keeps it for good if that never ends."""
        try:
            spawn("remul-close", self.close)
        except FailedPrecondition:  # The interpreter is shutting down.
            never_free(self)
            self.closed = True


@functools.cache
def _describe(method: str) -> tuple[str, str, Any]:
    """Returns the path, the kind of stub and the response class of a method in snake case."""
    found = _SERVICE.methods_by_name[method.title().replace("_", "")]
    kind = {
        "execute_stream": "unary_stream",
        "carry": "stream_stream",
        "write_upload": "stream_unary",
        "read_tensor": "unary_stream",
        "open_lease": "unary_stream",
    }.get(method, "unary_unary")
    response = getattr(gemm_service_pb2, found.output_type.name, None)
    return f"/{_SERVICE.full_name}/{found.name}", kind, response


def parse(method: str, response: bytes) -> Any:
    return _describe(method)[2].FromString(response)


class Channels:
    """Connects on first use, and anew after a failure, so that no back-off delays a call."""

    def __init__(self, address: str, host: str, credentials: Credentials) -> None:
        """`host` is what the user called the server, which its certificate must name."""
        self.address = address
        token = credentials.token
        # Every call of a stub must pass this.
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._tls = credentials.tls
        self._name = credentials.server_name or host
        self.ended = False
        # The server's, as last seen.
        self.features: Container[str] = ()
        self._open: dict[int, _Channel] = {}
        self._all: weakref.WeakSet[_Channel] = weakref.WeakSet()
        fork.watch(self)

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
        return call_with_retries(
            deadline, self._call_once, method, request.SerializeToString(), deadline
        )

    def _call_once(self, method: str, payload: bytes, deadline: Deadline) -> Any:
        if (timeout := remaining(deadline)) == 0:  # gRPC would round it up, and might run the call.
            raise DeadlineExceeded("the timeout passed before the call could be sent")
        connection = _MAIN_THREAD if is_main() else 0
        channel = self._channel(connection)
        try:
            stub = self.stub(method, connection)
            return parse(method, stub(payload, timeout=timeout, metadata=self.metadata))
        except grpc.RpcError as error:
            raise self.translate(error) from None
        except BaseException as error:
            if connection == _MAIN_THREAD:
                self._open.pop(_MAIN_THREAD, None)
                self._all.discard(channel)
                shutdown.expect()
                channel.close_apart()
                # A generator in one of them may hold a lock, which only this thread can release.
                traceback.clear_frames(error.__traceback__)
            if isinstance(error, ValueError) and "closed" in str(error):
                raise self.translate(error) from None
            raise

    def translate(self, error: Exception) -> Error:
        """Returns our error for one of gRPC's, which has a ValueError for a closed channel."""
        if self.ended:
            return Cancelled("the client was closed during the call")
        if not isinstance(error, grpc.RpcError) or error.details() == "Channel closed!":
            return Unavailable(f"remuld at {self.address} does not answer")
        code, details = error.code().value[0], error.details() or error.code().name
        if code != Unavailable.code:
            trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
            delay = trailers.get("remul-retry-ms", "")
            return from_status(code, details, int(delay) if delay.isdecimal() else 0)
        self.disconnect()
        if "failed to connect" in details:
            for pattern, cause in (_PLAIN_CAUSES if self._tls is None else _TLS_CAUSES).items():
                if re.search(pattern, details):
                    details = f"{cause.format(name=self._name)} ({details})"
                    break
        return Unavailable(f"remuld at {self.address} is unavailable: {details}")

    def disconnect(self) -> None:
        """Drops the connections, each once the calls on it have ended."""
        if self._open:
            shutdown.expect()
        self._open = {}

    def close(self) -> None:
        """Cancels all calls and allows no more."""
        self.ended = True
        self.cancel_calls()

    def cancel_calls(self) -> None:
        channels, self._all = list(self._all), weakref.WeakSet()
        self.disconnect()
        for each in channels:
            each.close_apart() if is_main() else each.close()
        wait_until(lambda: all(each.closed for each in channels), after(_CLOSING_SECONDS))

    def after_fork(self) -> None:
        never_free(list(self._all))
        self._open, self._all = {}, weakref.WeakSet()

    def _channel(self, connection: int) -> _Channel:
        global _owner
        channel = self._open.get(connection)
        if channel is not None:
            return channel
        if not self.usable:
            raise FailedPrecondition(
                "gRPC cannot be used in a process that was forked after its parent had used it; "
                "use the local lane or multiprocessing's 'spawn' method, or connect only after the "
                "fork, as with uWSGI's --lazy-apps"
            )
        _owner = os.getpid()
        _suit_gevent()
        channel = _Channel(self.address, self._tls, self._name)
        self._all.add(channel)
        if self.ended:
            raise Cancelled("the client was closed during the call")
        return self._open.setdefault(connection, channel)


def _suit_gevent() -> None:
    """Makes grpcio wait on gevent's real threads. On a greenlet, it would stop all the others."""
    global _gevent_suited
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading") and not _gevent_suited:
        importlib.import_module("grpc.experimental.gevent").init_gevent()
        _gevent_suited = True


def never_free(held: object) -> None:
    """Keeps gRPC's destructors from running. In a forked child they would act for the parent."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
