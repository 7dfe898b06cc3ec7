"""The one path of every call that moves tensors: plan it, run it on the lane, wrap the results."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from remul._base.arrays import Array
from remul._base.backoff import Backoff
from remul._base.deadline import Deadline
from remul._base.progress import Progress
from remul._cluster import routing as _routing
from remul._cluster.cluster import Fleet
from remul._request.plan import Echo, Kept, Outcome, Place, Plan
from remul._request.signature import PLANNING_ERRORS, Op, Wanted, prepare
from remul._session.session import Lane, Link, Unreached
from remul._transport.release_queue import deletion
from remul.errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unavailable,
)
from remul.tensor import RemoteTensor, _Source
from remul.v1.gemm_service_pb2 import StatTensorRequest
from remul.v1.tensor_pb2 import TensorInfo

if TYPE_CHECKING:
    from remul.client import Client


class Call:
    """One call.

    It is tried once more if a name proves to hold another shape than was known, and on one other
    daemon if the first is lost and a second run can do no harm.
    """

    __slots__ = (
        "_client",
        "_deadline",
        "_device",
        "_fleet",
        "_ops",
        "_progress",
        "_wanted",
        "link",
        "plan",
    )

    def __init__(
        self,
        client: Client,
        ops: list[Op],
        device: int | None,
        deadline: Deadline,
        progress: Progress | None,
        wanted: Wanted = None,
    ) -> None:
        self._client = client
        self._fleet: Fleet = client._fleet
        self._ops = ops
        self._device = device
        self._deadline = deadline
        self._progress = progress
        self._wanted = wanted
        # Set once `run` has succeeded.
        self.plan: Plan
        self.link: Link

    def run(self, link: Link | None = None) -> Outcome:
        """Returns the call's answers, and the server's response. `link` is its first daemon."""
        try:
            plan, arrays = prepare(self._ops, self._device, self._wanted)
        except PLANNING_ERRORS:  # What a name was last seen to hold may be out of date.
            if not self._followers():
                raise
        else:
            link = link or self._fleet.sole or self._route(bool(plan.kept))
            try:
                return link.attempt(self._deadline, self._run_on, link, plan, arrays)
            except Error as error:
                other = self._second_daemon(link, plan, error)
                if other is None and not self._is_stale(error):
                    raise
            return self._run_held(link) if other is None else self._run_last(other, plan, arrays)
        self._locate_names()
        return self._run_held(self._fleet.sole or self._route(True))

    def submit(self) -> Future[Any]:
        """Returns the future of the first answer, without waiting for anything."""
        fleet = self._fleet
        fleet.check_open()
        future: Future[Any] = Future()
        try:
            plan, arrays = prepare(self._ops, self._device, self._wanted)
            link = fleet.sole or _routing.at_hand(fleet, self._ops, bool(plan.kept))
        except (*PLANNING_ERRORS, NotFound):
            link = None  # `run` raises it again, into the future.
        lane = None if link is None else link.current

        def done(outcome: Outcome | Exception) -> None:
            assert link is not None
            assert lane is not None
            if not isinstance(outcome, Exception):
                future.set_result(self._wrap(link, lane, plan, outcome)[0][0])
            elif isinstance(outcome, Error) and self._may_recover(outcome):
                self._hand_over(future, lambda: self._recover(link, plan, arrays, outcome))
            else:
                future.set_exception(outcome)

        if lane is not None and self._progress is None:
            future.set_running_or_notify_cancel()
            if lane.start(plan, arrays, self._deadline, done):
                return future
        queued: Future[Any] = Future()  # Unlike the other, it can still be cancelled.
        self._hand_over(queued, lambda: self.run(link if link in fleet.healthy else None))
        return queued

    def _hand_over(self, future: Future[Any], work: Callable[[], Outcome]) -> None:
        def settle() -> None:
            if future.running() or future.set_running_or_notify_cancel():
                try:
                    result = work()[0][0]
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

        try:
            self._fleet.workers.submit(settle)
        except RuntimeError as error:  # The client or the interpreter is shutting down.
            future.set_exception(FailedPrecondition(f"the client is closed: {error}"))

    def _may_recover(self, error: Error) -> bool:
        """Whether the failure of a future's call is worth a worker's time."""
        if isinstance(error, ResourceExhausted):
            return error.retry_after is not None
        lost = isinstance(error, Unavailable | NotFound | DeadlineExceeded)
        return self._is_stale(error) or (lost and not self._fleet.fixed)

    def _recover(self, link: Link, plan: Plan, arrays: list[Array], error: Error) -> Outcome:
        """Goes on from the failure of a future's call, as `run` would have."""
        if isinstance(error, ResourceExhausted) and Backoff(self._deadline).wait(error):
            return self.run(link)
        if (other := self._second_daemon(link, plan, error)) is not None:
            return self._run_last(other, plan, arrays)
        if self._is_stale(error):
            return self._run_held(link)
        raise error

    def _route(self, stores: bool) -> Link:
        try:
            return _routing.choose(self._fleet, self._ops, stores, self._deadline)
        except (InvalidArgument, NotFound):  # Where a name was last seen may be out of date.
            if not self._followers():
                raise
        self._locate_names()
        return _routing.choose(self._fleet, self._ops, stores, self._deadline)

    def _locate_names(self) -> None:
        if not self._fleet.fixed:
            for source in {tensor._source for tensor in self._followers()}:
                self._client._refresh(source, self._deadline)

    def _second_daemon(self, link: Link, plan: Plan, error: Error) -> Link | None:
        """Returns where a call that has failed on `link` may run instead."""
        fleet = self._fleet
        fleet.note(link, error)
        moved = isinstance(error, NotFound) and self._followers()
        if fleet.fixed or not (moved or isinstance(error, Unavailable)):
            return None
        try:
            self._locate_names()  # Also for the sake of later calls.
            if not (isinstance(error, Unreached) or _routing.is_repeatable(plan, self._ops)):
                return None
            other = _routing.choose(fleet, self._ops, bool(plan.kept), self._deadline)
        except Error:
            return None  # The first failure says more.
        return None if other is link else other

    def _run_last(self, link: Link, plan: Plan, arrays: list[Array]) -> Outcome:
        try:
            return link.attempt(self._deadline, self._run_on, link, plan, arrays)
        except Error as error:
            self._fleet.note(link, error)
            if not self._is_stale(error):
                raise
        return self._run_held(link)

    def _is_stale(self, error: Error) -> bool:
        return isinstance(error, FailedPrecondition) and bool(self._followers())

    def _run_on(self, lane: Lane, link: Link, plan: Plan, arrays: list[Array]) -> Outcome:
        if plan.allocates:
            link.janitor.sweep(self._deadline)
        outcome = lane.run(plan, arrays, self._deadline, self._progress)
        self.plan, self.link = plan, link
        return outcome if plan.answers is None else self._wrap(link, lane, plan, outcome)

    def _wrap(self, link: Link, lane: Lane, plan: Plan, outcome: Outcome) -> Outcome:
        """Turns the values of the plan's outputs into its answers."""
        if plan.answers is None:
            return outcome
        values, response = outcome
        tensors = {}
        for kept in plan.kept.values():
            info = response.results[kept.op].outputs[kept.number].stored
            tensors[kept] = RemoteTensor(own(self._client, link, lane, info), kept.recipe)

        def value(place: Place) -> Any:
            if isinstance(place, int):
                return values[place]
            if isinstance(place, Echo):
                return self._ops[place.step][1][place.name]
            return tensors[place] if isinstance(place, Kept) else None

        return [
            tuple(map(value, answer)) if isinstance(answer, list) else value(answer)
            for answer in plan.answers
        ], response

    def _followers(self) -> list[RemoteTensor]:
        return [
            value
            for _, arguments in self._ops
            for value in arguments.values()
            if isinstance(value, RemoteTensor) and value._follows
        ]

    def _run_held(self, link: Link) -> Outcome:
        """Runs on snapshots of the names, which no further swap can spoil."""
        held: dict[str, _Source] = {}
        snapshots: dict[int, RemoteTensor] = {}
        for tensor in self._followers():
            source = tensor._source
            name = source.stored.name
            if name not in held:
                held[name] = hold(self._client, link, source, self._deadline)
            source.stored = held[name].stored._replace(handle="")
            snapshots[id(tensor)] = RemoteTensor(held[name], tensor._recipe)
        self._ops = [
            (kind, {key: snapshots.get(id(value), value) for key, value in arguments.items()})
            for kind, arguments in self._ops
        ]
        plan, arrays = prepare(self._ops, self._device, self._wanted)
        outcome = link.attempt(self._deadline, self._run_on, link, plan, arrays)
        if plan.method == "execute":
            for name, source in held.items():
                outcome[1].report.generations.add(name=name, generation=source.generation)
        return outcome


def own(client: Client, link: Link, lane: Lane, info: TensorInfo) -> _Source:
    """Returns the source for a tensor. Dropping it frees the handle, if there is one."""
    source = _Source(client, info, link)
    if info.handle:
        post = link.janitor.post
        weakref.finalize(source, post, lane.peer, *deletion(info.handle)).atexit = False
    return source


def hold(client: Client, link: Link, source: _Source, deadline: Deadline) -> _Source:
    """Returns a source that keeps the values which `source` has now."""

    def stat(lane: Lane) -> _Source:
        request = StatTensorRequest(tensor=source.key(), hold=True, lease=lane.lease(deadline))
        return own(client, link, lane, lane.peer.call("stat_tensor", request, deadline).tensor)

    held = link.attempt(deadline, stat)
    if source.stored.handle:  # The server knows no name for a handle.
        held.stored = held.stored._replace(name=source.stored.name)
        held.generation = source.generation
    return held
