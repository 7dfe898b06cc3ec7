"""Calls on the local lane: the greeting, deadlines, and calls that no thread waits for."""

import dataclasses
import time
from collections.abc import Callable, Container
from typing import Any

from google.protobuf.message import Message

from remul._base.backoff import Backoff
from remul._base.deadline import Deadline, after, passed
from remul._base.regions import check_supported
from remul._base.threads import TICK_SECONDS, Loop
from remul._transport.framing import field_header
from remul._transport.local.socket import MAX_BODY_BYTES, Inbox, NotSent, PacketSocket, spin_seconds
from remul._transport.release_queue import ReleaseQueue
from remul.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    Unavailable,
    from_status,
)
from remul.v1 import local_pb2
from remul.v1.gemm_service_pb2 import GetServerInfoResponse
from remul.v1.local_pb2 import LocalRequest, LocalResponse

_VERSION = 1
# How long a cancelled call's answer is awaited: any, and one that may be writing a user's array.
GRACE_SECONDS = 0.1
WRITING_GRACE_SECONDS = 1.0

# Receives the server's answer, or the reason why there is none.
Done = Callable[[LocalResponse | Error], None]


def encode(method: str, request: Message) -> bytes:
    """Returns a LocalRequest but for its id and timeout."""
    payload = request.SerializeToString()
    number = LocalRequest.DESCRIPTOR.fields_by_name[method].number
    return field_header(number, len(payload)) + payload


def decode(method: str, reply: LocalResponse, deadline: Deadline) -> Any:
    if reply.HasField("error"):
        raise error_of(reply, deadline)
    return getattr(reply, method)


def error_of(reply: LocalResponse, deadline: Deadline) -> Error:
    if reply.error.code == Cancelled.code and passed(deadline):  # Ours overtook the server's clock.
        return DeadlineExceeded("the timeout passed before the call had finished")
    return from_status(reply.error.code, reply.error.message, reply.error.retry_ms)


def release(region: str) -> tuple[str, Message]:
    return "release_region", local_pb2.ReleaseRegionRequest(region=region)


def _uses_cpu(server: GetServerInfoResponse) -> bool:
    """A server that multiplies on the cores leaves none to poll on, or to copy on meanwhile."""
    return any(each.kind == "cpu" for each in server.devices)


@dataclasses.dataclass(slots=True)
class _Unattended:
    done: Done
    deadline: Deadline
    grace: float = GRACE_SECONDS
    # Until it is set, a failure is for the sender to report, which alone knows if the call left.
    sent: bool = False
    cancelled: bool = False


