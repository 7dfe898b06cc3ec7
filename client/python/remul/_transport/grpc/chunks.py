"""Moves the bytes of one upload or stored tensor, in chunks over several connections."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import Message

from remul._base.arrays import Array, DType
from remul._base.backoff import call_with_retries
from remul._base.copying import gather, scatter
from remul._base.deadline import Deadline, after, remaining
from remul._base.progress import Meter
from remul._base.threads import wait_until
from remul._transport.framing import field_header, sole_field
from remul._transport.grpc.channels import CONNECTIONS, Channels, parse, stream_pool
from remul.errors import Cancelled, Internal
from remul.v1.gemm_service_pb2 import ReadTensorRequest, ReadTensorResponse, WriteUploadRequest
from remul.v1.tensor_pb2 import StoredTensor

# Each chunk of an upload costs Python time of its own.
_CHUNK_BYTES = 2 << 20
_LEAST_STREAM_BYTES = 4 << 20
# How long a response that names tensors is awaited after an interrupt, so that they can be freed.
_GRACE_SECONDS = 0.1

# Is told how many elements of its part a stream has moved.
_Moved = Callable[[int], None]


class Streams:
    """The streams of one call. Each runs on a thread of the pool, and a failure cancels all."""

    def __init__(self, channels: Channels, deadline: Deadline, meter: Meter) -> None:
        self._channels = channels
        self._deadline = deadline
        self._meter = meter
        self._calls: list[Any] = []
        self._cancelled = False

    def write(self, upload: str, source: Array, dtype: DType, max_message_bytes: int) -> None:
        """Writes the elements of `source`, as `dtype` and in row-major order, to an upload."""
        step, failures = min(_CHUNK_BYTES, max_message_bytes // 2) // dtype.itemsize, []

        def chunks(part: range, moved: _Moved) -> Iterator[bytes]:
            try:
                for start in part[::step]:
                    data = gather(source, start, stop := min(start + step, part.stop), dtype)
                    head = WriteUploadRequest(upload=upload, offset=start * dtype.itemsize)
                    field = field_header(WriteUploadRequest.DATA_FIELD_NUMBER, len(data))
                    yield b"".join((head.SerializeToString(), field, data))
                    moved(stop - part.start)
            except Exception as error:  # gRPC would only log it.
                failures.append(error)

        def stream(stub: Any, part: range, moved: _Moved) -> None:
            self._open(stub.future, chunks(part, moved)).result()
            if failures:
                raise failures[0]

        self._run("write_upload", source.size, dtype, stream)

    def read(self, handle: str, offset: int, target: Array, dtype: DType) -> None:
        """Fills `target` from a stored tensor of `dtype`, from its element `offset` on."""

        def stream(stub: Any, part: range, moved: _Moved) -> None:
            request = ReadTensorRequest(
                tensor=StoredTensor(handle=handle),
                offset=(offset + part.start) * dtype.itemsize,
                length=len(part) * dtype.itemsize,
            )
            count = 0
            for message in self._open(stub, request.SerializeToString()):
                data = sole_field(message, ReadTensorResponse.DATA_FIELD_NUMBER)
                flat = np.frombuffer(data or ReadTensorResponse.FromString(message).data, dtype)
                if count + flat.size <= len(part):
                    scatter(target, part.start + count, flat)
                moved(count := count + flat.size)
            if count != len(part):
                raise Internal(f"the server sent {count} elements of {len(part)}")

        self._run("read_tensor", target.size, dtype, stream)

    def unary(self, method: str, request: Message, responses: list[Any]) -> None:
        """Adds the response to `responses`, if need be after an interrupt has ended the wait."""

        def attempt() -> None:
            stub = self._channels.stub(method)
            call = self._open(stub.future, request.SerializeToString())
            try:
                responses.append(parse(method, call.result()))
            except grpc.RpcError as error:
                raise self._channels.translate(error) from None

        def cancel() -> None:
            wait_until(lambda: len(responses) > count, after(_GRACE_SECONDS))
            self._cancel()

        count = len(responses)
        stream_pool.run_all(lambda *_: call_with_retries(self._deadline, attempt), 1, None, cancel)

    def _open(self, stub: Any, request: Any) -> Any:
        try:
            call = stub(request, remaining(self._deadline), self._channels.metadata)
        except ValueError as error:
            raise self._channels.translate(error) from None
        self._calls.append(call)
        if self._cancelled:
            call.cancel()
            raise Cancelled("another stream has failed")
        return call

    def _run(
        self, method: str, elements: int, dtype: DType, stream: Callable[[Any, range, _Moved], None]
    ) -> None:
        """Shares the elements among streams. One that a full server refuses is opened again."""
        count = min(math.ceil(elements * dtype.itemsize / _LEAST_STREAM_BYTES), CONNECTIONS)

        def run_part(index: int, report: Callable[[int], None]) -> None:
            part, most = range(elements * index // count, elements * (index + 1) // count), 0

            def moved(so_far: int) -> None:
                nonlocal most
                if so_far > most:  # A refused stream may have counted its first chunks.
                    more, most = so_far - most, so_far
                    report(more * dtype.itemsize)

            def attempt() -> None:
                try:
                    stream(self._channels.stub(method, index), part, moved)
                except grpc.RpcError as error:
                    raise self._channels.translate(error) from None

            call_with_retries(self._deadline, attempt)

        stream_pool.run_all(run_part, count, self._meter.add, self._cancel)

    def _cancel(self) -> None:
        self._cancelled = True
        for call in self._calls:
            call.cancel()
