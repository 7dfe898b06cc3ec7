"""A client's way to one daemon: chooses the lane, and does so anew after a break or a fork."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message

from remul._base import fork as _fork
from remul._base.addresses import Address
from remul._base.deadline import Deadline, after, lock_timeout, sooner
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.lane import GrpcLane
from remul._transport.local.connection import Connection
from remul._transport.local.lane import LocalLane
from remul._transport.local.socket import NotSent
from remul._transport.release_queue import Janitor
from remul.credentials import Credentials
from remul.errors import DeadlineExceeded, Error, FailedPrecondition, Unavailable
from remul.v1.gemm_service_pb2 import GetServerInfoRequest

Lane = LocalLane | GrpcLane
_T = TypeVar("_T")

# Cached memory that has gone unused for this long is released.
_IDLE_SECONDS = 30.0
# How long `auto` gives the socket before it settles for gRPC, and a probe its daemon.
_PROBE_SECONDS = 5.0

_links: "weakref.WeakSet[Link]" = weakref.WeakSet()
# The socket and instance that each address had, for forked children, which cannot ask by gRPC.
_known_sockets: dict[str, tuple[str, str]] = {}


class Unreached(Unavailable):
    """There was no connection, so nothing of the call has run."""


class Link:
    def __init__(
        self,
        address: Address | None,
        transport: str,
        socket: str | None,
        credentials: Credentials,
        connect_timeout: float,
    ) -> None:
        """Without an `address`, only `socket` is ever used."""
        self.address = str(address or socket)
        # The daemon's, as last seen.
        self.instance = ""
        self._channels = address and Channels(self.address, address.given_host, credentials)
        self._token = credentials.token
        self._transport = transport
        self._socket = socket
        self._connect_timeout = connect_timeout
        self._closed = False
        self._begin()
        _links.add(self)

    def _begin(self) -> None:
        # The lane in use, which may have ended.
        self.current: Lane | None = None
        self.janitor = Janitor(self._tidy, self.close)
        self._lock = threading.Lock()

    def lane(self, deadline: Deadline) -> Lane:
        lane = self.current
        if lane is not None and not lane.peer.ended:
            return lane
        if not self._lock.acquire(timeout=lock_timeout(deadline)):
            raise DeadlineExceeded("the timeout passed while the client was connecting")
        try:
            self._check_open()
            if self.current is not None and self.current.peer.ended:
                self.current.close()
                self.current = None
            if self.current is None:
                self.janitor.start()
                self.current = self._connect(deadline)
            return self.current
        finally:
            self._lock.release()

    def attempt(self, deadline: Deadline, work: Callable[..., _T], *arguments: Any) -> _T:
        """Returns `work(lane, *arguments)`, on a new connection if the old one proves dead."""
        try:
            return work(self.lane(deadline), *arguments)
        except NotSent:
            pass
        try:
            return work(self.lane(deadline), *arguments)
        except NotSent as error:
            raise Unreached(str(error)) from None

    def call(self, method: str, request: Message, deadline: Deadline) -> Any:
        return self.attempt(deadline, lambda lane: lane.peer.call(method, request, deadline))

    def probe(self) -> None:
        """Raises unless the daemon answers."""
        self.lane(None)
        try:
            server = self.call("get_server_info", GetServerInfoRequest(), after(_PROBE_SECONDS))
        except DeadlineExceeded:
            raise Unavailable(f"remuld at {self.address} does not answer") from None
        self.instance = server.instance

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPrecondition("the client is closed")

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            lane, self.current = self.current, None
        if lane is not None:
            lane.close()
        if self._channels is not None:
            self._channels.close()
        self.janitor.stop()

    def close_soon(self) -> None:
        """Closes on another thread, so a finalizer may call it."""
        self.janitor.stop()

    def _connect(self, deadline: Deadline) -> Lane:
        limit = sooner(deadline, self._connect_timeout)
        try:
            return self._choose_lane(limit)
        except DeadlineExceeded:
            if limit == deadline:
                raise
            raise Unreached(
                f"no remuld answered at {self.address} within {self._connect_timeout} s"
            ) from None
        except Unavailable as error:
            raise Unreached(str(error)) from None

    def _choose_lane(self, deadline: Deadline) -> Lane:
        channels, socket = self._channels, self._socket
        if self._transport == "local" and socket is not None:
            return self._open_local(socket, None, deadline)
        assert channels is not None
        if self._transport != "grpc" and not channels.usable and channels.address in _known_sockets:
            socket, instance = _known_sockets[channels.address]
            # With no token to lose, a restarted server will do.
            return self._open_local(socket, instance if self._token else None, deadline)
        server = channels.call("get_server_info", GetServerInfoRequest(), deadline)
        self.instance = server.instance
        if self._transport != "grpc":
            socket = socket or server.socket_path
            try:
                lane = self._open_local(socket, server.instance, sooner(deadline, _PROBE_SECONDS))
            except Error:
                if self._transport == "local":
                    raise
            else:
                _known_sockets[channels.address] = socket, server.instance
                channels.disconnect()
                return lane
        return GrpcLane(channels, server, self.janitor)

    def _open_local(self, path: str, instance: str | None, deadline: Deadline) -> LocalLane:
        if not path:
            raise Unavailable("the server has no local socket; use transport='grpc'")
        with contextlib.ExitStack() as undo:
            connection = Connection(path, instance, self._token, self.janitor, deadline)
            lane = LocalLane(connection, self._channels, self.janitor)
            undo.callback(lane.close)
            lane.prove(deadline)
            undo.pop_all()
        self.instance = connection.server.instance
        return lane

    def _tidy(self) -> None:
        if (lane := self.current) is not None:
            lane.tidy(time.monotonic() - _IDLE_SECONDS)


@_fork.in_child
def _drop_parents_lanes() -> None:
    # Inherited tensors post to the old janitor, which has no thread here, so they free nothing.
    for link in _links:
        if link.current is not None:
            link.current.drop_after_fork()
        link._begin()
