"""One call over gRPC: its uploads, its request and its downloads."""

import dataclasses
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType
from remul._base.copying import copy, gather
from remul._base.deadline import Deadline
from remul._base.layout import write_layout
from remul._base.progress import Meter, Progress
from remul._base.results import ResultMemory
from remul._request.plan import Outcome, Output, Packing, Path, Plan, follow
from remul._transport.grpc import streams
from remul._transport.grpc.channels import Channels
from remul._transport.release_queue import Janitor, deletion
from remul.errors import Error
from remul.v1.gemm_service_pb2 import (
    AbortUploadRequest,
    BeginUploadRequest,
    ExecuteResponse,
    FinishUploadRequest,
    StatTensorRequest,
)
from remul.v1.tensor_pb2 import Store, Tensor, TensorInfo

# Up to this many bytes for `out` arrays are held back until all have arrived, so that a failure
# leaves them untouched. Beyond it the memory matters more.
HELD_BACK_BYTES = 128 << 20


@dataclasses.dataclass(kw_only=True)
class Transfer:
    channels: Channels
    janitor: Janitor
    results: ResultMemory
    lease: str
    deadline: Deadline
    _temporaries: list[str] = dataclasses.field(default_factory=list)

    def run(
        self,
        plan: Plan,
        arrays: list[Array],
        streamed: set[Packing | Path],
        progress: Progress | None,
    ) -> Outcome:
        """Runs `plan`. What `streamed` names passes through unnamed tensors on the server."""
        try:
            if streamed and plan.method == "execute" and _is_one_copy(plan):
                # The streams are a copy in themselves, and the device need not hold two.
                if not plan.outputs:
                    return self._put(plan, arrays, progress)
                strided = plan.request.ops[0].copy.source.layout.strides
                if plan.stored and not plan.kept and not strided:
                    return self._fetch(plan, progress)
            return self._execute(plan, arrays, streamed, progress)
        finally:
            for handle in self._temporaries:
                self.janitor.post(self.channels, *deletion(handle))

    def _put(self, plan: Plan, arrays: list[Array], progress: Progress | None) -> Outcome:
        packing = plan.inputs[0].packing
        source, store = arrays[packing.host.number], plan.request.ops[0].copy.output.store
        meter = Meter(progress, source.size * packing.dtype.itemsize)
        info = self._upload(source, packing.dtype, _named_device(plan), store, meter)
        response = ExecuteResponse()
        response.results.add().outputs.add(stored=info)
        return [], response

    def _fetch(self, plan: Plan, progress: Progress | None) -> Outcome:
        source: Tensor = plan.request.ops[0].copy.source
        output, handle = plan.outputs[0], source.stored.handle
        if not handle:  # All streams must read one generation of the name.
            request = StatTensorRequest(tensor=source.stored, hold=True, lease=self.lease)
            handle = self.channels.call("stat_tensor", request, self.deadline).tensor.handle
            self._temporaries.append(handle)
        result = self.results.empty(output.shape, output.dtype)
        meter, offset = Meter(progress, output.nbytes), source.layout.offset
        streams.read(self.channels, handle, offset, result, output.dtype, self.deadline, meter)
        return [output.returned(result)], ExecuteResponse()

    def _execute(
        self,
        plan: Plan,
        arrays: list[Array],
        streamed: set[Packing | Path],
        progress: Progress | None,
    ) -> Outcome:
        packings = dict.fromkeys(each.packing for each in plan.inputs)
        moved: list[Packing | Output] = [*packings, *plan.outputs]
        meter = Meter(progress, sum(each.nbytes for each in moved))
        request = plan.new_request()
        if plan.method == "execute":
            request.lease = self.lease

        device = _named_device(plan)
        if device is None and plan.stored:
            device = max(plan.stored, key=lambda stored: np.prod(stored.shape)).device
        handles = {}
        for packing in packings:
            if packing in streamed:
                info = self._upload(packing.source(arrays), packing.dtype, device, Store(), meter)
                self._temporaries.append(info.handle)
                handles[packing], device = info.handle, info.devices[0]
        for each in plan.inputs:
            tensor = follow(request, each.path)
            each.write_packed(tensor.layout)
            if each.packing in handles:
                tensor.stored.handle = handles[each.packing]
            else:
                source = each.packing.source(arrays)
                tensor.data = bytes(gather(source, 0, source.size, each.packing.dtype))
        for output in plan.outputs:
            if output.path in streamed:
                follow(request, output.path).store.SetInParent()
            else:
                follow(request, output.path).inline_data = True

        response = self.channels.call(plan.method, request, self.deadline)
        try:
            meter.add(sum(packing.nbytes for packing in packings if packing not in handles))
            return self._receive(plan, arrays, streamed, response, meter), response
        except BaseException:
            if plan.method == "execute":
                self.janitor.post_stored(self.channels, response)
            raise

    def _receive(
        self,
        plan: Plan,
        arrays: list[Array],
        streamed: set[Packing | Path],
        response: Any,
        meter: Meter,
    ) -> list[Any]:
        results = []
        held_back: list[tuple[Array, Array]] = []
        room = HELD_BACK_BYTES
        touched = False
        try:
            for output in plan.outputs:
                given = response.results[output.op].outputs[output.number]
                if output.out is None:
                    result = target = self.results.empty(output.shape, output.dtype)
                else:
                    result = arrays[output.out.number]
                    if result.nbytes <= room:
                        room -= result.nbytes
                        target = self.results.empty(output.shape, output.dtype)
                        held_back.append((result, target))
                    else:
                        target, touched = np.asarray(result), True
                if output.path in streamed:
                    handle, dtype = given.stored.handle, output.wire_dtype
                    if output.path not in plan.kept:
                        self._temporaries.append(handle)
                    streams.read(self.channels, handle, 0, target, dtype, self.deadline, meter)
                else:
                    copy(target, np.frombuffer(given.data, output.wire_dtype).reshape(output.shape))
                    meter.add(output.nbytes)
                results.append(output.returned(result))
        except Error as error:
            if touched:
                raise type(error)(f"{error}; out is partly written") from None
            raise
        for result, target in held_back:
            copy(result, target)
        return results

    def _upload(
        self, source: Array, dtype: DType, device: int | None, store: Store, meter: Meter
    ) -> TensorInfo:
        begin = BeginUploadRequest(device=device, lease=self.lease)
        write_layout(begin.layout, dtype, source.shape)
        upload = self.channels.call("begin_upload", begin, self.deadline).upload
        try:
            streams.write(self.channels, upload, source, dtype, self.deadline, meter)
            finish = FinishUploadRequest(upload=upload, store=store)
            info: TensorInfo = self.channels.call("finish_upload", finish, self.deadline).tensor
        except BaseException:
            self.janitor.post(self.channels, "abort_upload", AbortUploadRequest(upload=upload))
            raise
        return info


def _is_one_copy(plan: Plan) -> bool:
    return len(plan.request.ops) == 1 and plan.request.ops[0].HasField("copy")


def _named_device(plan: Plan) -> int | None:
    named = plan.method == "execute" and plan.request.HasField("device")
    return plan.request.device if named else None
