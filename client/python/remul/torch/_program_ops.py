"""The nodes that each of PyTorch's ops becomes. A converter has the op's own arguments."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from remul._base.arrays import BF16, F16, F32, I32, I64, Array, DType, Shape
from remul._request.operands import as_array
from remul.program import Activation, Program, Value

DTYPES = {
    torch.float32: F32,
    torch.float16: F16,
    torch.bfloat16: BF16,
    torch.int32: I32,
    torch.int64: I64,
}
_MIXES_ROWS = "it works across rows, but a program takes each row by itself"


class Refusal(Exception):
    """Says why an op cannot be converted."""


@dataclasses.dataclass
class Rows:
    """A tensor whose first axis counts rows."""

    value: Value  # Each row flattened.
    shape: Shape  # Of one row.


@dataclasses.dataclass
class _Op:
    p: Program
    dtype: DType  # Of the result.
    shape: Shape  # Of one row of the result.

    def value(self, x: Any) -> Value:
        """Returns an operand's rows, in the result's type."""
        if not isinstance(x, Rows):
            raise Refusal("it needs the inputs' rows where it has a constant")
        if not x.value.width:
            raise Refusal("it reads integers, which only an embedding may")
        return self.p.cast(x.value, self.dtype)

    def vector(self, x: Any, axis: int | Sequence[int] | None = -1) -> Value:
        """The same, for an op along `axis`, which must hold the whole of each row."""
        value = self.value(x)
        given = [axis] if isinstance(axis, int) else axis or [0]
        axes = [each % (len(x.shape) + 1) for each in given]
        if 0 in axes:
            raise Refusal(_MIXES_ROWS)
        if math.prod(x.shape[each - 1] for each in axes) != value.width:
            raise Refusal(
                f"it works on parts of rows of the shape {x.shape}; give an example of two axes"
            )
        return value

    def operand(self, x: Any) -> Any:
        """Returns a value, a number or a constant row that broadcasts as `x` does."""
        if isinstance(x, Rows):
            if len(x.shape) != len(self.shape):
                raise Refusal(_MIXES_ROWS)
            if x.shape != self.shape and x.value.width > 1:
                raise Refusal(f"it repeats rows of the shape {x.shape} to {self.shape}")
            return self.value(x)
        if not isinstance(x, torch.Tensor):
            return x
        if x.numel() == 1:
            return x.item()
        return _constant(x.float().expand(1, *self.shape).reshape(-1))


def convert(p: Program, name: str, arguments: Any, options: Any, fake: Any) -> Any:
    """Returns `Rows` for the op's result, or a list of them. `fake` has its types and shapes."""
    several = isinstance(fake, tuple | list)
    results = fake if several else [fake]
    first = results[0]
    # The one symbol is the number of rows.
    sizes = first.shape
    by_row = sizes and isinstance(sizes[0], torch.SymInt) and sizes[0].node.expr.is_symbol
    if not by_row or not all(isinstance(size, int) for size in sizes[1:]):
        raise Refusal(_MIXES_ROWS)
    if first.dtype not in DTYPES:
        raise Refusal(f"it gives {first.dtype}, which a program does not have")
    converter = CONVERTERS[name]
    sized = any(isinstance(each, torch.SymInt | torch.SymFloat) for each in arguments)
    if sized or any(isinstance(each, torch.SymInt | torch.SymFloat) for each in options.values()):
        raise Refusal("it depends on the number of rows")
    made = converter(_Op(p, DTYPES[first.dtype], tuple(sizes[1:])), *arguments, **options)
    values = made if isinstance(made, list) else [made]
    rows = [
        Rows(value, tuple(each.shape[1:])) for value, each in zip(values, results, strict=False)
    ]
    return rows if several else rows[0]


def _constant(tensor: Any) -> Any:
    """Returns a copy, which later training does not change."""
    if isinstance(tensor, Rows):
        raise Refusal("it needs a constant where it has the inputs' rows")
    return None if tensor is None else as_array("a weight", tensor.cpu()).copy("K")


