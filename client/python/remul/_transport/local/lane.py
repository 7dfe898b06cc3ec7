"""Runs plans over one local connection."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.copying import copy
from remul._base.deadline import Deadline
from remul._base.progress import Meter, Progress
from remul._base.regions import Region, locate, publish
from remul._base.results import ResultMemory
from remul._request.plan import Host, Outcome, Plan
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.lane import GrpcLane
from remul._transport.local.connection import Connection, decode, release
from remul._transport.local.parts import cut, packet_share
from remul._transport.local.slots import Slot, SlotPool, slot_size
from remul._transport.local.socket import NotSent
from remul._transport.local.staging import Binding, Staging, staging_of
from remul._transport.release_queue import Janitor
from remul.errors import Error, ResourceExhausted, Unavailable
from remul.v1.gemm_service_pb2 import ExecuteRequest, ExecuteResponse, GetServerInfoRequest
from remul.v1.local_pb2 import LocalResponse, RegisterRegionRequest

_BINDINGS_PER_SLOT = 128


class LocalLane:
    transport = "local"

    def __init__(self, connection: Connection, channels: Channels | None, janitor: Janitor) -> None:
        """`channels`, if the server's address is known, carry what this lane cannot."""
        self.peer = connection
        self._channels = channels
        self._janitor = janitor
        self._handles: weakref.WeakKeyDictionary[Region, str] = weakref.WeakKeyDictionary()
        self._slots = SlotPool(self._register, connection.server.limits.max_pinned_bytes)
        self._results = ResultMemory()

    def prove(self, deadline: Deadline) -> None:
        """Raises unless the server accepts this process's shared memory."""
        self._slots.give(self._slots.take(slot_size(0), deadline))

    def lease(self, deadline: Deadline) -> str:
        return self.peer.lease

    def empty(self, shape: Shape, dtype: DType, deadline: Deadline) -> Array:
        region, _ = self._slots.new_region(max(math.prod(shape) * dtype.itemsize, 1), deadline)
        publish(region)
        return np.ndarray(shape, dtype, np.asarray(region))

    def run(
        self, plan: Plan, arrays: list[Array], deadline: Deadline, progress: Progress | None
    ) -> Outcome:
        staging, slots = staging_of(plan), self._slots
        try:
            slot = slots.take_ready(staging.slot_size) or slots.take(staging.slot_size, deadline)
        except ResourceExhausted:
            if self._channels is None or not self._channels.usable:
                raise
            lane = GrpcLane(self._channels, self.peer.server, self._janitor, self.peer.lease)
            return lane.run(plan, arrays, deadline, progress)
        server_may_write = False
        try:
            meter = None if progress is None else Meter(progress, staging.copied_bytes)
            binding = slot.bindings.get(staging) or self._bind(staging, slot, arrays, deadline)
            _copy_in(binding, arrays, meter)
            server_may_write = True
            if binding.fits_packet:
                reply = self.peer.exchange(binding.body, deadline)
                if reply.HasField("error"):
                    reply = self.peer.insist(reply, binding.body, deadline)
                    server_may_write = False
                    response = decode(plan.method, reply)
                else:
                    response = getattr(reply, plan.method)
            else:
                response = self._send_large(plan, binding, deadline)
            server_may_write = False
            return self._copy_out(binding, arrays, meter), response
        finally:
            if server_may_write:
                slots.retire(slot)
            else:
                slots.give(slot)

    def start(
        self,
        plan: Plan,
        arrays: list[Array],
        deadline: Deadline,
        done: Callable[[Outcome | Exception], None],
    ) -> bool:
        """Starts a call if that needs no waiting. Another thread then calls `done`, once."""
        staging = staging_of(plan)
        slot = self._slots.take_ready(staging.slot_size) if self.peer.has_room else None
        if slot is None:
            return False

        def finish(reply: LocalResponse | Error) -> None:
            if isinstance(reply, Error):
                done(reply)
                return
            outcome: Outcome | Exception
            try:
                response = decode(plan.method, reply)
                outcome = self._copy_out(binding, arrays, None), response
            except Exception as error:
                outcome = error
            self._slots.give(slot)
            done(outcome)

        try:
            # With a deadline that has passed, a region that is new to the server fails at once.
            binding = slot.bindings.get(staging) or self._bind(staging, slot, arrays, 0.0)
            if binding.fits_packet:
                _copy_in(binding, arrays, None)
                self.peer.start(binding.body, deadline, finish)
                return True
        except Error:
            pass  # Nothing was sent, and `run` knows what to do about it.
        self._slots.give(slot)
        return False

    def tidy(self, unused_since: float) -> None:
        self._slots.trim(unused_since)
        self._results.trim(unused_since)

    def close(self) -> None:
        self.peer.close()
        self._drop_memory()

    def drop_after_fork(self) -> None:
        self.peer.drop_after_fork()
        self._drop_memory()

    def _drop_memory(self) -> None:
        self._slots.close()
        self._results = ResultMemory()

    def _register(self, region: Region, deadline: Deadline) -> str:
        self._janitor.sweep(deadline)
        response = self.peer.call("register_region", RegisterRegionRequest(), deadline, region.fd)
        handle: str = response.region
        self._handles[region] = handle
        weakref.finalize(region, self._janitor.post, self.peer, *release(handle)).atexit = False
        return handle

    def _bind(
        self, staging: Staging, slot: Slot, arrays: list[Array], deadline: Deadline
    ) -> Binding:
        def handle_of(host: Host) -> str:
            place = locate(arrays[host.number])
            assert place is not None
            # The array may be from another client, or from before the server's restart.
            return self._handles.get(place[0]) or self._register(place[0], deadline)

        if len(slot.bindings) >= _BINDINGS_PER_SLOT:
            del slot.bindings[next(iter(slot.bindings))]
        binding = slot.bindings[staging] = staging.bind(slot, handle_of)
        return binding

    def _copy_out(self, binding: Binding, arrays: list[Array], meter: Meter | None) -> list[Any]:
        results = []
        for output, staged in binding.outputs:
            if output.out is not None:
                result = arrays[output.out.number]
            else:
                result = self._results.empty(output.shape, output.dtype)
            if staged is not None:
                copy(result, staged, meter)
            results.append(output.returned(result))
        return results

    def _send_large(self, plan: Plan, binding: Binding, deadline: Deadline) -> Any:
        """Sends a request that is too large for a packet: by gRPC, or failing that in parts."""
        if plan.method != "execute":
            return self.peer.call(plan.method, binding.request, deadline)
        # A write finds out whether the connection, and so its regions, are still there.
        self.peer.call("get_server_info", GetServerInfoRequest(), deadline)
        request = ExecuteRequest(lease=self.peer.lease)
        request.MergeFrom(binding.request)
        limit = self.peer.server.limits.max_message_bytes
        size = packet_share(len(binding.body), plan.output_count, len(plan.kept))
        if self._channels is not None and self._channels.usable and size < limit:
            return self._channels.call("execute", request, deadline)
        return self._send_in_parts(cut(plan, request), deadline)

    def _send_in_parts(self, parts: list[ExecuteRequest], deadline: Deadline) -> ExecuteResponse:
        response = ExecuteResponse()
        try:
            for part in parts:
                response.MergeFrom(self.peer.call("execute", part, deadline))
        except Error as error:
            self._janitor.post_stored(self.peer, response)
            if isinstance(error, NotSent):  # Earlier parts have run, so no second try.
                raise Unavailable(str(error)) from None
            raise
        return response


def _copy_in(binding: Binding, arrays: list[Array], meter: Meter | None) -> None:
    for packing, staged in binding.inputs:
        copy(staged, packing.source(arrays), meter)
