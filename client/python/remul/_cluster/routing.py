"""Which of several daemons a call goes to, and whether it may go to a second one."""

import contextlib
import math

from remul._base.deadline import Deadline
from remul._cluster import names as _names
from remul._cluster.cluster import Fleet
from remul._request.options import checked_name
from remul._request.plan import Plan
from remul._request.signature import Op
from remul._session.session import Link
from remul._transport.grpc.transfer import HELD_BACK_BYTES
from remul.errors import FailedPrecondition, InvalidArgument, NotFound
from remul.tensor import RemoteTensor


def at_hand(fleet: Fleet, ops: list[Op], stores: bool) -> Link | None:
    """Returns the daemon of a call that writes no name, or None if that takes asking."""
    return _demanded(fleet, ops) or (fleet.home if stores else fleet.next())


def choose(fleet: Fleet, ops: list[Op], stores: bool, deadline: Deadline) -> Link:
    """Returns the daemon of any call. `stores` says whether it leaves a tensor there."""
    name = _written_name(ops)
    if name is None:
        link = at_hand(fleet, ops, stores)
        if link is None and not stores:
            return fleet.any(deadline)
    else:
        link = _demanded(fleet, ops)
        with contextlib.suppress(NotFound):
            info, holder = _names.find(fleet, name, deadline)
            if info.preloaded or holder is None:
                raise FailedPrecondition(f"{name!r} is preloaded, so it cannot be changed")
            if link is not None and link is not holder:
                raise _apart(holder, link)
            fleet.settle(holder)
            return holder
    return link or _names.place(fleet, deadline, named=name is not None)


def is_repeatable(plan: Plan, ops: list[Op]) -> bool:
    """Whether a call that may have run, but has failed, has changed nothing for a second run."""
    outs = [output.out for output in plan.outputs if output.out is not None]
    size = sum(math.prod(out.shape) * out.dtype.itemsize for out in outs)
    # A server writes shared arrays in place, and a stream writes what is not held back.
    untouched = not any(out.region for out in outs) and size <= HELD_BACK_BYTES
    return untouched and _written_name(ops) is None


def _written_name(ops: list[Op]) -> str | None:
    name = ops[0][1].get("name")  # Only `put` and `append` have one, and they come alone.
    return None if name is None else checked_name(name)


def _demanded(fleet: Fleet, ops: list[Op]) -> Link | None:
    """Returns the daemon that holds the call's stored tensors, or None if any will do."""
    found = None
    for _, arguments in ops:
        for value in arguments.values():
            if type(value) is RemoteTensor and value._source.link is not None:
                link = fleet.own(value._source.link)
                if found is not None and link is not found:
                    raise _apart(found, link)
                found = link
    return found


def _apart(first: Link, second: Link) -> InvalidArgument:
    return InvalidArgument(
        f"the call's tensors are on two daemons, {first.address} and {second.address}; fetch one "
        "with .numpy() and pass that, or preload it on all"
    )
