"""A product that autograd can differentiate, from operands that are saved on the server."""

import dataclasses
import weakref
from typing import Any, TypeAlias

import torch

from remul._request.options import Precision
from remul.client import Client
from remul.tensor import RemoteTensor
from remul.torch._tensors import as_tensor, check, torch_type

Operand: TypeAlias = torch.Tensor | RemoteTensor


def matmul(
    a: Operand,
    b: Operand,
    /,
    client: Client,
    *,
    precision: Precision | None = None,
    deterministic: bool = False,
    device: int | None = None,
    timeout: float | None = None,
) -> torch.Tensor:
    """Returns `torch.matmul(a, b)`, computed by the server.

    Where autograd records it, the server keeps both operands for as long as PyTorch would, so
    that the backward pass sends only the gradient. The options are those of `Client.matmul`, and
    hold for both passes. A stored tensor is a constant: it is not sent, and gets no gradient.

    Raises:
        remul.InvalidArgument: The shapes do not fit together.
        TypeError: The operands are not CPU tensors or stored ones, of one float or complex type.
    """
    save = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in (a, b))
    if save:  # Both passes must see one generation of a name.
        a, b = (_held(each, timeout) for each in (a, b))
    _checked_type("b", b, _checked_type("a", a))
    (a, adjoint_a), (b, adjoint_b) = _unconjugated(a), _unconjugated(b)
    options: dict[str, Any] = {
        "adjoint_a": adjoint_a,
        "adjoint_b": adjoint_b,
        "precision": precision,
        "deterministic": deterministic,
        "device": device,
        "timeout": timeout,
    }
    call = _Call(client, options, save)
    # Autograd holds `call` in place of a saved tensor, and so drops it with the graph's others.
    with torch.autograd.graph.saved_tensors_hooks(lambda _: call, lambda _: torch.empty(0)):
        return _Product.apply(a, b, call)


def _held(operand: Operand, timeout: float | None) -> Operand:
    is_named = isinstance(operand, RemoteTensor) and operand.name is not None
    return operand.snapshot(timeout=timeout) if is_named else operand


def _checked_type(name: str, operand: Operand, other: torch.dtype | None = None) -> torch.dtype:
    if isinstance(operand, RemoteTensor):
        operand = torch.empty(0, dtype=torch_type(operand.dtype))
    check(name, operand, other)
    return operand.dtype


def _unconjugated(tensor: Operand) -> tuple[Operand, bool]:
    """Returns a view that needs no copy to be read, and whether `tensor` is its adjoint."""
    if isinstance(tensor, RemoteTensor) or not tensor.is_conj():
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
    def forward(ctx: Any, a: Operand, b: Operand, call: _Call) -> torch.Tensor:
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
