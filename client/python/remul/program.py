"""Builds programs: graphs that a server stores, and runs for many callers at once."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from remul._base.arrays import (
    BF16,
    F16,
    F32,
    I32,
    I64,
    TO_WIRE,
    Array,
    DType,
    Shape,
    element_type,
)
from remul._request.operands import as_array
from remul._request.options import counted, is_emulated, number
from remul.errors import InvalidArgument
from remul.tensor import RemoteTensor
from remul.v1 import program_pb2 as graph

Activation = Literal["relu", "gelu", "gelu_erf", "silu", "tanh", "sigmoid"]
Pooling = Literal["mean", "first", "last"]

_FLOATS = F32, F16, BF16
_FUNCTIONS = {
    "relu": graph.FUNCTION_RELU,
    "gelu": graph.FUNCTION_GELU,
    "gelu_erf": graph.FUNCTION_GELU_ERF,
    "silu": graph.FUNCTION_SILU,
    "tanh": graph.FUNCTION_TANH,
    "sigmoid": graph.FUNCTION_SIGMOID,
}
_POOLINGS = {"mean": graph.POOLING_MEAN, "first": graph.POOLING_FIRST, "last": graph.POOLING_LAST}
_MAX_NAMES = 32
_MAX_NAME_BYTES = 64
_MAX_WIDTH = 1 << 20
_MAX_HEAD_WIDTH = 256


class _Constant(NamedTuple):
    tensor: Array | RemoteTensor
    dtype: DType  # As which it is sent.
    shape: Shape  # As which it is sent: the tensor's own, but for axes of size 1.


class Value:
    """A value of a `Program`: any number of rows, of one `dtype` and `width`.

    It takes `+`, `-` and `*` with a value, a number or a constant row, `/` with a number, `@`
    with a constant matrix, and `x[:, a:b]`. A value of width 1 is repeated along the other's row.
    """

    __slots__ = ("_node", "_program", "dtype", "pooled", "width")
    __array_ufunc__ = None  # Makes `ndarray + value` come here.
    __iter__ = None

    def __init__(self, program: Program, node: int, dtype: DType, width: int, pooled: bool) -> None:
        self._program = program
        self._node = node
        self.dtype = dtype
        self.width = width  # 0 for one integer in each row.
        self.pooled = pooled  # Whether it has a row for each sequence.

    def __add__(self, other: Value | npt.ArrayLike) -> Value:
        return self._program._arithmetic(self, graph.OPERATOR_ADD, other)

    def __sub__(self, other: Value | npt.ArrayLike) -> Value:
        return self._program._arithmetic(self, graph.OPERATOR_SUBTRACT, other)

    def __rsub__(self, other: npt.ArrayLike) -> Value:
        return self._program._arithmetic(self, graph.OPERATOR_SUBTRACT_FROM, other)

    def __mul__(self, other: Value | npt.ArrayLike) -> Value:
        return self._program._arithmetic(self, graph.OPERATOR_MULTIPLY, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self * -1

    def __truediv__(self, divisor: float) -> Value:
        value = number("the divisor", divisor, real=True).real
        if value == 0:
            raise InvalidArgument("the divisor is 0")
        return self * (1 / value)

    def __matmul__(self, weight: npt.ArrayLike) -> Value:
        return self._program.matmul(self, weight)

    def __getitem__(self, index: Any) -> Value:
        self._program._floats("x", self)
        match index:
            case (rows, slice(step=None | 1) as columns) if rows is ... or _is_everything(rows):
                begin, end, _ = columns.indices(self.width)
            case _:
                raise InvalidArgument(f"the index is {index!r}, but a value takes only [:, a:b]")
        if begin >= end:
            raise InvalidArgument(f"{columns} holds none of the {self.width} columns")
        node = graph.Node(slice=graph.SliceNode(x=self._node, begin=begin, end=end))
        return self._program._add(node, self.dtype, end - begin, self.pooled)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("a program's value has no numbers yet; make it an output, and call that")

    def __bool__(self) -> bool:
        raise TypeError("a program's value has no numbers yet, so it cannot be a condition")

    def __repr__(self) -> str:
        return f"Value(node={self._node}, dtype={self.dtype}, width={self.width})"


class Program:
    """A graph for `Client.put_program`. Not for several threads at once.

        p = remul.Program()
        x = p.input("x", np.float32, 512)
        p.output("y", p.layer_norm(x + p.matmul(x, w, bias=b, activation="gelu")))

    Constants are arrays or RemoteTensors, and are read each time the program is stored. An array
    is converted to the type that its node needs; a RemoteTensor must have it.

    Raises:
        remul.InvalidArgument: Widths or options do not fit together.
        TypeError: Types do not.
    """

    def __init__(self, *, precision: Literal["full", "emulated"] | None = None) -> None:
        """`precision="emulated"` is that of `Client.matmul`, for all its products of float32."""
        self._emulated = is_emulated(precision)
        self._graph = graph.Program()  # Without its constants.
        self._constants: list[_Constant] = []
        self._constant_numbers: dict[tuple[int, DType, Shape], int] = {}
        self._input_names: list[str] = []

    def input(self, name: str, dtype: npt.DTypeLike, width: int | None = None) -> Value:
        """Adds what each call brings: rows of `width` floats, or one integer for each row."""
        _check_name("input", name, self._input_names)
        element = element_type(f"input {name!r}", dtype, (*_FLOATS, I32, I64))
        if element not in _FLOATS:
            if width:
                raise InvalidArgument(f"input {name!r} is one integer for each row; give no width")
            width = 0
        elif width is None or not 1 <= counted("width", width, 63) <= _MAX_WIDTH:
            raise InvalidArgument(f"the width of input {name!r} is {width}; give 1 to {_MAX_WIDTH}")
        node = graph.InputNode(name=name, data_type=TO_WIRE[element], width=width)
        self._input_names.append(name)
        return self._add(graph.Node(input=node), element, node.width, False)

    def output(self, name: str, value: Value) -> None:
        """Makes calls return `value` under `name`."""
        _check_name("output", name, [output.name for output in self._graph.outputs])
        node = self._floats(f"output {name!r}", value)
        self._graph.outputs.add(name=name, node=node)

    def matmul(
        self,
        x: Value,
        weight: npt.ArrayLike,
        /,
        *,
        bias: npt.ArrayLike | None = None,
        activation: Activation | None = None,
        precision: Literal["full", "emulated"] | None = None,
    ) -> Value:
        """Returns `activation(x @ weight + bias)`, summed in float32.

        A `precision` takes the place of the program's.
        """
        node = graph.MatmulNode(x=self._floats("x", x))
        if is_emulated(precision) and x.dtype != F32:
            raise InvalidArgument(
                f"precision is emulated, but x is {x.dtype}; it is for float32 alone"
            )
        node.emulated = x.dtype == F32 and (
            self._emulated if precision is None else is_emulated(precision)
        )
        matrix = _matrix("weight", weight, x.dtype)
        rows, width = matrix.shape
        if rows != x.width:
            advice = "; give weight.T" if width == x.width else ""
            raise InvalidArgument(
                f"x has {x.width} columns, but weight has the shape {matrix.shape}{advice}"
            )
        if activation is not None:
            node.activation = _chosen("activation", activation, _FUNCTIONS)
        if bias is not None:
            # Only a bias of the product's own type is added in the same pass.
            node.bias = self._number(_row("bias", bias, width, (x.dtype,)))
        node.weight = self._number(matrix)
        return self._add(graph.Node(matmul=node), x.dtype, width, x.pooled)

    def activation(self, x: Value, name: Activation) -> Value:
        """Applies a function to each element. "gelu" is the tanh form, and "gelu_erf" the exact."""
        function = _chosen("activation", name, _FUNCTIONS)
        node = graph.ActivationNode(x=self._floats("x", x), function=function)
        return self._add_like(x, graph.Node(activation=node))

    def layer_norm(
        self,
        x: Value,
        gamma: npt.ArrayLike | None = None,
        beta: npt.ArrayLike | None = None,
        eps: float = 1e-5,
    ) -> Value:
        """Returns `(x - mean) / sqrt(variance + eps) * gamma + beta`, for each row."""
        return self._add_like(x, graph.Node(layer_norm=self._norm(x, gamma, beta, eps)))

    def rms_norm(self, x: Value, gamma: npt.ArrayLike | None = None, eps: float = 1e-6) -> Value:
        """Returns `x / sqrt(mean(x * x) + eps) * gamma`, for each row."""
        return self._add_like(x, graph.Node(rms_norm=self._norm(x, gamma, None, eps)))

    def softmax(self, x: Value) -> Value:
        """Returns `exp(x) / sum(exp(x))`, for each row."""
        return self._add_like(x, graph.Node(softmax=graph.RowNode(x=self._floats("x", x))))

    def normalize(self, x: Value) -> Value:
        """Scales each row to a Euclidean length of 1. A row of zeros stays so."""
        return self._add_like(x, graph.Node(normalize=graph.RowNode(x=self._floats("x", x))))

    def take(self, table: npt.ArrayLike, ids: Value) -> Value:
        """Returns `table[ids]`, of the table's type; float32 if that is not a program's."""
        if self._own("ids", ids).width:
            raise TypeError(f"ids is {ids.dtype}; give an input of integers, or positions()")
        matrix = _matrix("table", table, None)
        node = graph.TakeNode(table=self._number(matrix), ids=ids._node)
        return self._add(graph.Node(take=node), matrix.dtype, matrix.shape[1], False)

    def concat(self, values: Iterable[Value]) -> Value:
        """Returns the values side by side."""
        parts = list(values)
        if not parts:
            raise InvalidArgument("concat has no values")
        for index, part in enumerate(parts):
            self._floats(f"values[{index}]", part)
            _check_alike("values[0]", parts[0], f"values[{index}]", part)
        node = graph.Node(concat=graph.ConcatNode(parts=[part._node for part in parts]))
        return self._add(node, parts[0].dtype, sum(part.width for part in parts), parts[0].pooled)

    def cast(self, x: Value, dtype: npt.DTypeLike) -> Value:
        """Returns `x` as float32, float16 or bfloat16."""
        source, element = self._floats("x", x), element_type("dtype", dtype, _FLOATS)
        if element == x.dtype:
            return x
        node = graph.CastNode(x=source, data_type=TO_WIRE[element])
        return self._add(graph.Node(cast=node), element, x.width, x.pooled)

    def positions(self) -> Value:
        """Returns each row's index within its sequence, for `take`."""
        return self._add(graph.Node(positions=graph.PositionsNode()), I32, 0, False)

    def attention(self, q: Value, k: Value, v: Value, heads: int, causal: bool = False) -> Value:
        """Returns `softmax(q @ k.T / sqrt(head width)) @ v`, for each head and sequence.

        The heads' columns lie side by side. With `causal`, no row attends to a later one.
        """
        for name, value in ("q", q), ("k", k), ("v", v):
            self._unpooled(name, value)
            _check_alike("q", q, name, value)
            if value.width != q.width:
                raise InvalidArgument(f"q has {q.width} columns, but {name} has {value.width}")
        if not counted("heads", heads, 31) or q.width % heads or q.width > heads * _MAX_HEAD_WIDTH:
            raise InvalidArgument(
                f"heads is {heads}, but must divide the {q.width} columns into heads of at most "
                f"{_MAX_HEAD_WIDTH}"
            )
        node = graph.AttentionNode(q=q._node, k=k._node, v=v._node, heads=heads)
        node.causal = bool(causal)
        return self._add_like(q, graph.Node(attention=node))

    def pool(self, x: Value, how: Pooling) -> Value:
        """Returns one row for each sequence: the mean of its rows, the first or the last."""
        node = graph.PoolNode(x=self._unpooled("x", x), pooling=_chosen("pooling", how, _POOLINGS))
        return self._add(graph.Node(pool=node), x.dtype, x.width, True)

    def __repr__(self) -> str:
        outputs = [output.name for output in self._graph.outputs]
        nodes = len(self._graph.nodes)
        return f"Program(inputs={self._input_names}, outputs={outputs}, nodes={nodes})"

    def _arguments(self) -> dict[str, Any]:
        """Returns what the call that stores it takes."""
        tensors = {f"constants.{index}": each.tensor for index, each in enumerate(self._constants)}
        layouts = [(each.dtype, each.shape) for each in self._constants]
        return {"graph": self._graph, "layouts": layouts, **tensors}

    def _arithmetic(self, x: Value, op: graph.Operator, y: Value | npt.ArrayLike) -> Value:
        node = graph.ArithmeticNode(x=self._floats("the operand", x), op=op)
        width = x.width
        if isinstance(y, Value):
            node.node = self._floats("the operand", y)
            _check_alike("one operand", x, "the other", y)
            if x.width != y.width and min(x.width, y.width) != 1:
                raise InvalidArgument(f"one operand has {x.width} columns, but the other {y.width}")
            width = max(width, y.width)
        elif not isinstance(y := _tensor("the operand", y), RemoteTensor) and not y.shape:
            node.number = _single("the operand", float(y))
        else:
            row = _row("the operand", y, None if width == 1 else width)
            if row.shape != (width,):  # Only a value is repeated by the server.
                (width,) = row.shape
                node.x = self.matmul(x, np.ones((1, width), x.dtype))._node
            node.constant = self._number(row)
        return self._add(graph.Node(arithmetic=node), x.dtype, width, x.pooled)

    def _norm(
        self, x: Value, gamma: npt.ArrayLike | None, beta: npt.ArrayLike | None, eps: float
    ) -> graph.NormNode:
        node = graph.NormNode(x=self._floats("x", x))
        node.epsilon = _single("eps", number("eps", eps, real=True).real)
        if not 0 <= node.epsilon < math.inf:
            raise InvalidArgument(f"eps is {eps}; give a finite number, 0 or more")
        given = {"gamma": gamma, "beta": beta}.items()
        rows = {name: _row(name, row, x.width) for name, row in given if row is not None}
        for name, row in rows.items():
            setattr(node, name, self._number(row))
        return node

    def _own(self, name: str, value: Value) -> Value:
        if not isinstance(value, Value):
            raise TypeError(f"{name} is of type {type(value).__name__}; give a program's value")
        if value._program is not self:
            raise InvalidArgument(f"{name} belongs to another program")
        return value

    def _floats(self, name: str, value: Value) -> int:
        """Returns the node of a value of floats."""
        if not self._own(name, value).width:
            raise TypeError(f"{name} is {value.dtype}, but only take reads integers")
        return value._node

    def _unpooled(self, name: str, value: Value) -> int:
        if self._own(name, value).pooled:
            raise InvalidArgument(f"{name} is pooled, so it has no sequences any more")
        return self._floats(name, value)

    def _number(self, constant: _Constant) -> int:
        """Returns its index. An object that is used again is stored once."""
        key = id(constant.tensor), constant.dtype, constant.shape
        if key not in self._constant_numbers:
            self._constant_numbers[key] = len(self._constants)
            self._constants.append(constant)
        return self._constant_numbers[key]

    def _add(self, node: graph.Node, dtype: DType, width: int, pooled: bool) -> Value:
        self._graph.nodes.append(node)
        return Value(self, len(self._graph.nodes) - 1, dtype, width, pooled)

    def _add_like(self, x: Value, node: graph.Node) -> Value:
        return self._add(node, x.dtype, x.width, x.pooled)