def _row(tensor: Any) -> Array | None:
    row = _constant(tensor)
    return None if row is None else row.reshape(-1)


def _linear(op: _Op, x: Any, weight: Any, bias: Any = None) -> Value:
    matrix = np.atleast_2d(_constant(weight))
    return op.p.matmul(op.vector(x), matrix.T, bias=_row(bias))


def _matmul(op: _Op, x: Any, weight: Any, bias: Any = None) -> Value:
    matrix = _constant(weight)
    if matrix.ndim > 2:
        raise Refusal("its constant is a batch of matrices")
    return op.p.matmul(op.vector(x), matrix.reshape(len(matrix), -1), bias=_row(bias))


def _addmm(op: _Op, c: Any, x: Any, weight: Any, *, beta: float = 1, alpha: float = 1) -> Value:
    if (alpha, beta) == (1, 1) and not isinstance(c, Rows):
        return _matmul(op, x, weight, c)
    product = _matmul(op, x, weight) * alpha
    return product + op.operand(c) * beta if beta else product


def _sum_of(combine: Callable[[Any, Any], Value]) -> Callable[..., Value]:
    def converter(op: _Op, x: Any, y: Any, alpha: float = 1) -> Value:
        return combine(op.operand(x), op.operand(y) if alpha == 1 else op.operand(y) * alpha)

    return converter


def _divide(op: _Op, x: Any, y: Any, *, rounding_mode: str | None = None) -> Value:
    if isinstance(y, Rows) or rounding_mode is not None:
        raise Refusal("a program divides only by constants, and without rounding")
    with np.errstate(divide="ignore"):
        product: Value = op.operand(x) * np.divide(1.0, op.operand(y))
    return product


def _power(op: _Op, x: Any, exponent: Any) -> Value:
    if not isinstance(exponent, int | float) or exponent not in (1, 2, 3, 4):
        raise Refusal("a program has only the powers 1 to 4")
    return functools.reduce(operator.mul, [op.value(x)] * int(exponent))


def _activation(name: Activation) -> Callable[..., Value]:
    return lambda op, x: op.p.activation(op.value(x), name)


def _gelu(op: _Op, x: Any, *, approximate: str = "none") -> Value:
    return op.p.activation(op.value(x), "gelu" if approximate == "tanh" else "gelu_erf")


def _leaky_relu(op: _Op, x: Any, negative_slope: float = 0.01) -> Value:
    value = op.value(x)
    return op.p.activation(value, "relu") - op.p.activation(-value, "relu") * negative_slope


def _glu(op: _Op, x: Any, dim: int = -1) -> Value:
    value = op.vector(x, dim)
    half = value.width // 2
    return value[:, :half] * op.p.activation(value[:, half:], "sigmoid")