class Connection(PacketSocket):
    def __init__(
        self,
        path: str,
        instance: str | None,
        token: str,
        releases: ReleaseQueue,
        deadline: Deadline,
    ) -> None:
        """Given an `instance`, it refuses any other server, and before that has seen the token."""

        def check(found: str) -> None:
            if instance is not None and found != instance:
                raise Unavailable(f"the socket {path} belongs to another server")

        check_supported()
        self._releases = releases
        self._unattended: dict[int, _Unattended] = {}
        self._inbox = Inbox()
        self._attendant = Loop("remul-reader", self._attend)
        super().__init__(path)
        try:
            if token and instance is not None:
                check(self.call("identify", local_pb2.IdentifyRequest(), deadline).instance)
            greeting = local_pb2.HelloRequest(version=_VERSION, token=token, rings=bool(self.rings))
            fd = self.rings.region.file.fileno() if self.rings else -1
            hello = self.call("hello", greeting, deadline, fd)
            check(hello.server.instance)
        except BaseException:
            self.close()
            raise
        self.window, self.lease, self.server = hello.window, hello.lease, hello.server
        self.features: Container[str] = frozenset(self.server.features)
        self.uses_cpu = _uses_cpu(self.server)
        self.spin_seconds = spin_seconds(self.uses_cpu)
        if self.rings:
            self.rings.region.file.close()

    def trust_rings(self) -> None:
        """Sends through the rings from now on, if a response has shown that the server has them."""
        self.writes_ring = not self.uses_cpu and bool(self.rings and self.rings.taken)

    def call(self, method: str, request: Message, deadline: Deadline, fd: int = -1) -> Any:
        body = encode(method, request)
        if len(body) > MAX_BODY_BYTES:
            raise InvalidArgument(f"a name or shape makes the call {len(body)} bytes long")
        reply = self.retry(self.exchange(body, deadline, fd), body, deadline, fd, GRACE_SECONDS)
        return decode(method, reply, deadline)

    def retry(
        self, reply: LocalResponse, body: bytes, deadline: Deadline, fd: int, grace: float
    ) -> LocalResponse:
        """Returns `reply`, or if that has a retry delay, the last answer to further exchanges."""
        backoff = Backoff(deadline)
        while backoff.wait(reply.error.retry_ms / 1000):
            reply = self.exchange(body, deadline, fd, grace)
        return reply

    def exchange(
        self, body: bytes, deadline: Deadline, fd: int = -1, grace: float = GRACE_SECONDS
    ) -> LocalResponse:
        """Returns the answer to a call, which may be an error.

        Raises only where there is no answer. The server may then still write the call's regions.
        """
        inbox = Inbox(call := self.next_id())
        try:
            self.send(call, body, inbox, deadline, fd)
            return self.answer(inbox, deadline, grace)
        except BaseException:
            self.abandon(call, inbox)
            raise

    def answer(
        self, inbox: Inbox, deadline: Deadline, grace: float = GRACE_SECONDS
    ) -> LocalResponse:
        """The second half of `exchange`. If it raises, the caller must abandon the call."""
        self.wait(inbox, deadline, True)
        if not inbox.replies:
            self.cancel(inbox.call)
            self.wait(inbox, after(grace))
        if not inbox.replies:
            raise self._why_unanswered(inbox.call)
        return inbox.replies[0]

    def start(self, body: bytes, deadline: Deadline, grace: float, done: Done) -> None:
        """Sends a call. Unless this raises, a background thread calls `done` exactly once."""
        call, entry = self.next_id(), _Unattended(done, deadline, grace)
        try:
            self._unattended[call] = entry
            if len(self._unattended) == 1 or self._reader is None:
                self._attendant.wake()
            self.send(call, body, self._inbox, deadline)
            entry.sent = True
        except BaseException:
            self.abandon(call, self._inbox)
            raise

    def abandon(self, call: int, inbox: Inbox) -> None:
        """Stops a call whose caller has left, and sees to it that what it gives is freed."""
        self._unattended[call] = _Unattended(self._free_unclaimed, None)
        if self.ended or not (call in self.awaited or any(r.id == call for r in inbox.replies)):
            self._unattended.pop(call, None)
            return
        if inbox is not self._inbox:
            arrived, inbox.replies = inbox.replies, self._inbox.replies
            inbox.replies += arrived
        self.cancel(call)
        self._attendant.wake()

    def close(self, reason: Error | None = None) -> None:
        super().close(reason or Cancelled("the connection was closed during the call"))
        self._attendant.stop()

    def _why_unanswered(self, call: int) -> Error:
        if call in self.untaken:
            return NotSent(str(self.failure))
        if self.failure is not None and call <= self.failed_through:
            return type(self.failure)(str(self.failure))
        return DeadlineExceeded(f"the timeout passed with no answer on {self.path}")

    def _free_unclaimed(self, reply: LocalResponse | Error) -> None:
        if not isinstance(reply, Error):
            if reply.register_region.region:
                self._releases.post(self, *release(reply.register_region.region))
            self._releases.post_stored(self, reply.stat_tensor)
            self._releases.post_stored(self, reply.execute)

    def _attend(self) -> None:
        tick, replies = 0.0, self._inbox.replies
        while self._unattended:
            self.wait(self._inbox, tick)
            ended = self.ended
            while replies:
                reply = replies.pop(0)
                if (entry := self._unattended.pop(reply.id, None)) is not None:
                    entry.done(reply)
            if ended or time.monotonic() >= tick:
                self._expire(ended)
                tick = time.monotonic() + TICK_SECONDS

    def _expire(self, ended: bool) -> None:
        now = time.monotonic()
        for call, entry in self._unattended.copy().items():
            late = -1.0 if entry.deadline is None else now - entry.deadline
            if entry.sent and (call <= self.failed_through or late > entry.grace):
                self.abandon(call, self._inbox)
                entry.done(self._why_unanswered(call))
            elif entry.sent and late >= 0 and not entry.cancelled:
                entry.cancelled = True
                self.cancel(call)
            elif ended and entry.done == self._free_unclaimed:
                self._unattended.pop(call, None)
