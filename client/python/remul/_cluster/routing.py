"""Which of several daemons a call goes to, and whether it may go to a second one."""

import contextlib
from collections.abc import Iterator

from remul._base.deadline import Deadline
from remul._cluster import names
from remul._cluster.endpoints import Endpoint, Endpoints
from remul._request.cache import Op
from remul._request.prepared import PreparedCall
from remul._request.references import TensorRef
from remul._transport.grpc.transfer import HELD_BACK_BYTES
from remul.errors import FailedPrecondition, InvalidArgument, NotFound


def tensors(ops: list[Op]) -> Iterator[TensorRef]:
    for _, arguments in ops:
        yield from (value for value in arguments.values() if isinstance(value, TensorRef))


def at_hand(endpoints: Endpoints, ops: list[Op], stores: bool) -> Endpoint | None:
    """Returns the daemon of a call that writes no name, or None if that takes asking."""
    return _demanded(endpoints, ops) or (endpoints.home if stores else endpoints.least_busy())


def choose(
    endpoints: Endpoints, ops: list[Op], call: PreparedCall | None, deadline: Deadline
) -> Endpoint:
    """Returns the daemon of any call. One that is not prepared yet may store a tensor."""
    name, stores = call and call.written_name, call is None or bool(call.kept)
    if name:
        demanded = _demanded(endpoints, ops)
        with contextlib.suppress(NotFound):
            info, holder = names.find(endpoints, name, deadline, None)
            if names.is_preloaded(info) or holder is None:
                raise FailedPrecondition(f"{name!r} is preloaded, so it cannot be changed")
            if demanded is not None and demanded is not holder:
                raise _apart(holder, demanded)
            endpoints.set_home(holder)
            return holder
        return demanded or names.place(endpoints, deadline, named=True)
    return at_hand(endpoints, ops, stores) or (
        names.place(endpoints, deadline, named=False)
        if stores
        else endpoints.available(deadline)[0]
    )


def is_repeatable(call: PreparedCall) -> bool:
    """Whether a call that may have run, but has failed, has changed nothing for a second run."""
    # A server writes shared arrays in place, and a stream writes what is not held back.
    outs = [each for each in call.outputs if each.out is not None]
    in_place = any(each.out and each.out.region for each in outs)
    return not (
        in_place or call.written_name or sum(each.nbytes for each in outs) > HELD_BACK_BYTES
    )


def _demanded(endpoints: Endpoints, ops: list[Op]) -> Endpoint | None:
    """Returns the daemon that holds the call's stored tensors, or None if any will do."""
    holders = (tensor._source.daemon for tensor in tensors(ops))
    found = list(dict.fromkeys(endpoints.member(each) for each in holders if each is not None))
    if len(found) > 1:
        raise _apart(*found[:2])
    return found[0] if found else None


def _apart(first: Endpoint, second: Endpoint) -> InvalidArgument:
    return InvalidArgument(
        f"the call's tensors are on two daemons, {first.address} and {second.address}; fetch one "
        "with .numpy() and pass that, or preload it on all"
    )
