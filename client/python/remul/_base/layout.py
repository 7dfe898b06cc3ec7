"""Where a tensor's elements lie. Strides and offsets count elements."""

from collections.abc import Sequence

from remul._base.arrays import TO_WIRE, DType, Shape
from remul.v1.tensor_pb2 import Layout


def packed_strides(shape: Shape) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def swap_last(values: Shape) -> Shape:
    """Swaps the last two, if there are two."""
    return values[:-2] + values[-2:][::-1]


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Returns the strides that give the same elements, in row-major order, another shape."""
    if 0 in shape:
        return packed_strides(new_shape)
    runs: list[tuple[int, int]] = []  # Of evenly spaced elements: count and stride.
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            joins = runs and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if joins else size, stride))
    new_strides = []
    left, stride = 1, 0
    for size in reversed(new_shape):
        if left == 1 < size:
            left, stride = runs.pop()
        if left % size:
            return None
        new_strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(new_strides))


def extent(shape: Shape, strides: Shape) -> int:
    """Returns the count of elements from the first to the last, of a shape that has some."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_writable(shape: Shape, strides: Shape) -> bool:
    """True if each axis steps over all the finer ones, as the server demands of an output."""
    covered = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < covered:
            return False
        covered += (size - 1) * stride
    return True


def write_layout(
    layout: Layout,
    dtype: DType,
    wire_shape: Shape,
    shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    offset: int = 0,
) -> None:
    """Describes a view of `shape` and `strides`, by default a packed one, as of `wire_shape`.

    The two shapes may differ in axes of size 1 alone.
    """
    layout.data_type = TO_WIRE[dtype]
    layout.shape[:] = wire_shape
    if 0 in wire_shape:
        return
    layout.offset = offset
    steps = (stride for size, stride in zip(shape, strides, strict=True) if size != 1)
    packed = packed_strides(wire_shape)
    wire_strides = tuple(
        default if size == 1 else next(steps, default)
        for size, default in zip(wire_shape, packed, strict=True)
    )
    if wire_strides != packed:
        layout.strides[:] = wire_strides
