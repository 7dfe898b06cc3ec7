"""Layers whose weights live on the server."""

import warnings
from typing import Any

import numpy as np
import torch

from remul.tensor import RemoteTensor
from remul.torch._stored_weight import StoredWeight
from remul.torch._tensors import as_tensor, check

# Few enough copies for one packet of the local lane.
_ROWS_A_CALL = 256


class Offloaded(torch.nn.Module):
    """Comes before a layer's own class, by which libraries such as PEFT still know it."""

    weight: StoredWeight
    # Whether the weight required a gradient when it was offloaded.
    was_trainable: bool

    def stored_weights(self) -> dict[str, StoredWeight]:
        return {name: each for name, each in vars(self).items() if isinstance(each, StoredWeight)}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Fetches the weights, so that a checkpoint is whole."""
        for name, weight in self.stored_weights().items():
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
        for name, weight in self.stored_weights().items():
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
    bias: StoredWeight | None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        dtype = self.weight.dtype
        is_cast = torch.is_autocast_enabled("cpu") and _autocast_takes(self.weight)
        if is_cast and _autocast_takes(input):
            input = input.to(dtype)
        check("the input", input, dtype)
        output = _Product.apply(input, self)
        return output.to(torch.get_autocast_dtype("cpu")) if is_cast else output

    def matrix(self) -> RemoteTensor:
        """Returns the weight as inputs by outputs."""
        return self.weight.stored.T


class OffloadedConv1D(OffloadedLinear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)

    def matrix(self) -> RemoteTensor:
        return self.weight.stored


def _autocast_takes(tensor: object) -> bool:
    is_float = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
    return is_float and getattr(tensor, "dtype", None) != torch.float64


class _Product(torch.autograd.Function):
    """The weights are constants, so the backward pass needs nothing of the input."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, layer: OffloadedLinear) -> torch.Tensor:
        ctx.slot, ctx.matrix = layer.weight.slot, layer.matrix()
        ctx.was_trainable = layer.was_trainable
        bias = None if layer.bias is None else layer.bias.stored
        with ctx.slot.in_use():
            return as_tensor(ctx.slot.client.matmul(x, ctx.matrix, bias=bias))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("an offloaded layer has first derivatives only")
        if ctx.was_trainable:
            warnings.warn(
                "offloaded layers do not train, although theirs were trainable weights; freeze "
                "them before offload, with requires_grad_(False), and the others stay to train",
                stacklevel=1,
            )
        with ctx.slot.in_use():
            return as_tensor(ctx.slot.client.matmul(grad, ctx.matrix, adjoint_b=True)), None


class OffloadedEmbedding(Offloaded):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"the indices are {input.dtype}; cast them with .long()")
        wanted, places = np.unique(input.numpy(), return_inverse=True)
        count, width = self.weight.shape
        if outside := wanted[(wanted < 0) | (wanted >= count)].tolist():
            raise IndexError(f"index {outside[0]} is outside the embedding's {count} rows")
        with self.weight.slot.in_use() as stored:
            table = np.empty((len(wanted), width), stored.dtype)
            for start in range(0, len(wanted), _ROWS_A_CALL):
                part, chain = slice(start, start + _ROWS_A_CALL), self.weight.slot.client.chain()
                table[part] = chain.run(*(chain.copy(stored[row]) for row in wanted[part].tolist()))
        return as_tensor(table[places.ravel()].reshape(*input.shape, width))
