"""One ExecuteStream call: the server asks for pieces of the inputs, and sends those of outputs."""

import functools
import math
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc
import numpy as np

from remul._base.arrays import Array, DType
from remul._base.backoff import call_with_retries
from remul._base.copying import gather, scatter
from remul._base.deadline import Deadline, passed, remaining
from remul._base.progress import Meter
from remul._transport.grpc.carriers import BulkConnections, Carrier, GrpcCarrier
from remul._transport.grpc.channels import CONNECTIONS, Channels, stream_pool
from remul.errors import Cancelled, DeadlineExceeded, Error, Internal, Unavailable
from remul.v1.gemm_service_pb2 import ExecuteResponse, ExecuteStreamRequest, ExecuteStreamResponse
from remul.v1.transfer_pb2 import Frame, Piece

# In each direction. More only wait longer for the GIL.
_BULK_CARRIERS = 5
_LEAST_CARRIER_BYTES = 2 << 20
# When a carrier breaks, the call itself is about to say why.
_GRACE_SECONDS = 1.0
_MOST_FRAME_BYTES = 1 << 20

_Report = Callable[[int], None]


class HostArray(NamedTuple):
    """An array of the call, and the type in which it travels."""

    array: Array
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.array.size * self.dtype.itemsize


class Link(NamedTuple):
    """The ways to one daemon."""

    channels: Channels
    bulk: BulkConnections
    max_message_bytes: int


class ExecuteStream:
    """The call and each carrier run on a thread of the pool, and a failure cancels all."""

    def __init__(
        self, link: Link, inputs: list[HostArray], outputs: list[HostArray], deadline: Deadline
    ) -> None:
        """The request's arrays are `inputs` and then `outputs`, without their axes of size 1."""
        self._link = link
        self._arrays = [HostArray(array.squeeze(), dtype) for array, dtype in inputs + outputs]
        self._inputs = len(inputs)
        self._input_bytes = sum(each.nbytes for each in inputs)
        self._output_bytes = sum(each.nbytes for each in outputs)
        self._deadline = deadline
        # Whether it has written to an output.
        self.touched = False

    def run(self, request: ExecuteStreamRequest, meter: Meter) -> ExecuteResponse:
        most = _BULK_CARRIERS if self._link.bulk.possible else CONNECTIONS
        request.up_carriers, request.down_carriers = (
            min(math.ceil(nbytes / _LEAST_CARRIER_BYTES), most)
            for nbytes in (self._input_bytes, self._output_bytes)
        )
        # An input may be sent several times, or never.
        left = self._input_bytes + self._output_bytes

        def count(nbytes: int) -> None:
            nonlocal left
            if nbytes := min(nbytes, left):
                left -= nbytes
                meter.add(nbytes)

        return call_with_retries(
            self._deadline, self._attempt, request, count if meter.watched else None
        )

    def _attempt(self, request: ExecuteStreamRequest, count: _Report | None) -> ExecuteResponse:
        if remaining(self._deadline) == 0:  # gRPC would round it up, and might run the call.
            raise DeadlineExceeded("the timeout passed before the call could be sent")
        attempt = _Attempt(self, request)
        try:
            stream_pool.run_all(attempt.work, 1 + attempt.carriers, count, attempt.cancel)
        finally:
            attempt.failure = None  # Else its traceback would hold itself, and the arrays.
        if sum(attempt.received) != self._output_bytes:
            raise Internal(f"the server sent {sum(attempt.received)} of {self._output_bytes} bytes")
        return attempt.response

    def _find(self, piece: Piece, output: bool) -> tuple[Array, int, int, DType]:
        """Returns the box of a piece, the range of its elements there, and their type."""
        if 0 <= piece.array < len(self._arrays) and output == (piece.array >= self._inputs):
            array, dtype = self._arrays[piece.array]
            ranges = zip(piece.start, piece.shape, strict=False)
            index: Any = (*(slice(start, start + size) for start, size in ranges), ...)
            box = array[index]
            start, count = piece.offset // dtype.itemsize, piece.length // dtype.itemsize
            if box.shape == tuple(piece.shape) and 0 <= start < start + count <= box.size:
                return box, start, start + count, dtype
        raise Internal("the server named a piece that the call's arrays do not have")

    def _send(self, carrier: Carrier, frame: Frame) -> None:
        carrier.send([gather(*self._find(piece, output=False)) for piece in frame.pieces])

    def _receive(self, carrier: Carrier, frame: Frame) -> None:
        for piece in frame.pieces:
            box, start, stop, dtype = self._find(piece, output=True)
            self.touched = True
            if box.dtype == dtype and box.flags.c_contiguous:
                carrier.receive(gather(box, start, stop, dtype))
            else:
                flat = np.empty(stop - start, dtype)
                carrier.receive(flat.view(np.uint8).data)
                scatter(box, start, flat)


