"""Which daemons stand behind a client's addresses, and which of them answer."""

import dataclasses
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from remul._base.addresses import Address
from remul._base.deadline import Deadline, remaining, sooner
from remul._session.session import Link
from remul.errors import DeadlineExceeded, Error, FailedPrecondition, Unavailable

# The pause between surveys doubles from the first to the second, and a loss sets it back.
_SOONEST_SECONDS = 1.0
_LATEST_SECONDS = 30.0
# How long a survey waits for its probes. A slower one counts in a later survey.
_SURVEY_SECONDS = 1.0
# How long a daemon is kept that neither answers nor is named any more. Its calls end meanwhile.
_MEMORY_SECONDS = 60.0


@dataclasses.dataclass
class _Entry:
    """What is known of one address."""

    link: Link
    # Whether it has answered, and no other entry is the same daemon.
    member: bool = False
    # Whether the user's addresses lead to it.
    listed: bool = True
    failure: Error | None = None
    probe: Future[None] | None = None
    answered_at: float = -math.inf

    @property
    def rank(self) -> tuple[bool, bool]:
        return not self.member, self.failure is not None


class Roster:
    """A thread surveys the addresses, unless one `fixed` daemon takes their place.

    The public attributes are replaced whole, so they are read without the lock.
    """

    def __init__(
        self,
        addresses: list[Address],
        open_link: Callable[[Address], Link],
        timeout: float,
        fixed: Link | None = None,
    ) -> None:
        self._addresses = addresses
        self._open_link = open_link
        self._timeout = timeout
        self._closed = False
        self._resolved: dict[Address, list[Address]] = {}
        self._entries: dict[str, _Entry] = {}
        self.fixed = fixed is not None
        if fixed is not None:
            self._entries[fixed.address] = _Entry(fixed, member=True)
        self._begin()
        self._publish()

    def _begin(self) -> None:
        self._changed = threading.Condition()  # Guards the entries and the next five.
        self._surveyor: threading.Thread | None = None
        self._begun = self._ended = 0
        self._fresh_until = 0.0
        self._pause = _SOONEST_SECONDS
        self._unresolved: list[Error] = []
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        for entry in self._entries.values():
            entry.probe = None

    def _publish(self) -> None:
        members = [entry for _, entry in sorted(self._entries.items()) if entry.member]
        healthy = [entry for entry in members if entry.failure is None]
        # Each daemon once, in order of address.
        self.members = tuple(entry.link for entry in members)
        self.healthy = tuple(entry.link for entry in healthy)
        # Those that take new work. One that a name no longer leads to is about to stop.
        self.serving = tuple(entry.link for entry in healthy if entry.listed) or self.healthy
        # The only daemon, if there is just one. Calls go there with no more thought.
        self.sole = self.members[0] if len(members) == 1 else None

    def available(self, deadline: Deadline) -> tuple[Link, ...]:
        """Returns `serving`, after a new survey if that is empty. Raises if it stays so."""
        if serving := self.serving:
            return serving
        with self._changed:
            self._await_survey(deadline, to_the_end=True)
            if self.serving:
                return self.serving
            failures = [*self._unresolved, *(each.failure for each in self._entries.values())]
        errors = [error for error in failures if error is not None]
        kind = next((type(e) for e in errors if not isinstance(e, Unavailable)), Unavailable)
        raise kind("; ".join(dict.fromkeys(map(str, errors))) or self._silence())

    def refresh(self, deadline: Deadline) -> bool:
        """Surveys, unless that has just been done. Returns whether `healthy` has changed."""
        before = self.healthy
        with self._changed:
            if not self.fixed and time.monotonic() > self._fresh_until:
                self._await_survey(deadline, to_the_end=False)
        return self.healthy != before

    def note(self, link: Link, error: Error) -> None:
        """Learns from the failure of a call."""
        if self.fixed or not isinstance(error, Unavailable | DeadlineExceeded):
            return
        with self._changed:
            entry = self._entries.get(link.address)
            if isinstance(error, DeadlineExceeded):  # Only a probe can tell stuck from slow.
                if time.monotonic() > self._fresh_until:
                    self._ring()
            elif entry is not None and entry.failure is None:
                entry.failure = Unavailable(str(error))  # Its traceback holds the caller's arrays.
                self._fresh_until, self._pause = 0.0, _SOONEST_SECONDS
                self._publish()
                self._ring()

    def check_open(self) -> None:
        if self._closed:
            raise FailedPrecondition("the client is closed")

    def close(self) -> None:
        with self._changed:
            self._closed = True
            entries = list(self._entries.values())
            self._changed.notify_all()
        self._bell.put(None)
        for entry in entries:
            if entry.probe is None or entry.probe.done() or entry.link.current is not None:
                entry.link.close()
            else:  # It may be connecting for a long time yet.
                entry.link.close_soon()

    def close_soon(self) -> None:
        """Closes on other threads, so a finalizer may call it."""
        self._closed = True
        self._bell.put(None)
        for link in self.members:
            link.close_soon()

    def _silence(self) -> str:
        where = ", ".join(map(str, self._addresses))
        return f"no remuld answered at {where} within {self._timeout} s"

    def _ring(self) -> None:
        self._bell.put(None)
        if self._surveyor is None:
            self._surveyor = threading.Thread(target=self._work, name="remul-survey", daemon=True)
            self._surveyor.start()

    def _await_survey(self, deadline: Deadline, *, to_the_end: bool) -> None:
        """Waits for one that begins now, and `to_the_end` for a daemon or the last probe."""
        wanted, limit = self._begun + 1, sooner(deadline, self._timeout)

        def over() -> bool:
            probing = any(each.probe and not each.failure for each in self._entries.values())
            return self._closed or (
                self._ended >= wanted and not (to_the_end and probing and not self.serving)
            )

        self._ring()
        if not self._changed.wait_for(over, remaining(limit)) and limit == deadline:
            raise DeadlineExceeded("the timeout passed while the client looked for a daemon")
        self.check_open()

    def _work(self) -> None:
        while True:
            try:
                self._bell.get(timeout=self._pause)
                while True:
                    self._bell.get_nowait()
            except queue.Empty:
                pass
            if self._closed:
                self.close()
                return
            self._survey()

    def _survey(self) -> None:
        with self._changed:
            self._begun += 1
        unresolved = []
        for address in self._addresses:
            try:
                self._resolved[address] = address.resolve()
            except Error as error:  # What it led to before still stands.
                unresolved.append(error)
        with self._changed:
            if self._closed:
                return
            self._unresolved = unresolved
            probes = self._start_probes()
        _, late = wait(probes, _SURVEY_SECONDS)
        for probe in late:
            probe.add_done_callback(lambda _: self._bell.put(None))
        with self._changed:
            self._judge()
            self._publish()
            self._ended += 1
            self._fresh_until = time.monotonic() + _SOONEST_SECONDS
            self._pause = min(2 * self._pause, _LATEST_SECONDS)
            self._changed.notify_all()

    def _start_probes(self) -> list[Future[None]]:
        listed = {str(each): each for found in self._resolved.values() for each in found}
        for key, address in listed.items():
            if key not in self._entries:
                self._entries[key] = _Entry(self._open_link(address))
        probes = []
        for key, entry in self._entries.items():
            entry.listed = key in listed
            if entry.probe is None:
                entry.probe = _probe(entry.link)
                probes.append(entry.probe)
        return probes

    def _judge(self) -> None:
        """Takes in the probes that have ended."""
        now = time.monotonic()
        daemons: set[str] = set()
        # Of two addresses of one daemon, the one in use is kept.
        for key, entry in sorted(self._entries.items(), key=lambda item: item[1].rank):
            if entry.probe is not None and entry.probe.done():
                error, entry.probe = entry.probe.exception(), None
                entry.failure = None
                if error is None:
                    entry.answered_at, entry.member = now, entry.link.instance not in daemons
                else:
                    entry.failure = error if isinstance(error, Error) else Unavailable(repr(error))
            if entry.member and entry.failure is None:
                daemons.add(entry.link.instance)
            elif entry.member and entry.link.instance in daemons:
                entry.member = False
            forgotten = not entry.listed and now - entry.answered_at > _MEMORY_SECONDS
            if entry.probe is None and (forgotten or not (entry.member or entry.failure)):
                del self._entries[key]
                entry.link.close_soon()


def _probe(link: Link) -> Future[None]:
    """Probes on a thread of its own, which unlike a pool's does not hold up the program's exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            link.probe()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, name="remul-probe", daemon=True).start()
    return future
