"""Writes many stored tensors to one safetensors file, a chunk at a time."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from remul._base.progress import Progress
from remul.cli import files
from remul.cli.terminal import warn
from remul.client import Client
from remul.errors import InvalidArgument, NotFound
from remul.tensor import RemoteTensor

_CHUNK_BYTES = 16 << 20
_TYPE_NAMES = {dtype: name for name, dtype in files.TYPES.items()}


def hold(client: Client, prefix: str, timeout: float | None) -> dict[str, RemoteTensor]:
    """Returns the present values of the names with a prefix, and warns of those left out."""
    held = {}
    for tensor in client.list(prefix, timeout=timeout):
        with contextlib.suppress(NotFound):  # It was deleted meanwhile.
            held[str(tensor.name)] = tensor.snapshot(timeout=timeout)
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
    path: Path, tensors: dict[str, RemoteTensor], timeout: float | None, progress: Progress | None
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


def _chunks(tensor: RemoteTensor) -> Iterator[RemoteTensor]:
    """Yields views that have its elements in row-major order."""
    if tensor.nbytes <= _CHUNK_BYTES:
        yield tensor
        return
    rows = tensor.shape[0]
    step = _CHUNK_BYTES // (tensor.nbytes // rows)
    for row in range(0, rows, step or 1):
        yield from _chunks(tensor[row : row + step] if step else tensor[row])
