"""Lets a module put its state right after a fork."""

import os
import sys
from collections.abc import Callable


def in_child(reset: Callable[[], None]) -> Callable[[], None]:
    """Makes `reset` run in each forked child. It may take no lock that the parent used."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)
    return reset
