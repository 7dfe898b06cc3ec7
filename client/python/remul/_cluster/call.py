"""The one path of every call that moves tensors: prepare it, run it on a lane, wrap the results."""

import enum
from typing import Any

from remul._base import fork
from remul._base.arrays import Array
from remul._base.backoff import Backoff
from remul._base.deadline import after
from remul._base.futures import Future
from remul._base.progress import Progress
from remul._cluster import routing
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint
from remul._request.cache import ARGUMENT_ERRORS, Op, Wanted
from remul._request.prepared import CallOutcome, Echo, Kept, Place, PreparedCall
from remul._request.references import Source, TensorRef
from remul._session.session import Lane, NotConnected
from remul._transport.local.lane import LocalLane
from remul._transport.local.socket import NotSent
from remul.errors import Error, FailedPrecondition, NotFound, ResourceExhausted, Unavailable


class RetryAction(enum.Enum):
    # A name may hold another shape or signature than was known: find out, and prepare anew.
    REFRESH = enum.auto()
    # The daemon is lost, or a name has moved: run on another, if that can do no harm.
    FAIL_OVER = enum.auto()


class PendingCall:
    """One call, from its arguments to its answers. It takes each `RetryAction` once at most."""

    # The daemon of the present attempt, and what it is given.
    daemon: Endpoint | None = None
    _prepared: tuple[PreparedCall, list[Array]] | None = None
    _failed_over = False
    _snapshots: dict[str, Source] | None = None

    def __init__(
        self,
        cluster: Cluster,
        ops: list[Op],
        device: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
        wanted: Wanted = None,
    ) -> None:
        fork.check()
        self._cluster = cluster
        self._ops = ops
        self._device = device
        self._deadline = None if timeout is None else after(timeout)
        self._progress = progress
        self._wanted = wanted

    @property
    def prepared(self) -> PreparedCall:
        assert self._prepared is not None
        return self._prepared[0]

    def answers(self) -> list[Any]:
        """Runs it, as the thread's last call."""
        answers, response = self.run()
        self._cluster.last.call = response, self.prepared.products
        return answers

    def run(self, failure: Exception | None = None) -> CallOutcome:
        """Returns its answers and the server's response. `failure` is that of a first attempt."""
        endpoints = self._cluster.endpoints
        while True:
            try:
                if failure is not None:
                    raise failure
                if self._prepared is None:
                    self._prepared = self._prepare()
                daemon = self.daemon = self.daemon or endpoints.sole or self._route()
                if endpoints.fixed:
                    return daemon.attempt(self._deadline, self._run_on)
                return endpoints.on(daemon, self._attempt)
            except (Error, *ARGUMENT_ERRORS) as error:
                action = self._retry_action(error)
                if action is None or not (
                    self._refresh() if action is RetryAction.REFRESH else self._move(error)
                ):
                    raise
            finally:
                failure = None

    def submit(self) -> Future:
        """Returns the future of the first answer, without waiting for anything."""
        cluster, endpoints = self._cluster, self._cluster.endpoints
        endpoints.check_open()
        try:
            call, arrays = self._prepared = self._prepare()
            daemon = endpoints.sole or self._at_hand(call)
        except (*ARGUMENT_ERRORS, NotFound):
            daemon = None  # `run` raises it again, into the future.
        self.daemon, lane = daemon, daemon.current if daemon else None
        future = Future()

        def done(outcome: CallOutcome | Exception) -> None:
            assert daemon is not None
            assert lane is not None
            daemon.calls.pop(self._attempt, None)
            if not isinstance(outcome, Exception):
                return future.set_result(self._wrap(lane, call, outcome)[0][0])
            if isinstance(outcome, NotSent):
                return cluster.executor.submit(future, lambda: self._resume(None), self._deadline)
            endpoints.note(daemon, outcome)
            refused = isinstance(outcome, ResourceExhausted) and outcome.retry_after
            if endpoints.closed or not (refused or self._retry_action(outcome)):
                return future.set_exception(outcome)
            cluster.executor.submit(future, lambda: self._resume(outcome), self._deadline)

        counted = None if endpoints.fixed else daemon
        try:
            if counted is not None:
                endpoints.begin(counted, self._attempt)
            # grpcio's own futures pass through a thread too, and would gain nothing on a worker.
            if isinstance(lane, LocalLane) and self._progress is None:
                future.set_running_or_notify_cancel()
                if lane.start(call, arrays, self._deadline, done):
                    return future
            queued = Future()  # Unlike the other, it can still be cancelled.
            if counted is not None:
                queued.add_done_callback(lambda _: counted.calls.pop(self._attempt, None))
            cluster.executor.submit(queued, lambda: self._resume(None), self._deadline)
        except BaseException:
            if counted is not None:
                counted.calls.pop(self._attempt, None)
            raise
        return queued

    def _resume(self, failure: Exception | None) -> Any:
        if isinstance(failure, ResourceExhausted) and Backoff(self._deadline).wait(
            failure.retry_after
        ):
            failure = None
        if failure is None and self.daemon is not None and self.daemon.failure is not None:
            self.daemon.calls.pop(self._attempt, None)
            self.daemon = None
        return self.run(failure)[0][0]

    def _prepare(self) -> tuple[PreparedCall, list[Array]]:
        return self._cluster.cache.prepare(self._ops, self._device, self._wanted)

    def _at_hand(self, call: PreparedCall) -> Endpoint | None:
        return routing.at_hand(self._cluster.endpoints, self._ops, bool(call.kept))

    def _route(self) -> Endpoint:
        call = self._prepared[0] if self._prepared else None
        return routing.choose(self._cluster.endpoints, self._ops, call, self._deadline)

    def _attempt(self, daemon: Endpoint) -> CallOutcome:
        return daemon.attempt(self._deadline, self._run_on)

    def _run_on(self, lane: Lane) -> CallOutcome:
        assert self._prepared is not None
        assert self.daemon is not None
        call, arrays = self._prepared
        if call.allocates:
            self.daemon.releases.flush(self._deadline)
        outcome = self._send(lane, call, arrays)
        try:
            if self._snapshots and call.method == "execute":
                for name, source in self._snapshots.items():
                    outcome[1].report.generations.add(name=name, generation=source.generation)
            return outcome if call.answers is None else self._wrap(lane, call, outcome)
        except BaseException:
            self.daemon.releases.post_stored(lane.peer, outcome[1])
            raise

    def _send(self, lane: Lane, call: PreparedCall, arrays: list[Array]) -> CallOutcome:
        return lane.run(call, arrays, self._deadline, self._progress)

    def _wrap(self, lane: Lane, call: PreparedCall, outcome: CallOutcome) -> CallOutcome:
        """Turns the values of the call's outputs into its answers."""
        if call.answers is None or self.daemon is None:
            return outcome
        (values, response), cluster, tensors = outcome, self._cluster, {}
        for kept in call.kept.values():
            info = response.results[kept.op].outputs[kept.number].stored
            tensors[kept] = cluster.tensor(cluster.own(self.daemon, lane, info), kept.recipe)

        def value(place: Place) -> Any:
            if isinstance(place, int):
                return values[place]
            if isinstance(place, Echo):
                return self._ops[place.step][1][place.name]
            return tensors[place] if isinstance(place, Kept) else None

        return [
            tuple(map(value, answer)) if isinstance(answer, list) else value(answer)
            for answer in call.answers
        ], response

    def _followers(self) -> list[TensorRef]:
        return [tensor for tensor in routing.tensors(self._ops) if tensor._follows]

    def _retry_action(self, error: Exception) -> RetryAction | None:
        follows = bool(self._followers())
        if (
            self._prepared is None or self.daemon is None
        ):  # It rests on what was last seen of names.
            stale = isinstance(error, (*ARGUMENT_ERRORS, NotFound))
            return RetryAction.REFRESH if follows and stale else None
        if isinstance(error, FailedPrecondition) and follows:
            return RetryAction.REFRESH
        lost = isinstance(error, Unavailable) or (isinstance(error, NotFound) and follows)
        may_move = not (self._failed_over or self._cluster.endpoints.fixed)
        return RetryAction.FAIL_OVER if lost and may_move else None

    def _locate_names(self) -> None:
        for source in {tensor._source for tensor in self._followers()}:
            self._cluster.locate(source, self._deadline)

    def _move(self, error: Exception) -> bool:
        """Chooses another daemon. Returns False if there is none, or a second run could do harm."""
        first, self._failed_over = self.daemon, True
        try:
            self._locate_names()  # Also for the sake of later calls.
            if isinstance(error, NotConnected) or routing.is_repeatable(self.prepared):
                self.daemon = self._route()
        except Error:
            return False  # The first failure says more.
        return self.daemon is not first

    def _refresh(self) -> bool:
        """Takes snapshots, which no swap can spoil. Returns whether to try again."""
        self.daemon = self.daemon or self._cluster.endpoints.sole
        if self.daemon is None:
            self._locate_names()
            self.daemon = self._route()
        held = self._snapshots = {}
        replacements = {}
        for tensor in self._followers():
            source, name = tensor._source, tensor._source.stored.name
            if name not in held:
                held[name] = self._cluster.hold(source, self._deadline, self.daemon)
            source.stored = held[name].stored._replace(handle="")
            replacements[id(tensor)] = self._cluster.tensor(held[name], tensor._recipe)
        self._ops = [
            (kind, {key: replacements.get(id(value), value) for key, value in arguments.items()})
            for kind, arguments in self._ops
        ]
        self._prepared = None
        return True
