"""From a PyTorch module to a program, by way of torch.export."""

import inspect
import math
import operator
import re
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch.fx import Node
from torch.utils import _pytree

from remul.errors import InvalidArgument
from remul.program import Program
from remul.torch._program_norms import join_norms
from remul.torch._program_ops import CONVERTERS, DTYPES, Refusal, Rows, convert


def to_program(
    module: torch.nn.Module, example: Any, *, precision: Literal["full", "emulated"] | None = None
) -> Program:
    """Returns a program that computes what `module` does, with a copy of its present weights.

    Args:
        module: Works on each row by itself. One with dropout or BatchNorm must be in eval mode.
        example: The arguments of `forward`: a tensor, a tuple, or a dict by name. Each tensor's
            first axis counts rows, and it becomes an input of the argument's name. Other
            arguments keep the values given here.
        precision: As in `Program`.

    Returns:
        A program whose one output is "output". Those of a dict or named tuple have its keys,
        and those of a tuple are "output_0", "output_1" and so on.

    Raises:
        remul.InvalidArgument: An op is not offered, or mixes rows. The message has its place.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module is of type {type(module).__name__}; give a torch.nn.Module")
    p = Program(precision=precision)
    exported, names = _export(module, example)
    graph, signature = exported.graph, exported.graph_signature
    join_norms(graph)

    values: dict[Node, Any] = {}
    state = {**exported.state_dict, **exported.constants}
    targets = {spec.arg.name: spec.target for spec in signature.input_specs}
    for node in graph.nodes:
        fake = node.meta.get("val")
        if node.op == "placeholder" and targets.get(node.name) is not None:
            values[node] = state[targets[node.name]].detach()
        elif node.op == "placeholder":
            is_input = isinstance(fake, torch.Tensor)
            values[node] = _input(p, names.pop(0), fake) if is_input else fake
        elif node.op == "call_function":
            try:
                values[node] = _evaluate(p, node, values)
            except Refusal as refusal:
                raise InvalidArgument(f"{_describe(node)}: {refusal}") from None

    results = torch.fx.map_arg(list(graph.nodes)[-1].args[0], values.get)
    for spec in signature.output_specs:
        if spec.kind.name != "USER_OUTPUT" and spec.kind.name != "USER_INPUT_MUTATION":
            raise InvalidArgument(f"forward changes {spec.target}, but a program keeps no state")
    returned = [
        result
        for result, spec in zip(results, signature.output_specs, strict=True)
        if spec.kind.name == "USER_OUTPUT"
    ]
    for name, result in _named(_pytree.tree_unflatten(returned, exported.call_spec.out_spec)):
        if not isinstance(result, Rows):
            raise InvalidArgument(f"the result {name!r} does not follow from the inputs' rows")
        p.output(name, result.value)
    return p


def _export(module: torch.nn.Module, example: Any) -> tuple[Any, list[str]]:
    """Returns a graph without in-place ops, for any number of rows, and its inputs' names."""
    signature = inspect.signature(module.forward)
    if isinstance(example, Mapping):
        bound = signature.bind(**example)
    else:
        bound = signature.bind(*(example if isinstance(example, tuple | list) else [example]))
    rows = torch.export.Dim("rows")
    names: list[str] = []
    shapes: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if not isinstance(value, torch.Tensor):
            if any(isinstance(leaf, torch.Tensor) for leaf in _pytree.tree_leaves(value)):
                raise TypeError(f"{name} holds tensors; give forward an argument for each")
            shapes[name] = _pytree.tree_map(lambda _: None, value)
            continue
        if not value.ndim:
            raise InvalidArgument(f"the example of {name} has no axis of rows")
        # A size of 0 or 1 would be taken as fixed. The values are never read.
        bound.arguments[name] = value.new_zeros((2, *value.shape[1:]))
        shapes[name] = {0: rows}
        names.append(name)
    if not names:
        raise TypeError("example holds no torch.Tensor; give the arguments of forward")
    try:
        with torch.no_grad():
            exported = torch.export.export(
                module, bound.args, bound.kwargs, dynamic_shapes=shapes, strict=False
            )
            return exported.run_decompositions({}), names
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise InvalidArgument(
            f"torch.export cannot trace {type(module).__name__} for any number of rows: "
            f"{str(error).strip().splitlines()[0]}"
        ) from error


def _input(p: Program, name: str, fake: torch.Tensor) -> Rows:
    shape = tuple(fake.shape[1:])
    if fake.dtype not in DTYPES:
        raise TypeError(f"{name} is {fake.dtype}, but must be one of {', '.join(map(str, DTYPES))}")
    if fake.is_floating_point():
        return Rows(p.input(name, DTYPES[fake.dtype], math.prod(shape)), shape)
    if math.prod(shape) != 1:
        raise InvalidArgument(
            f"{name} has {math.prod(shape)} integers in each row; give forward an argument for each"
        )
    return Rows(p.input(name, DTYPES[fake.dtype]), shape)


def _evaluate(p: Program, node: Node, values: dict[Node, Any]) -> Any:
    """Returns `Rows`, a constant tensor, a size that follows the number of rows, or a list."""
    arguments, options = torch.fx.map_arg((node.args, node.kwargs), values.get)
    target, fake = node.target, node.meta.get("val")
    if target is operator.getitem:
        return arguments[0][arguments[1]]
    if isinstance(fake, torch.SymInt | torch.SymFloat | torch.SymBool):
        return fake
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        raise Refusal("it may draw random numbers; for dropout, call module.eval() first")
    leaves = _pytree.tree_leaves((arguments, options))
    if not any(isinstance(leaf, Rows | torch.SymInt | torch.SymFloat) for leaf in leaves):
        return target(*arguments, **options)
    if _name(node) not in CONVERTERS or getattr(target, "namespace", "aten") != "aten":
        raise Refusal("a program has no such node")
    return convert(p, _name(node), arguments, options, fake)


def _name(node: Node) -> str:
    name: str = node.target.__name__
    return name.partition(".")[0]


def _describe(node: Node) -> str:
    """Returns the op's name, the module that calls it, and the last line outside PyTorch."""
    text = str(node.target)
    if stack := node.meta.get("nn_module_stack"):
        path, kind = list(stack.values())[-1]
        text += f" in {f'module {path!r}' if path else 'forward'} ({str(kind).rpartition('.')[2]})"
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f", at {file}:{line}" for file, line in frames if not file.startswith(torch.__path__[0])]
    return text + "".join(own[-1:])


def _named(result: Any, name: str | None = None) -> list[tuple[str, Any]]:
    """Returns the tensors of what `forward` returned, each with a name."""
    if result is None:
        return []
    if isinstance(result, Mapping) or hasattr(result, "_asdict"):
        items = (result if isinstance(result, Mapping) else result._asdict()).items()
        children = {str(key) if name is None else f"{name}_{key}": each for key, each in items}
    elif isinstance(result, tuple | list) and (len(result) > 1 or name is not None):
        children = {f"{name or 'output'}_{index}": each for index, each in enumerate(result)}
    elif isinstance(result, tuple | list) and result:
        return _named(result[0])
    else:
        return [(name or "output", result)]
    return [pair for key, each in children.items() for pair in _named(each, key)]
