"""Named tensors across a client's daemons: finds and lists them, and places new ones."""

from collections.abc import Iterator
from typing import NamedTuple

from remul._base.deadline import Deadline
from remul._cluster.endpoints import Endpoint, Endpoints
from remul.errors import FailedPrecondition, NotFound
from remul.v1.gemm_service_pb2 import DeleteTensorRequest, ListTensorsRequest, StatTensorRequest
from remul.v1.tensor_pb2 import StoredTensor, TensorInfo


class Found(NamedTuple):
    info: TensorInfo
    daemon: Endpoint | None  # None if every daemon has preloaded it.


def find(endpoints: Endpoints, name: str, deadline: Deadline) -> Found:
    holders, asked = _holders(endpoints, name, deadline)
    if len(holders) > 1 and not _alike(holders):
        where = " and ".join(daemon.address for daemon in holders)
        raise FailedPrecondition(
            f"{name!r} names different tensors on {where}; delete it and store it again"
        )
    return _merged(holders, asked)[0]


def listing(endpoints: Endpoints, prefix: str, deadline: Deadline) -> list[Found]:
    """Returns them in order of name. A name of different tensors comes once for each."""
    answers = endpoints.on_all(deadline, lambda daemon: list(_pages(daemon, prefix, deadline)))
    holders: dict[str, dict[Endpoint, TensorInfo]] = {}
    for daemon, infos in answers.items():
        for info in infos:
            holders.setdefault(info.name, {})[daemon] = info
    return [each for name in sorted(holders) for each in _merged(holders[name], len(answers))]


def delete(endpoints: Endpoints, name: str, deadline: Deadline) -> None:
    """Deletes it wherever it is."""
    request = DeleteTensorRequest(tensor=StoredTensor(name=name))
    for daemon in endpoints.members if endpoints.fixed else _holders(endpoints, name, deadline)[0]:
        endpoints.on(daemon, lambda each: each.call("delete_tensor", request, deadline))


def place(endpoints: Endpoints, deadline: Deadline, *, named: bool) -> Endpoint:
    """Returns the client's home, which it chooses so that stored tensors can be used together.

    That is where the tenant's names are. Without any, clients agree on the place of the first
    name, and spread out if they have only unnamed tensors.
    """
    if (home := endpoints.home) is not None:
        return home
    in_use = endpoints.on_all(
        deadline, lambda daemon: any(not info.preloaded for info in _pages(daemon, "", deadline))
    )
    for daemon, has_names in in_use.items():
        if has_names:
            return endpoints.set_home(daemon)
    spread = None if named else endpoints.least_busy()
    return endpoints.set_home(spread or endpoints.available(deadline)[0])


def _holders(
    endpoints: Endpoints, name: str, deadline: Deadline
) -> tuple[dict[Endpoint, TensorInfo], int]:
    """Returns the daemons that have it, one at the least, and how many were asked."""
    request = StatTensorRequest(tensor=StoredTensor(name=name))

    def stat(daemon: Endpoint) -> TensorInfo | str:
        try:
            info: TensorInfo = daemon.call("stat_tensor", request, deadline).tensor
        except NotFound as error:
            return str(error)
        return info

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


def _pages(daemon: Endpoint, prefix: str, deadline: Deadline) -> Iterator[TensorInfo]:
    request = ListTensorsRequest(prefix=prefix)
    while True:
        page = daemon.call("list_tensors", request, deadline)
        yield from page.tensors
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _alike(holders: dict[Endpoint, TensorInfo]) -> bool:
    layout = next(iter(holders.values())).layout
    return all(info.preloaded and info.layout == layout for info in holders.values())


def _merged(holders: dict[Endpoint, TensorInfo], asked: int) -> list[Found]:
    """Returns the different tensors that one name stands for."""
    found = [Found(info, daemon) for daemon, info in holders.items()]
    if not _alike(holders):
        return found
    return [Found(found[0].info, None) if len(found) == asked else found[0]]
