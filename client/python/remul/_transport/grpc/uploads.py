"""A large call to a daemon without ExecuteStream: its uploads, its request and its downloads."""

import math
from typing import Any

import numpy as np

from remul._base.deadline import Deadline
from remul._base.layout import write_layout
from remul._base.progress import Meter
from remul._base.threads import is_main
from remul._request.prepared import PreparedCall, follow
from remul._transport.grpc.chunks import Streams
from remul._transport.grpc.execute_stream import HostArray, Link
from remul._transport.grpc.route import Route
from remul._transport.release_queue import ReleaseQueue, deletion
from remul.v1 import gemm_service_pb2 as messages
from remul.v1.tensor_pb2 import Store, TensorInfo


class Uploads:
    def __init__(
        self, link: Link, releases: ReleaseQueue, lease: str, deadline: Deadline, meter: Meter
    ) -> None:
        self._channels, self._max_message_bytes = link.channels, link.max_message_bytes
        self._releases = releases
        self._lease = lease
        self._deadline = deadline
        self._meter = meter
        self._temporaries: list[str] = []
        self._responses: list[Any] = []
        # Whether it has written to an output.
        self.touched = False

    def run(
        self,
        call: PreparedCall,
        route: Route,
        request: Any,
        inputs: list[HostArray],
        outputs: list[HostArray],
    ) -> Any:
        """`inputs` and `outputs` are the arrays that `route` sends and receives."""
        ops = getattr(request, "ops", [])
        device = request.device if ops and request.HasField("device") else None
        try:
            if len(ops) == 1 and ops[0].HasField("copy"):
                # The streams are a copy in themselves, and the device need not hold two.
                source = ops[0].copy.source
                if not call.outputs:
                    (array, dtype), packing = inputs[0], route.sent[0]
                    whole = np.broadcast_to(
                        array.mT if packing.swapped else array, packing.host.shape
                    )
                    return self._put(HostArray(whole, dtype), device, ops[0].copy.output.store)
                if call.stored and not call.kept and not source.layout.strides:
                    return self._fetch(source, outputs[0])
            if device is None and call.stored:
                device = max(call.stored, key=lambda stored: math.prod(stored.shape)).device
            handles = {}
            for packing, sent in zip(route.sent, inputs, strict=True):
                info = self._upload(sent, device, Store())
                self._temporaries.append(info.handle)
                handles[packing], device = info.handle, info.devices[0]
            for path, packing, _ in call.inputs:
                if packing in handles:
                    follow(request, path).stored.handle = handles[packing]
            received = [call.outputs[index] for index in route.received]
            for output in received:
                follow(request, output.path).store.SetInParent()
            response = self._call(call.method, request)
            for output, target in zip(received, outputs, strict=True):
                handle = response.results[output.op].outputs[output.number].stored.handle
                if output.path not in call.kept:
                    self._temporaries.append(handle)
                self._read(handle, 0, target)
            return response
        except BaseException:
            self._temporaries.clear()
            for response in self._responses:
                self._releases.post_stored(self._channels, response)
            if self._responses and (upload := getattr(self._responses[-1], "upload", "")):
                abort = messages.AbortUploadRequest(upload=upload)
                self._releases.post(self._channels, "abort_upload", abort)
            raise
        finally:
            for handle in self._temporaries:
                self._releases.post(self._channels, *deletion(handle))

    def _streams(self) -> Streams:
        return Streams(self._channels, self._deadline, self._meter)

    def _call(self, method: str, request: Any) -> Any:
        """Makes a unary call. What its response names is freed if the transfer fails."""
        if is_main():
            self._streams().unary(method, request, self._responses)
        else:
            self._responses.append(self._channels.call(method, request, self._deadline))
        return self._responses[-1]

    def _put(self, source: HostArray, device: int | None, store: Store) -> Any:
        response = messages.ExecuteResponse()
        response.results.add().outputs.add(stored=self._upload(source, device, store))
        return response

    def _fetch(self, source: Any, target: HostArray) -> Any:
        handle = source.stored.handle
        if not handle:  # All streams must read one generation of the name.
            request = messages.StatTensorRequest(tensor=source.stored, hold=True, lease=self._lease)
            handle = self._call("stat_tensor", request).tensor.handle
            self._temporaries.append(handle)
        self._read(handle, source.layout.offset, target)
        return messages.ExecuteResponse()

    def _read(self, handle: str, offset: int, target: HostArray) -> None:
        self.touched = True
        self._streams().read(handle, offset, *target)

    def _upload(self, source: HostArray, device: int | None, store: Store) -> TensorInfo:
        begin = messages.BeginUploadRequest(device=device, lease=self._lease)
        write_layout(begin.layout, source.dtype, source.array.shape)
        upload = self._call("begin_upload", begin).upload
        self._streams().write(upload, *source, self._max_message_bytes)
        finish = messages.FinishUploadRequest(upload=upload, store=store)
        info: TensorInfo = self._call("finish_upload", finish).tensor
        return info
