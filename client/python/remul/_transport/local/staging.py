"""Decides which of a plan's arrays the server uses in place, and lays the rest out in a slot."""

import bisect
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.layout import extent, is_writable, write_layout
from remul._request.plan import Host, Output, Packing, Path, Plan, follow
from remul._transport.local.connection import encode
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


class Binding(NamedTuple):
    """A call that is ready to send once its inputs have been copied into its slot."""

    request: Any
    body: bytes
    fits_packet: bool
    inputs: list[tuple[Packing, Array]]
    outputs: list[tuple[Output, Array | None]]  # With None, the server writes `out` itself.


class Staging:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._places = _in_place(plan)
        self._offsets: dict[Packing | Path, int] = {}
        staged: list[tuple[Packing | Path, int]] = [
            *((i.packing, i.packing.nbytes) for i in plan.inputs if i.path not in self._places),
            *((o.path, o.nbytes) for o in plan.outputs if o.path not in self._places),
        ]
        end = self.copied_bytes = 0
        for key, nbytes in dict(staged).items():
            self._offsets[key] = end if nbytes else 0
            end += nbytes + -nbytes % _ALIGNMENT
            self.copied_bytes += nbytes
        self.slot_size = slot_size(end)

    def bind(self, slot: Slot, handle_of: Callable[[Host], str]) -> Binding:
        """Completes the request. `handle_of` names the region of an array that stays in place."""
        plan, request = self._plan, self._plan.new_request()
        inputs: dict[Packing, Array] = {}
        for each in plan.inputs:
            tensor, packing = follow(request, each.path), each.packing
            if (place := self._places.get(each.path)) is not None:
                place.write(tensor, handle_of(packing.host), each.wire_shape)
                continue
            at = self._offsets[packing]
            tensor.region = slot.handle
            each.write_packed(tensor.layout, (slot.offset + at) // packing.dtype.itemsize)
            inputs[packing] = np.ndarray(packing.shape, packing.dtype, slot.memory, at)

        outputs: list[tuple[Output, Array | None]] = []
        for output in plan.outputs:
            tensor, dtype = follow(request, output.path).region, output.wire_dtype
            if output.out is not None and (place := self._places.get(output.path)) is not None:
                place.write(tensor, handle_of(output.out), output.wire_shape)
                outputs.append((output, None))
                continue
            at = self._offsets[output.path]
            tensor.region = slot.handle
            offset = (slot.offset + at) // dtype.itemsize
            write_layout(tensor.layout, dtype, output.wire_shape, offset=offset)
            outputs.append((output, np.ndarray(output.shape, dtype, slot.memory, at)))

        body = encode(plan.method, request)
        fits = packet_share(len(body), plan.output_count, len(plan.kept)) <= MAX_BODY_BYTES
        return Binding(request, body, fits, list(inputs.items()), outputs)


staging_of = functools.lru_cache(maxsize=512)(Staging)


def _in_place(plan: Plan) -> dict[Path, _Place]:
    """Returns the fields whose arrays need no copy.

    An output's span may meet no other, but for that of the identical input which it updates.
    """
    places = {
        each.path: place
        for each in plan.inputs
        if (place := _Place.of(each.packing.host, each.packing.dtype)) is not None
    }
    outputs = [
        (output, place)
        for output in plan.outputs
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
