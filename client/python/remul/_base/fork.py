"""Keeps a forked child from using its parent's connections, threads and shared memory."""

import os
import sys
import weakref
from typing import Protocol


class Inherited(Protocol):
    def after_fork(self) -> None:
        """Lets go of what is the parent's. It may take no lock that the parent used."""


_watched: "weakref.WeakSet[Inherited]" = weakref.WeakSet()
watch, unwatch = _watched.add, _watched.discard


def _reset() -> None:
    for each in list(_watched):
        each.after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset)