def _is_everything(index: object) -> bool:
    return isinstance(index, slice) and index == slice(None)


def _check_name(kind: str, name: object, taken: list[str]) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the {kind}'s name is of type {type(name).__name__}; give a str")
    unprintable = any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
    if unprintable or not 1 <= len(name.encode()) <= _MAX_NAME_BYTES:
        raise InvalidArgument(
            f"the {kind}'s name is {name!r}; give 1 to {_MAX_NAME_BYTES} bytes of text without "
            "control characters"
        )
    if name in taken:
        raise InvalidArgument(f"there is already an {kind} named {name!r}")
    if len(taken) == _MAX_NAMES:
        raise InvalidArgument(f"a program has at most {_MAX_NAMES} {kind}s")


def _check_alike(first_name: str, first: Value, name: str, value: Value) -> None:
    if value.dtype != first.dtype:
        raise TypeError(
            f"{first_name} is {first.dtype}, but {name} is {value.dtype}; convert one with cast"
        )
    if value.pooled != first.pooled:
        pooled, plain = (name, first_name) if value.pooled else (first_name, name)
        raise InvalidArgument(f"{pooled} is pooled, but {plain} is not, so their rows differ")


def _chosen(name: str, value: object, choices: dict[str, Any]) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{name} is {value!r}; give one of {', '.join(map(repr, choices))}")
    return choices[value]


