"""One copy of a model on the server for all workers: each tensor under its checkpoint's key.

A name is only ever created, never swapped, and a worker that has values of its own compares them
with what it finds. So whatever the workers' order, none gets other weights than it brought.
"""

import contextlib
import dataclasses
from collections.abc import Iterable

import torch

from remul._name_lock import NameLock
from remul.client import Client
from remul.errors import Error, FailedPrecondition, NotFound
from remul.tensor import RemoteTensor
from remul.torch._tensors import as_tensor, same_bits, torch_type

# The server lacks these types.
_AS_INT32 = torch.bool, torch.uint8, torch.int16
# The modules in which PEFT wraps a layer.
_WRAPPED = "base_layer", "original_module"


@dataclasses.dataclass(eq=False)
class Entry:
    """One tensor of a model, and all the places that it is tied to."""

    tensor: torch.Tensor
    paths: list[str]
    # Whether a layer will multiply by it on the server.
    is_offloaded: bool
    # Holds the shared values, once they are found.
    stored: RemoteTensor | None = None


def prefix_of(name: str) -> str:
    """Returns what the tensors' names begin with, as in remuld's --preload."""
    if not isinstance(name, str):
        raise TypeError(f"name is of type {type(name).__name__}; give a str")
    return name if name[-1:] in "/.:" else f"{name}/"


class SharedModel:
    def __init__(self, model: torch.nn.Module, client: Client, prefix: str, device: int) -> None:
        self._client = client
        self._prefix = prefix
        self._device = device
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._root = next(f"{path}." for path, each in model.named_modules() if each is base)
        self._trunk = f"{getattr(base, 'base_model_prefix', '')}."

    def attach(self, entries: list[Entry]) -> None:
        """Sets each entry's `stored`, and first stores those that are missing."""
        lock = NameLock(self._client, f"storing@{self._prefix}", None)
        while entries := self._find(entries):
            if lock.try_acquire():
                try:
                    return self._store(self._find(entries), lock)
                finally:
                    lock.release()
            lock.pause()

    def _names(self, entry: Entry) -> list[str]:
        """Returns the names that it may have. It is stored under the first."""
        keys = [
            ".".join(part for part in path.split(".") if part not in _WRAPPED)
            for path in (each.removeprefix(self._root) for each in entry.paths)
        ]
        # The checkpoint may be of the model without its head, or the reverse.
        keys += [
            key.removeprefix(self._trunk) if key.startswith(self._trunk) else self._trunk + key
            for key in keys
            if self._trunk != "."
        ]
        return [self._prefix + key for key in keys]

    def _find(self, entries: Iterable[Entry]) -> list[Entry]:
        """Takes what is stored, and returns the entries that are not."""
        listed = {each.name: each for each in self._client.list(self._prefix)}
        for entry in entries:
            if found := [listed[name] for name in self._names(entry) if name in listed]:
                with contextlib.suppress(NotFound):  # It has just been deleted.
                    self._take(entry, found[0])
        return [entry for entry in entries if entry.stored is None]

    def _take(self, entry: Entry, named: RemoteTensor) -> None:
        stored, own = named.snapshot(), _storable(entry.tensor)
        dtype = torch_type(stored.dtype)
        if stored.shape != tuple(own.shape):
            difference = f"has the shape {stored.shape}, and the model's {tuple(own.shape)}"
        elif dtype != own.dtype and (entry.is_offloaded or not own.is_meta):
            difference = f"is {dtype}, and the model's {own.dtype}"
        elif not own.is_meta and not same_bits(as_tensor(stored), own):
            difference = "has other values than the model's"
        else:
            entry.stored = stored
            return
        raise FailedPrecondition(
            f"{named.name} on the server {difference}; give another name, or delete the tensors "
            f"whose names begin with {self._prefix!r}"
        )

    def _store(self, entries: list[Entry], lock: NameLock) -> None:
        for entry in entries:
            if entry.tensor.is_meta:
                raise NotFound(
                    f"{entry.paths[0]} is on the meta device, and the server has no "
                    f"{self._names(entry)[0]}; preload the model, or offload it with its weights"
                )
        made = []
        try:
            for entry in entries:
                lock.renew()
                name, values = self._names(entry)[0], _storable(entry.tensor)
                try:
                    named = self._client.put(values, name, if_generation=0, device=self._device)
                except FailedPrecondition:  # The lock has expired.
                    self._take(entry, self._client.get(name))
                    continue
                made.append(named)
                entry.stored = named.snapshot()
                if entry.stored.generation != named.generation:
                    self._take(entry, named)
        except FailedPrecondition:
            raise  # The tensors so far are also those of the worker that has overtaken this one.
        except BaseException:
            with contextlib.suppress(Error):
                for named in made:
                    named.delete(timeout=1.0)
            raise


def _storable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.int32) if tensor.dtype in _AS_INT32 else tensor
