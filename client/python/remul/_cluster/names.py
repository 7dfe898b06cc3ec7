"""Names across a client's daemons: finds and lists what they hold, and places new ones."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import Message

from remul._base.deadline import Deadline
from remul._cluster.endpoints import Endpoint, Endpoints
from remul.errors import FailedPrecondition, NotFound, Unimplemented
from remul.v1 import gemm_service_pb2 as messages
from remul.v1.index_pb2 import ListIndexesRequest, StatIndexRequest
from remul.v1.tensor_pb2 import StoredTensor, TensorInfo


class Kind(NamedTuple):
    """What a name may hold. The protocol's calls and fields are named after it."""

    noun: str
    plural: str
    stat_request: Callable[[str], Message]
    list_request: Callable[..., Any]


TENSOR = Kind(
    "tensor",
    "tensors",
    lambda name: messages.StatTensorRequest(tensor=StoredTensor(name=name)),
    messages.ListTensorsRequest,
)
PROGRAM = Kind(
    "program",
    "programs",
    lambda name: messages.StatProgramRequest(name=name),
    messages.ListProgramsRequest,
)
INDEX = Kind("index", "indexes", lambda name: StatIndexRequest(name=name), ListIndexesRequest)
_KINDS = TENSOR, PROGRAM, INDEX


class Found(NamedTuple):
    info: Any  # A TensorInfo, a ProgramInfo or an IndexInfo.
    daemon: Endpoint | None  # None if every daemon has preloaded it.


def find(endpoints: Endpoints, name: str, deadline: Deadline, kind: Kind | None = TENSOR) -> Found:
    """A `kind` of None finds any."""
    holders, asked = _holders(endpoints, name, deadline, kind)
    if len(holders) > 1 and not _alike(holders):
        where = " and ".join(daemon.address for daemon in holders)
        plural = (kind or TENSOR).plural
        raise FailedPrecondition(
            f"{name!r} names different {plural} on {where}; delete it and store it again"
        )
    return _merged(holders, asked)[0]


def listing(endpoints: Endpoints, prefix: str, deadline: Deadline, kind: Kind) -> list[Found]:
    """Returns them in order of name. A name that holds different things comes once for each."""
    answers = endpoints.on_all(deadline, lambda each: list(_pages(each, kind, prefix, deadline)))
    holders: dict[str, dict[Endpoint, Any]] = {}
    for daemon, infos in answers.items():
        for info in infos:
            holders.setdefault(info.name, {})[daemon] = info
    return [each for name in sorted(holders) for each in _merged(holders[name], len(answers))]


def delete(endpoints: Endpoints, name: str, deadline: Deadline) -> None:
    """Deletes it wherever it is, and whatever it holds."""
    request = messages.DeleteTensorRequest(tensor=StoredTensor(name=name))

    def drop(daemon: Endpoint) -> None:
        daemon.call("delete_tensor", request, deadline)

    def drop_unserved(daemon: Endpoint) -> bool:
        with contextlib.suppress(NotFound):
            drop(daemon)
            return True
        return False

    try:
        found = (
            endpoints.members if endpoints.fixed else _holders(endpoints, name, deadline, None)[0]
        )
    except NotFound:  # A data folder may have it damaged.
        if any(endpoints.on_all(deadline, drop_unserved).values()):
            return
        raise
    for daemon in found:
        endpoints.on(daemon, drop)


def place(endpoints: Endpoints, deadline: Deadline, *, named: bool) -> Endpoint:
    """Returns the client's home, which it chooses so that stored tensors can be used together.

    That is where the tenant's names are. Without any, clients agree on the place of the first
    name, and spread out if they have only unnamed tensors.
    """
    if (home := endpoints.home) is not None:
        return home

    def has_names(daemon: Endpoint) -> bool:
        infos = (info for kind in _KINDS for info in _pages(daemon, kind, "", deadline))
        return not all(map(is_preloaded, infos))

    for daemon, in_use in endpoints.on_all(deadline, has_names).items():
        if in_use:
            return endpoints.set_home(daemon)
    spread = None if named else endpoints.least_busy()
    return endpoints.set_home(spread or endpoints.available(deadline)[0])


def is_preloaded(info: object) -> bool:
    return isinstance(info, TensorInfo) and info.preloaded


def _holders(
    endpoints: Endpoints, name: str, deadline: Deadline, kind: Kind | None
) -> tuple[dict[Endpoint, Any], int]:
    """Returns the daemons that have it, one at the least, and how many were asked."""

    def stat(daemon: Endpoint) -> Any:
        reasons = []
        for noun, plural, request, _ in _KINDS if kind is None else [kind]:
            try:
                return getattr(daemon.call(f"stat_{noun}", request(name), deadline), noun)
            except NotFound as error:
                reasons.append(str(error))
            except Unimplemented:
                reasons.append(f"remuld at {daemon.address} is too old to hold {plural}")
        return reasons[0]

    for last in False, True:
        answers = endpoints.on_all(deadline, stat)
        holders = {daemon: info for daemon, info in answers.items() if not isinstance(info, str)}
        if holders:
            return holders, len(answers)
        if not last:  # It may be on a daemon that is new, or that was out of reach for a moment.
            endpoints.refresh(deadline)
            if set(endpoints.healthy) <= answers.keys():
                break
    silent = ", ".join(daemon.address for daemon in endpoints.members if daemon not in answers)
    raise NotFound(f"{next(iter(answers.values()))}{silent and f' (no answer from {silent})'}")


def _pages(daemon: Endpoint, kind: Kind, prefix: str, deadline: Deadline) -> Iterator[Any]:
    request = kind.list_request(prefix=prefix)
    while True:
        try:
            page = daemon.call(f"list_{kind.plural}", request, deadline)
        except Unimplemented:  # An older daemon holds none of this kind.
            return
        yield from getattr(page, kind.plural)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _alike(holders: dict[Endpoint, Any]) -> bool:
    first = next(iter(holders.values()))
    return all(is_preloaded(info) and info.layout == first.layout for info in holders.values())


def _merged(holders: dict[Endpoint, Any], asked: int) -> list[Found]:
    """Returns the different things that one name stands for."""
    found = [Found(info, daemon) for daemon, info in holders.items()]
    if not _alike(holders):
        return found
    return [Found(found[0].info, None) if len(found) == asked else found[0]]
