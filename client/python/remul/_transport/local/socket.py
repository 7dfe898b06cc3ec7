"""Many calls at once on one SEQPACKET socket, with no thread between a caller and its reply.

Whichever waiting thread comes first reads the socket for all. It hands the others their replies,
and once it has its own it wakes one of them to read on.
"""

import array
import collections
import contextlib
import itertools
import os
import queue
import select
import socket
import threading
import time

from google.protobuf.message import DecodeError

from remul._base.copying import CORES
from remul._base.deadline import Deadline, remaining, sooner
from remul.errors import DeadlineExceeded, Error, Unavailable
from remul.v1.local_pb2 import CancelRequest, LocalRequest, LocalResponse

MAX_PACKET_BYTES = 65536
# What is left of a packet after its id and timeout.
MAX_BODY_BYTES = MAX_PACKET_BYTES - 32

# A core that sleeps can take half a millisecond to wake. So with cores to spare a caller polls for
# a while, yielding to whatever else can run, and then naps, which keeps its core ready.
_SPARE_CORES = CORES >= 6
_SPIN_SECONDS = 200e-6
_YIELD_SECONDS = 3e-3
_NAP_SECONDS = 0.1
_WINDOW_RECHECK_SECONDS = 0.002
_CLOSE_SECONDS = 0.5


class NotSent(Unavailable):
    """The connection had ended before the call was sent, so it is safe to make it again."""


class Inbox:
    """Where the replies for one waiting thread arrive."""

    __slots__ = ("bell", "replies")

    def __init__(self) -> None:
        self.replies: list[LocalResponse] = []
        self.bell: queue.SimpleQueue[None] = queue.SimpleQueue()


