"""Named tensors across a client's daemons: finds and lists them, and places new ones."""

from collections.abc import Iterator
from typing import NamedTuple

from remul._base.deadline import Deadline
from remul._cluster.cluster import Fleet
from remul._session.session import Link
from remul.errors import FailedPrecondition, NotFound
from remul.v1.gemm_service_pb2 import DeleteTensorRequest, ListTensorsRequest, StatTensorRequest
from remul.v1.tensor_pb2 import StoredTensor, TensorInfo


class Found(NamedTuple):
    info: TensorInfo
    link: Link | None  # None if every daemon has preloaded it.


def find(fleet: Fleet, name: str, deadline: Deadline) -> Found:
    holders, asked = _holders(fleet, name, deadline)
    if len(holders) > 1 and not _alike(holders):
        where = " and ".join(link.address for link in holders)
        raise FailedPrecondition(
            f"{name!r} names different tensors on {where}; delete it and store it again"
        )
    return _merged(holders, asked)[0]


def listing(fleet: Fleet, prefix: str, deadline: Deadline) -> list[Found]:
    """Returns them in order of name. A name of different tensors comes once for each."""
    answers = fleet.on_all(deadline, lambda link: list(_pages(link, prefix, deadline)))
    holders: dict[str, dict[Link, TensorInfo]] = {}
    for link, infos in answers.items():
        for info in infos:
            holders.setdefault(info.name, {})[link] = info
    return [each for name in sorted(holders) for each in _merged(holders[name], len(answers))]


def delete(fleet: Fleet, name: str, deadline: Deadline) -> None:
    """Deletes it wherever it is."""
    request = DeleteTensorRequest(tensor=StoredTensor(name=name))
    links = list(fleet.members if fleet.fixed else _holders(fleet, name, deadline)[0])
    for link in links:
        link.call("delete_tensor", request, deadline)


def place(fleet: Fleet, deadline: Deadline, *, named: bool) -> Link:
    """Returns the client's home, which it chooses so that stored tensors can be used together.

    That is where the tenant's names are. Without any, clients agree on the place of the first
    name, and spread out if they have only unnamed tensors.
    """
    if (home := fleet.home) is not None:
        return home
    in_use = fleet.on_all(
        deadline, lambda link: any(not info.preloaded for info in _pages(link, "", deadline))
    )
    for link, has_names in in_use.items():
        if has_names:
            return fleet.settle(link)
    return fleet.settle(fleet.available(deadline)[0] if named else fleet.any(deadline))


def _holders(fleet: Fleet, name: str, deadline: Deadline) -> tuple[dict[Link, TensorInfo], int]:
    """Returns the daemons that have it, one at the least, and how many were asked."""
    request = StatTensorRequest(tensor=StoredTensor(name=name))

    def stat(link: Link) -> TensorInfo | str:
        try:
            info: TensorInfo = link.call("stat_tensor", request, deadline).tensor
        except NotFound as error:
            return str(error)
        return info

    for last in False, True:
        answers = fleet.on_all(deadline, stat)
        holders = {link: info for link, info in answers.items() if not isinstance(info, str)}
        if holders:
            return holders, len(answers)
        if not last:  # It may be on a daemon that is new, or that was out of reach for a moment.
            fleet.refresh(deadline)
            if set(fleet.healthy) <= answers.keys():
                break
    silent = ", ".join(link.address for link in fleet.members if link not in answers)
    raise NotFound(f"{next(iter(answers.values()))}{silent and f' (no answer from {silent})'}")


def _pages(link: Link, prefix: str, deadline: Deadline) -> Iterator[TensorInfo]:
    request = ListTensorsRequest(prefix=prefix)
    while True:
        page = link.call("list_tensors", request, deadline)
        yield from page.tensors
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _alike(holders: dict[Link, TensorInfo]) -> bool:
    layout = next(iter(holders.values())).layout
    return all(info.preloaded and info.layout == layout for info in holders.values())


def _merged(holders: dict[Link, TensorInfo], asked: int) -> list[Found]:
    """Returns the different tensors that one name stands for."""
    found = [Found(info, link) for link, info in holders.items()]
    if not _alike(holders):
        return found
    return [Found(found[0].info, None) if len(found) == asked else found[0]]