def _layer_norm(
    op: _Op, x: Any, shape: Shape, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Value:
    return op.p.layer_norm(op.vector(x, range(-len(shape), 0)), _row(weight), _row(bias), eps)


def _rms_norm(op: _Op, x: Any, shape: Shape, weight: Any = None, eps: float | None = None) -> Value:
    eps = float(np.finfo(F32).eps) if eps is None else eps
    return op.p.rms_norm(op.vector(x, range(-len(shape), 0)), _row(weight), eps)


def _batch_norm(
    op: _Op, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float
) -> Value:
    scale = torch.rsqrt(variance.float() + eps) * (1 if weight is None else weight)
    # Subtracting first keeps the digits of rows that lie far from 0.
    scaled = (op.p.cast(op.vector(x, 1), F32) - _constant(mean)) * _constant(scale)
    return op.p.cast(scaled if bias is None else scaled + _constant(bias), op.dtype)


def _batch_statistics(*_: Any, **__: Any) -> Value:
    raise Refusal(
        "it takes statistics across rows; call module.eval(), and keep running statistics"
    )


def _reduction(*, mean: bool) -> Callable[..., Value]:
    def converter(op: _Op, x: Any, dim: Any = None, *_: Any, **__: Any) -> Value:
        value = op.p.cast(op.vector(x, dim), F32)
        weights = np.full((value.width, 1), 1 / value.width if mean else 1, F32)
        return op.p.cast(value @ weights, op.dtype)

    return converter


def _embedding(op: _Op, table: Any, ids: Any, *_: Any) -> Value:
    if not isinstance(ids, Rows):
        raise Refusal(_MIXES_ROWS)
    return op.p.take(_constant(table), ids.value)


def _index(op: _Op, table: Any, indices: list[Any]) -> Value:
    if isinstance(table, Rows) or table.ndim != 2 or len(indices) != 1:
        raise Refusal("a program indexes only the rows of a constant matrix")
    return _embedding(op, table, indices[0])


def _slice(
    op: _Op, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    if not start and step == 1 and x.shape == op.shape:
        return _same(op, x)
    if step != 1:
        raise Refusal("a program slices only with a step of 1")
    return op.vector(x, dim)[:, start:end]


def _select(op: _Op, x: Any, dim: int, index: int) -> Value:
    if dim % (len(x.shape) + 1) and x.shape[dim - (dim > 0)] == 1:
        return _same(op, x)
    return op.vector(x, dim)[:, index : index + 1 or None]


def _split(op: _Op, x: Any, sizes: int | list[int], dim: int = 0) -> list[Value]:
    value = op.vector(x, dim)
    starts = range(0, value.width, sizes) if isinstance(sizes, int) else np.cumsum([0, *sizes[:-1]])
    return [value[:, a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def _cat(op: _Op, parts: list[Any], dim: int = 0) -> Value:
    return op.p.concat([op.vector(part, dim) for part in parts])


def _same(op: _Op, x: Any, *_: Any, **__: Any) -> Value:
    """For ops that change only the shape of a row, the type, or nothing."""
    if not isinstance(x, Rows) or math.prod(x.shape) != math.prod(op.shape):
        raise Refusal("a program cannot repeat a tensor")
    if op.dtype.kind == "i":
        if x.value.width:
            raise Refusal("a program cannot make integers of floats")
        return x.value
    return op.value(x)


def _softmax(op: _Op, x: Any, dim: int, *_: Any) -> Value:
    return op.p.softmax(op.vector(x, dim))


# By the op's name, whatever its overload.
CONVERTERS: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "mm": _matmul,
    "matmul": _matmul,
    "addmm": _addmm,
    "add": _sum_of(operator.add),
    "sub": _sum_of(operator.sub),
    "rsub": lambda op, x, y, alpha=1: _sum_of(operator.sub)(op, y, x, alpha),
    "mul": lambda op, x, y: op.operand(x) * op.operand(y),
    "div": _divide,
    "neg": lambda op, x: -op.value(x),
    "pow": _power,
    "square": lambda op, x: _power(op, x, 2),
    "relu": _activation("relu"),
    "silu": _activation("silu"),
    "tanh": _activation("tanh"),
    "sigmoid": _activation("sigmoid"),
    "gelu": _gelu,
    "leaky_relu": _leaky_relu,
    "glu": _glu,
    "softmax": _softmax,
    "_softmax": _softmax,
    "layer_norm": _layer_norm,
    "native_layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "unit_length": lambda op, x: op.p.normalize(op.vector(x)),
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit": _batch_statistics,
    "_native_batch_norm_legit_functional": _batch_statistics,
    "sum": _reduction(mean=False),
    "mean": _reduction(mean=True),
    "embedding": _embedding,
    "index": _index,
    "slice": _slice,
    "select": _select,
    "split": _split,
    "split_with_sizes": _split,
    **dict.fromkeys(["cat", "concat", "concatenate"], _cat),
    **dict.fromkeys(["view", "_unsafe_view", "squeeze", "unsqueeze", "expand"], _same),
    **dict.fromkeys(["_to_copy", "clone", "alias", "detach"], _same),
}
