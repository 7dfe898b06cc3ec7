"""Which daemons stand behind a client's addresses, which of them answer, and which takes a call."""

import itertools
import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from remul._base import fork
from remul._base.addresses import Address
from remul._base.deadline import Deadline, after, sooner
from remul._base.threads import Loop, spawn, wait_until
from remul._session.session import Session, Settings, Unresponsive, closed
from remul.errors import DeadlineExceeded, Error, NotFound, Unavailable

_T = TypeVar("_T")

# The pause between surveys doubles from the first to the second, and a loss sets it back.
_SOONEST_SECONDS = 1.0
_LATEST_SECONDS = 30.0
# How long a survey waits for its probes. A slower one counts in a later survey.
_SURVEY_SECONDS = 1.0
# How long a daemon is kept that neither answers nor is named any more. Its calls end meanwhile.
_MEMORY_SECONDS = 60.0


class Endpoint(Session):
    """A session, and what is known of its daemon."""

    listed = True  # Whether the user's addresses lead to it.
    failure: Error | None = None
    answered_at = -math.inf

    def after_fork(self) -> None:
        super().after_fork()
        self.probing = False
        # The calls in flight, where there are several daemons, each with the time of its start.
        self.calls: dict[object, float] = {}


class Endpoints:
    """A thread surveys the addresses, unless they are `fixed` to one daemon.

    That thread alone changes the list of daemons, and replaces it whole, so there is no lock.
    """

    def __init__(self, addresses: list[Address], settings: Settings, *, fixed: bool) -> None:
        self.fixed = fixed
        self.closed = False
        self._addresses = addresses
        self._settings = settings
        self._resolved: dict[Address, list[Address]] = {}
        self._unresolved: list[Error] = []
        # Each daemon that has answered, once and in order of address.
        self.members = [Endpoint(next(iter(addresses), None), settings)] if fixed else []
        self._all = {each.address: each for each in self.members}
        # The only daemon, if there is just one. Calls go there with no more thought.
        self.sole = self._home = self.members[0] if self.members else None
        self.after_fork()
        fork.watch(self)

    def after_fork(self) -> None:
        self._surveyor = Loop("remul-survey", self._watch)
        self._begun = self._ended = 0
        self._fresh_until, self._due, self._pause = 0.0, 0.0, _SOONEST_SECONDS
        # Clients start at different daemons.
        self._turn = itertools.count(random.SystemRandom().getrandbits(30)).__next__

    @property
    def healthy(self) -> list[Endpoint]:
        return [each for each in self.members if each.failure is None]

    @property
    def serving(self) -> list[Endpoint]:
        """Those that take new work. One that a name no longer leads to is about to stop."""
        healthy = self.healthy
        return [each for each in healthy if each.listed] or healthy

    def least_busy(self) -> Endpoint | None:
        """Returns the serving daemon with the fewest calls in flight, ties in turn. Never waits."""
        loads = [(len(each.calls), each) for each in self.serving]
        fewest = min((load for load, _ in loads), default=0)
        tied = [each for load, each in loads if load == fewest]
        return tied[self._turn() % len(tied)] if tied else None

    def available(self, deadline: Deadline) -> list[Endpoint]:
        """Returns `serving`, after a new survey if that is empty. Raises if it stays so."""
        if not self.serving:
            self._await_survey(deadline, to_the_end=True)
        if serving := self.serving:
            return serving
        failures = [*self._unresolved, *(each.failure for each in self._all.values())]
        errors = [error for error in failures if error is not None]
        kind = next((type(e) for e in errors if not isinstance(e, Unavailable)), Unavailable)
        where = ", ".join(map(str, self._addresses))
        silence = f"no remuld answered at {where} within {self._settings.timeout} s"
        raise kind("; ".join(dict.fromkeys(map(str, errors))) or silence)

    @property
    def home(self) -> Endpoint | None:
        """The daemon that takes what the client stores, if one is chosen and answers."""
        home = self._home
        return home if home in self.healthy else None

    def set_home(self, daemon: Endpoint) -> Endpoint:
        """Makes `daemon` the home unless there is one. Returns the home."""
        old = self._home
        if old not in self.healthy and self._home is old:
            self._home = daemon
        return self._home or daemon

    def member(self, daemon: Endpoint) -> Endpoint:
        """Returns this client's way to `daemon`, which may be another client's."""
        for each in self.members:
            if each is daemon or (each.instance == daemon.instance and daemon not in self.members):
                return each
        raise NotFound(
            f"the tensor was on {daemon.address}, which is not among the client's daemons"
        )

    def on_one(self, deadline: Deadline, work: Callable[[Endpoint], _T]) -> _T:
        """Returns `work` of the home or else the first daemon. It may be repeated on another."""
        try:
            return self.on(self.sole or self.home or self.available(deadline)[0], work)
        except Unavailable:
            if self.fixed:
                raise
        return self.on(self.available(deadline)[0], work)

    def on_all(self, deadline: Deadline, work: Callable[[Endpoint], _T]) -> dict[Endpoint, _T]:
        """Returns `work` of each daemon that answers, in order of address: one at the least."""
        answers = {}
        for _ in range(1 if self.fixed else 2):
            for daemon in self.healthy or self.available(deadline):
                try:
                    answers[daemon] = self.on(daemon, work)
                except Unavailable as error:
                    loss = str(error)
            if answers:
                return answers
        raise Unavailable(loss)

    def on(self, daemon: Endpoint, work: Callable[[Endpoint], _T]) -> _T:
        """Returns `work(daemon)`, which counts as a call in flight."""
        try:
            self.begin(daemon, work)
            return work(daemon)
        except Error as error:
            self.note(daemon, error)
            raise
        finally:
            daemon.calls.pop(work, None)

    def begin(self, daemon: Endpoint, call: object) -> None:
        """Counts a call as in flight, until it is taken out of `daemon.calls`."""
        fork.check()
        daemon.calls[call] = time.monotonic()
        if not self.fixed:
            self._surveyor.start()

    def refresh(self, deadline: Deadline) -> None:
        """Surveys, unless that has just been done."""
        if not self.fixed and time.monotonic() > self._fresh_until:
            self._await_survey(deadline, to_the_end=False)

    def note(self, daemon: Endpoint, error: Exception) -> None:
        """Learns from the failure of a call."""
        if self.fixed:
            return
        if isinstance(error, Unavailable) and daemon.failure is None:
            daemon.failure = Unavailable(str(error))  # Its traceback holds the caller's arrays.
            self._fresh_until, self._pause = 0.0, _SOONEST_SECONDS
            self._survey_now()
        elif isinstance(error, DeadlineExceeded) and time.monotonic() > self._fresh_until:
            self._survey_now()  # Only a probe can tell stuck from slow.

    def check_open(self) -> None:
        if self.closed:
            raise closed()

    def close(self, *, wait: bool = True) -> None:
        """Without `wait`, other threads do it, so a finalizer may call it."""
        fork.check()
        self.closed = True
        for daemon in self._all.values():
            daemon.close() if wait else daemon.close_soon()
        self._surveyor.stop()

    def _await_survey(self, deadline: Deadline, *, to_the_end: bool) -> None:
        """Waits for one that begins now, and `to_the_end` for a daemon or the last probe."""
        fork.check()
        self.check_open()
        wanted, limit = self._begun + 1, sooner(deadline, self._settings.timeout)

        def over() -> bool:
            unjudged = any(not each.failure for each in self._all.values()) and not self.serving
            return self.closed or (self._ended >= wanted and not (to_the_end and unjudged))

        self._survey_now()
        if not wait_until(over, limit) and limit == deadline:
            raise DeadlineExceeded("the timeout passed while the client looked for a daemon")
        self.check_open()

    def _survey_now(self) -> None:
        self._due = 0.0
        self._surveyor.wake()

    def _watch(self) -> float:
        """Surveys if that is due, or if a call takes so long that its daemon may be stuck."""
        now = time.monotonic()
        starts = (start for each in self.members for start in each.calls.copy().values())
        slow = now - min(starts, default=now) > _SOONEST_SECONDS and now > self._fresh_until
        if not self.closed and (slow or now >= self._due):
            self._pause = min(2 * self._pause, _LATEST_SECONDS)
            self._due = now + self._pause
            self._begun += 1
            started = self._start_probes()
            wait_until(lambda: not any(each.probing for each in started), after(_SURVEY_SECONDS))
            self._judge()
            self._fresh_until = time.monotonic() + _SOONEST_SECONDS
            self._ended += 1
        if self.closed:  # Also those that this survey has added.
            self.close(wait=False)
        return _SOONEST_SECONDS

    def _start_probes(self) -> list[Endpoint]:
        unresolved = []
        for address in self._addresses:
            try:
                self._resolved[address] = address.resolve()
            except Error as error:  # What it led to before still stands.
                unresolved.append(error)
        listed = {str(each): each for found in self._resolved.values() for each in found}
        new = {key: Endpoint(listed[key], self._settings) for key in listed.keys() - self._all}
        self._all, self._unresolved = self._all | new, unresolved
        for key, daemon in self._all.items():
            daemon.listed = key in listed
        started = [each for each in self._all.values() if not each.probing]
        for daemon in started:
            daemon.probing = True
            spawn("remul-probe", self._probe, daemon, time.monotonic() + _SURVEY_SECONDS)
        return started

    def _probe(self, daemon: Endpoint, late: float) -> None:
        try:
            daemon.probe()
            daemon.answered_at, daemon.failure = time.monotonic(), None
        except Exception as error:
            daemon.failure = error if isinstance(error, Error) else Unavailable(repr(error))
            if isinstance(error, Unresponsive) and self.healthy:
                daemon.fail_calls(Unavailable(str(error)))
        daemon.probing = False
        if time.monotonic() >= late:
            self._survey_now()

    def _judge(self) -> None:
        """Takes in the probes' findings. Of two addresses of a daemon, the one in use stays."""
        members, kept, instances = [], {}, set()
        ranked = sorted(self._all.values(), key=lambda e: (e not in self.members, bool(e.failure)))
        for daemon in ranked:
            probing, failure = daemon.probing, daemon.failure
            answers = failure is None and daemon.answered_at > -math.inf
            member = (answers or daemon in self.members) and daemon.instance not in instances
            forgotten = (
                not daemon.listed and time.monotonic() > daemon.answered_at + _MEMORY_SECONDS
            )
            if not probing and (forgotten or not (member or failure)):
                daemon.close_soon()
                continue
            kept[daemon.address] = daemon
            if member:
                members.append(daemon)
                instances.update([daemon.instance] * answers)
        self._all, self.members = kept, sorted(members, key=lambda each: each.address)
        self.sole = members[0] if len(members) == 1 else None
        self._home = self.sole or self._home  # What the only daemon gets, it gets unasked.
