"""The views that users can take of stored tensors and of a chain's results."""

import operator
from collections.abc import Iterable
from types import EllipsisType
from typing import Self

import numpy as np

from remul._request.views import Item, Step, View
from remul.errors import InvalidArgument

Index = int | slice | EllipsisType | None


class Viewable:
    """Each view means what it does in NumPy, and copies nothing."""

    __slots__ = ()

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self._after((View.transpose, ()))

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        return self._after((View.swap_last, ()))

    @property
    def mH(self) -> Self:
        """The conjugate of `mT`."""
        return self.mT.conj()

    def conj(self) -> Self:
        """Returns the conjugate, to be multiplied or fetched."""
        return self._after((View.conjugate, ()))

    def transpose(self, *axes: int | Iterable[int]) -> Self:
        """Returns a view with the axes in this order; by default, reversed."""
        return self._after((View.transpose, _integers(axes)))

    def reshape(self, *shape: int | Iterable[int]) -> Self:
        """Returns a view of this shape, in which one size may be -1. Fails if that needs a copy."""
        return self._after((View.reshape, _integers(shape)))

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Self:
        """Returns a view, by NumPy's basic indexing with steps above 0."""
        index = tuple(map(_item, key if isinstance(key, tuple) else (key,)))
        if index.count(...) > 1:
            raise IndexError("an index can have only one ellipsis")
        return self._after((View.select, index if ... in index else (*index, ...)))

    def _after(self, step: Step) -> Self:
        raise NotImplementedError


def _integers(values: tuple[int | Iterable[int], ...]) -> tuple[int, ...]:
    """Takes integers one by one, or as one sequence."""
    given = values[0] if len(values) == 1 and isinstance(values[0], Iterable) else values
    return tuple(map(operator.index, given))  # type: ignore[arg-type]


def _item(index: object) -> Item:
    if index is None or index is ...:
        return index
    if isinstance(index, slice):
        start, stop, step = (
            None if part is None else operator.index(part)
            for part in (index.start, index.stop, index.step)
        )
        if step is not None and step <= 0:
            raise InvalidArgument(
                f"the step is {step}, but a slice of a tensor on the server needs one above 0"
            )
        return start, stop, step
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise TypeError(
            f"a tensor on the server takes integers, slices, None and ... as indices, not "
            f"{type(index).__name__}; fetch it first"
        )
    return operator.index(index)
