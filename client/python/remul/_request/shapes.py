"""The shapes of a product, as its caller and as the server see them.

The server knows no vectors, so the two differ in axes of size 1.
"""

from typing import NamedTuple, Self

import numpy as np

from remul._base.arrays import Shape
from remul._base.layout import swap_last
from remul.errors import InvalidArgument


class Shapes(NamedTuple):
    """A vector has () in place of (M,) or (N,)."""

    a: Shape  # As matrices, after any adjoint.
    b: Shape
    batch: Shape
    rows: Shape
    columns: Shape

    @classmethod
    def of(cls, a: Shape, b: Shape, adjoint_a: bool, adjoint_b: bool) -> Self:
        a, b = swap_last(a) if adjoint_a else a, swap_last(b) if adjoint_b else b
        shapes = f"a has shape {a} and b has shape {b}"
        if adjoint_a or adjoint_b:
            shapes += " after the adjoint"
        if not a or not b:
            raise InvalidArgument(f"{shapes}, but each needs an axis; scale with alpha instead")
        inner = b[-2:][0]
        if a[-1] != inner:
            raise InvalidArgument(f"{shapes}, so the inner sizes differ: {a[-1]} and {inner}")
        try:
            batch = a[:-2] if a[:-2] == b[:-2] else np.broadcast_shapes(a[:-2], b[:-2])
        except ValueError:
            raise InvalidArgument(f"{shapes}, whose leading axes do not broadcast") from None
        rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()
        return cls(a if rows else (1, inner), b if columns else (inner, 1), batch, rows, columns)

    @property
    def result(self) -> Shape:
        return (*self.batch, *self.rows, *self.columns)

    @property
    def wire_result(self) -> Shape:
        return (*self.batch, self.a[-2], self.b[-1])

    def bias(self, shape: Shape) -> Shape:
        """Returns the wire shape of a bias."""
        columns = self.b[-1]
        *leading, last = shape or (1,)
        if last != columns or any(size != 1 for size in leading):
            raise InvalidArgument(
                f"bias has shape {shape}, but needs one value for each of b's {columns} "
                "columns; give any other addend as c"
            )
        return (columns,)

    def scale(self, name: str, shape: Shape) -> Shape:
        """Returns the wire shape of "scale_a" or "scale_b".

        The axis of the sum is left out or has size 1. It may be left out only where that is
        beyond doubt, since (B, 1) could else be taken for a factor per batch or per row.
        """
        operand, summed = (self.a, -1) if name == "scale_a" else (self.b, -2)
        full = _without(operand, summed)
        wire = shape if len(shape) < 2 or shape == full else _without(shape, summed)
        if (wire != shape and shape[summed] != 1) or not _broadcasts(wire, (*self.batch, full[-1])):
            kept = (*full, 1) if summed == -1 else swap_last((*full, 1))
            raise InvalidArgument(
                f"{name} has shape {shape}; give a number, or the shape {full}, or one that "
                f"broadcasts to {kept}"
            )
        return wire


def addend(name: str, shape: Shape, result: Shape, wire_result: Shape) -> Shape:
    """Returns the wire shape of a tensor that must broadcast to a result."""
    if not _broadcasts(shape, result):
        raise InvalidArgument(
            f"{name} has shape {shape}, which does not broadcast to the result's, {result}"
        )
    aligned = (1,) * (len(result) - len(shape)) + shape
    sizes = (size for size, full in zip(aligned, result, strict=True) if full != 1)
    return tuple(1 if full == 1 else next(sizes) for full in wire_result)


def _broadcasts(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[len(shape) + axis + 1 :]
