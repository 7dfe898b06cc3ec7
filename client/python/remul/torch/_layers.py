"""Layers whose weights live on the server."""

import dataclasses
import sys
import weakref
from typing import Any

import numpy as np
import torch

from remul.client import Client
from remul.tensor import RemoteTensor
from remul.torch._stored_weight import Slot, StoredWeight
from remul.torch._tensors import as_tensor, check

# Few enough copies for one packet of the local lane.
_ROWS_A_CALL = 256
# Packages whose code takes any layer's weight for a torch tensor. The second has the models that
# transformers loads with trust_remote_code.
_TORCH_READERS = "transformers", "transformers_modules", "peft"


@dataclasses.dataclass(frozen=True)
class Origin:
    """The arguments of the call that offloaded a layer."""

    model: weakref.ref[torch.nn.Module]
    client: Client
    device: int
    keep_trainable: bool
    emulated: bool


class Offloaded(torch.nn.Module):
    """Comes before a layer's own class, by which libraries such as PEFT still know it.

    No one object can be both a RemoteTensor and a torch tensor, as they differ in `dtype`,
    `transpose` and `@`. So `weight` and `bias` are the one that the reading code expects.
    """

    origin: Origin
    stored_weights: dict[str, StoredWeight]
    # Whether all code reads torch tensors.
    torch_weights = False
    # Whether the weight or the bias required a gradient when it was stored.
    was_trainable = False

    def __getattr__(self, name: str) -> Any:
        if (weight := vars(self).get("stored_weights", {}).get(name)) is None:
            return super().__getattr__(name)
        reader = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return weight if self.torch_weights or reader in _TORCH_READERS else weight.stored

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("weight", "bias"):
            super().__setattr__(name, value)
        elif name == "bias" and value is None:
            self.stored_weights.pop(name, None)
            self._parameters[name] = None
        elif isinstance(value, StoredWeight) and value.is_whole:
            self.stored_weights[name] = value
        else:
            client, device = self.origin.client, self.origin.device
            stored = value if isinstance(value, RemoteTensor) else client.put(value, device=device)
            self.stored_weights[name] = StoredWeight.of(Slot(client, device, name, stored))
            self.was_trainable |= getattr(value, "requires_grad", False)

    def is_frozen(self) -> bool:
        """PEFT freezes the model that it adapts, but cannot reach weights that have left it."""
        configs = getattr(self.origin.model(), "peft_config", {}).values()
        biases = {getattr(each, "bias", "none") for each in configs}
        return not self.was_trainable or biases == {"none"}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Fetches the weights, so that a checkpoint is whole."""
        for name, weight in self.stored_weights.items():
            destination[prefix + name] = weight.fetch()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        for name, weight in self.stored_weights.items():
            key = prefix + name
            if key in unexpected:
                unexpected.remove(key)
            if key not in state:
                missing.append(key)
            elif not isinstance(values := state[key], torch.Tensor):
                errors.append(f"{key} is of type {type(values).__name__}; give a torch.Tensor")
            elif values.shape != weight.shape:
                errors.append(
                    f"size mismatch for {key}: the checkpoint has {tuple(values.shape)}, and the "
                    f"model {tuple(weight.shape)}"
                )
            else:
                weight.slot.replace(values)


_classes: dict[type, type] = {}


def offloaded_class(kind: type[Offloaded], original: type) -> type:
    if original not in _classes:
        _classes[original] = type(f"Offloaded{original.__name__}", (kind, original), {})
    return _classes[original]


class OffloadedLinear(Offloaded):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.stored_weights["weight"]
        is_cast = torch.is_autocast_enabled("cpu") and _autocast_takes(weight)
        if is_cast and _autocast_takes(input):
            input = input.to(weight.dtype)
        check("the input", input, weight.dtype)
        output = _Product.apply(input, self)
        return output.to(torch.get_autocast_dtype("cpu")) if is_cast else output

    def matrix(self) -> RemoteTensor:
        """Returns the weight as inputs by outputs."""
        return self.stored_weights["weight"].stored.T


class OffloadedConv1D(OffloadedLinear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)

    def matrix(self) -> RemoteTensor:
        return self.stored_weights["weight"].stored


def _autocast_takes(tensor: object) -> bool:
    is_float = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
    return is_float and getattr(tensor, "dtype", None) != torch.float64


class _Product(torch.autograd.Function):
    """The weights are constants, so the backward pass needs nothing of the input."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, layer: OffloadedLinear) -> torch.Tensor:
        ctx.slot, ctx.matrix = layer.stored_weights["weight"].slot, layer.matrix()
        ctx.is_frozen = ctx.needs_input_grad[0] and layer.is_frozen()
        emulated = layer.origin.emulated and x.dtype == torch.float32
        ctx.precision = "emulated" if emulated else None
        bias = layer.stored_weights["bias"].stored if "bias" in layer.stored_weights else None
        with ctx.slot.in_use():
            if ctx.is_frozen and ctx.matrix._follows:  # Both passes must see one generation.
                ctx.matrix = ctx.matrix.snapshot()
            return as_tensor(
                ctx.slot.client.matmul(x, ctx.matrix, bias=bias, precision=ctx.precision)
            )

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        if not ctx.is_frozen:
            raise RuntimeError(
                "an offloaded layer is for inference, and its weights would get no gradient; "
                "freeze it before offload, with requires_grad_(False), or leave it on the host, "
                "with keep_trainable=True, or train with remul.torch.matmul"
            )
        if torch.is_grad_enabled():
            raise RuntimeError("an offloaded layer has first derivatives only")
        with ctx.slot.in_use():
            dx = ctx.slot.client.matmul(grad, ctx.matrix, adjoint_b=True, precision=ctx.precision)
        return as_tensor(dx), None


class OffloadedEmbedding(Offloaded):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"the indices are {input.dtype}; cast them with .long()")
        wanted, places = np.unique(input.numpy(), return_inverse=True)
        slot = self.stored_weights["weight"].slot
        count, width = slot.stored.shape
        if outside := wanted[(wanted < 0) | (wanted >= count)].tolist():
            raise IndexError(f"index {outside[0]} is outside the embedding's {count} rows")
        with slot.in_use() as stored:
            table = np.empty((len(wanted), width), stored.dtype)
            for start in range(0, len(wanted), _ROWS_A_CALL):
                part, chain = slice(start, start + _ROWS_A_CALL), slot.client.chain()
                table[part] = chain.run(*(chain.copy(stored[row]) for row in wanted[part].tolist()))
        return as_tensor(table[places.ravel()].reshape(*input.shape, width))
