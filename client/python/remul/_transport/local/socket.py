"""Many calls at once on one SEQPACKET socket, with no thread between a caller and its reply.

Whichever waiting thread comes first reads the socket for all. It hands the others their replies,
and once it has its own it wakes one of them to read on. That role is no lock: two readers do no
harm, so a thread takes it from one that has stalled, as in a signal handler.
"""

import _socket
import array
import contextlib
import itertools
import math
import os
import queue
import select
import socket
import threading
import time

from google.protobuf.message import DecodeError

from remul._base import fork
from remul._base.copying import CORES
from remul._base.deadline import LONGEST_WAIT_SECONDS, Deadline, sooner
from remul._base.threads import TICK_SECONDS, Wakeup, sleep
from remul._transport.framing import varint
from remul._transport.local import rings
from remul.errors import DeadlineExceeded, Error, Unavailable
from remul.v1.local_pb2 import CancelRequest, LocalRequest, LocalResponse

_MAX_PACKET_BYTES = 65536
# What is left of a packet after its id and timeout.
MAX_BODY_BYTES = _MAX_PACKET_BYTES - 32
# The tags of LocalRequest.id and LocalRequest.timeout_us.
_ID, _TIMEOUT = b"\x08", b"\x10"

# A core that sleeps can take half a millisecond to wake. So with cores to spare a caller polls for
# a while, and then naps, which keeps its core ready. It yields between polls from the start: with
# more callers than cores, that is half again as quick as sleeping.
_SPARE_CORES = 6
_SPIN_SECONDS = 200e-6
_YIELD_SECONDS = 3e-3
_NAP_SECONDS = 0.1
_WINDOW_RECHECK_SECONDS = 0.002
_TICK_MS = round(TICK_SECONDS * 1000)
_STALL_SECONDS = 3 * TICK_SECONDS


class NotSent(Unavailable):
    """The connection had ended before the call was sent, so it is safe to make it again."""


class Inbox:
    """Where the replies for one waiting thread arrive. A reply may arrive twice."""

    __slots__ = ("call", "replies", "wakeup")

    def __init__(self, call: int = 1 << 64) -> None:
        self.call = call
        self.replies: list[LocalResponse] = []
        self.wakeup: Wakeup | None = None


class _Socket(_socket.socket):
    """Closes when the last thread lets go of it, so that none uses a descriptor that is reused."""

    __del__ = _socket.socket.close


def spin_seconds(server_uses_cpu: bool) -> float:
    """Returns for how long a caller polls before it sleeps."""
    return 0.0 if CORES < _SPARE_CORES else _SPIN_SECONDS if server_uses_cpu else _NAP_SECONDS


def wants_rings() -> bool:
    """They pay only where both sides have cores to poll on."""
    return CORES >= _SPARE_CORES and rings.supported()


def _readable(connected: _Socket) -> "select.poll":
    poll = select.poll()
    poll.register(connected, select.POLLIN)
    return poll


