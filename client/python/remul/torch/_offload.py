"""Moves a model's weights to the server, or finds them there."""

import warnings
import weakref
from collections.abc import Iterator
from typing import Literal, TypeVar

import torch

from remul._request.options import is_emulated
from remul.client import Client
from remul.errors import FailedPrecondition, InvalidArgument, NotFound
from remul.tensor import RemoteTensor
from remul.torch._layers import Offloaded, Origin, offloaded_class
from remul.torch._placement import Placement, complaint
from remul.torch._sharing import Entry, SharedModel, prefix_of
from remul.torch._stored_weight import Slot, StoredWeight
from remul.torch._tensors import as_tensor, check, identity

_Model = TypeVar("_Model", bound=torch.nn.Module)


def offload(
    model: _Model,
    client: Client,
    *,
    device: int = 0,
    name: str | None = None,
    keep_trainable: bool = False,
    torch_weights: bool = False,
    precision: Literal["full", "emulated"] | None = None,
) -> _Model:
    """Moves the weights of a model's linear layers to the server. Returns `model`.

    It changes each `torch.nn.Linear` and transformers' `Conv1D` in place, and each
    `torch.nn.Embedding` that is tied to one. It warns if most weights stay, and `on_host` tells
    why. If it fails, the model is as it was.

    Args:
        device: The index of the server's device that holds the weights.
        name: Workers that give one name share one copy, which outlives them. Tensors on the
            meta device take the values that are stored or preloaded under it.
        keep_trainable: Leaves the layers that require gradients on the host, as it always does
            for a model with PEFT's adapters.
        torch_weights: Makes `layer.weight` and `layer.bias` read-only torch tensors, for a model
            whose code computes with them. Else they are RemoteTensors, except to the code of
            transformers and PEFT.
        precision: "emulated" is that of `Client.matmul`, for the layers of float32.

    Raises:
        remul.FailedPrecondition: The name holds other weights.
        remul.NotFound: The name lacks a tensor of a model on the meta device, or the weights of
            an earlier call are lost.
        remul.ResourceExhausted: The weights do not fit.
        TypeError: A weight is not a CPU tensor of a float or complex type.
    """
    prefix, emulated = None if name is None else prefix_of(name), is_emulated(precision)
    _check_earlier_calls(model, prefix)
    placement = Placement(model, keep_trainable=keep_trainable)
    layers = list(placement.layers())
    leaving = {layer for layer, _ in layers}
    staying = {
        (module, key): identity(tensor)
        for _, module, key, tensor in _tensors(model)
        if module not in leaving
    }
    entries = _entries(model, placement, shared=prefix is not None)
    try:
        if prefix is None:
            for entry in entries.values():
                entry.stored = client.put(entry.tensor, device=device)
        else:
            SharedModel(model, client, prefix, device).attach(list(entries.values()))
            _fill_meta(model, leaving, entries)
    except BaseException:
        for entry in entries.values():
            entry.stored = None  # The traceback would keep it on the server.
        raise

    weights = {
        key: StoredWeight.of(Slot(client, device, entry.paths[0], _stored(entry)))
        for key, entry in entries.items()
        if entry.is_offloaded
    }
    origin = Origin(weakref.ref(model), client, device, keep_trainable, emulated)
    for layer, kind in layers:
        own = dict(layer.named_parameters(recurse=False, remove_duplicate=False))
        layer.origin = origin
        layer.was_trainable = any(each.requires_grad for each in own.values())
        layer.stored_weights = {key: weights[identity(each)] for key, each in own.items()}
        for key in own:
            delattr(layer, key)
        # Unlike a new module, this keeps its hooks and all its parents.
        layer.__class__ = offloaded_class(kind, type(layer))
    for module in model.modules():
        if torch_weights and isinstance(module, Offloaded):
            module.torch_weights = True
    for place, same in staying.items():
        if same in weights:
            weights[same].slot.tie(*place)
    _stop_borrowing(model)
    if text := complaint(model):
        warnings.warn(text, stacklevel=2)
    return model


def _check_earlier_calls(model: torch.nn.Module, prefix: str | None) -> None:
    for module in model.modules():
        for weight in module.stored_weights.values() if isinstance(module, Offloaded) else ():
            try:
                weight.stored.snapshot()
            except (NotFound, FailedPrecondition) as error:  # The second is from a closed client.
                raise weight.slot.lost() from error
            name = weight.stored.name
            if prefix is not None and (name is None or not name.startswith(prefix)):
                raise InvalidArgument(
                    f"{weight.slot.path} is offloaded already, and not under {prefix!r}; give the "
                    "name in the first call"
                )


