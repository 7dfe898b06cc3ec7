"""Reads a checkpoint's weights, with little memory."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors

from remul._base.arrays import Array, DType, Shape
from remul.errors import InvalidArgument, NotFound
from remul.models._checkpoint import Checkpoint, reading

_BLOCK_ELEMENTS = 1 << 19
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


class Weights:
    """The tensors of one safetensors file or of several, by today's names without `prefix`."""

    def __init__(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        self._checkpoint = checkpoint
        self.files = _files(checkpoint)
        self._places: dict[str, tuple[Path, str]] = {}
        for path in self.files:
            with reading(path), safetensors.safe_open(path, "numpy") as file:
                keys = file.keys()
            for key in keys:
                stem, dot, last = key.removeprefix(prefix).rpartition(".")
                self._places[stem + dot + _OLD_NAMES.get(last, last)] = path, key

    def read(
        self,
        name: str,
        shape: Shape,
        dtype: DType,
        empty: Callable[[Shape, DType], Array] = np.empty,
    ) -> Array:
        """Returns a tensor that must have `shape`, converted into an array from `empty`."""
        if name not in self._places:
            raise InvalidArgument(f"{self._checkpoint} lacks the weight {name!r}")
        path, key = self._places[name]
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            tensor = file.get_slice(key)
            found, kind = tuple(tensor.get_shape()), tensor.get_dtype()
        if found != shape:
            raise InvalidArgument(
                f"{key!r} of {path} has the shape {found}, but the configuration implies {shape}"
            )
        if kind not in ("F64", "F32", "F16", "BF16"):
            raise InvalidArgument(f"{key!r} of {path} is {kind}; quantized models are not offered")
        array = empty(shape, dtype)
        step = max(_BLOCK_ELEMENTS // math.prod(shape[1:]), 1)
        for start in range(0, shape[0], step):
            rows = slice(start, min(start + step, shape[0]))
            # An open file keeps the pages that were read in the process's memory.
            with reading(path), safetensors.safe_open(path, "numpy") as file:
                block = file.get_slice(key)[rows]
            try:
                with np.errstate(over="raise"):
                    array[rows] = block
            except FloatingPointError:
                raise InvalidArgument(
                    f"{key!r} of {path} has numbers that {dtype} cannot hold; give another dtype"
                ) from None
        return array


def _files(checkpoint: Checkpoint) -> list[Path]:
    if path := checkpoint.find("model.safetensors"):
        return [path]
    if shards := checkpoint.read_json("model.safetensors.index.json", {}).get("weight_map"):
        return [checkpoint.need(name) for name in sorted(set(shards.values()))]
    raise NotFound(
        f"{checkpoint} has no model.safetensors. A pytorch_model.bin is a pickle and is never "
        "read; load the model with its own library and save it again"
    )