def _single(name: str, value: float) -> float:
    if float(np.finfo(F32).max) < abs(value) < math.inf:
        raise InvalidArgument(f"{name} is {value}, which float32 cannot hold")
    return value


def _tensor(name: str, value: object) -> Array | RemoteTensor:
    if isinstance(value, Value):
        raise TypeError(f"{name} is a program's value; give an array or a RemoteTensor")
    if isinstance(value, RemoteTensor):
        return value
    array = as_array(name, value)
    if not np.can_cast(array.dtype, F32, "same_kind"):
        given = array.dtype if array.shape else f"of type {type(value).__name__}"
        raise TypeError(f"{name} is {given}; give real numbers")
    return array


def _sent_as(name: str, tensor: Array | RemoteTensor, offered: tuple[DType, ...]) -> DType:
    """Returns the tensor's own type if that is offered, else the first."""
    dtype = tensor.dtype.newbyteorder("=")
    if dtype in offered:
        return dtype
    if isinstance(tensor, RemoteTensor):
        choices = " or ".join(map(str, offered))
        raise TypeError(f"{name} is stored as {dtype}, but is needed as {choices}; store it so")
    return offered[0]


def _matrix(name: str, value: object, dtype: DType | None) -> _Constant:
    tensor = _tensor(name, value)
    shape = tensor.shape
    if len(shape) != 2 or 0 in shape:
        raise InvalidArgument(f"{name} has the shape {shape}; give a matrix that is not empty")
    return _Constant(tensor, _sent_as(name, tensor, _FLOATS if dtype is None else (dtype,)), shape)


def _row(
    name: str, value: object, width: int | None, array_types: tuple[DType, ...] = _FLOATS
) -> _Constant:
    """Returns a row, of `width` if that is given."""
    tensor = _tensor(name, value)
    shape = tensor.shape
    size = math.prod(shape)
    if not size or shape not in ((), (size,), (1, size)) or (width and size not in (1, width)):
        raise InvalidArgument(
            f"{name} has the shape {shape}, but must be one row of {width or 'some'} numbers"
        )
    if width and size != width:
        if isinstance(tensor, RemoteTensor):
            raise InvalidArgument(f"{name} is stored with 1 number, but needs {width}")
        tensor = np.broadcast_to(tensor.reshape(1), width)
    offered = _FLOATS if isinstance(tensor, RemoteTensor) else array_types
    return _Constant(tensor, _sent_as(name, tensor, offered), (width or size,))