def _tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, str, torch.Tensor]]:
    """Yields each place that has a parameter or a buffer: its path, module and name there."""
    for path, module in model.named_modules(remove_duplicate=False):
        for key, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                yield f"{path}.{key}".lstrip("."), module, key, tensor


def _entries(model: torch.nn.Module, placement: Placement, *, shared: bool) -> dict[object, Entry]:
    """Returns what to store, by identity. A shared model has all that a checkpoint would."""
    layers = {layer for layer, _ in placement.layers()}
    entries: dict[object, Entry] = {}
    for path, module, key, tensor in _tensors(model):
        is_offloaded = module in layers and key in module._parameters
        is_private = placement.is_private(module, tensor)
        is_saved = key not in module._non_persistent_buffers_set
        if tensor.is_meta and shared and is_private:
            raise TypeError(
                f"{path} is on the meta device, but is no part of the shared model, as it trains "
                "or is an adapter's; offload the frozen model first, and add it afterwards"
            )
        if tensor.is_meta and is_offloaded and not shared:
            raise TypeError(
                f"{path} is on meta; give the name= of weights on the server, or load it and move "
                "it to the host with .cpu()"
            )
        if is_offloaded:
            check(path, torch.empty(0, dtype=tensor.dtype) if tensor.is_meta else tensor)
        if is_offloaded or (shared and is_saved and not is_private):
            entry = entries.setdefault(identity(tensor), Entry(tensor, [], is_offloaded))
            entry.paths.append(path)
            entry.is_offloaded |= is_offloaded
    return entries


def _stored(entry: Entry) -> RemoteTensor:
    assert entry.stored is not None
    return entry.stored


def _fill_meta(
    model: torch.nn.Module, layers: set[torch.nn.Module], entries: dict[object, Entry]
) -> None:
    """Gives values to the meta tensors that stay on the host: to all of them, or to none."""
    values: dict[object, torch.Tensor] = {}
    places = []
    for path, module, key, tensor in list(_tensors(model)):
        if not tensor.is_meta or (module in layers and key in module._parameters):
            continue
        if (same := identity(tensor)) not in entries:
            values[same] = _recomputed(model, path, module, key)
        elif same not in values:
            values[same] = as_tensor(_stored(entries[same])).to(tensor.dtype)
            if isinstance(tensor, torch.nn.Parameter):
                values[same] = torch.nn.Parameter(values[same], tensor.requires_grad)
        places.append((module, key, values[same]))
    for place in places:
        setattr(*place)


def _recomputed(
    model: torch.nn.Module, path: str, module: torch.nn.Module, key: str
) -> torch.Tensor:
    """Returns a buffer that no checkpoint has, such as a table of positions, as transformers would.

    That library's models fill them in `_init_weights`, which costs nothing for meta parameters.
    """
    parts = path.split(".")
    parents = (model.get_submodule(".".join(parts[:end])) for end in range(len(parts))[::-1])
    owner = next((each for each in parents if hasattr(type(each), "_init_weights")), None)
    before = dict(module._buffers)
    if owner is not None and all(each.is_meta for each in module.parameters()):
        with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
            try:
                blank = module._buffers[key] = torch.empty_like(before[key], device="cpu")
                owner._init_weights(module)
                filled = module._buffers[key]
            finally:
                module._buffers.update(before)
        if not filled.is_meta and (filled is not blank or blank._version):
            return filled
    raise TypeError(
        f"{path} is on the meta device, and is a buffer that checkpoints leave out; give it its "
        "values before offload"
    )


def _stop_borrowing(model: torch.nn.Module) -> None:
    """Copies the tensors that would keep a whole mapped checkpoint, or flat buffer, in memory."""
    tied: dict[object, list[torch.Tensor]] = {}
    for tensor in *model.parameters(), *model.buffers():
        if tensor.device.type == "cpu" and tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if not storage.resizable() or storage.nbytes() > tensor.nbytes:
                tied.setdefault(identity(tensor), []).append(tensor)
    for tensors in tied.values():
        copy = tensors[0].detach().clone()
        for tensor in tensors:
            tensor.data = copy
