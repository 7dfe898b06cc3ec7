"""A prepared call: a request, complete but for where its host arrays go, which a lane chooses.

It follows from the call's signature alone: types, layouts and options, but no values and no
addresses of plain arrays. So it is made once and serves every call that is alike.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import Message

from remul._base.arrays import I8, Array, DType, Shape
from remul._base.layout import packed_strides, swap_last, write_layout
from remul._request.options import warn
from remul._request.views import Made, Recipe, Stored, View
from remul.errors import InvalidArgument, ResourceExhausted
from remul.v1.gemm_service_pb2 import ExecuteRequest
from remul.v1.tensor_pb2 import Layout

_T = TypeVar("_T")

_SMALL_BYTES = 1 << 20


class TooLarge(ResourceExhausted):
    """A request fits no message of its lane. Nothing was sent."""


class Host(NamedTuple):
    """What a signature tells of a host array."""

    number: int  # Its place among the call's arrays. One object has one number.
    dtype: DType
    shape: Shape
    byte_strides: Shape
    writable: bool
    region: int  # The serial of the region that it lies in, or 0.
    byte_offset: int  # In that region.


class Earlier(NamedTuple):
    """What a signature tells of a result of an earlier step of its chain."""

    step: int
    number: int
    recipe: Recipe


Operand = Host | View
# Leads from a request to one of its fields, by names and indices.
Path = tuple[str | int, ...]
# What a lane makes of a call: a value for each of its `outputs`, and the server's response.
CallOutcome = tuple[list[Any], Any]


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
    """An `Output` field, and how the caller sees its values."""

    op: int
    number: int
    path: Path
    wire_dtype: DType
    wire_shape: Shape
    dtype: DType
    shape: Shape
    out: Host | None = None  # The caller's array for it, or None for a new one.
    updates: Path | None = None  # The input that may be the very same memory.
    keep: bool = False
    conjugated: bool = False
    may_overflow: bool = False  # Whether it holds the best of scores that are ranked as float16.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.wire_dtype.itemsize

    def returned(self, array: Array) -> Any:
        """Returns what the caller gets: as from NumPy, a new array without axes is a scalar."""
        if self.conjugated:
            np.conjugate(array, out=array)
        if self.may_overflow and np.isinf(array).any():
            warn(
                "scores that overflow float16 are infinite and tie, so these may not be the best; "
                "give the product out_dtype=np.float32",
                RuntimeWarning,
            )
        return array if self.shape or self.out is not None else array[()]

    def recipe(self) -> Recipe:
        """Returns what leads from the tensor on the server to the one that the caller sees."""
        if self.dtype != self.wire_dtype:
            raise TypeError(
                f"the server makes this product as {self.wire_dtype} and cannot hold it as "
                f"{self.dtype}; cast the operands with .astype({self.dtype.name!r})"
            )
        recipe: Recipe = () if self.shape == self.wire_shape else ((View.reshape, self.shape),)
        return (*recipe, (View.conjugate, ())) if self.conjugated else recipe

    def view(self, recipe: Recipe = ()) -> View:
        """Returns it, or a view of it, as an operand for later ops."""
        whole = Made(self.op, self.number, self.wire_dtype, self.wire_shape)
        return View.of(whole, self.recipe() + recipe)


class Kept(NamedTuple):
    """An output that stays on the server."""

    op: int
    number: int
    recipe: Recipe


class Echo(NamedTuple):
    """A result that is one of the caller's own arguments."""

    step: int
    name: str


# What one step of a call gives.
Results = list[Output | Echo | None]
# Where the value of a result is found. An integer counts among the call's `outputs`.
Place = int | Kept | Echo | None


