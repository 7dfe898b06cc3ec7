"""Reads and writes the files of NumPy and safetensors."""

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from remul._base.arrays import (
    BF16,
    C64,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    Array,
    element_type,
)
from remul.cli import checkpoint
from remul.cli.terminal import warn
from remul.errors import InvalidArgument

_SOURCE = re.compile(r"(?is)(.*\.(?:npy|npz|safetensors|index\.json))(?::(.+))?")
# The server's types, by their names in safetensors.
TYPES = {"F16": F16, "BF16": BF16, "F32": F32, "F64": F64, "C64": C64}
TYPES |= {"F8_E4M3": E4M3, "F8_E5M2": E5M2, "I8": I8, "I32": I32, "I64": I64}


class Source(NamedTuple):
    """A file or a checkpoint, or one tensor of it."""

    path: Path
    key: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Source | None":
        """Returns None unless `text` is FILE or FILE:KEY, with one of the formats' suffixes."""
        parts = _SOURCE.fullmatch(text)
        return None if parts is None else cls(Path(parts[1]), parts[2])

    def read(self, *, one: bool = False) -> dict[str, Array]:
        """Returns the tensors by key, all of types that a server takes. Never unpickles."""
        try:
            if self.path.is_dir() or self.path.suffix.lower() == ".json":
                tensors = self._read_safetensors(checkpoint.shards(self.path), one)
            elif _is_safetensors(self.path):
                tensors = self._read_safetensors({self.path: set()}, one)
            else:
                tensors = self._read_numpy()
        except Exception as error:  # A damaged file can trip any parser that the libraries use.
            cause = getattr(error, "strerror", None) or str(error)
            if isinstance(error, ValueError) and re.search("pickle|Python objects", cause):
                cause = (
                    "it is a pickle, holds one, or is not an .npy or .npz file; pickles are refused"
                )
            raise InvalidArgument(f"cannot read {self.path}: {cause}") from None
        for key, tensor in tensors.items():
            element_type(f"{key!r} of {self.path}", tensor.dtype)
        return tensors

    def read_one(self) -> Array:
        tensors = self.read(one=True)
        if len(tensors) > 1:
            raise InvalidArgument(
                f"{self.path} holds {len(tensors)} tensors; choose one, as in "
                f"{self.path}:{next(iter(tensors))}"
            )
        return tensors.popitem()[1]

    def _chosen(self, keys: Collection[str]) -> list[str]:
        if not keys:
            raise ValueError("it holds no tensor")
        if self.key is None:
            return list(keys)
        if self.key not in keys:
            raise LookupError(f"it has no key {self.key!r}; its first is {next(iter(keys))!r}")
        return [self.key]

    def _read_numpy(self) -> dict[str, Array]:
        loaded = np.load(self.path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return dict.fromkeys(self._chosen([self.path.stem]), loaded)
        with loaded:
            if self.key is None and {"format", "shape", "data"} <= set(loaded.files):
                raise ValueError("it holds a sparse matrix of SciPy's; save its .toarray()")
            tensors = {key: loaded[key] for key in self._chosen(loaded.files)}
        if not all(isinstance(tensor, np.ndarray) for tensor in tensors.values()):
            raise ValueError("the archive holds something other than arrays, such as a pickle")
        return tensors

    def _read_safetensors(self, files: dict[Path, set[str]], one: bool) -> dict[str, Array]:
        """Leaves out those of a type that the server lacks, unless `one` is wanted."""
        found: dict[str, Array | str] = {}
        for path, listed in files.items():
            try:
                tensors = _map_safetensors(path)
                if missing := listed - tensors.keys():
                    raise ValueError(f"it lacks {min(missing)!r}, which the index lists")
                if twice := found.keys() & tensors:
                    raise ValueError(f"{min(twice)!r} is in another file too")
            except Exception as error:
                raise error if path == self.path else ValueError(f"{path.name}: {error}") from None
            found |= tensors
        chosen = {key: found[key] for key in self._chosen(found)}
        usable = {key: each for key, each in chosen.items() if not isinstance(each, str)}
        for key in sorted(chosen.keys() - usable):
            lacking = f"{key!r} is {chosen[key]}, a type that remul lacks"
            if one or not usable:
                raise ValueError(lacking)
            warn(f"{lacking}, so it is left out")
        return usable


def _map_safetensors(path: Path) -> dict[str, Array | str]:
    """Returns a file's tensors, unread, or the name of the type for one that cannot be stored."""
    with safetensors.safe_open(
        path, "numpy"
    ) as file:  # It checks the header, but reads by copying.
        keys = file.keys()
    mapped = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(mapped[:8], "little")
    header = json.loads(mapped[8:start].tobytes())
    tensors: dict[str, Array | str] = {key: header[key]["dtype"] for key in keys}
    for key in keys:
        if (dtype := TYPES.get(header[key]["dtype"])) is not None:
            offset = start + header[key]["data_offsets"][0]
            tensors[key] = np.ndarray(header[key]["shape"], dtype, mapped, offset)
    return tensors


def check_output(path: Path) -> None:
    """Refuses, before any work is done, what `write` would."""
    if path.suffix.lower() not in (".npy", ".safetensors"):
        raise InvalidArgument(f"the output {path} must end in .npy or .safetensors")
    if not path.parent.is_dir():
        raise InvalidArgument(f"cannot write {path}: there is no folder {path.parent}")


def write(path: Path, key: str, tensor: Array) -> None:
    """Writes a file of one tensor. Only a .safetensors file keeps the `key`."""
    if not _is_safetensors(path) and tensor.dtype in (BF16, E4M3, E5M2):
        raise InvalidArgument(f"an .npy file cannot hold {tensor.dtype}; write a .safetensors file")
    with replacing(path) as draft:
        if _is_safetensors(path):
            try:
                safetensors.numpy.save_file({key: np.asarray(tensor, order="C")}, draft)
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from None
        else:
            with draft.open("wb") as file:
                np.save(file, tensor, allow_pickle=False)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a new file to fill, which then takes the place of `path`, whole or not at all."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InvalidArgument(f"cannot write {path}: it is not a plain file")
    draft = target.with_name(f".remul-{secrets.token_hex(8)}")
    try:
        with contextlib.ExitStack() as undo:
            draft.touch(exist_ok=False)
            undo.callback(draft.unlink)
            if target.exists():
                shutil.copymode(target, draft)
            mode = draft.stat().st_mode
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)  # safetensors puts a private file in the draft's place.
            draft.replace(target)
            undo.pop_all()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"
