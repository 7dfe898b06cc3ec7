"""Views of tensors on the server, kept as recipes so that they outlast a change of shape."""

import math
from collections.abc import Callable
from types import EllipsisType
from typing import Any, NamedTuple, Self

from remul._base.arrays import FROM_WIRE, DType, Shape
from remul._base.layout import packed_strides, reshaped_strides, swap_last, write_layout
from remul.errors import InvalidArgument, Unimplemented
from remul.v1.tensor_pb2 import Tensor, TensorInfo

# An index, with a slice as its start, stop and step: slices have no hash before Python 3.12.
Item = int | tuple[int | None, int | None, int | None] | EllipsisType | None
# A method of View, and its arguments.
Step = tuple[Callable[..., "View"], tuple[Any, ...]]
Recipe = tuple[Step, ...]


class Stored(NamedTuple):
    """A whole stored tensor, as last seen. Without a handle it is whatever `name` holds."""

    handle: str
    name: str
    dtype: DType
    shape: Shape
    device: int | None

    @classmethod
    def of(cls, info: TensorInfo) -> Self:
        dtype = FROM_WIRE.get(info.layout.data_type)
        if dtype is None:
            raise Unimplemented(
                f"tensor {info.name!r} has data type {info.layout.data_type}, which this "
                "client does not know; upgrade the remul package"
            )
        device = info.devices[0] if info.devices else None
        return cls(info.handle, info.name, dtype, tuple(info.layout.shape), device)


class Made(NamedTuple):
    """A whole output of an earlier op of the request."""

    op: int
    number: int
    dtype: DType
    shape: Shape


class View(NamedTuple):
    """A layout over a tensor on the server."""

    base: Stored | Made
    shape: Shape
    strides: Shape
    offset: int
    conjugated: bool  # Never for a real type.

    @classmethod
    def of(cls, base: Stored | Made, recipe: Recipe) -> "View":
        view = View(base, base.shape, packed_strides(base.shape), 0, False)
        for method, arguments in recipe:
            view = method(view, *arguments)
        return view

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    def write(self, tensor: Tensor, wire_shape: Shape) -> None:
        """Makes `tensor` this view. Over a name it demands the shape that it was laid over."""
        base, layout = self.base, tensor.layout
        write_layout(layout, base.dtype, wire_shape, self.shape, self.strides, self.offset)
        if isinstance(base, Made):
            tensor.op_output.op, tensor.op_output.output = base.op, base.number
            if wire_shape == base.shape and not layout.strides:
                tensor.ClearField("layout")
        elif base.handle:
            tensor.stored.handle = base.handle
        else:
            tensor.stored.name = base.name
            write_layout(tensor.stored.if_layout, base.dtype, base.shape)

    def conjugate(self) -> "View":
        return self._replace(conjugated=self.dtype.kind == "c" and not self.conjugated)

    def swap_last(self) -> "View":
        if len(self.shape) < 2:
            raise InvalidArgument(f"mT needs two axes or more, but the shape is {self.shape}")
        return self._laid(swap_last(self.shape), swap_last(self.strides))

    def transpose(self, *axes: int) -> "View":
        shape, strides = self.shape, self.strides
        if not axes:
            return self._laid(shape[::-1], strides[::-1])
        if sorted(axis + len(shape) * (axis < 0) for axis in axes) != list(range(len(shape))):
            raise InvalidArgument(f"axes are {axes}, but must name each axis of {shape} once")
        return self._laid(tuple(shape[i] for i in axes), tuple(strides[i] for i in axes))

    def reshape(self, *sizes: int) -> "View":
        count, given = math.prod(self.shape), math.prod(size for size in sizes if size != -1)
        shape = tuple(count // given if size == -1 and given else size for size in sizes)
        if sizes.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != count:
            raise InvalidArgument(f"a tensor of shape {self.shape} cannot take the shape {sizes}")
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            raise InvalidArgument(
                f"this view of shape {self.shape} needs a copy to take the shape {sizes}; make "
                "one with client.put(view) or chain.copy(view)"
            )
        return self._laid(shape, strides)

    def select(self, *index: Item) -> "View":
        """`index` has exactly one ellipsis."""
        spare = len(self.shape) - sum(isinstance(item, int | tuple) for item in index)
        if spare < 0:
            raise IndexError(f"too many indices for a tensor of shape {self.shape}")
        at = index.index(...)
        old = zip(self.shape, self.strides, strict=True)
        new: list[tuple[int, int]] = []
        offset = 0
        for item in (*index[:at], *[(None, None, None)] * spare, *index[at + 1 :]):
            if isinstance(item, tuple):
                size, stride = next(old)
                chosen = range(size)[slice(*item)]
                offset += chosen.start * stride
                new.append((len(chosen), chosen.step * stride))
            elif isinstance(item, int):
                size, stride = next(old)
                if not -size <= item < size:
                    raise IndexError(f"index {item} is out of bounds for an axis of size {size}")
                offset += item % size * stride
            else:
                new.append((1, 0))
        return self._laid(tuple(size for size, _ in new), tuple(step for _, step in new), offset)

    def _laid(self, shape: Shape, strides: Shape, further: int = 0) -> "View":
        return View(self.base, shape, strides, self.offset + further, self.conjugated)
