"""Moves the bytes of one large tensor, in chunks over several connections."""

import functools
import math
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import numpy as np

from remul._base.arrays import Array, DType
from remul._base.backoff import Backoff
from remul._base.copying import gather, scatter
from remul._base.deadline import Deadline, remaining
from remul._base.progress import Meter
from remul._transport.framing import field_header, sole_field
from remul._transport.grpc.channels import CONNECTIONS, Channels
from remul.errors import Internal, ResourceExhausted
from remul.v1.gemm_service_pb2 import ReadTensorRequest, ReadTensorResponse, WriteUploadRequest
from remul.v1.tensor_pb2 import StoredTensor

_CHUNK_BYTES = 1 << 20
_LEAST_STREAM_BYTES = 4 << 20

# How a stream tells the calling thread of the bytes that it has moved so far, of its failure, or
# with None of its end.
_Tell = Callable[[int | Exception | None], None]


def write(
    channels: Channels,
    upload: str,
    source: Array,
    dtype: DType,
    deadline: Deadline,
    meter: Meter,
) -> None:
    """Writes the elements of `source`, as `dtype` and in row-major order, to an upload."""
    step = _CHUNK_BYTES // dtype.itemsize
    _keep_chunk_memory()

    def chunks(part: range, tell: _Tell) -> Iterator[bytes]:
        try:
            for start in part[::step]:
                data = gather(source, start, min(start + step, part.stop), dtype)
                head = WriteUploadRequest(upload=upload, offset=start * dtype.itemsize)
                field = field_header(WriteUploadRequest.DATA_FIELD_NUMBER, len(data))
                yield b"".join((head.SerializeToString(), field, data))
                tell((start - part.start) * dtype.itemsize + len(data))
        except Exception as error:  # gRPC would only log it.
            tell(error)

    def open_stream(connection: int, part: range, tell: _Tell) -> tuple[Any, Any]:
        stub = channels.stub("write_upload", connection)
        call = stub.future(chunks(part, tell), remaining(deadline), channels.metadata)
        call.add_done_callback(lambda _: tell(None if call.cancelled() else call.exception()))
        return stub, call

    _run_streams(channels, source.size, dtype, open_stream, deadline, meter)


def read(
    channels: Channels,
    handle: str,
    offset: int,
    target: Array,
    dtype: DType,
    deadline: Deadline,
    meter: Meter,
) -> None:
    """Fills `target` from a stored tensor of `dtype`, from its element `offset` on."""
    readers = []
    _keep_chunk_memory()

    def drain(call: Iterator[bytes], part: range, tell: _Tell) -> None:
        at = part.start
        try:
            for message in call:
                data = sole_field(message, ReadTensorResponse.DATA_FIELD_NUMBER)
                flat = np.frombuffer(data or ReadTensorResponse.FromString(message).data, dtype)
                if at + flat.size <= part.stop:
                    scatter(target, at, flat)
                at += flat.size
                tell((at - part.start) * dtype.itemsize)
            if at != part.stop:
                raise Internal(f"the server sent {at - part.start} elements of {len(part)}")
            tell(None)
        except Exception as error:
            tell(error)

    def open_stream(connection: int, part: range, tell: _Tell) -> tuple[Any, Any]:
        request = ReadTensorRequest(
            tensor=StoredTensor(handle=handle),
            offset=(offset + part.start) * dtype.itemsize,
            length=len(part) * dtype.itemsize,
        )
        stub = channels.stub("read_tensor", connection)
        call = stub(request.SerializeToString(), remaining(deadline), channels.metadata)
        readers.append(threading.Thread(target=drain, args=(call, part, tell), name="remul-read"))
        readers[-1].start()
        return stub, call

    try:
        _run_streams(channels, target.size, dtype, open_stream, deadline, meter)
    finally:
        for reader in readers:  # Nothing may write `target` after this returns.
            reader.join()


@functools.cache
def _keep_chunk_memory() -> None:
    """Stops glibc from returning each chunk's pages to the kernel, to be faulted in again.

    It keeps free memory up to twice the largest block, below 32 MiB, that has ever been freed.
    """
    np.empty(30 << 20, np.uint8)


def _run_streams(
    channels: Channels,
    elements: int,
    dtype: DType,
    open_stream: Callable[[int, range, _Tell], tuple[Any, Any]],
    deadline: Deadline,
    meter: Meter,
) -> None:
    """Shares the elements among streams and waits for them. The first failure cancels the rest.

    A stream that a full server refuses has moved nothing, and is opened again.
    `open_stream` returns its stub beside its call, since the stub keeps the channel open.
    """
    count = min(math.ceil(elements * dtype.itemsize / _LEAST_STREAM_BYTES), CONNECTIONS)
    events: queue.SimpleQueue[tuple[int, int | Exception | None]] = queue.SimpleQueue()
    streams = []
    moved = [0] * count
    backoff = None

    def start(index: int) -> None:
        part = range(elements * index // count, elements * (index + 1) // count)
        try:
            streams.append(open_stream(index, part, lambda event: events.put((index, event))))
        except ValueError as error:
            raise channels.translate(error) from None

    try:
        for index in range(count):
            start(index)
        running = count
        while running:
            index, event = events.get()
            if event is None:
                running -= 1
            elif isinstance(event, int):
                if event > moved[index]:  # A refused stream may have counted its first chunks.
                    meter.add(event - moved[index])
                    moved[index] = event
            else:
                error = channels.translate(event) if isinstance(event, grpc.RpcError) else event
                backoff = backoff or Backoff(deadline)
                if not (isinstance(error, ResourceExhausted) and backoff.wait(error)):
                    raise error
                start(index)
    finally:
        for _, call in streams:
            call.cancel()
