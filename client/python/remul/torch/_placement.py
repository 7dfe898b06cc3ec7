"""Which of a model's layers go to the server, and why the others do not."""

import collections
from collections.abc import Iterator

import torch

from remul.torch._layers import Offloaded, OffloadedConv1D, OffloadedEmbedding, OffloadedLinear
from remul.torch._tensors import identity

_TRAINS = "it is to be trained"
_ADAPTER = "it is part of an adapter"


class Placement:
    """Decides for each module that is not offloaded yet."""

    def __init__(self, model: torch.nn.Module, *, keep_trainable: bool = False) -> None:
        self._model = model
        modules = list(model.modules())
        self._adapters = {part for each in modules for part in _adapter_parts(each)}
        # Their fused kernels read the weights of their layers without calling them.
        self._fused = {
            child
            for each in modules
            if isinstance(each, torch.nn.TransformerEncoderLayer | torch.nn.MultiheadAttention)
            for child in each.children()
        }
        # Models for inference require gradients too, by default, so that alone tells nothing.
        self._trains = (
            keep_trainable
            or bool(self._adapters)
            or any(each.origin.keep_trainable for each in modules if isinstance(each, Offloaded))
        )
        self._matrices = {
            identity(each.weight)
            for each in modules
            if _kind(each) in (OffloadedLinear, OffloadedConv1D) and not self.reason(each)
        }

    def layers(self) -> Iterator[tuple[torch.nn.Module, type[Offloaded]]]:
        """Yields the layers that go, with what they become."""
        for module in self._model.modules():
            if (kind := _kind(module)) is not None and not self.reason(module):
                yield module, kind

    def is_private(self, module: torch.nn.Module, tensor: torch.Tensor) -> bool:
        """Whether a tensor of `module` is this worker's own, and no part of a shared model."""
        return module in self._adapters or (self._trains and tensor.requires_grad)

    def reason(self, module: torch.nn.Module) -> str:
        """Returns why a module's own parameters stay, or "" if they need not."""
        kind, name = _kind(module), type(module).__name__
        own = dict(module.named_parameters(recurse=False))
        if module in self._adapters:
            return _ADAPTER
        if self._trains and _has_trainable(module):
            return _TRAINS
        if kind is None:
            return f"{name} is not a linear layer"
        if module in self._fused:
            return "its parent reads the weight itself"
        if "forward" in vars(module) or own.keys() - {"bias"} != {"weight"}:
            return "its layer has a parametrization or a replaced forward"
        if kind is not OffloadedConv1D and type(module) not in (
            torch.nn.Linear,
            torch.nn.Embedding,
        ):
            return f"{name} is a subclass, which may compute something else"
        if kind is OffloadedEmbedding and module.max_norm is not None:
            return "its embedding has a max_norm"
        if kind is OffloadedEmbedding and identity(module.weight) not in self._matrices:
            return "its embedding is not tied to a linear layer"
        return ""


def _kind(module: torch.nn.Module) -> type[Offloaded] | None:
    own = type(module)
    is_conv1d = own.__name__ == "Conv1D" and own.__module__.startswith("transformers.")
    if is_conv1d or isinstance(module, OffloadedConv1D):
        return OffloadedConv1D
    if isinstance(module, torch.nn.Linear):
        return OffloadedLinear
    return OffloadedEmbedding if isinstance(module, torch.nn.Embedding) else None


def _has_trainable(module: torch.nn.Module) -> bool:
    # A parametrization keeps its layer's weight in a child.
    return any(each.requires_grad for each in module.parameters(recurse=_kind(module) is not None))


def _adapter_parts(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yields what PEFT has added to a layer, which stays also if it is frozen."""
    for name in getattr(type(module), "adapter_layer_names", ()):
        if isinstance(part := getattr(module, name, None), torch.nn.Module):
            yield from part.modules()


def _staying(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor, str]]:
    placement = Placement(model)
    for path, parameter in model.named_parameters():
        reason = placement.reason(model.get_submodule(path.rpartition(".")[0]))
        yield path, parameter, reason or "it has not been offloaded"


def on_host(model: torch.nn.Module, /) -> dict[str, str]:
    """Returns the reason for each of a model's parameters that is on the host, by its name."""
    reasons = {path: reason for path, _, reason in _staying(model)}
    for path, module in model.named_modules():
        for name, weight in module.stored_weights.items() if isinstance(module, Offloaded) else ():
            if weight.slot.host_copy is not None:
                reasons[f"{path}.{name}".lstrip(".")] = "the model's code reads it itself"
    return reasons


def complaint(model: torch.nn.Module) -> str:
    """Returns a warning's text if over half of the weights are on the host unasked, else ""."""
    staying: collections.Counter[str] = collections.Counter()
    for _, parameter, reason in _staying(model):
        if reason not in (_TRAINS, _ADAPTER):
            staying[reason] += parameter.numel()
    stored = {
        weight.slot: weight.numel()
        for module in model.modules()
        if isinstance(module, Offloaded)
        for weight in module.stored_weights.values()
    }
    total = staying.total() + sum(stored.values())
    if 2 * staying.total() <= total:
        return ""
    shares = [(count / total, why) for why, count in staying.most_common(3)]
    causes = "; ".join(
        f"{share:.0%} as {why}" for share, why in shares if share > shares[0][0] / 50
    )
    return (
        f"{staying.total() / total:.0%} of the model's weights stay on the host: {causes}. "
        "remul.torch.on_host(model) tells which"
    )
