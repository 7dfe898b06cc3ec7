"""One call over gRPC: where its arrays come from and go to, whichever way they travel."""

import dataclasses
from typing import Any

import numpy as np

from remul._base.arrays import Array
from remul._base.copying import copy, gather
from remul._base.deadline import Deadline
from remul._base.layout import write_layout
from remul._base.progress import Meter, Progress
from remul._base.results import ResultMemory
from remul._request.prepared import CallOutcome, Output, PreparedCall, follow
from remul._transport.grpc.execute_stream import ExecuteStream, HostArray, Link
from remul._transport.grpc.route import Route, add_array
from remul._transport.grpc.uploads import Uploads
from remul._transport.release_queue import ReleaseQueue, deletion
from remul.errors import Error
from remul.v1.gemm_service_pb2 import ExecuteStreamRequest

# Up to this many bytes for `out` arrays are held back until all have arrived, so that a failure
# leaves them untouched. Beyond it the memory matters more.
HELD_BACK_BYTES = 128 << 20


@dataclasses.dataclass
class Transfer:
    link: Link
    releases: ReleaseQueue
    results: ResultMemory
    lease: str
    call: PreparedCall
    route: Route
    arrays: list[Array]
    deadline: Deadline
    progress: Progress | None

    def run(self) -> CallOutcome:
        call, route = self.call, self.route
        message = type(route.request)()
        message.CopyFrom(route.request)
        request = message.execute if isinstance(message, ExecuteStreamRequest) else message
        call.fill_lengths(request, self.arrays)
        if self.lease and call.method == "execute":
            request.lease = self.lease
        for path, packing, _ in route.inline:
            source = packing.source(self.arrays)
            follow(request, path).data = bytes(gather(source, 0, source.size, packing.dtype))
        stores = [follow(request, path).store for path in call.kept]
        unnamed = [store for store in stores if not store.name]
        return self.releases.guard(self.link.channels, unnamed, self._exchange, message)

    def _exchange(self, message: Any) -> CallOutcome:
        call, route, meter = self.call, self.route, Meter(self.progress, self.route.nbytes)
        targets, direct = self._targets()
        if not route.streamed:
            response = self.link.channels.call(call.method, message, self.deadline)
        else:
            response = self._stream(message, targets, direct, meter)
        try:
            return self._collect(response, targets, meter), response
        except BaseException:
            self.releases.post_stored(self.link.channels, response)
            raise

    def _stream(self, message: Any, targets: dict[int, Array], direct: bool, meter: Meter) -> Any:
        call, route = self.call, self.route
        inputs = [HostArray(each.source(self.arrays), each.dtype) for each in route.sent]
        outputs = [HostArray(targets[i], call.outputs[i].wire_dtype) for i in route.received]
        mover: ExecuteStream | Uploads
        try:
            if "execute_stream" not in self.link.channels.features:
                mover = Uploads(self.link, self.releases, self.lease, self.deadline, meter)
                return mover.run(call, route, message, inputs, outputs)
            mover = ExecuteStream(self.link, inputs, outputs, self.deadline)
            if call.method == "execute":
                return mover.run(message, meter)
            return self._call_on_stored(mover, message, inputs, meter)
        except Error as error:
            if direct and mover.touched:
                raise type(error)(f"{error}; out may be partly written") from None
            raise

    def _call_on_stored(
        self, stream: ExecuteStream, message: Any, inputs: list[HostArray], meter: Meter
    ) -> Any:
        """For a method other than Execute, whose large inputs pass through unnamed tensors."""
        upload, stores = ExecuteStreamRequest(), {}
        upload.execute.lease = self.lease
        for packing, values in zip(self.route.sent, inputs, strict=True):
            op = upload.execute.ops.add().copy
            op.source.array = add_array(upload, values.dtype, values.array.shape)
            write_layout(op.source.layout, values.dtype, values.array.shape)
            stores[packing] = op.output.store

        def call() -> Any:
            stream.run(upload, meter)
            for path, packing, _ in self.call.inputs:
                if packing in stores:
                    follow(message, path).stored.handle = stores[packing].handle
            return self.link.channels.call(self.call.method, message, self.deadline)

        response = self.releases.guard(self.link.channels, list(stores.values()), call)
        for store in stores.values():
            self.releases.post(self.link.channels, *deletion(store.handle))
        return response

    def _targets(self) -> tuple[dict[int, Array], bool]:
        """Returns where the outputs that are streamed go, and whether any is the caller's own."""
        targets, room, direct = {}, HELD_BACK_BYTES, False
        for index in self.route.received:
            output = self.call.outputs[index]
            out = None if output.out is None else self.arrays[output.out.number]
            if out is not None and out.nbytes > room and not self._is_read(output, out):
                targets[index], direct = np.asarray(out), True
            else:
                targets[index] = self.results.empty(output.shape, output.dtype)
                room -= 0 if out is None else out.nbytes
        return targets, direct

    def _is_read(self, output: Output, out: Array) -> bool:
        """Whether the server may ask for some of `out` after it has sent that part's result."""
        return any(
            np.may_share_memory(out, self.arrays[packing.host.number])
            for path, packing, _ in self.call.inputs
            if (path, packing.host) != (output.updates, output.out)
        )

    def _collect(self, response: Any, targets: dict[int, Array], meter: Meter) -> list[Any]:
        results = []
        for index, output in enumerate(self.call.outputs):
            out = None if output.out is None else self.arrays[output.out.number]
            if (result := targets.get(index)) is None:
                of_op = response.results[output.op] if self.call.method == "execute" else response
                data = of_op.outputs[output.number].data
                values = np.frombuffer(data, output.wire_dtype).reshape(output.shape)
                result = self.results.empty(output.shape, output.dtype) if out is None else out
                copy(result, values)
            elif out is not None and not np.may_share_memory(out, result):
                copy(out, result)
            results.append(output.returned(result if out is None else out))
        meter.finish()
        return results
