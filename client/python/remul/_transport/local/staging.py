"""Decides which of a call's arrays the server uses in place, and lays the rest out in a slot."""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

from remul._base.arrays import DType, Shape
from remul._base.layout import extent, is_writable, write_layout
from remul._request.prepared import Host, Path, PreparedCall, follow
from remul._transport.local.connection import GRACE_SECONDS, WRITING_GRACE_SECONDS
from remul._transport.local.parts import packet_share
from remul._transport.local.slots import Slot, slot_size
from remul._transport.local.socket import MAX_BODY_BYTES
from remul.v1.tensor_pb2 import Tensor

_ALIGNMENT = 256


class _Place(NamedTuple):
    """A view of a region, counted in elements."""

    region: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, host: Host, dtype: DType) -> "_Place | None":
        """Returns None unless the server can read `host` as `dtype` where it lies."""
        if not host.region or host.dtype != dtype or 0 in host.shape:
            return None
        steps = [
            step if size > 1 else 0
            for size, step in zip(host.shape, host.byte_strides, strict=True)
        ]
        if any(count < 0 or count % dtype.itemsize for count in (*steps, host.byte_offset)):
            return None
        strides = tuple(step // dtype.itemsize for step in steps)
        return cls(host.region, dtype, host.shape, strides, host.byte_offset // dtype.itemsize)

    @property
    def start(self) -> tuple[int, int]:
        return self.region, self.offset * self.dtype.itemsize

    @property
    def end(self) -> tuple[int, int]:
        return self.region, (self.offset + extent(self.shape, self.strides)) * self.dtype.itemsize

    def write(self, tensor: Tensor, handle: str, wire_shape: Shape) -> None:
        tensor.region = handle
        write_layout(tensor.layout, self.dtype, wire_shape, self.shape, self.strides, self.offset)


class Staging:
    """Where a call's arrays lie in any slot that is large enough, in bytes from its start."""

    def __init__(self, call: PreparedCall) -> None:
        self._places = places = _in_place(call)
        packings = dict.fromkeys(each.packing for each in call.inputs if each.path not in places)
        self._end = self.copied_bytes = 0
        self.inputs = [(packing, self._reserve(packing.nbytes)) for packing in packings]
        # With None, the server writes `out` itself.
        self.outputs = [
            (output, None if output.path in places else self._reserve(output.nbytes))
            for output in call.outputs
        ]
        writes_out = any(at is None for _, at in self.outputs)
        self.grace = WRITING_GRACE_SECONDS if writes_out else GRACE_SECONDS
        self.slot_size = slot_size(self._end)
        self.max_body_bytes = MAX_BODY_BYTES - packet_share(0, call.output_count, len(call.kept))

    @classmethod
    def of(cls, call: PreparedCall) -> "Staging":
        return call.remember(cls, cls(call), 256 * (len(call.inputs) + len(call.outputs)))

    def request(self, call: PreparedCall, slot: Slot, handle_of: Callable[[Host], str]) -> Any:
        """Completes the request. `handle_of` names the region of an array that stays in place."""
        request, offsets = call.new_request(), dict(self.inputs)
        for each in call.inputs:
            tensor, packing = follow(request, each.path), each.packing
            if (place := self._places.get(each.path)) is not None:
                place.write(tensor, handle_of(packing.host), each.wire_shape)
            else:
                tensor.region, start = slot.handle, slot.offset + offsets[packing]
                each.write_packed(tensor.layout, start // packing.dtype.itemsize)
        for output, at in self.outputs:
            tensor, dtype = follow(request, output.path).region, output.wire_dtype
            if at is not None:
                tensor.region, offset = slot.handle, (slot.offset + at) // dtype.itemsize
                write_layout(tensor.layout, dtype, output.wire_shape, offset=offset)
            elif output.out is not None:
                self._places[output.path].write(tensor, handle_of(output.out), output.wire_shape)
        return request

    def _reserve(self, nbytes: int) -> int:
        at = self._end if nbytes else 0
        self._end += nbytes + -nbytes % _ALIGNMENT
        self.copied_bytes += nbytes
        return at


def _in_place(call: PreparedCall) -> dict[Path, _Place]:
    """Returns the fields whose arrays need no copy.

    An output's span may meet no other, but for that of the identical input which it updates.
    """
    places = {
        each.path: place
        for each in call.inputs
        if (place := _Place.of(each.packing.host, each.packing.dtype)) is not None
    }
    outputs = [
        (output, place)
        for output in call.outputs
        if output.out is not None
        and (place := _Place.of(output.out, output.wire_dtype)) is not None
        and is_writable(place.shape, place.strides)
    ]
    spans = [*places.values(), *(place for _, place in outputs)]
    starts, ends = sorted(span.start for span in spans), sorted(span.end for span in spans)
    for output, place in outputs:
        meeting = bisect.bisect_left(starts, place.end) - bisect.bisect_right(ends, place.start)
        updated = output.updates is not None and places.get(output.updates) == place
        if meeting == 1 + updated:
            places[output.path] = place
    return places
