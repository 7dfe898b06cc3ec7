"""Moves the bytes of one large tensor, in chunks over several connections."""

import functools
import math
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import numpy as np

from remul._arrays import Array, DType
from remul._copying import gather, scatter
from remul._deadline import Deadline, remaining
from remul._framing import field_header, sole_field
from remul._grpc.channels import CONNECTIONS, Channels
from remul._progress import Meter
from remul.errors import Internal
from remul.v1.gemm_service_pb2 import ReadTensorRequest, ReadTensorResponse, WriteUploadRequest
from remul.v1.tensor_pb2 import StoredTensor

_CHUNK_BYTES = 1 << 20
_LEAST_STREAM_BYTES = 4 << 20

# What a stream tells the calling thread: bytes moved, its failure, or None at its end.
_Events = queue.SimpleQueue[int | Exception | None]


def write(
    channels: Channels,
    upload: str,
    source: Array,
    dtype: DType,
    deadline: Deadline,
    meter: Meter,
) -> None:
    """Writes the elements of `source`, as `dtype` and in row-major order, to an upload."""
    events: _Events = queue.SimpleQueue()
    step = _CHUNK_BYTES // dtype.itemsize
    _keep_chunk_memory()

    def chunks(part: range) -> Iterator[bytes]:
        try:
            for start in part[::step]:
                data = gather(source, start, min(start + step, part.stop), dtype)
                head = WriteUploadRequest(upload=upload, offset=start * dtype.itemsize)
                field = field_header(WriteUploadRequest.DATA_FIELD_NUMBER, len(data))
                yield b"".join((head.SerializeToString(), field, data))
                events.put(len(data))
        except Exception as error:  # gRPC would only log it.
            events.put(error)

    def open_stream(connection: int, part: range) -> tuple[Any, Any]:
        stub = channels.stub("write_upload", connection)
        call = stub.future(chunks(part), timeout=remaining(deadline))
        call.add_done_callback(lambda _: events.put(None if call.cancelled() else call.exception()))
        return stub, call

    _run_streams(channels, source.size, dtype, open_stream, events, meter)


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
    events: _Events = queue.SimpleQueue()
    readers = []
    _keep_chunk_memory()

    def drain(call: Iterator[bytes], part: range) -> None:
        at = part.start
        try:
            for message in call:
                data = sole_field(message, ReadTensorResponse.DATA_FIELD_NUMBER)
                flat = np.frombuffer(data or ReadTensorResponse.FromString(message).data, dtype)
                if at + flat.size <= part.stop:
                    scatter(target, at, flat)
                at += flat.size
                events.put(flat.nbytes)
            if at != part.stop:
                raise Internal(f"the server sent {at - part.start} elements of {len(part)}")
            events.put(None)
        except Exception as error:
            events.put(error)

    def open_stream(connection: int, part: range) -> tuple[Any, Any]:
        request = ReadTensorRequest(
            tensor=StoredTensor(handle=handle),
            offset=(offset + part.start) * dtype.itemsize,
            length=len(part) * dtype.itemsize,
        )
        stub = channels.stub("read_tensor", connection)
        call = stub(request.SerializeToString(), timeout=remaining(deadline))
        readers.append(threading.Thread(target=drain, args=(call, part), name="remul-read"))
        readers[-1].start()
        return stub, call

    try:
        _run_streams(channels, target.size, dtype, open_stream, events, meter)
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
    open_stream: Callable[[int, range], tuple[Any, Any]],
    events: _Events,
    meter: Meter,
) -> None:
    """Shares the elements among streams and waits for them. The first failure cancels the rest.

    `open_stream` returns its stub beside its call, since the stub keeps the channel open.
    """
    count = min(math.ceil(elements * dtype.itemsize / _LEAST_STREAM_BYTES), CONNECTIONS)
    streams = []
    try:
        for index in range(count):
            part = range(elements * index // count, elements * (index + 1) // count)
            try:
                streams.append(open_stream(index, part))
            except ValueError as error:
                raise channels.translate(error) from None
        while count:
            event = events.get()
            if event is None:
                count -= 1
            elif isinstance(event, int):
                meter.add(event)
            else:
                raise channels.translate(event) if isinstance(event, grpc.RpcError) else event
    finally:
        for _, call in streams:
            call.cancel()
