"""Plain references to stored tensors, which is all that the layers below `RemoteTensor` know."""

from typing import Any

from remul._request.views import Recipe, Stored, View
from remul.v1.tensor_pb2 import StoredTensor, TensorInfo


class Source:
    """What a tensor shares with its views. An unnamed tensor is freed with this object."""

    first_row: int | None = None  # Of those that the append which returned it has added.

    def __init__(self, cluster: Any, info: TensorInfo, daemon: Any) -> None:
        self.cluster = cluster  # Stays connected for as long as this lives.
        self.daemon = daemon  # The one that has it. None if all have.
        self.preloaded = info.preloaded and not info.handle
        self.stored = Stored.of(info)
        self.generation = info.generation

    def key(self) -> StoredTensor:
        handle, name, *_ = self.stored
        return StoredTensor(handle=handle) if handle else StoredTensor(name=name)


class TensorRef:
    """A view of a source."""

    __slots__ = ("_known", "_recipe", "_source")

    def __init__(self, source: Source, recipe: Recipe = ()) -> None:
        self._source = source
        self._recipe = recipe
        self._known = View.of(source.stored, recipe)

    @property
    def _follows(self) -> bool:
        """Whether it stands for whatever a name holds."""
        return not self._source.stored.handle

    def _view(self) -> View:
        """Returns the view over the tensor as it was last seen."""
        known, stored = self._known, self._source.stored
        if known.base is not stored:
            known = self._known = View.of(stored, self._recipe)
        return known
