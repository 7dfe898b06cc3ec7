"""A product that autograd can differentiate, from operands that are saved on the server."""

import dataclasses
import weakref
from typing import Any, Literal

import torch

from remul.client import Client
from remul.tensor import RemoteTensor
from remul.torch._tensors import as_tensor, check


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    /,
    client: Client,
    *,
    precision: Literal["full", "tf32"] | None = None,
    deterministic: bool = False,
    device: int | None = None,
    timeout: float | None = None,
) -> torch.Tensor:
    """Returns `torch.matmul(a, b)`, computed by the server.

    Where autograd records it, the server keeps both operands for as long as PyTorch would, so
    that the backward pass sends only the gradient. The options are those of `Client.matmul`, and
    hold for both passes.

    Raises:
        remul.InvalidArgument: The shapes do not fit together.
        TypeError: The operands are not CPU tensors of one float or complex type.
    """
    check("a", a)
    check("b", b, a.dtype)
    (a, adjoint_a), (b, adjoint_b) = _unconjugated(a), _unconjugated(b)
    options: dict[str, Any] = {
        "adjoint_a": adjoint_a,
        "adjoint_b": adjoint_b,
        "precision": precision,
        "deterministic": deterministic,
        "device": device,
        "timeout": timeout,
    }
    call = _Call(client, options, torch.is_grad_enabled() and (a.requires_grad or b.requires_grad))
    # Autograd holds `call` in place of a saved tensor, and so drops it with the graph's others.
    with torch.autograd.graph.saved_tensors_hooks(lambda _: call, lambda _: torch.empty(0)):
        return _Product.apply(a, b, call)


def _unconjugated(tensor: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """Returns a view that needs no copy to be read, and whether `tensor` is its adjoint."""
    if not tensor.is_conj():
        return tensor, False
    return tensor.mH if tensor.ndim > 1 else tensor.conj(), True


@dataclasses.dataclass
class _Call:
    client: Client
    options: dict[str, Any]
    save: bool
    operands: tuple[RemoteTensor, RemoteTensor] | None = None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: torch.Tensor, b: torch.Tensor, call: _Call) -> torch.Tensor:
        if not call.save:
            return as_tensor(call.client.matmul(a, b, **call.options))
        result, saved_a, saved_b = call.client.matmul(a, b, save=True, **call.options)
        call.operands = saved_a, saved_b
        ctx.call = weakref.ref(call)
        ctx.save_for_backward(torch.empty(0))
        return as_tensor(result)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "remul.torch.matmul has first derivatives only; use torch.matmul where "
                "create_graph=True is needed"
            )
        _ = ctx.saved_tensors  # Raises PyTorch's own error if the graph has been freed.
        call = ctx.call()
        da, db, _ = ctx.needs_input_grad
        gradients = call.client.matmul_backward(*call.operands, grad, da=da, db=db, **call.options)
        return *(None if each is None else as_tensor(each) for each in gradients), None
