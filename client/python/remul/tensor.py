"""Tensors that live on the server."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from remul._base.arrays import Array, DType, Shape
from remul._base.progress import Progress
from remul._request.viewable import Viewable
from remul._request.views import Recipe, Step, Stored, View
from remul.v1.tensor_pb2 import StoredTensor, TensorInfo

if TYPE_CHECKING:
    from remul._session.session import Link
    from remul.client import Client


class _Source:
    """What a tensor shares with its views. An unnamed tensor is freed with this object."""

    def __init__(self, client: Client, info: TensorInfo, link: Link | None) -> None:
        self.client = client
        self.link = link  # Of the daemon that has it. None if all have.
        self.preloaded = info.preloaded and not info.handle
        self.stored = Stored.of(info)
        self.generation = info.generation

    def key(self) -> StoredTensor:
        handle, name, *_ = self.stored
        return StoredTensor(handle=handle) if handle else StoredTensor(name=name)


class RemoteTensor(Viewable):
    """A tensor on the server, or a view of one. Use it wherever an operand goes.

    One from `Client.get`, or from `Client.put` with a name, follows the name: it and its views
    stand for whatever the name holds at each use. Any other always has the same values, and is
    freed when the last object that refers to it is dropped.
    """

    __slots__ = ("_known", "_recipe", "_source")
    __array_ufunc__ = None  # Makes `ndarray @ tensor` come here.

    def __init__(self, source: _Source, recipe: Recipe = ()) -> None:
        self._source = source
        self._recipe = recipe
        self._known = View.of(source.stored, recipe)

    @property
    def name(self) -> str | None:
        """The name that it follows, or that it was a snapshot of."""
        return self._source.stored.name or None

    @property
    def generation(self) -> int | None:
        """The generation that the name held when this tensor was put, got or snapshotted."""
        return self._source.generation or None

    @property
    def preloaded(self) -> bool:
        """Whether it follows a name that the server read from a file, and that cannot change."""
        return self._source.preloaded

    @property
    def address(self) -> str | None:
        """The daemon that has it, as last seen. None if it is preloaded on all."""
        link = self._source.link
        return None if link is None else link.address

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
        return self._source.client.matmul(self, other)

    def __rmatmul__(self, other: npt.ArrayLike) -> Array:
        return self._source.client.matmul(other, self)

    def numpy(self, *, timeout: float | None = None, progress: Progress | None = None) -> Array:
        """Fetches the values into a new array."""
        return self._source.client._fetch(self, timeout, progress)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a RemoteTensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def snapshot(self, *, timeout: float | None = None) -> RemoteTensor:
        """Returns a tensor that keeps the present values, whatever becomes of the name."""
        return RemoteTensor(self._source.client._hold(self._source, timeout), self._recipe)

    def delete(self, *, timeout: float | None = None) -> None:
        """Deletes the name that it follows, or else frees it. For a view, the whole tensor."""
        self._source.client.delete(self, timeout=timeout)

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}, generation={self.generation}"
        return f"RemoteTensor(shape={self._known.shape}, dtype={self._known.dtype}{name})"

    def __reduce__(self) -> Any:
        raise TypeError("a RemoteTensor cannot be pickled; store it under a name and pass that")

    @property
    def _follows(self) -> bool:
        return not self._source.stored.handle

    def _view(self) -> View:
        """Returns the view over the tensor as it was last seen."""
        known, stored = self._known, self._source.stored
        if known.base is not stored:
            known = self._known = View.of(stored, self._recipe)
        return known

    def _present(self) -> View:
        if self._follows:
            self._source.client._refresh(self._source, None)
        return self._view()

    def _after(self, step: Step) -> RemoteTensor:
        recipe = (*self._recipe, step)
        try:
            return RemoteTensor(self._source, recipe)
        except (IndexError, ValueError):
            if not self._follows:
                raise
        self._source.client._refresh(self._source, None)  # It may hold a larger tensor by now.
        return RemoteTensor(self._source, recipe)