class PacketSocket:
    def __init__(self, path: str) -> None:
        self.path = path
        # How many calls may await their reply.
        self.window = 1
        # Whether the server needs the cores itself.
        self.server_uses_cpu = True
        # Why the connection has ended, if it has.
        self.failure: Error | None = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        try:
            self._socket.connect(path)
        except OSError as error:
            self._socket.close()
            raise Unavailable(f"cannot connect to {path}: {error.strerror or error}") from None
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self.next_id = itertools.count(1).__next__
        self._lock = threading.Lock()  # Guards the next two.
        self._awaited: dict[int, Inbox] = {}
        self._followers: collections.OrderedDict[Inbox, None] = collections.OrderedDict()
        # The descriptor is closed only with both of these held.
        self._reading = threading.Lock()
        self._writing = threading.Lock()

    @property
    def in_flight(self) -> int:
        return len(self._awaited)

    def send(self, call: int, body: bytes, inbox: Inbox, deadline: Deadline, fd: int = -1) -> None:
        """Sends a call, once the window has room. Nothing was sent if this raises an `Error`."""
        while True:
            with self._lock:
                if len(self._awaited) < self.window:
                    self._awaited[call] = inbox
                    break
            self._check(deadline)
            self.wait(Inbox(), sooner(deadline, _WINDOW_RECHECK_SECONDS))
        header = LocalRequest(id=call)
        try:
            if deadline is not None:
                self._check(deadline)
                header.timeout_us = max(int((deadline - time.monotonic()) * 1e6), 1)
            packet = header.SerializeToString() + body
            while not self._write(packet, fd):
                self._check(deadline)
                self._await_room(sooner(deadline, 0.1))
        except Error:
            with self._lock:
                self._awaited.pop(call, None)
            raise

    def cancel(self, call: int) -> None:
        """Asks the server to stop a call, if the socket has room for that."""
        with contextlib.suppress(NotSent):
            self._write(LocalRequest(id=call, cancel=CancelRequest()).SerializeToString(), -1)

    def redirect(self, call: int, inbox: Inbox) -> bool:
        """Makes a call's reply go to `inbox`. False if none is still to come."""
        with self._lock:
            if call in self._awaited:
                self._awaited[call] = inbox
                return True
            return False

    def wait(self, inbox: Inbox, until: Deadline, spin: bool = False) -> None:
        """Returns when `inbox` has a reply, the connection has ended or `until` has passed."""
        following = False
        try:
            while not inbox.replies and self.failure is None:
                if self._reading.acquire(False):
                    try:
                        self._read_for(inbox, until, spin and not following)
                    finally:
                        self._reading.release()
                    return
                if following:
                    try:
                        inbox.bell.get(timeout=remaining(until))
                    except queue.Empty:
                        return
                else:
                    # Try once more after this: the reader may have left without seeing it.
                    following = True
                    with self._lock:
                        self._followers[inbox] = None
        finally:
            if self._followers:
                with self._lock:
                    self._followers.pop(inbox, None)
                    if self._followers and not self._reading.locked():
                        next(reversed(self._followers)).bell.put(None)

    def close(self, reason: Error) -> None:
        self._fail(reason)
        # A signal handler may have interrupted the reader itself. Collection then closes it.
        if self._reading.acquire(timeout=_CLOSE_SECONDS):
            with self._writing:
                self._socket.close()
            self._reading.release()

    def drop_after_fork(self) -> None:
        """Closes the child's descriptor and leaves the parent's connection as it is."""
        self.failure = Unavailable("the connection belongs to the parent process")
        self._socket.close()

    def _check(self, deadline: Deadline) -> None:
        if self.failure is not None:
            raise NotSent(str(self.failure))
        if remaining(deadline) == 0:
            raise DeadlineExceeded("the timeout passed before the call could be sent")

    def _write(self, packet: bytes, fd: int) -> bool:
        try:
            with self._writing:
                if fd < 0:
                    self._socket.send(packet, socket.MSG_NOSIGNAL)
                else:
                    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd])
                    self._socket.sendmsg([packet], [rights], socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return False
        except OSError as error:
            self._lose(error.strerror)
            raise NotSent(str(self.failure)) from None
        return True

    def _await_room(self, until: float) -> None:
        writable = select.poll()
        with contextlib.suppress(ValueError):  # Closed meanwhile, which the next write reports.
            writable.register(self._socket, select.POLLOUT)
            writable.poll(max(until - time.monotonic(), 0) * 1000)

    def _read_for(self, inbox: Inbox, until: Deadline, spin: bool) -> None:
        poll, clock = self._readable.poll, time.monotonic
        start = clock()
        patience = _SPIN_SECONDS if self.server_uses_cpu else _NAP_SECONDS
        spin_until = start + patience if spin and _SPARE_CORES else 0.0
        while not inbox.replies and self.failure is None:
            now = clock()
            if until is not None and now >= until:
                return
            if now < spin_until and not self._followers:
                if now - start > _YIELD_SECONDS:
                    time.sleep(1e-6)
                elif now - start > _SPIN_SECONDS:
                    os.sched_yield()
                ready = poll(0)
            else:
                ready = poll(None if until is None else (until - now) * 1000)
            if ready:
                self._read_one(inbox)

    def _read_one(self, own: Inbox) -> None:
        try:
            packet = self._socket.recv(MAX_PACKET_BYTES)
            reply = LocalResponse.FromString(packet)
        except BlockingIOError:
            return
        except (OSError, DecodeError) as error:
            self._lose(str(error))
            return
        with self._lock:
            inbox = self._awaited.pop(reply.id, None)
            if inbox is not None:
                inbox.replies.append(reply)
        if inbox is None:
            self._lose(reply.error.message or "the server closed it")
        elif inbox is not own:
            inbox.bell.put(None)

    def _lose(self, why: str | None) -> None:
        self._fail(Unavailable(f"the connection to {self.path} was lost: {why}"))

    def _fail(self, reason: Error) -> None:
        with self._lock:
            if self.failure is not None:
                return
            self.failure = reason
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # Wakes the reader.
            for follower in self._followers:
                follower.bell.put(None)
