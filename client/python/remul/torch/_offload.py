"""Layers whose weights live on the server."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from remul.client import Client
from remul.tensor import RemoteTensor
from remul.torch._tensors import as_tensor, check

_Model = TypeVar("_Model", bound=torch.nn.Module)

# Few enough copies for one packet of the local lane.
_ROWS_A_CALL = 256


def offload(model: _Model, client: Client, *, device: int = 0) -> _Model:
    """Moves the weights of a model's linear layers to the server, for inference. Returns `model`.

    It changes each `torch.nn.Linear` and transformers' `Conv1D` in place, and each
    `torch.nn.Embedding` that is tied to one. If it fails, the model is as it was.

    Args:
        device: The index of the server's device that holds the weights.

    Raises:
        remul.ResourceExhausted: The weights do not fit.
        TypeError: A weight is not a CPU tensor of a float or complex type.
    """
    layers = list(_layers(model))
    tied = {_identity(layer.weight) for _, layer, kind in layers if kind is not OffloadedEmbedding}
    layers = [each for each in layers if _identity(each[1].weight) in tied]
    for path, layer, _ in layers:
        for name, parameter in layer.named_parameters(path, recurse=False):
            check(name, parameter)

    stored: dict[object, RemoteTensor] = {}
    try:
        for _, layer, _ in layers:
            for parameter in layer.parameters(recurse=False):
                if (identity := _identity(parameter)) not in stored:
                    stored[identity] = client.put(parameter, device=device)
    except BaseException:
        stored.clear()  # The traceback would keep them on the server.
        raise

    for _, layer, kind in layers:
        layer.client, layer.weight_dtype = client, layer.weight.dtype
        for name, parameter in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            delattr(layer, name)
            setattr(layer, name, stored[_identity(parameter)])
        layer.__class__ = kind  # Unlike a new module, this keeps its hooks and all its parents.
    _stop_borrowing(model)
    return model


def _stop_borrowing(model: torch.nn.Module) -> None:
    """Copies the tensors that would keep a whole mapped checkpoint, or flat buffer, in memory."""
    tied: dict[object, list[torch.Tensor]] = {}
    for tensor in *model.parameters(), *model.buffers():
        if tensor.device.type == "cpu" and tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if not storage.resizable() or storage.nbytes() > tensor.nbytes:
                tied.setdefault(_identity(tensor), []).append(tensor)
    for tensors in tied.values():
        copy = tensors[0].detach().clone()
        for tensor in tensors:
            tensor.data = copy


def _layers(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, type["_Offloaded"]]]:
    """Yields the layers that are known to compute just what their class does, and what for."""
    # Its fused kernel reads the weights of its layers without calling them.
    fused = {
        child
        for module in model.modules()
        if isinstance(module, torch.nn.TransformerEncoderLayer)
        for child in module.children()
    }
    for path, module in model.named_modules():
        kind, names = type(module), {name for name, _ in module.named_parameters(recurse=False)}
        if module in fused or "forward" in vars(module) or names - {"bias"} != {"weight"}:
            continue
        if kind is torch.nn.Linear:
            yield path, module, OffloadedLinear
        elif kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
            yield path, module, OffloadedConv1D
        elif kind is torch.nn.Embedding and module.max_norm is None:
            yield path, module, OffloadedEmbedding


def _identity(tensor: torch.Tensor) -> object:
    """Returns what tied weights have in common, even as separate Parameters."""
    signs = tensor.is_conj(), tensor.is_neg()
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, signs


class _Inference(torch.autograd.Function):
    """Makes a backward pass fail, which would else silently stop at the layer."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, work: Callable[[torch.Tensor], Any]) -> torch.Tensor:
        return as_tensor(work(x))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> None:
        raise RuntimeError("an offloaded layer is for inference; train with remul.torch.matmul")


class _Offloaded(torch.nn.Module):
    client: Client
    weight: RemoteTensor
    weight_dtype: torch.dtype

    def extra_repr(self) -> str:
        return f"weight={self.weight}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Fetches the weights, so that a checkpoint is whole."""
        for name in "weight", "bias":
            if isinstance(stored := getattr(self, name, None), RemoteTensor):
                destination[prefix + name] = as_tensor(stored)
        super()._save_to_state_dict(destination, prefix, keep_vars)


class OffloadedLinear(_Offloaded):
    bias: RemoteTensor | None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        check("the input", input, self.weight_dtype)
        return _Inference.apply(input, self._product)

    def _product(self, x: torch.Tensor) -> Any:
        return self.client.matmul(x, self.weight.T, bias=self.bias)


class OffloadedConv1D(OffloadedLinear):
    def _product(self, x: torch.Tensor) -> Any:
        return self.client.matmul(x, self.weight, bias=self.bias)


class OffloadedEmbedding(_Offloaded):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"the indices are {input.dtype}; cast them with .long()")
        wanted, places = np.unique(input.numpy(), return_inverse=True)
        count, width = self.weight.shape
        if outside := wanted[(wanted < 0) | (wanted >= count)].tolist():
            raise IndexError(f"index {outside[0]} is outside the embedding's {count} rows")
        table = np.empty((len(wanted), width), self.weight.dtype)
        for start in range(0, len(wanted), _ROWS_A_CALL):
            part, chain = slice(start, start + _ROWS_A_CALL), self.client.chain()
            table[part] = chain.run(
                *(chain.copy(self.weight[row]) for row in wanted[part].tolist())
            )
        return as_tensor(table[places.ravel()].reshape(*input.shape, width))
