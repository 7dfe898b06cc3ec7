"""Tensors that live on the server."""

import math
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from remul._base.arrays import Array, DType, Shape
from remul._base.deadline import after
from remul._base.progress import Progress
from remul._cluster.call import PendingCall
from remul._request import ops, products
from remul._request.references import TensorRef
from remul._request.viewable import Viewable
from remul._request.views import Step, View


class RemoteTensor(TensorRef, Viewable):
    """A tensor on the server, or a view of one. Use it wherever an operand goes.

    One from `Client.get`, or from `Client.put` with a name, follows the name: it and its views
    stand for whatever the name holds at each use. Any other always has the same values, and is
    freed when the last object that refers to it is dropped.
    """

    __slots__ = ()
    __array_ufunc__ = None  # Makes `ndarray @ tensor` come here.

    @property
    def name(self) -> str | None:
        """The name that it follows, or that it was a snapshot of."""
        return self._source.stored.name or None

    @property
    def generation(self) -> int | None:
        """The generation that the name held when this tensor was put, got or snapshotted."""
        return self._source.generation or None

    @property
    def first_row(self) -> int | None:
        """Of a tensor from `Client.append`, the index of the first row that that call added."""
        return self._source.first_row

    @property
    def preloaded(self) -> bool:
        """Whether it follows a name that the server read from a file, and that cannot change."""
        return self._source.preloaded

    @property
    def address(self) -> str | None:
        """The daemon that has it, as last seen. None if it is preloaded on all."""
        return None if self._source.daemon is None else str(self._source.daemon.address)

    @property
    def shape(self) -> Shape:
        """The shape. A tensor that follows a name asks the server, as for `dtype`."""
        return self._present().shape

    @property
    def dtype(self) -> DType:
        return self._present().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        view = self._present()
        return math.prod(view.shape) * view.dtype.itemsize

    def __matmul__(self, other: npt.ArrayLike) -> Array:
        return self._product(self, other)

    def __rmatmul__(self, other: npt.ArrayLike) -> Array:
        return self._product(other, self)

    def numpy(self, *, timeout: float | None = None, progress: Progress | None = None) -> Array:
        """Fetches the values into a new array."""
        call = PendingCall(
            self._source.cluster, [(ops.copy, {"tensor": self})], None, timeout, progress
        )
        return np.asarray(call.run()[0][0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a RemoteTensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def snapshot(self, *, timeout: float | None = None) -> Self:
        """Returns a tensor that keeps the present values, whatever becomes of the name."""
        return type(self)(self._source.cluster.hold(self._source, after(timeout)), self._recipe)

    def delete(self, *, timeout: float | None = None) -> None:
        """Deletes the name that it follows, or else frees it. For a view, the whole tensor."""
        self._source.cluster.delete(self._source, after(timeout))

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}, generation={self.generation}"
        return f"RemoteTensor(shape={self._known.shape}, dtype={self._known.dtype}{name})"

    def __reduce__(self) -> Any:
        raise TypeError("a RemoteTensor cannot be pickled; store it under a name and pass that")

    def _product(self, a: object, b: object) -> Array:
        call = PendingCall(self._source.cluster, [(products.matmul, {"a": a, "b": b})])
        result: Array = call.answers()[0]
        return result

    def _present(self) -> View:
        if self._follows:
            self._source.cluster.locate(self._source, None)
        return self._view()

    def _after(self, step: Step) -> Self:
        recipe = (*self._recipe, step)
        try:
            return type(self)(self._source, recipe)
        except (IndexError, ValueError):
            if not self._follows:
                raise
        self._source.cluster.locate(self._source, None)  # It may hold a larger tensor by now.
        return type(self)(self._source, recipe)
