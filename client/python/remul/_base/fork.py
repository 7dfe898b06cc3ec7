"""Keeps a forked child from using its parent's connections, threads and shared memory.

A fork from C, as uWSGI's is, runs none of Python's hooks. So each way into the client calls
`check`, which goes by the process id.
"""

import os
import sys
import threading
import weakref
from typing import Protocol

from remul.errors import Unavailable


class Inherited(Protocol):
    def after_fork(self) -> None:
        """Lets go of what is the parent's. It may take no lock that the parent used."""


_watched: "weakref.WeakSet[Inherited]" = weakref.WeakSet()
unwatch = _watched.discard
_pid = os.getpid()
# Whether the last fork ran the hooks, so that none of the program ran before the reset.
noticed_at_once = True
# One for each process, since a parent's may be held for ever.
_resetting: "dict[int, threading.RLock]" = {}


def watch(inherited: Inherited) -> None:
    check()
    _watched.add(inherited)


def check(*, hooked: bool = False) -> None:
    """Resets all that is watched, if this process has been forked since the last time."""
    global _pid, noticed_at_once
    if (pid := os.getpid()) != _pid:
        with _resetting.setdefault(pid, threading.RLock()):
            if pid != _pid:
                noticed_at_once = hooked
                for each in list(_watched):
                    each.after_fork()
                _pid = pid


def interrupted() -> Unavailable:
    """Returns the error for a call that a child finds itself in, as from a signal handler."""
    return Unavailable("the process forked during the call, which stays with the parent")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: check(hooked=True))
