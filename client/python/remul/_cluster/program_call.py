"""Calls of a stored program, which follow its name."""

from typing import Any

import numpy as np

from remul._base.arrays import Array
from remul._base.deadline import Deadline, remaining
from remul._base.progress import Progress
from remul._cluster import names
from remul._cluster.call import PendingCall, RetryAction
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint
from remul._request.cache import ARGUMENT_ERRORS
from remul._request.operands import as_array
from remul._request.prepared import CallOutcome, PreparedCall, TooLarge
from remul._request.programs import Interface, checked_lengths, run_program
from remul._request.references import TensorRef
from remul._session.session import Lane
from remul.errors import FailedPrecondition, NotFound
from remul.v1.program_pb2 import ProgramInfo


class ProgramSource:
    """A name, and what it was last seen to hold, and where."""

    def __init__(
        self, cluster: Cluster, info: ProgramInfo, daemon: Endpoint, prefix: str = ""
    ) -> None:
        """With a `prefix`, calls run only on programs whose fingerprints begin so."""
        self.cluster = cluster
        self._prefix = prefix
        self._see(info, daemon)

    def locate(self, deadline: Deadline) -> Interface:
        name = self.seen[0].name
        info, daemon = names.find(self.cluster.endpoints, name, deadline, names.PROGRAM)
        if not info.fingerprint.startswith(self._prefix):
            raise FailedPrecondition(
                f"{name!r} now holds a model with another tokenizer or other labels; load that"
            )
        assert daemon is not None
        self._see(info, daemon)
        return self.seen[0]

    def _see(self, info: ProgramInfo, daemon: Endpoint) -> None:
        interface = Interface.of(info, info.generation if self._prefix else 0)
        self.seen = interface, info.generation, daemon  # One field, so that threads see it whole.


class ProgramCall(PendingCall):
    """Its answer is a dict. It is tried again for as long as swaps are seen to be in its way."""

    def __init__(
        self,
        source: ProgramSource,
        inputs: dict[str, Any],
        lengths: Any,
        device: int | None,
        timeout: float | None,
        progress: Progress | None,
    ) -> None:
        arguments = {f"inputs.{name}": value for name, value in inputs.items()}
        super().__init__(source.cluster, [(run_program, arguments)], device, timeout, progress)
        self._source = source
        self._lengths = lengths

    def run(self, failure: Exception | None = None) -> CallOutcome:
        try:
            return super().run(failure)
        except TooLarge:
            if self._lengths is None or len(self._lengths) < 2:
                raise
        while (outcome := self._run_halves()) is None:
            pass
        return outcome

    def _run_halves(self) -> CallOutcome | None:
        """Runs half of the sequences at a time. Returns None if a swap came between."""
        lengths, middle = self._lengths, len(self._lengths) // 2
        border = sum(lengths[:middle])
        inputs = {
            key.removeprefix("inputs."): value
            if isinstance(value, TensorRef)
            else as_array(key, value)
            for key, value in self._ops[0][1].items()
            if key.startswith("inputs.")
        }
        outcomes = []
        moved = total = 0

        def progress(done: int, of_half: int) -> None:
            nonlocal total
            total = of_half
            if self._progress is not None:
                self._progress(moved + done, moved + total if moved else 2 * total)

        for rows, part in (
            (slice(border), lengths[:middle]),
            (slice(border, None), lengths[middle:]),
        ):
            half = {name: value[rows] for name, value in inputs.items()}  # type: ignore[index]
            call = ProgramCall(
                self._source, half, part, self._device, remaining(self._deadline), progress
            )
            outcomes.append(call.run())
            moved = total
        ((first,), earlier), ((second,), response) = outcomes
        if earlier.report.generations != response.report.generations:
            return None
        return [{name: np.concatenate([first[name], second[name]]) for name in first}], response

    def _prepare(self) -> tuple[PreparedCall, list[Array]]:
        self._seen = self._source.seen
        arguments = self._ops[0][1]
        arguments["program"] = self._seen[0]
        if self._lengths is not None:
            lengths = self._lengths = checked_lengths(self._lengths)
            arguments["lengths"] = len(lengths), sum(lengths)
        call, arrays = self._cluster.cache.prepare(self._ops, self._device, None)
        if call.lengths is not None:
            arrays.append(np.array(self._lengths))
        return call, arrays

    def _at_hand(self, call: PreparedCall | None) -> Endpoint:
        return self._cluster.endpoints.member(self._source.seen[2])

    def _route(self) -> Endpoint:
        return self._at_hand(None)

    def _wrap(self, lane: Lane, call: PreparedCall, outcome: CallOutcome) -> CallOutcome:
        values, response = outcome
        outputs = zip(self._seen[0].outputs, values, strict=True)
        return [{name: value for (name, _), value in outputs}], response

    def _retry_action(self, error: Exception) -> RetryAction | None:
        if self._prepared is None:
            stale = isinstance(error, ARGUMENT_ERRORS)
        else:
            may_have_moved = isinstance(error, NotFound) and not self._cluster.endpoints.fixed
            stale = may_have_moved or isinstance(error, FailedPrecondition)
        return RetryAction.REFRESH if stale else super()._retry_action(error)

    def _locate_names(self) -> None:
        self._source.locate(self._deadline)
        super()._locate_names()

    def _refresh(self) -> bool:
        self._source.locate(self._deadline)
        if self._source.seen == self._seen:
            return bool(self._followers()) and super()._refresh()
        self._prepared = self.daemon = None
        return True
