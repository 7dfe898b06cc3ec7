"""A client's way to one daemon: chooses the lane, and does so anew after a break or a fork."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message

from remul._base import fork
from remul._base.addresses import Address
from remul._base.credentials import Credentials
from remul._base.deadline import Deadline, after, sooner
from remul._base.threads import Limiter, Loop
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.lane import GrpcLane
from remul._transport.local.connection import Connection
from remul._transport.local.lane import LocalLane
from remul._transport.local.socket import NotSent
from remul._transport.release_queue import ReleaseQueue
from remul.errors import DeadlineExceeded, Error, FailedPrecondition, Unavailable
from remul.v1.gemm_service_pb2 import GetServerInfoRequest, GetServerInfoResponse

Lane = LocalLane | GrpcLane
_T = TypeVar("_T")

# Cached memory that has gone unused for this long is released.
_IDLE_SECONDS = 30.0
# How long `auto` gives the socket before it settles for gRPC, and a probe its daemon.
_PROBE_SECONDS = 5.0
# How long the background thread gives its releases, and its pause after work that failed.
_RELEASE_SECONDS = 10.0
_RETRY_SECONDS = 1.0

# The socket and instance that each address had, for forked children, which cannot ask by gRPC.
_known_sockets: dict[str, tuple[str, str]] = {}


class NotConnected(Unavailable):
    """There was no connection, so nothing of the call has run."""


class Unresponsive(Unavailable):
    """The connection stands, but the daemon does not answer on it."""


def closed() -> FailedPrecondition:
    why = ", since the interpreter is shutting down" if sys.is_finalizing() else ""
    return FailedPrecondition(f"the client is closed{why}")


class Settings(NamedTuple):
    """The arguments of `connect`."""

    transport: str
    socket: str | None
    credentials: Credentials
    timeout: float


class Session:
    def __init__(self, address: Address | None, settings: Settings) -> None:
        """Without an `address`, only the socket is ever used."""
        self.address = str(address or settings.socket)
        # The daemon's, as last seen.
        self.instance = ""
        # The lane in use, which may have ended.
        self.current: Lane | None = None
        self._channels = address and Channels(
            self.address, address.given_host, settings.credentials
        )
        self._settings = settings
        self._closed = self._abandoned = False
        self.after_fork()
        fork.watch(self)

    def after_fork(self) -> None:
        lane, self.current = self.current, None
        if lane is not None:
            lane.after_fork()
        self._connecting = Limiter(1, "the client was connecting")
        self._upkeep = Loop("remul-upkeep", self._keep_up)
        # Inherited tensors post to the parent's queue, which nothing flushes here.
        self.releases = ReleaseQueue(self._upkeep.wakeup.put)

    def lane(self, deadline: Deadline) -> Lane:
        lane = self.current
        if lane is not None and not lane.peer.ended:
            return lane
        return self._connecting.run(1, deadline, self._reconnect, deadline)

    def attempt(self, deadline: Deadline, work: Callable[..., _T], *arguments: Any) -> _T:
        """Returns `work(lane, *arguments)`, on a new connection if the old one proves dead."""
        try:
            return work(self.lane(deadline), *arguments)
        except NotSent:
            pass
        try:
            return work(self.lane(deadline), *arguments)
        except NotSent as error:
            raise NotConnected(str(error)) from None

    def call(self, method: str, request: Message, deadline: Deadline) -> Any:
        return self.attempt(deadline, lambda lane: lane.peer.call(method, request, deadline))

    def info(self, deadline: Deadline) -> GetServerInfoResponse:
        self.lane(deadline)  # A closed client must not wait for a thread that may be gone.
        self.releases.flush(deadline)
        info: GetServerInfoResponse = self.call("get_server_info", GetServerInfoRequest(), deadline)
        return info

    def probe(self) -> None:
        """Raises unless the daemon answers."""
        self.lane(None)
        try:
            server = self.call("get_server_info", GetServerInfoRequest(), after(_PROBE_SECONDS))
        except DeadlineExceeded:
            raise Unresponsive(f"remuld at {self.address} does not answer") from None
        self.instance = server.instance

    def fail_calls(self, reason: Unavailable) -> None:
        """Ends the calls in flight. The lease stays, in case the daemon comes to life."""
        if isinstance(lane := self.current, LocalLane):
            lane.peer.fail_calls(reason)
        if self._channels is not None:
            self._channels.cancel_calls()

    def close(self) -> None:
        self._closed = True
        lane, self.current = self.current, None
        if lane is not None:
            lane.close()
        if self._channels is not None:
            self._channels.close()
        self.releases.clear()
        self._upkeep.stop()

    def close_soon(self) -> None:
        """Closes on another thread, so a finalizer may call it."""
        if not self._closed:
            self._closed = self._abandoned = True
            self._upkeep.stop()

    def _reconnect(self, deadline: Deadline) -> Lane:
        if (lane := self.current) is not None and lane.peer.ended:
            self.current = None
            lane.close()
        if self.current is None and not self._closed:
            self._upkeep.start()
            lane = self._connect(deadline)
            if self.current is None and not self._closed:
                self.current = lane
            else:  # A signal handler has connected meanwhile, or another thread has closed.
                lane.close()
        if self._closed or (lane := self.current) is None:
            raise closed()
        return lane

    def _connect(self, deadline: Deadline) -> Lane:
        limit = sooner(deadline, self._settings.timeout)
        try:
            return self._choose_lane(limit)
        except DeadlineExceeded:
            if limit == deadline:
                raise
            raise NotConnected(
                f"no remuld answered at {self.address} within {self._settings.timeout} s"
            ) from None
        except Unavailable as error:
            raise NotConnected(str(error)) from None

    def _choose_lane(self, deadline: Deadline) -> Lane:
        channels, (transport, socket, credentials, _) = self._channels, self._settings
        if transport == "local" and socket is not None:
            return self._open_local(socket, None, deadline)
        assert channels is not None
        if transport != "grpc" and not channels.usable and self.address in _known_sockets:
            socket, instance = _known_sockets[self.address]
            # With no token to lose, a restarted server will do.
            return self._open_local(socket, instance if credentials.token else None, deadline)
        server = channels.call("get_server_info", GetServerInfoRequest(), deadline)
        self.instance = server.instance
        if transport != "grpc":
            socket = socket or server.socket_path
            try:
                lane = self._open_local(socket, server.instance, sooner(deadline, _PROBE_SECONDS))
            except Error:
                if transport == "local":
                    raise
            else:
                _known_sockets[self.address] = socket, server.instance
                channels.disconnect()
                return lane
        return GrpcLane(channels, server, self.releases)

    def _open_local(self, path: str, instance: str | None, deadline: Deadline) -> LocalLane:
        if not path:
            raise Unavailable("the server has no local socket; use transport='grpc'")
        token = self._settings.credentials.token
        connection = Connection(path, instance, token, self.releases, deadline)
        try:
            lane = LocalLane(connection, self._channels, self.releases)
            lane.prove(deadline)
        except BaseException:
            connection.close()
            raise
        self.instance = connection.server.instance
        return lane

    def _keep_up(self) -> float:
        if self._abandoned:
            self.close()
        lane = self.current
        tidy = lane is None or lane.tidy(time.monotonic() - _IDLE_SECONDS)
        flushed = self.releases.flush(after(_RELEASE_SECONDS))
        return _IDLE_SECONDS / 6 if tidy and flushed else _RETRY_SECONDS
