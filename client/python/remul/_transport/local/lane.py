"""Runs prepared calls over one local connection."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from remul._base import fork
from remul._base.arrays import Array, DType, Shape
from remul._base.copying import copy, copy_all
from remul._base.deadline import Deadline
from remul._base.progress import Meter, Progress
from remul._base.regions import Region, shared_arrays
from remul._base.results import ResultMemory
from remul._request.lists import ProductList
from remul._request.prepared import CallOutcome, Host, PreparedCall
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.lane import GrpcLane
from remul._transport.local.connection import (
    GRACE_SECONDS,
    Connection,
    decode,
    encode,
    error_of,
    release,
)
from remul._transport.local.lists import Inherited, ListStaging
from remul._transport.local.panels import PanelRun, cut_rows
from remul._transport.local.parts import packet_share, send_in_parts
from remul._transport.local.slots import SMALL_BYTES, Slot, SlotPool, slot_size
from remul._transport.local.socket import MAX_BODY_BYTES
from remul._transport.local.staging import Staging
from remul._transport.release_queue import ReleaseQueue
from remul.errors import Error, ResourceExhausted
from remul.v1.gemm_service_pb2 import GetServerInfoRequest
from remul.v1.local_pb2 import LocalRequest, LocalResponse, RegisterRegionRequest


class LocalLane:
    transport = "local"

    def __init__(
        self, connection: Connection, channels: Channels | None, releases: ReleaseQueue
    ) -> None:
        """`channels`, if the server's address is known, carry what this lane cannot."""
        self.peer = connection
        self._releases = releases
        server, lease = connection.server, connection.lease
        self._remote = GrpcLane(channels, server, releases, lease) if channels else None
        self._handles: weakref.WeakKeyDictionary[Region, str] = weakref.WeakKeyDictionary()
        self._slots = SlotPool(self._register, server.limits.max_pinned_bytes)
        self._results = ResultMemory()

    def prove(self, deadline: Deadline) -> None:
        """Raises unless the server accepts this process's shared memory."""
        self._slots.give(self._slots.take(slot_size(0), deadline))
        self.peer.trust_rings()

    def lease(self, deadline: Deadline) -> str:
        return str(self.peer.lease)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        region, _ = self._slots.new_region(max(math.prod(shape) * dtype.itemsize, 1), None)
        shared_arrays.add(region)
        # With an mmap as its base, libraries would take it for an np.memmap.
        return np.ndarray(shape, dtype, np.frombuffer(region, np.uint8))

    def run(
        self,
        call: PreparedCall,
        arrays: list[Array],
        deadline: Deadline,
        progress: Progress | None,
        admitted: bool = False,
    ) -> CallOutcome:
        staging = call.derived.get(Staging) or Staging.of(call)
        slots, size = self._slots, staging.slot_size
        if size > SMALL_BYTES and not admitted:
            return slots.budget.run(
                size, deadline, self.run, call, arrays, deadline, progress, True
            )
        try:
            slot = slots.take_idle(size) or slots.take(size, deadline)
            body = call.derived.get(slot.key) or self._encode(call, staging, slot, arrays, deadline)
        except ResourceExhausted:
            if self._remote is None or not self._remote.peer.usable:
                raise
            return self._remote.run(call, arrays, deadline, progress)
        large = size > SMALL_BYTES and progress is None and not self.peer.uses_cpu
        if large and (outcome := self._run_by_panels(call, staging, slot, arrays, body, deadline)):
            return outcome
        meter = None if progress is None else Meter(progress, staging.copied_bytes)
        _copy_in(staging, slot, arrays, meter)
        if call.lengths is not None:
            body = _with_lengths(call, body, arrays)
        if len(body) > staging.max_body_bytes:
            response = self._send_large(call, body, deadline)
        else:
            response = getattr(self._exchange(body, slot, deadline, staging.grace), call.method)
        try:
            return self._copy_out(staging, slot, arrays, meter), response
        except BaseException:
            self._releases.post_stored(self.peer, response)
            raise

    def run_list(self, call: ProductList, deadline: Deadline) -> CallOutcome | None:
        """Returns None, having sent nothing, if the list must be prepared as other calls are."""
        try:
            staging = ListStaging(call)
        except Inherited:
            return None
        if staging.slot_size <= SMALL_BYTES:
            return self._run_list(call, staging, deadline)
        budget = self._slots.budget
        return budget.run(staging.slot_size, deadline, self._run_list, call, staging, deadline)

    def start(
        self,
        call: PreparedCall,
        arrays: list[Array],
        deadline: Deadline,
        done: Callable[[CallOutcome | Exception], None],
    ) -> bool:
        """Starts a call if that needs no waiting. Another thread then calls `done`, once."""
        staging, peer = call.derived.get(Staging) or Staging.of(call), self.peer
        # Some of the window is left to other calls.
        if staging.slot_size > SMALL_BYTES or len(peer.awaited) >= peer.window * 3 // 4:
            return False
        if (slot := self._slots.take_idle(staging.slot_size)) is None:
            return False

        def finish(reply: LocalResponse | Error) -> None:
            if isinstance(reply, Error):
                return done(reply)
            try:
                response = decode(call.method, reply, deadline)
                outcome = self._copy_out(staging, slot, arrays, None), response
            except Exception as error:
                self._slots.give(slot)
                return done(error)
            done(outcome)

        try:
            # With a deadline that has passed, a region that is new to the server fails at once.
            body = call.derived.get(slot.key) or self._encode(call, staging, slot, arrays, 0.0)
            if call.lengths is not None:
                body = _with_lengths(call, body, arrays)
            if len(body) <= staging.max_body_bytes:
                _copy_in(staging, slot, arrays, None)
                peer.start(body, deadline, staging.grace, finish)
                return True
        except Error:
            pass  # Nothing was sent, and `run` knows what to do about it.
        self._slots.give(slot)
        return False

    def tidy(self, unused_since: float) -> bool:
        self._slots.trim(unused_since)
        self._results.trim(unused_since)
        return self._remote is None or self._remote.tidy(unused_since)

    def close(self) -> None:
        self.peer.close()
        self._slots.close()
        self.tidy(math.inf)

    def after_fork(self) -> None:
        self.peer.after_fork()
        self.close()

    def _run_by_panels(
        self,
        call: PreparedCall,
        staging: Staging,
        slot: Slot,
        arrays: list[Array],
        body: bytes,
        deadline: Deadline,
    ) -> CallOutcome | None:
        """Returns None, and keeps the slot, if the call must go whole."""
        if len(panels := cut_rows(call, staging)) < 2:
            return None
        (output,) = call.outputs
        result = self._results.empty(output.shape, output.dtype)
        attempt = PanelRun(self.peer, self._releases, body, deadline)
        if (response := attempt.run(call, staging, slot, arrays, panels, result)) is None:
            self._releases.flush(deadline)
            return None
        self._give_back(slot)
        return [output.returned(result)], response

    def _give_back(self, slot: Slot) -> None:
        """Due once results have been copied out, which in a forked child they have not."""
        if self.peer.inherited:
            raise fork.interrupted()
        self._slots.give(slot)

    def _run_list(
        self, call: ProductList, staging: ListStaging, deadline: Deadline
    ) -> CallOutcome | None:
        slots, size = self._slots, staging.slot_size
        try:
            slot = slots.take_idle(size) or slots.take(size, deadline)
            request = staging.request(slot, lambda region: self._handle(region, deadline))
        except ResourceExhausted:
            return None
        body = encode(call.method, request)
        staging.copy_in(slot)
        if packet_share(len(body), call.output_count, 0) > MAX_BODY_BYTES:
            response = self._send_large(call, body, deadline)
        else:
            response = self._exchange(body, slot, deadline, GRACE_SECONDS).execute
        results = staging.copy_out(slot, self._results)
        self._give_back(slot)
        return results, response

    def _exchange(self, body: bytes, slot: Slot, deadline: Deadline, grace: float) -> LocalResponse:
        """Returns a reply that is no error. If the server refuses, it gives the slot back."""
        reply = self.peer.exchange(body, deadline, -1, grace)
        if reply.HasField("error"):
            reply = self.peer.retry(reply, body, deadline, -1, grace)
            if reply.HasField("error"):
                self._slots.give(slot)
                raise error_of(reply, deadline)
        return reply

    def _handle(self, region: Region, deadline: Deadline) -> str:
        # Its array may be from another client, or from before the server's restart.
        return self._handles.get(region) or self._register(region, deadline)

    def _register(self, region: Region, deadline: Deadline) -> str:
        self._releases.flush(deadline)
        if region.inherited:
            raise fork.interrupted()
        request, fd = RegisterRegionRequest(), region.file.fileno()
        handle: str = self.peer.call("register_region", request, deadline, fd).region
        self._releases.post_on_drop(region, self.peer, *release(handle))
        self._handles[region] = handle
        return handle

    def _encode(
        self,
        call: PreparedCall,
        staging: Staging,
        slot: Slot,
        arrays: list[Array],
        deadline: Deadline,
    ) -> bytes:
        def handle_of(host: Host) -> str:
            with shared_arrays.adding:
                place = shared_arrays.locate(arrays[host.number])
            if place is None or place[0].inherited:
                raise fork.interrupted()
            return self._handle(place[0], deadline)

        body = encode(call.method, staging.request(call, slot, handle_of))
        return call.remember(slot.key, body, len(body))

    def _copy_out(
        self, staging: Staging, slot: Slot, arrays: list[Array], meter: Meter | None
    ) -> list[Any]:
        """Returns the values of the outputs, and gives the slot back."""
        results = []
        for output, at in staging.outputs:
            result = None if output.out is None else arrays[output.out.number]
            if at is not None:
                staged = slot.array(output.shape, output.wire_dtype, at)
                if result is None and meter is None and slot.size <= SMALL_BYTES:
                    result = staged.astype(output.dtype)
                else:
                    if result is None:
                        result = self._results.empty(output.shape, output.dtype)
                    copy(result, staged, meter)
            assert result is not None
            results.append(output.returned(result))
        self._give_back(slot)
        return results

    def _send_large(self, call: PreparedCall, body: bytes, deadline: Deadline) -> Any:
        """Sends a request that is too large for a packet: by gRPC, or failing that in parts."""
        request = getattr(LocalRequest.FromString(body), call.method)
        if call.method != "execute":
            return self.peer.call(call.method, request, deadline)
        # A write finds out whether the connection, and so its regions, are still there.
        self.peer.call("get_server_info", GetServerInfoRequest(), deadline)
        size = packet_share(len(body), call.output_count, len(call.kept))
        fits = size < self.peer.server.limits.max_message_bytes
        if fits and self._remote is not None and self._remote.peer.usable:
            request.lease = self.peer.lease
            return self._remote.peer.call("execute", request, deadline)
        return send_in_parts(call, request, self.peer, self._releases, deadline)


def _with_lengths(call: PreparedCall, body: bytes, arrays: list[Array]) -> bytes:
    request = LocalRequest.FromString(body)
    call.fill_lengths(request.execute, arrays)
    return request.SerializeToString()


def _copy_in(staging: Staging, slot: Slot, arrays: list[Array], meter: Meter | None) -> None:
    large = []
    for packing, at in staging.inputs:
        host, dtype, shape, repeats, swapped = packing
        source = packing.source(arrays) if repeats or swapped else arrays[host.number]
        staged = slot.array(shape, dtype, at)
        if meter is None and slot.size <= SMALL_BYTES:
            staged[...] = source
        else:
            large.append((staged, source))
    if large:
        copy_all(large, meter)
