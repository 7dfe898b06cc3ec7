"""A call's request, complete but for where its host arrays go, which is the lane's choice.

A plan follows from the call's signature alone: types, layouts and options, but no values and no
addresses of plain arrays. So it is made once and serves every call that is alike.
"""

import dataclasses
import math
from typing import Any, NamedTuple

from google.protobuf.message import Message

from remul._arrays import Array, DType, Shape, element_type
from remul._layout import packed_strides, write_layout
from remul._views import Recipe, View, swap_last
from remul.errors import InvalidArgument
from remul.v1.gemm_service_pb2 import ExecuteRequest
from remul.v1.tensor_pb2 import Layout

_SMALL_BYTES = 1 << 20


class Host(NamedTuple):
    """What a signature tells of a host array."""

    number: int  # Its place among the call's arrays. One object has one number.
    dtype: DType
    shape: Shape
    byte_strides: Shape
    writable: bool
    region: int  # The serial of the region that it lies in, or 0.
    byte_offset: int  # In that region.


Operand = Host | View
# Leads from a request to one of its fields, by names and indices.
Path = tuple[str | int, ...]
# What a lane makes of a plan: a value for each of its `outputs`, and the server's response.
Outcome = tuple[list[Any], Any]


def follow(message: Message, path: Path) -> Any:
    field: Any = message
    for step in path:
        field = field[step] if isinstance(step, int) else getattr(field, step)
    return field


class Packing(NamedTuple):
    """The packed form in which a host array is sent.

    An axis that only repeats is sent once, and column-major matrices stay so.
    """

    host: Host
    dtype: DType
    shape: Shape
    repeats: bool
    swapped: bool

    @classmethod
    def of(cls, host: Host, dtype: DType) -> "Packing":
        steps = host.byte_strides
        shape = tuple(
            size if step else min(size, 1) for size, step in zip(host.shape, steps, strict=True)
        )
        swapped = len(shape) > 1 and min(shape[-2:]) > 1 and abs(steps[-2]) < abs(steps[-1])
        return cls(
            host, dtype, swap_last(shape) if swapped else shape, shape != host.shape, swapped
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def source(self, arrays: list[Array]) -> Array:
        """Returns the view of the caller's array whose row-major order is what is sent."""
        array = arrays[self.host.number]
        if self.swapped:
            array = array.mT
        return array[tuple(map(slice, self.shape))] if self.repeats else array


class Input(NamedTuple):
    """A `Tensor` field that a host array is to fill."""

    path: Path
    packing: Packing
    wire_shape: Shape

    def write_packed(self, layout: Layout, offset: int = 0) -> None:
        packing = self.packing
        sizes = packing.shape
        strides = tuple(
            0 if size == 1 else stride
            for size, stride in zip(sizes, packed_strides(sizes), strict=True)
        )
        if packing.swapped:
            strides = swap_last(strides)
        write_layout(layout, packing.dtype, self.wire_shape, packing.host.shape, strides, offset)


class Output(NamedTuple):
    """An `Output` field whose values go to a host array."""

    op: int
    number: int
    path: Path
    wire_dtype: DType
    wire_shape: Shape
    dtype: DType
    shape: Shape
    out: Host | None  # The caller's array for it, or None for a new one.
    updates: Path | None = None  # The input that may be the very same memory.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.wire_dtype.itemsize

    def returned(self, array: Array) -> Any:
        """Returns what the caller gets: as from NumPy, a new array without axes is a scalar."""
        return array if self.shape or self.out is not None else array[()]


class Kept(NamedTuple):
    """An output that stays on the server."""

    position: int  # Among the call's results.
    op: int
    number: int
    recipe: Recipe


@dataclasses.dataclass(eq=False)
class Plan:
    """Filled in by the functions of `_ops`, and never changed afterwards."""

    method: str = "execute"
    request: Any = dataclasses.field(default_factory=ExecuteRequest)
    inputs: list[Input] = dataclasses.field(default_factory=list)
    outputs: list[Output] = dataclasses.field(default_factory=list)
    kept: list[Kept] = dataclasses.field(default_factory=list)
    views: list[View] = dataclasses.field(default_factory=list)
    # Whether it may need the memory of tensors that the client has dropped.
    allocates: bool = False

    def new_request(self) -> Any:
        request = type(self.request)()
        request.CopyFrom(self.request)
        return request

    def add_op(self, kind: str) -> tuple[int, Path]:
        """Returns the index of a new op, and the path to its fields."""
        index = len(self.request.ops)
        getattr(self.request.ops.add(), kind).SetInParent()
        return index, ("ops", index, kind)

    def read(self, path: Path, operand: Operand, dtype: DType, wire_shape: Shape) -> None:
        """Makes `operand`, as `dtype`, the input at `path`."""
        if isinstance(operand, Host):
            packing = Packing.of(operand, dtype)
            self.inputs.append(Input(path, packing, wire_shape))
            self.allocates |= packing.nbytes > _SMALL_BYTES
            return
        if operand.dtype != dtype:
            raise TypeError(
                f"{path[-1]} is stored as {operand.dtype}, but the call needs it as {dtype}; cast "
                f"the other arrays with .astype({operand.dtype.name!r}), or store it as {dtype}"
            )
        operand.write(follow(self.request, path), wire_shape)
        self.views.append(operand)

    def write(self, output: Output) -> None:
        """Returns an output to the host."""
        out = output.out
        if out is not None:
            element_type("out", out.dtype)
            if out.shape != output.shape:
                raise InvalidArgument(f"out has shape {out.shape}, but the result {output.shape}")
            if not out.writable:
                raise InvalidArgument("out is read-only; give a writable array")
        self.outputs.append(output)
        self.allocates |= output.nbytes > _SMALL_BYTES

    def keep(self, op: int, number: int, path: Path, recipe: Recipe = ()) -> None:
        """Stores the output at `path`. The caller sees it through `recipe`."""
        follow(self.request, path).store.SetInParent()
        self.kept.append(Kept(len(self.outputs) + len(self.kept), op, number, recipe))
        self.allocates = True
