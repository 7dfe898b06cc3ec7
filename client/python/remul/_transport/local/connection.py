"""Calls on the local lane: the greeting, deadlines, and calls that no thread waits for."""

import dataclasses
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from remul._base.backoff import Backoff
from remul._base.deadline import Deadline, after
from remul._base.regions import check_supported
from remul._transport.framing import field_header
from remul._transport.local.socket import MAX_BODY_BYTES, Inbox, PacketSocket
from remul._transport.release_queue import Janitor, deletion
from remul.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    from_status,
)
from remul.v1.local_pb2 import (
    HelloRequest,
    HelloResponse,
    IdentifyRequest,
    LocalRequest,
    LocalResponse,
    ReleaseRegionRequest,
)

_VERSION = 1
# How long a cancelled call's answer is awaited.
_GRACE_SECONDS = 1.0
# How often the deadlines of unattended calls are looked at.
_TICK_SECONDS = 0.05
# How long their thread stays for the next one. It does not read meanwhile.
_LINGER_SECONDS = 1.0

# Receives the server's answer, or the reason why there is none.
Done = Callable[[LocalResponse | Error], None]


def encode(method: str, request: Message) -> bytes:
    """Returns a LocalRequest but for its id and timeout."""
    payload = request.SerializeToString()
    number = LocalRequest.DESCRIPTOR.fields_by_name[method].number
    return field_header(number, len(payload)) + payload


def decode(method: str, reply: LocalResponse) -> Any:
    if reply.HasField("error"):
        raise from_status(reply.error.code, reply.error.message, reply.error.retry_ms)
    return getattr(reply, method)


def release(region: str) -> tuple[str, Message]:
    return "release_region", ReleaseRegionRequest(region=region)


@dataclasses.dataclass(slots=True)
class _Unattended:
    done: Done
    deadline: Deadline
    cancelled: bool = False
    # While set, a failure is for the sender to report, since it alone knows if the call left.
    sending: bool = False


