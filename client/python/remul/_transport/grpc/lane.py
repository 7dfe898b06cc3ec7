"""Runs plans over gRPC."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.deadline import Deadline, remaining
from remul._base.progress import Progress
from remul._base.results import ResultMemory
from remul._request.plan import Outcome, Packing, Path, Plan
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.lease import Lease
from remul._transport.grpc.transfer import Transfer
from remul._transport.release_queue import Janitor
from remul.errors import DeadlineExceeded
from remul.v1.gemm_service_pb2 import GetServerInfoResponse

# From here on a stream beats one message, for all its extra round trips.
_INLINE_BYTES = 4 << 20
# More than the layout and framing of one tensor take.
_FIELD_BYTES = 256
# Calls that stream hold device memory meanwhile, and more of them would not fill the link better.
_STREAMING_CALLS = 4


class GrpcLane:
    transport = "grpc"

    def __init__(
        self, channels: Channels, server: GetServerInfoResponse, janitor: Janitor, lease: str = ""
    ) -> None:
        """Opens a lease when it needs one, unless it is given that of a local connection."""
        self.peer = channels
        self._max_message_bytes = server.limits.max_message_bytes
        self._janitor = janitor
        self._given_lease = lease
        self._lease = Lease(channels, janitor.wake)
        self._results = ResultMemory()
        self._turns = threading.Semaphore(_STREAMING_CALLS)

    def lease(self, deadline: Deadline) -> str:
        return self._given_lease or self._lease.get(deadline)

    def empty(self, shape: Shape, dtype: DType, deadline: Deadline) -> Array:
        return np.empty(shape, dtype)

    def run(
        self, plan: Plan, arrays: list[Array], deadline: Deadline, progress: Progress | None
    ) -> Outcome:
        streamed = self._choose_streamed(plan)
        with self._turn(deadline) if streamed else contextlib.nullcontext():
            transfer = Transfer(
                channels=self.peer,
                janitor=self._janitor,
                results=self._results,
                lease=self.lease(deadline) if streamed or plan.kept else "",
                deadline=deadline,
            )
            return transfer.run(plan, arrays, streamed, progress)

    def start(
        self,
        plan: Plan,
        arrays: list[Array],
        deadline: Deadline,
        done: Callable[[Outcome | Exception], None],
    ) -> bool:
        """Declines: grpcio's own futures pass through a thread too, and gain nothing on `run`."""
        return False

    def tidy(self, unused_since: float) -> None:
        self._lease.keep_alive()
        self._results.trim(unused_since)

    def close(self) -> None:
        self._lease.close()
        self._results = ResultMemory()

    def drop_after_fork(self) -> None:
        self._lease.drop_after_fork()

    def _choose_streamed(self, plan: Plan) -> set[Packing | Path]:
        """Returns the inputs, and the paths of the outputs, that do not travel inline."""
        fields = len(plan.inputs) + len(plan.kept) + plan.output_count
        room = self._max_message_bytes - plan.request.ByteSize() - _FIELD_BYTES * (fields + 4)
        sent: dict[Any, int] = collections.Counter()
        for each in plan.inputs:
            sent[each.packing] += each.packing.nbytes
        streamed = set()
        for sizes in sent, {output.path: output.nbytes for output in plan.outputs}:
            total = 0
            for key, nbytes in sorted(sizes.items(), key=lambda item: item[1]):
                total += nbytes
                if nbytes and (nbytes > _INLINE_BYTES or total > room):
                    streamed.add(key)
        return streamed

    @contextlib.contextmanager
    def _turn(self, deadline: Deadline) -> Iterator[None]:
        if not self._turns.acquire(timeout=remaining(deadline)):
            raise DeadlineExceeded("the timeout passed while other calls were streaming")
        try:
            yield
        finally:
            self._turns.release()
