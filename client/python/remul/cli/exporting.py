"""Writes many stored tensors and indexes to one safetensors file, a chunk at a time."""

import contextlib
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from remul._base.arrays import F32, I64, Array, DType, Shape
from remul._base.deadline import after
from remul._base.progress import Progress
from remul.cli import files
from remul.cli.terminal import warn
from remul.client import Client
from remul.errors import FailedPrecondition, InvalidArgument, NotFound
from remul.remote_index import RemoteIndex
from remul.tensor import RemoteTensor

_CHUNK_BYTES = 16 << 20
_TYPE_NAMES = {dtype: name for name, dtype in files.TYPES.items()}


@dataclasses.dataclass(frozen=True)
class Column:
    """A value for each of an index's ids, which is fetched as a RemoteTensor is."""

    index: RemoteIndex
    generation: int
    ids: Array
    fetch: Callable[..., Array]
    dtype: DType
    row_shape: Shape = ()

    @property
    def shape(self) -> Shape:
        return len(self.ids), *self.row_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice | int) -> "Column":
        return dataclasses.replace(self, ids=self.ids[rows])

    def numpy(self, timeout: float | None) -> Array:
        """An index cannot be held as a tensor is, so this fails if it has changed."""
        with contextlib.suppress(NotFound):
            values = self.fetch(self.ids, timeout=timeout)
            if self.index._source.locate(after(timeout)).generation == self.generation:
                return values
        raise FailedPrecondition(
            f"the index {self.index.name!r} changed during the export; pause its writers"
        )


def _columns(index: RemoteIndex, timeout: float | None) -> dict[str, Column]:
    rows = functools.partial(Column, index, index.generation, index.ids(timeout=timeout))
    return {
        f"{index.name}/ids": rows(lambda ids, timeout: ids, I64),
        f"{index.name}/tags": rows(index.tags, I64),
        f"{index.name}/vectors": rows(index.fetch, F32, (index.dim,)),
    }


def hold(client: Client, prefix: str, timeout: float | None) -> dict[str, RemoteTensor | Column]:
    """Returns the present values of the names with a prefix, and warns of those left out."""
    held: dict[str, RemoteTensor | Column] = {}
    for listed in client.list(prefix, timeout=timeout):
        with contextlib.suppress(NotFound):  # It was deleted meanwhile.
            held[str(listed.name)] = listed.snapshot(timeout=timeout)
    for index in client.indexes(prefix, timeout=timeout):
        columns = _columns(index, timeout)
        if taken := sorted(columns.keys() & held.keys()):
            raise InvalidArgument(
                f"the index {index.name!r} needs the key {taken[0]!r}, which a tensor has"
            )
        held |= columns
    for program in client.programs(prefix, timeout=timeout):
        warn(f"{program.name!r} is a program, so it is left out")
    for name, tensor in list(held.items()):
        if name == "__metadata__":
            warn(f"safetensors keeps the name {name!r} for itself, so it is left out")
        elif tensor.dtype not in _TYPE_NAMES:
            warn(f"{name!r} is {tensor.dtype}, a type that safetensors lacks, so it is left out")
        else:
            continue
        del held[name]
    if not held:
        raise InvalidArgument(f"there is no tensor to export whose name begins with {prefix!r}")
    return held


def write(
    path: Path,
    tensors: Mapping[str, RemoteTensor | Column],
    timeout: float | None,
    progress: Progress | None,
) -> None:
    # With the widest types first, each tensor is aligned to its own.
    names = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header, total = {}, 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": _TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (total, total + tensor.nbytes),
        }
        total += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with files.replacing(path) as draft, draft.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        done = 0
        for name in names:
            for chunk in _chunks(tensors[name]):
                done += file.write(chunk.numpy(timeout=timeout).ravel().view(np.uint8).data)
                if progress is not None:
                    progress(done, total)


def _chunks(tensor: RemoteTensor | Column) -> Iterator[RemoteTensor | Column]:
    """Yields views that have its elements in row-major order."""
    if tensor.nbytes <= _CHUNK_BYTES:
        yield tensor
        return
    rows = tensor.shape[0]
    step = _CHUNK_BYTES // (tensor.nbytes // rows)
    for row in range(0, rows, step or 1):
        yield from _chunks(tensor[row : row + step] if step else tensor[row])