@dataclasses.dataclass(eq=False)
class PreparedCall:
    """Filled in by the kinds of call. Afterwards only `derived` changes."""

    method: str = "execute"
    request: Any = dataclasses.field(default_factory=ExecuteRequest)
    steps: list[Results] = dataclasses.field(default_factory=list)
    # What it reads: host arrays, stored tensors, and its own outputs.
    inputs: list[Input] = dataclasses.field(default_factory=list)
    stored: list[Stored] = dataclasses.field(default_factory=list)
    links: list[tuple[Path, Made]] = dataclasses.field(default_factory=list)
    # What it returns to the host, and what it stores.
    outputs: list[Output] = dataclasses.field(default_factory=list)
    kept: dict[Path, Kept] = dataclasses.field(default_factory=dict)
    # What the caller gets, with a list for a tuple. None stands for just `outputs`.
    answers: list[Place | list[Place]] | None = None
    # The op and number of each output that names an algorithm.
    products: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    # How many outputs the response describes.
    output_count: int = 0
    # Whether it may need the memory of tensors that the client has dropped.
    allocates: bool = False
    # The name that it stores or changes, if any.
    written_name: str = ""
    appended_rows: int = 0
    # The field of a program's lengths, which change too often to be part of a signature.
    lengths: Path | None = None
    sequences: int = 0
    # The inputs that the server reads on the host, so that they cannot be uploaded ahead.
    ids: set[Packing] = dataclasses.field(default_factory=set)
    # Over gRPC, all of its arrays have to travel in its messages.
    in_messages: bool = False
    # What the lanes have worked out from it, and how that is counted in the cache's bytes.
    derived: dict[object, Any] = dataclasses.field(default_factory=dict)
    charge: Callable[[int], None] | None = None

    def remember(self, key: object, value: _T, nbytes: int) -> _T:
        if self.charge is not None:
            self.derived[key] = value
            self.charge(nbytes + 256)
        return value

    def new_request(self) -> Any:
        request = type(self.request)()
        request.CopyFrom(self.request)
        return request

    def fill_lengths(self, request: Message, arrays: list[Array]) -> None:
        """Completes a request. The lengths, if it has any, are the last of `arrays`."""
        if self.lengths is not None:
            follow(request, self.lengths).extend(arrays[-1].tolist())

    def add_op(self, kind: str, outputs: int = 1) -> tuple[int, Path]:
        """Returns the index of a new op, and the path to its fields."""
        index = len(self.request.ops)
        getattr(self.request.ops.add(), kind).SetInParent()
        self.output_count += outputs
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
                f"{path[-1]} is stored as {operand.dtype}, but the call needs it as {dtype}; "
                f"{_ways_to_match(path[-1], operand.dtype, dtype)}store it as {dtype}"
            )
        if operand.conjugated:
            raise TypeError(f"{path[-1]} is a conjugated view, which only a and b may be")
        operand.write(follow(self.request, path), wire_shape)
        if isinstance(operand.base, Made):
            self.links.append((path, operand.base))
        else:
            self.stored.append(operand.base)

    def deliver(self, result: Output | Echo | None) -> Place:
        """Stores an output or returns it to the host, as it says."""
        if not isinstance(result, Output):
            return result
        if result.keep:
            follow(self.request, result.path).store.SetInParent()
            kept = self.kept[result.path] = Kept(result.op, result.number, result.recipe())
            self.allocates = True
            return kept
        out = result.out
        if out is not None:
            if out.shape != result.shape:
                raise InvalidArgument(f"out has shape {out.shape}, but the result {result.shape}")
            if not out.writable:
                raise InvalidArgument("out is read-only; give a writable array")
        self.outputs.append(result)
        self.allocates |= result.nbytes > _SMALL_BYTES
        return len(self.outputs) - 1


def _ways_to_match(field: object, stored: DType, needed: DType) -> str:
    """Returns how the other arrays can take a stored type, where that keeps their values."""
    if needed.kind == "c" != stored.kind or field not in ("a", "b", "grad"):
        return ""
    if stored == I8:
        other, axis = ("a", -1) if field == "b" else ("b", -2)
        return (
            f"quantize {other} with s = abs({other}).max({axis}, keepdims=True) / 127, and give "
            f"np.rint({other} / s).astype(np.int8), scale_{other}=s and out_dtype=np.float32; or "
        )
    return f"cast the other arrays with .astype({stored.name!r}), or " * (stored.itemsize > 1)
