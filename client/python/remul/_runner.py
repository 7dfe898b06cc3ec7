"""The one path of every call that moves tensors: plan it, run it on the lane, wrap the results."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from remul._arrays import Array
from remul._backoff import Backoff
from remul._deadline import Deadline
from remul._janitor import deletion
from remul._link import Lane, Link
from remul._plan import Echo, Kept, Outcome, Place, Plan
from remul._progress import Progress
from remul._signature import PLANNING_ERRORS, Op, Wanted, prepare
from remul.errors import FailedPrecondition, ResourceExhausted
from remul.tensor import RemoteTensor, _Source
from remul.v1.gemm_service_pb2 import StatTensorRequest
from remul.v1.tensor_pb2 import TensorInfo

if TYPE_CHECKING:
    from remul.client import Client


class Call:
    """One call. If a name proves to hold another shape than was known, it is tried once more."""

    __slots__ = ("_client", "_deadline", "_device", "_link", "_ops", "_progress", "_wanted", "plan")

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
        self._link: Link = client._link
        self._ops = ops
        self._device = device
        self._deadline = deadline
        self._progress = progress
        self._wanted = wanted
        self.plan: Plan  # Set once `run` has succeeded.

    def run(self) -> Outcome:
        """Returns the call's answers, and the server's response."""
        try:
            plan, arrays = prepare(self._ops, self._device, self._wanted)
        except PLANNING_ERRORS:  # What a name was last seen to hold may be out of date.
            if not self._followers():
                raise
        else:
            try:
                return self._link.attempt(self._deadline, self._run_on, plan, arrays)
            except FailedPrecondition:
                if not self._followers():
                    raise
        return self._run_held()

    def submit(self) -> Future[Any]:
        """Returns the future of the first answer, without waiting for anything."""
        self._link.check_open()
        future: Future[Any] = Future()
        lane = self._link.current
        try:
            plan, arrays = prepare(self._ops, self._device, self._wanted)
        except PLANNING_ERRORS:
            lane = None  # `run` raises it again, into the future.

        def done(outcome: Outcome | Exception) -> None:
            if not isinstance(outcome, Exception):
                assert lane is not None
                future.set_result(self._wrap(lane, plan, outcome)[0][0])
            elif isinstance(outcome, FailedPrecondition) and self._followers():
                self._hand_over(future, self._run_held)
            elif isinstance(outcome, ResourceExhausted) and outcome.retry_after is not None:
                self._hand_over(future, functools.partial(self._run_later, outcome))
            else:
                future.set_exception(outcome)

        if lane is None or self._progress is not None:
            self._hand_over(future, self.run)
            return future
        future.set_running_or_notify_cancel()
        if lane.start(plan, arrays, self._deadline, done):
            return future
        queued: Future[Any] = Future()  # Unlike the other, it can still be cancelled.
        self._hand_over(queued, self.run)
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
            self._link.workers.submit(settle)
        except RuntimeError as error:  # The client or the interpreter is shutting down.
            future.set_exception(FailedPrecondition(f"the client is closed: {error}"))

    def _run_later(self, refusal: ResourceExhausted) -> Outcome:
        if not Backoff(self._deadline).wait(refusal):
            raise refusal
        return self.run()

    def _run_on(self, lane: Lane, plan: Plan, arrays: list[Array]) -> Outcome:
        if plan.allocates:
            self._link.janitor.sweep(self._deadline)
        outcome = lane.run(plan, arrays, self._deadline, self._progress)
        self.plan = plan
        return outcome if plan.answers is None else self._wrap(lane, plan, outcome)

    def _wrap(self, lane: Lane, plan: Plan, outcome: Outcome) -> Outcome:
        """Turns the values of the plan's outputs into its answers."""
        if plan.answers is None:
            return outcome
        values, response = outcome
        tensors = {}
        for kept in plan.kept.values():
            info = response.results[kept.op].outputs[kept.number].stored
            tensors[kept] = RemoteTensor(own(self._client, lane, info), kept.recipe)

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

    def _run_held(self) -> Outcome:
        """Runs on snapshots of the names, which no further swap can spoil."""
        held: dict[str, _Source] = {}
        snapshots: dict[int, RemoteTensor] = {}
        for tensor in self._followers():
            source = tensor._source
            name = source.stored.name
            if name not in held:
                held[name] = hold(self._client, source, self._deadline)
            source.stored = held[name].stored._replace(handle="")
            snapshots[id(tensor)] = RemoteTensor(held[name], tensor._recipe)
        self._ops = [
            (kind, {key: snapshots.get(id(value), value) for key, value in arguments.items()})
            for kind, arguments in self._ops
        ]
        plan, arrays = prepare(self._ops, self._device, self._wanted)
        outcome = self._link.attempt(self._deadline, self._run_on, plan, arrays)
        if plan.method == "execute":
            for name, source in held.items():
                outcome[1].report.generations.add(name=name, generation=source.generation)
        return outcome


def own(client: Client, lane: Lane, info: TensorInfo) -> _Source:
    """Returns the source for a tensor. Dropping it frees the handle, if there is one."""
    source = _Source(client, info)
    if info.handle:
        post = client._link.janitor.post
        weakref.finalize(source, post, lane.peer, *deletion(info.handle)).atexit = False
    return source


def hold(client: Client, source: _Source, deadline: Deadline) -> _Source:
    """Returns a source that keeps the values which `source` has now."""

    def stat(lane: Lane) -> _Source:
        request = StatTensorRequest(tensor=source.key(), hold=True, lease=lane.lease(deadline))
        return own(client, lane, lane.peer.call("stat_tensor", request, deadline).tensor)

    held = client._link.attempt(deadline, stat)
    if source.stored.handle:  # The server knows no name for a handle.
        held.stored = held.stored._replace(name=source.stored.name)
        held.generation = source.generation
    return held
