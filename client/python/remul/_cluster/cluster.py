"""A client's daemons: which one takes a call."""

import atexit
import itertools
import random
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from remul._base import fork as _fork
from remul._base.deadline import Deadline
from remul._cluster.endpoints import Roster
from remul._session.session import Link
from remul.errors import Error, NotFound, Unavailable

_T = TypeVar("_T")

_WORKERS = 64

_fleets: "weakref.WeakSet[Fleet]" = weakref.WeakSet()


class Fleet(Roster):
    _home: Link | None = None

    def _begin(self) -> None:
        super()._begin()
        self.workers = ThreadPoolExecutor(_WORKERS, "remul-call")
        # Clients start at different daemons.
        self._turn = itertools.count(random.SystemRandom().getrandbits(30)).__next__
        _fleets.add(self)

    def _publish(self) -> None:
        super()._publish()
        self._home = self.sole or self._home  # What the only daemon gets, it gets unasked.

    def next(self) -> Link | None:
        """Returns each serving daemon in turn, or None if there is none. Never waits."""
        serving = self.serving
        return serving[self._turn() % len(serving)] if serving else None

    def any(self, deadline: Deadline) -> Link:
        return self.next() or self.available(deadline)[0]

    @property
    def home(self) -> Link | None:
        """The daemon that takes what the client stores, if one is chosen and answers."""
        home = self._home
        return home if home in self.healthy else None

    def settle(self, link: Link) -> Link:
        """Makes `link` the home unless there is one. Returns the home."""
        with self._changed:
            home = self._home = self.home or link
            return home

    def own(self, link: Link) -> Link:
        """Returns the member that is the daemon of `link`, which may be another client's."""
        if link in self.members:
            return link
        for member in self.members:
            if member.instance == link.instance:
                return member
        raise NotFound(f"the tensor was on {link.address}, which is not among the client's daemons")

    def on_one(self, deadline: Deadline, work: Callable[[Link], _T]) -> _T:
        """Returns `work` of the home or else the first daemon. It may be repeated on another."""
        link = self.sole or self.home or self.available(deadline)[0]
        try:
            return work(link)
        except Error as error:
            self.note(link, error)
            if not isinstance(error, Unavailable) or self.fixed:
                raise
        return work(self.available(deadline)[0])

    def on_all(self, deadline: Deadline, work: Callable[[Link], _T]) -> dict[Link, _T]:
        """Returns `work` of each daemon that answers, in order of address: one at the least."""
        for last in self.fixed, True:
            answers = {}
            for link in self.healthy or self.available(deadline):
                try:
                    answers[link] = work(link)
                except Error as error:
                    self.note(link, error)
                    if not isinstance(error, Unavailable):
                        raise
                    loss = str(error)
            if answers:
                return answers
            if last:
                break
        raise Unavailable(loss)

    def close(self) -> None:
        super().close()
        self.workers.shutdown(wait=False)


@_fork.in_child
def _drop_parents_threads() -> None:
    for fleet in list(_fleets):
        fleet._begin()


@atexit.register
def _close_all() -> None:
    for fleet in list(_fleets):
        fleet.close()