class _Attempt:
    def __init__(self, call: ExecuteStream, request: ExecuteStreamRequest) -> None:
        self._call, self._request = call, request
        self._link, self._deadline = call._link, call._deadline
        self.carriers = request.up_carriers + request.down_carriers
        self.response = ExecuteResponse()
        self.received: list[int] = []
        # Each carrier takes its number and ticket from here, or None.
        self._tickets: queue.SimpleQueue[tuple[int, str, bool] | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._answered = threading.Event()
        self.failure: Error | None = None
        # What is to be cancelled. Only threads of the pool take the lock.
        self._lock = threading.Lock()
        self._open: list[Any] = []
        self._cancelled = False

    def work(self, index: int, report: _Report) -> None:
        if index == 0:
            self._execute()
        elif (given := self._tickets.get()) is not None:
            self._carry(*given, report)
            self._finished.put(True)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for each in self._open:
                each.cancel()
        self._answered.set()
        self._finished.put(False)
        for _ in range(self.carriers):
            self._tickets.put(None)

    def _watch(self, opened: Any) -> None:
        with self._lock:
            self._open.append(opened)
            if self._cancelled:
                opened.cancel()

    def _execute(self) -> None:
        channels, messages = self._link.channels, 0
        try:
            stub, payload = channels.stub("execute_stream"), self._request.SerializeToString()
            self._watch(stream := stub(payload, remaining(self._deadline), channels.metadata))
            for message in map(ExecuteStreamResponse.FromString, stream):
                tickets, self.response, messages = message.tickets, message.execute, messages + 1
                if not tickets.bulk and messages == 1:
                    self._link.bulk.pause()
                for number, ticket in enumerate((*tickets.up, *tickets.down)):
                    self._tickets.put((number, ticket, tickets.bulk))
        except (grpc.RpcError, ValueError) as error:
            self.failure = channels.translate(error)
            raise self.failure from None
        finally:
            self._answered.set()
        # The last bytes may still be on their way.
        try:
            all(self._finished.get(timeout=remaining(self._deadline)) for _ in range(self.carriers))
        except queue.Empty:
            raise DeadlineExceeded("the timeout passed while the result was arriving") from None

    def _carry(self, number: int, ticket: str, bulk: bool, report: _Report) -> None:
        channels, connections, most = self._link
        by_grpc = functools.partial(GrpcCarrier, channels)
        ways: list[Callable[[], Carrier]] = [
            *([connections.take, lambda: connections.connect(self._deadline)] if bulk else []),
            # Each way has its own, or requests for pieces would wait behind results.
            lambda: by_grpc(number % (2 * CONNECTIONS), most, self._deadline),
            # The call's own connection is admitted, and surely leads to its daemon.
            lambda: by_grpc(0, most, self._deadline),
        ]
        answered: list[bool] = []
        for way in ways:
            try:
                return self._move(
                    way(), ticket, number < self._request.up_carriers, report, answered
                )
            except OSError as error:
                cause = str(error)
            if answered or self._cancelled:
                break
        self._answered.wait(_GRACE_SECONDS)
        if self.failure is not None:
            raise self.failure
        if passed(self._deadline):
            raise DeadlineExceeded("the timeout passed while the arrays were moving")
        if channels.ended:
            raise Cancelled("the client was closed during the call")
        raise Unavailable(f"remuld at {channels.address} is unavailable: {cause}")

    def _move(
        self, carrier: Carrier, ticket: str, up: bool, report: _Report, answered: list[bool]
    ) -> None:
        """Serves a carrier to its end. `answered` gets an item once the ticket has been taken."""
        size, reusable = memoryview(bytearray(4)), False
        self._watch(carrier)
        try:
            carrier.begin(ticket)
            carrier.receive(size)
            answered.append(True)
            while length := int.from_bytes(size, "little"):
                if length > _MOST_FRAME_BYTES:
                    raise Internal(f"the server sent a frame of {length} bytes")
                carrier.receive(header := memoryview(bytearray(length)))
                frame = Frame.FromString(bytes(header))
                (self._call._send if up else self._call._receive)(carrier, frame)
                report(nbytes := sum(piece.length for piece in frame.pieces))
                if not up:
                    self.received.append(nbytes)
                carrier.receive(size)
            carrier.finish()
            reusable = True
        finally:
            with self._lock:
                self._open.remove(carrier)
                carrier.close(reusable and not self._cancelled)
