"""Finds norms that a graph spells out in ops which no program has, such as rsqrt."""

from typing import Any

import torch
from torch.fx import Graph, Node

_aten = torch.ops.aten


def unit_length(x: Any) -> Any:
    """The target of the nodes that `join_norms` makes for `x / x.norm(dim=-1, keepdim=True)`."""
    return torch.nn.functional.normalize(x, dim=-1)


def join_norms(graph: Graph) -> None:
    """Makes one node of each such norm of the last axis, and drops all nodes that go unused."""
    for node in graph.nodes:
        if _is(node, _aten.mul):
            for x, factor in node.args, node.args[::-1]:
                if _is(factor, _aten.rsqrt):
                    _join_rms_norm(node, x, factor.args[0])
        elif _is(node, _aten.div) and not node.kwargs:
            x, divisor = node.args
            if _is(divisor, _aten.sqrt):
                _join_rms_norm(node, x, divisor.args[0])
            elif _is_length(divisor, x):
                node.target, node.args = unit_length, (x,)
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)


def _join_rms_norm(node: Node, x: Any, radicand: Any) -> None:
    mean, eps = radicand, 0.0
    if _is(radicand, _aten.add) and not radicand.kwargs:
        mean, eps = radicand.args
    if not (isinstance(eps, float | int) and _is(mean, _aten.mean) and _is_by_row(mean, 1)):
        return
    square = mean.args[0]
    if _is(square, _aten.pow, _aten.mul, _aten.square):
        wanted = {_aten.pow: (x, 2), _aten.mul: (x, x), _aten.square: (x,)}
        if square.args == wanted[square.target.overloadpacket]:
            shape = [x.meta["val"].shape[-1]]
            node.target, node.args = _aten.rms_norm.default, (x, shape, None, eps)


def _is_length(node: Any, x: Any) -> bool:
    if _is(node, _aten.expand, _aten.expand_as):
        node = node.args[0]
    if _is(node, _aten.clamp_min, _aten.clamp) and node.args[1:] == (1e-12,):
        node = node.args[0]
    is_norm = _is(node, _aten.linalg_vector_norm, _aten.linalg_norm, _aten.norm)
    return is_norm and node.args[:2] in ((x, 2), (x, None)) and _is_by_row(node, 2)


def _is_by_row(node: Node, axes_at: int) -> bool:
    """Whether a reduction is over the last of several axes, and keeps it."""
    last = node.meta["val"].ndim - 1
    return last > 0 and not node.kwargs and node.args[axes_at:] in (([-1], True), ([last], True))


def _is(node: Any, *ops: Any) -> bool:
    return isinstance(node, Node) and getattr(node.target, "overloadpacket", None) in ops
