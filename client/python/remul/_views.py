"""Views of stored tensors, kept as recipes so that they outlast a change of shape."""

import enum
import operator
from types import EllipsisType
from typing import NamedTuple, Self

import numpy as np

from remul._arrays import FROM_WIRE, DType, Shape
from remul._layout import packed_strides, write_layout
from remul.errors import InvalidArgument, Unimplemented
from remul.v1.tensor_pb2 import Tensor, TensorInfo


class Axes(enum.Enum):
    """The steps that reorder axes."""

    REVERSE = enum.auto()
    SWAP_LAST = enum.auto()


Index = int | slice | EllipsisType | None
Recipe = tuple[Axes | tuple[Index, ...], ...]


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


class View(NamedTuple):
    """A layout over a stored tensor."""

    stored: Stored
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, stored: Stored, recipe: Recipe) -> "View":
        view = View(stored, stored.shape, packed_strides(stored.shape), 0)
        for step in recipe:
            view = view.after(step)
        return view

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    def after(self, step: Axes | tuple[Index, ...]) -> "View":
        stored, shape, strides, offset = self
        if step is Axes.REVERSE:
            return View(stored, shape[::-1], strides[::-1], offset)
        if step is Axes.SWAP_LAST:
            if len(shape) < 2:
                raise InvalidArgument(f"mT needs two axes or more, but the shape is {shape}")
            return View(stored, swap_last(shape), swap_last(strides), offset)
        return self._indexed(step)

    def write(self, tensor: Tensor, wire_shape: Shape) -> None:
        """Makes `tensor` this view. Over a name it demands the shape that it was laid over."""
        stored = self.stored
        if stored.handle:
            tensor.stored.handle = stored.handle
        else:
            tensor.stored.name = stored.name
            write_layout(tensor.stored.if_layout, stored.dtype, stored.shape)
        write_layout(tensor.layout, stored.dtype, wire_shape, self.shape, self.strides, self.offset)

    def _indexed(self, index: tuple[Index, ...]) -> "View":
        spare = len(self.shape) - sum(isinstance(item, int | slice) for item in index)
        if spare < 0:
            raise IndexError(f"too many indices for a tensor of shape {self.shape}")
        at = index.index(...)
        old = zip(self.shape, self.strides, strict=True)
        new: list[tuple[int, int]] = []
        offset = self.offset
        for item in (*index[:at], *[slice(None)] * spare, *index[at + 1 :]):
            if isinstance(item, slice):
                size, stride = next(old)
                chosen = range(size)[item]
                offset += chosen.start * stride
                new.append((len(chosen), chosen.step * stride))
            elif isinstance(item, int):
                size, stride = next(old)
                if not -size <= item < size:
                    raise IndexError(f"index {item} is out of bounds for an axis of size {size}")
                offset += item % size * stride
            else:
                new.append((1, 0))
        shape = tuple(size for size, _ in new)
        return View(self.stored, shape, tuple(stride for _, stride in new), offset)


def swap_last(values: Shape) -> Shape:
    return (*values[:-2], values[-1], values[-2])


def index_step(key: object) -> tuple[Index, ...]:
    """Checks what stood in brackets, and returns it with exactly one ellipsis."""
    index = tuple(map(_checked, key if isinstance(key, tuple) else (key,)))
    if index.count(...) > 1:
        raise IndexError("an index can have only one ellipsis")
    return index if ... in index else (*index, ...)


def _checked(item: object) -> Index:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        if item.step is not None and item.step <= 0:
            raise InvalidArgument(
                f"the step is {item.step}, but a slice of a stored tensor needs one above 0"
            )
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(
            f"a stored tensor takes integers, slices, None and ... as indices, not "
            f"{type(item).__name__}; fetch it with .numpy() first"
        )
    return operator.index(item)