class Connection:
    def __init__(
        self, path: str, instance: str | None, token: str, janitor: Janitor, deadline: Deadline
    ) -> None:
        """Given an `instance`, it refuses any other server, and before that has seen the token."""

        def check(found: str) -> None:
            if instance is not None and found != instance:
                raise Unavailable(f"the socket {path} belongs to another server")

        check_supported()
        self._socket = PacketSocket(path)
        self._janitor = janitor
        self._inbox = Inbox()
        self._lock = threading.Lock()  # Guards the next two.
        self._unattended: dict[int, _Unattended] = {}
        self._reader_runs = False
        try:
            if token and instance is not None:
                check(self.call("identify", IdentifyRequest(), deadline).instance)
            greeting = HelloRequest(version=_VERSION, token=token)
            hello: HelloResponse = self.call("hello", greeting, deadline)
            check(hello.server.instance)
        except BaseException:
            self.close()
            raise
        self._socket.window = hello.window
        self._socket.server_uses_cpu = any(device.kind == "cpu" for device in hello.server.devices)
        self.lease = hello.lease
        self.server = hello.server

    @property
    def ended(self) -> bool:
        return self._socket.failure is not None

    @property
    def has_room(self) -> bool:
        """Whether `start` would return at once and leave some of the window to other calls."""
        return self._socket.in_flight < self._socket.window * 3 // 4

    def call(self, method: str, request: Message, deadline: Deadline, fd: int = -1) -> Any:
        body = encode(method, request)
        return decode(method, self.insist(self.exchange(body, deadline, fd), body, deadline, fd))

    def insist(
        self, reply: LocalResponse, body: bytes, deadline: Deadline, fd: int = -1
    ) -> LocalResponse:
        """Returns `reply`, or if that has a retry delay, the last answer to further exchanges."""
        backoff = Backoff(deadline)
        while reply.error.retry_ms:
            refusal = from_status(reply.error.code, reply.error.message, reply.error.retry_ms)
            if not (isinstance(refusal, ResourceExhausted) and backoff.wait(refusal)):
                break
            reply = self.exchange(body, deadline, fd)
        return reply

    def exchange(self, body: bytes, deadline: Deadline, fd: int = -1) -> LocalResponse:
        """Returns the answer to a call, which may be an error.

        Raises only where there is no answer. The server may then still write the call's regions.
        """
        if len(body) > MAX_BODY_BYTES:
            raise InvalidArgument(f"a name or shape makes the call {len(body)} bytes long")
        socket, inbox = self._socket, Inbox()
        call = socket.next_id()
        socket.send(call, body, inbox, deadline, fd)
        try:
            socket.wait(inbox, deadline, True)
            if not inbox.replies:
                socket.cancel(call)
                socket.wait(inbox, after(_GRACE_SECONDS))
        except BaseException:  # Such as KeyboardInterrupt.
            socket.cancel(call)
            self._abandon(call, inbox)
            raise
        if inbox.replies:
            return _blame_deadline(inbox.replies[0], deadline)
        self._abandon(call, inbox)
        raise self._why_unanswered()

    def start(self, body: bytes, deadline: Deadline, done: Done) -> None:
        """Sends a call. Unless this raises, a background thread calls `done` exactly once."""
        call = self._socket.next_id()
        entry = _Unattended(done, deadline, sending=True)
        self._watch(call, entry)
        try:
            self._socket.send(call, body, self._inbox, deadline)
        except Error:
            self._forget(call)
            raise
        finally:
            entry.sending = False

    def close(self) -> None:
        self._socket.close(Cancelled("the connection was closed during the call"))
        self._inbox.bell.put(None)

    def drop_after_fork(self) -> None:
        self._socket.drop_after_fork()

    def _why_unanswered(self) -> Error:
        failure = self._socket.failure
        if failure is not None:
            return type(failure)(str(failure))
        return DeadlineExceeded(f"the timeout passed with no answer on {self._socket.path}")

    def _abandon(self, call: int, inbox: Inbox) -> None:
        self._watch(call, _Unattended(self._free_unclaimed, None))
        if not self._socket.redirect(call, self._inbox):
            self._forget(call)
            for reply in inbox.replies:
                self._free_unclaimed(reply)

    def _free_unclaimed(self, reply: LocalResponse | Error) -> None:
        """Frees what an answer gives that came too late for its caller."""
        if isinstance(reply, Error):
            return
        if reply.register_region.region:
            self._janitor.post(self, *release(reply.register_region.region))
        if reply.stat_tensor.tensor.handle:
            self._janitor.post(self, *deletion(reply.stat_tensor.tensor.handle))
        self._janitor.post_stored(self, reply.execute)

    def _watch(self, call: int, entry: _Unattended) -> None:
        with self._lock:
            self._unattended[call] = entry
            if not self._reader_runs:
                threading.Thread(target=self._attend, name="remul-reader", daemon=True).start()
                self._reader_runs = True
            elif len(self._unattended) == 1:
                self._inbox.bell.put(None)

    def _forget(self, call: int) -> _Unattended | None:
        with self._lock:
            return self._unattended.pop(call, None)

    def _attend(self) -> None:
        tick = 0.0
        while self._await_calls():
            self._socket.wait(self._inbox, tick)
            ended = self.ended
            while self._inbox.replies:
                self._deliver(self._inbox.replies.pop(0))
            if ended or time.monotonic() >= tick:
                self._expire(ended)
                tick = time.monotonic() + _TICK_SECONDS

    def _await_calls(self) -> bool:
        """Returns False once this thread is no longer needed."""
        bell = self._inbox.bell
        while not bell.empty():
            bell.get()
        try:
            while not self._unattended and not self.ended:
                bell.get(timeout=_LINGER_SECONDS)
        except queue.Empty:
            pass
        with self._lock:
            self._reader_runs = bool(self._unattended)
            return self._reader_runs

    def _deliver(self, reply: LocalResponse) -> None:
        if (entry := self._forget(reply.id)) is not None:
            entry.done(_blame_deadline(reply, entry.deadline))

    def _expire(self, ended: bool) -> None:
        now = time.monotonic()
        with self._lock:
            entries = [item for item in self._unattended.items() if not item[1].sending]
        for call, entry in entries:
            late = -1.0 if entry.deadline is None else now - entry.deadline
            if ended or late > _GRACE_SECONDS:
                if self._forget(call) is not None:
                    if not ended:
                        self._watch(call, _Unattended(self._free_unclaimed, None))
                    entry.done(self._why_unanswered())
            elif late >= 0 and not entry.cancelled:
                entry.cancelled = True
                self._socket.cancel(call)


def _blame_deadline(reply: LocalResponse, deadline: Deadline) -> LocalResponse:
    """Names the true cause where the client's cancellation overtook the server's own clock."""
    if deadline is not None and reply.error.code == Cancelled.code and time.monotonic() >= deadline:
        reply.error.code = DeadlineExceeded.code
        reply.error.message = "the timeout passed before the call had finished"
    return reply
