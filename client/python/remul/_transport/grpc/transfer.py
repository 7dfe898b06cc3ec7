"""One call over gRPC: its uploads, its request and its downloads."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType
from remul._base.copying import copy, gather
from remul._base.deadline import Deadline
from remul._base.layout import write_layout
from remul._base.progress import Meter, Progress
from remul._base.results import ResultMemory
from remul._base.threads import is_main
from remul._request.prepared import CallOutcome, Packing, Path, PreparedCall, TooLarge, follow
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.streams import Streams
from remul._transport.release_queue import ReleaseQueue, deletion
from remul.errors import Error
from remul.v1 import gemm_service_pb2 as messages
from remul.v1.tensor_pb2 import Store, TensorInfo

# Up to this many bytes for `out` arrays are held back until all have arrived, so that a failure
# leaves them untouched. Beyond it the memory matters more.
HELD_BACK_BYTES = 128 << 20
# From here on a stream beats one message, for all its extra round trips.
_INLINE_BYTES = 4 << 20
# More than the layout and framing of one tensor take.
_FIELD_BYTES = 256
_LENGTH_BYTES = 4


class Route:
    """Which of a call's arrays travel inline, and its request but for their values."""

    def __init__(self, call: PreparedCall, max_message_bytes: int) -> None:
        fields = len(call.inputs) + len(call.kept) + call.output_count
        room = max_message_bytes - call.request.ByteSize() - _FIELD_BYTES * (fields + 4)
        room -= _LENGTH_BYTES * call.sequences
        if room < 0 and call.lengths:
            raise TooLarge(f"the call does not fit a message of {max_message_bytes} bytes")
        self.request, self.max_message_bytes = call.new_request(), max_message_bytes
        self.packings: dict[Any, int] = collections.Counter()
        for each in call.inputs:
            self.packings[each.packing] += each.packing.nbytes
            each.write_packed(follow(self.request, each.path).layout)
        # The inputs, and the paths of the outputs, that pass through unnamed tensors.
        self.streamed: set[Packing | Path] = set()
        for sizes in self.packings, {output.path: output.nbytes for output in call.outputs}:
            total = 0
            for key, nbytes in sorted(
                sizes.items(), key=lambda item: (item[0] not in call.ids, item[1])
            ):
                total += nbytes
                if key in call.ids:
                    if total > room:
                        raise TooLarge(
                            f"a sequence's ids do not fit the server's messages of "
                            f"{max_message_bytes} bytes; give lengths, or make several calls"
                        )
                elif nbytes and (nbytes > _INLINE_BYTES or total > room):
                    self.streamed.add(key)
        for output in call.outputs:
            if output.path in self.streamed:
                follow(self.request, output.path).store.SetInParent()
            else:
                follow(self.request, output.path).inline_data = True
        self.nbytes = sum(each.nbytes for each in (*self.packings, *call.outputs))

    @classmethod
    def of(cls, call: PreparedCall, max_message_bytes: int) -> "Route":
        key, nbytes = (cls, max_message_bytes), 1024 * (len(call.inputs) + call.output_count)
        return call.derived.get(key) or call.remember(key, cls(call, max_message_bytes), nbytes)