class PacketSocket:
    def __init__(self, path: str) -> None:
        self.path = path
        self._pid = os.getpid()
        # How many calls may await their reply.
        self.window = 2
        self.spin_seconds = 0.0
        self.rings = rings.Rings() if wants_rings() else None
        # Whether requests go through them too, which is for a server that polls.
        self.writes_ring = False
        # The calls that a server which has hung up had not taken from the ring.
        self.untaken: set[int] = set()
        self.ended = self.inherited = False
        # The calls up to this id have failed, for this reason.
        self.failed_through: float = 0
        self.failure: Error | None = None
        self.next_id = itertools.count(1).__next__
        self.awaited: dict[int, Inbox] = {}
        self._followers: dict[Inbox, Wakeup] = {}
        self._reader: int | None = None
        self._read_at = 0.0
        self._flags = (int(socket.MSG_NOSIGNAL),)
        self._received: list[bytes] = []
        connected = _Socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connected.setblocking(False)
        try:
            connected.connect(path)
        except OSError as error:
            if error.errno is None and "AF_UNIX" not in str(error):  # A signal handler's.
                raise
            raise Unavailable(f"cannot connect to {path}: {error.strerror or error}") from None
        self._socket: _Socket | None = connected
        self._readable = _readable(connected)
        fork.watch(self)
        if os.getpid() != self._pid:
            self.after_fork()

    def send(self, call: int, body: bytes, inbox: Inbox, deadline: Deadline, fd: int = -1) -> None:
        """Sends a call, once the window has room. It is in `awaited` only if it has left."""
        sent: list[int] = []
        try:
            while True:
                header = _ID + varint(call)
                if deadline is not None:
                    if (seconds := deadline - time.monotonic()) <= 0:
                        raise DeadlineExceeded("the timeout passed before the call could be sent")
                    if seconds < LONGEST_WAIT_SECONDS:
                        header += _TIMEOUT + varint(int(seconds * 1e6) + 1)
                if call <= self.failed_through:
                    raise NotSent(str(self.failure))
                self.awaited[call] = inbox
                # The last place is kept for a call without arguments, as a probe is.
                if len(self.awaited) < self.window + (len(body) <= 2):
                    packet, ring = header + body, self.rings
                    if ring and self.writes_ring and fd < 0:
                        ring.put(packet, sent, self._write)
                    if not sent:
                        self._write(packet, fd, sent)
                if sent:
                    return
                del self.awaited[call]
                if inbox.call != call:  # The caller of a future must not be kept waiting.
                    raise NotSent("the connection is full")
                self.wait(Inbox(call), sooner(deadline, _WINDOW_RECHECK_SECONDS))
        except BaseException:
            if not sent:
                self.awaited.pop(call, None)
            raise

    def cancel(self, call: int) -> None:
        """Asks the server to stop a call, if the socket has room for that."""
        self._write(LocalRequest(id=call, cancel=CancelRequest()).SerializeToString())

    def wait(self, inbox: Inbox, until: Deadline, spin: bool = False) -> None:
        """Returns when `inbox` has a reply, its call has failed or `until` has passed."""
        thread, followers, connected = threading.get_ident(), self._followers, self._socket
        start = now = time.monotonic()
        spin_until = start + self.spin_seconds if spin else 0.0
        ring = self.rings
        try:
            while not inbox.replies and inbox.call > self.failed_through and connected is not None:
                if until is not None and now >= until:
                    return
                if self._reader in (None, thread) or now - self._read_at > _STALL_SECONDS:
                    self._reader, self._read_at = thread, now
                    ms: float = _TICK_MS
                    if until is not None and until - now < TICK_SECONDS:
                        ms = (until - now) * 1000
                    if now < spin_until and not followers:
                        ms = 0
                        if now - start > _YIELD_SECONDS:
                            time.sleep(1e-6)
                        else:
                            os.sched_yield()
                    try:
                        if ring and (ring.ask_for_nudge() if ms else ring.spin()):
                            self._read_ring(ring)
                        elif self._received or self._readable.poll(ms):
                            self._read(connected)
                            if ring:
                                self._read_ring(ring)
                        if inbox.replies:
                            return
                    except RuntimeError as error:
                        if "concurrent poll" not in str(error):  # Else a stalled reader is in it.
                            raise
                        self._readable = _readable(connected)
                elif inbox.wakeup is not None and inbox in followers:
                    sleep(inbox.wakeup, until, self._pid)
                else:  # Look once more after this: the reader may have left without seeing it.
                    inbox.wakeup, spin_until = inbox.wakeup or queue.SimpleQueue(), 0.0
                    followers[inbox] = inbox.wakeup
                now = time.monotonic()
        finally:
            if self._reader == thread:
                self._reader = None
            if followers:
                followers.pop(inbox, None)
                if self._reader is None:
                    with contextlib.suppress(KeyError):
                        followers.popitem()[1].put(None)

    def fail_calls(self, reason: Error) -> None:
        """Ends the waits for the calls so far, which the server may still run."""
        if not self.ended:
            self.failure, self.failed_through = reason, max(self.next_id(), self.failed_through)

    def close(self, reason: Error) -> None:
        if not self.ended:
            self.failure, self.failed_through, self.ended = reason, math.inf, True
        connected, self._socket = self._socket, None
        if connected is not None and os.getpid() != self._pid:
            connected.close()  # The parent's connection stays as it is.
        elif connected is not None:
            with contextlib.suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def after_fork(self) -> None:
        self.inherited = True
        self.close(fork.interrupted())

    # A signal handler can run after any call, but not within `extend(map(...))`. So these two
    # never lose track of a packet that has left or arrived.

    def _write(self, packet: bytes, fd: int = -1, sent: list[int] | None = None) -> None:
        connected, flags, sent = self._socket, self._flags, [] if sent is None else sent
        try:
            if connected is not None and fd < 0:
                sent.extend(map(connected.send, (packet,), flags))
            elif connected is not None:
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd])
                sent.extend(map(connected.sendmsg, [[packet]], [[rights]], flags))
        except BlockingIOError:
            pass
        except OSError as error:
            self._lose(error)

    def _read(self, connected: _Socket) -> None:
        received = self._received
        try:
            if not received:
                received.extend(map(connected.recv, (_MAX_PACKET_BYTES,)))
            for packet in received[:1]:
                if not packet:
                    self._lose("the server closed it", hung_up=True)
                elif packet != rings.NUDGE:
                    self._deliver(packet)
                try:  # noqa: SIM105 (`suppress` is too slow for this path)
                    received.remove(packet)
                except ValueError:  # A second reader has been through it too.
                    pass
        except BlockingIOError:
            pass
        except OSError as error:
            self._lose(error)

    def _read_ring(self, ring: rings.Rings) -> None:
        while packet := ring.peek(number := ring.taken):
            self._deliver(packet)
            ring.free(number)

    def _deliver(self, packet: bytes) -> None:
        try:
            reply = LocalResponse.FromString(packet)
        except DecodeError as error:
            return self._lose(error)
        if (inbox := self.awaited.get(call := reply.id)) is not None:
            inbox.replies.append(reply)
            if inbox.wakeup is not None:
                inbox.wakeup.put(None)
            self.awaited.pop(call, None)
        elif not call:
            self._lose(reply.error.message)

    def _lose(self, why: str | Exception, *, hung_up: bool = False) -> None:
        if isinstance(why, OSError) and why.errno is None:  # A signal handler's TimeoutError.
            raise why
        # A socket that this side has shut down looks the same, while the server reads on.
        if (hung_up or isinstance(why, ConnectionError)) and self.rings and not self.ended:
            self._read_ring(self.rings)
            self.untaken = {LocalRequest.FromString(each).id for each in self.rings.untaken()}
        self.close(Unavailable(f"the connection to {self.path} was lost: {why}"))