@dataclasses.dataclass
class Transfer:
    channels: Channels
    releases: ReleaseQueue
    results: ResultMemory
    lease: str
    call: PreparedCall
    route: Route
    arrays: list[Array]
    deadline: Deadline
    progress: Progress | None
    _temporaries: list[str] = dataclasses.field(default_factory=list)
    _responses: list[Any] = dataclasses.field(default_factory=list)

    def run(self) -> CallOutcome:
        call, ops = self.call, getattr(self.call.request, "ops", [])
        try:
            if self.route.streamed and len(ops) == 1 and ops[0].HasField("copy"):
                # The streams are a copy in themselves, and the device need not hold two.
                if not call.outputs:
                    return self._put(ops[0].copy.output.store)
                if call.stored and not call.kept and not ops[0].copy.source.layout.strides:
                    return self._fetch(ops[0].copy.source)
            return self._execute()
        except BaseException:
            self._temporaries.clear()
            for response in self._responses:
                self.releases.post_stored(self.channels, response)
            if self._responses and (upload := getattr(self._responses[-1], "upload", "")):
                abort = messages.AbortUploadRequest(upload=upload)
                self.releases.post(self.channels, "abort_upload", abort)
            raise
        finally:
            for handle in self._temporaries:
                self.releases.post(self.channels, *deletion(handle))

    def _call(self, method: str, request: Any) -> Any:
        """Makes a unary call. What its response names is freed if the transfer fails."""
        if self.route.streamed and is_main():
            streams = Streams(self.channels, self.deadline, Meter(None, 0))
            streams.unary(method, request, self._responses)
        else:
            self._responses.append(self.channels.call(method, request, self.deadline))
        return self._responses[-1]

    def _put(self, store: Store) -> CallOutcome:
        packing = self.call.inputs[0].packing
        source = self.arrays[packing.host.number]
        meter = Meter(self.progress, source.size * packing.dtype.itemsize)
        info = self._upload(source, packing.dtype, self._named_device(), store, meter)
        response = messages.ExecuteResponse()
        response.results.add().outputs.add(stored=info)
        return [], response

    def _fetch(self, source: Any) -> CallOutcome:
        output, handle = self.call.outputs[0], source.stored.handle
        if not handle:  # All streams must read one generation of the name.
            request = messages.StatTensorRequest(tensor=source.stored, hold=True, lease=self.lease)
            handle = self._call("stat_tensor", request).tensor.handle
            self._temporaries.append(handle)
        result = self.results.empty(output.shape, output.dtype)
        streams = Streams(self.channels, self.deadline, Meter(self.progress, output.nbytes))
        streams.read(handle, source.layout.offset, result, output.dtype)
        return [output.returned(result)], messages.ExecuteResponse()

    def _execute(self) -> CallOutcome:
        call, route, meter = self.call, self.route, Meter(self.progress, self.route.nbytes)
        request = type(route.request)()
        request.CopyFrom(route.request)
        call.fill_lengths(request, self.arrays)
        if self.lease and call.method == "execute":
            request.lease = self.lease
        device = self._named_device()
        if device is None and call.stored and route.streamed:
            device = max(call.stored, key=lambda stored: math.prod(stored.shape)).device
        handles, inline_bytes = {}, 0
        for packing in route.packings:
            if packing in route.streamed:
                source = packing.source(self.arrays)
                info = self._upload(source, packing.dtype, device, Store(), meter)
                self._temporaries.append(info.handle)
                handles[packing], device = info.handle, info.devices[0]
            else:
                inline_bytes += packing.nbytes
        for path, packing, _ in call.inputs:
            if packing in handles:
                follow(request, path).stored.handle = handles[packing]
            else:
                source = packing.source(self.arrays)
                follow(request, path).data = bytes(gather(source, 0, source.size, packing.dtype))

        response = self._call(call.method, request)
        meter.add(inline_bytes)
        return self._receive(response, meter), response

    def _receive(self, response: Any, meter: Meter) -> list[Any]:
        results = []
        held_back: list[tuple[Array, Array]] = []
        room, touched = HELD_BACK_BYTES, False
        try:
            for output in self.call.outputs:
                given = response.results[output.op].outputs[output.number]
                out = None if output.out is None else self.arrays[output.out.number]
                if out is not None and out.nbytes > room:
                    target, touched = np.asarray(out), True
                else:
                    target = self.results.empty(output.shape, output.dtype)
                    if out is not None:
                        room -= out.nbytes
                        held_back.append((out, target))
                if output.path in self.route.streamed:
                    if output.path not in self.call.kept:
                        self._temporaries.append(given.stored.handle)
                    streams = Streams(self.channels, self.deadline, meter)
                    streams.read(given.stored.handle, 0, target, output.wire_dtype)
                else:
                    copy(target, np.frombuffer(given.data, output.wire_dtype).reshape(output.shape))
                    meter.add(output.nbytes)
                results.append(output.returned(target if out is None else out))
        except Error as error:
            if touched:
                raise type(error)(f"{error}; out may be partly written") from None
            raise
        for out, target in held_back:
            copy(out, target)
        return results

    def _upload(
        self, source: Array, dtype: DType, device: int | None, store: Store, meter: Meter
    ) -> TensorInfo:
        begin = messages.BeginUploadRequest(device=device, lease=self.lease)
        write_layout(begin.layout, dtype, source.shape)
        upload = self._call("begin_upload", begin).upload
        streams = Streams(self.channels, self.deadline, meter)
        streams.write(upload, source, dtype, self.route.max_message_bytes)
        finish = messages.FinishUploadRequest(upload=upload, store=store)
        info: TensorInfo = self._call("finish_upload", finish).tensor
        return info

    def _named_device(self) -> int | None:
        named = self.call.method == "execute" and self.call.request.HasField("device")
        return self.call.request.device if named else None
