"""What each kind of call means: its options, its checks, and the op that it becomes.

A kind is a function that adds to a `Plan`. Its arguments that `TENSOR_ARGUMENTS` names arrive as
`Host` or `View`, never as values.
"""

import math
import numbers
import operator
from typing import TypedDict

import numpy as np
import numpy.typing as npt

from remul._arrays import BF16, F16, F32, TO_WIRE, Array, DType, Shape, element_type, promote
from remul._plan import Host, Operand, Output, Plan, follow
from remul._views import Index, View
from remul.errors import InvalidArgument
from remul.v1.gemm_service_pb2 import AppendRowsRequest

TENSOR_ARGUMENTS = frozenset({"a", "b", "c", "out", "tensor", "rows"})


class MatmulOptions(TypedDict, total=False):
    """The options of one product, which `Client.matmul` describes."""

    alpha: float
    beta: float | None
    c: npt.ArrayLike | None
    out: Array | None
    out_dtype: npt.DTypeLike | None


def matmul(
    plan: Plan,
    *,
    a: Operand | None,
    b: Operand | None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Operand | None = None,
    out: Host | None = None,
    out_dtype: npt.DTypeLike | None = None,
    keep: bool = False,
) -> None:
    a, b = _required("a", a), _required("b", b)
    operand_type, wire_type, result_type = _product_types(a, b, c, out, out_dtype)
    batch, rows, inner, columns = _product_shape(a.shape, b.shape)
    shape = (*batch, *rows, *columns)

    op, path = plan.add_op("gemm")
    gemm = follow(plan.request, path)
    gemm.output_type = TO_WIRE[wire_type]
    if (alpha := _real("alpha", alpha)) != 1:
        gemm.alpha.real = alpha
    if beta is not None:
        gemm.beta.real = _real("beta", beta)
        if beta != 0 and c is None:
            raise InvalidArgument(f"beta is {beta}, but there is no c for it to scale")

    plan.read((*path, "a"), a, operand_type, a.shape if rows else (1, inner))
    plan.read((*path, "b"), b, operand_type, b.shape if columns else (inner, 1))
    if c is not None:
        c_shape = _as_matrices(_aligned("c", c.shape, shape), rows, columns)
        plan.read((*path, "c"), c, wire_type, c_shape)

    if not keep:
        wire_shape = _as_matrices(shape, rows, columns)
        d = (*path, "d")
        plan.write(Output(op, 0, d, wire_type, wire_shape, result_type, shape, out, (*path, "c")))
    elif out is not None:
        raise InvalidArgument("both out and keep are given; a result goes to one place")
    elif result_type != wire_type:
        raise TypeError(
            f"the server makes this product as {wire_type} and cannot keep it as {result_type}; "
            f"cast the operands with .astype({result_type.name!r})"
        )
    else:
        whole = slice(None)
        index: tuple[Index, ...] = (..., whole if rows else 0, whole if columns else 0)
        plan.keep(op, 0, (*path, "d"), () if rows and columns else (index,))


def put(
    plan: Plan,
    *,
    tensor: Operand | None,
    name: str | None,
    ttl: float | None,
    if_generation: int | None,
) -> None:
    tensor = _required("tensor", tensor)
    op, path = plan.add_op("copy")
    plan.read((*path, "source"), tensor, element_type("tensor", tensor.dtype), tensor.shape)
    plan.keep(op, 0, (*path, "output"))
    if name is None:
        if ttl is not None or if_generation is not None:
            raise InvalidArgument("ttl and if_generation concern a name; give one")
        return
    store = follow(plan.request, path).output.store
    store.name = checked_name(name)
    if if_generation is not None:
        store.if_generation = counted("if_generation", if_generation, 64)
    if ttl is not None:
        if not 0 < _real("ttl", ttl) < 1e12:
            raise InvalidArgument(f"ttl is {ttl}; give seconds above 0, or None for no expiry")
        store.ttl_ms = math.ceil(ttl * 1000)


def fetch(plan: Plan, *, tensor: View) -> None:
    op, path = plan.add_op("copy")
    dtype, shape = tensor.dtype, tensor.shape
    plan.read((*path, "source"), tensor, dtype, shape)
    plan.write(Output(op, 0, (*path, "output"), dtype, shape, dtype, shape, None))


def append(plan: Plan, *, name: str, rows: Operand | None) -> None:
    """Makes the whole plan, since appending is a call of its own and not an op."""
    rows = _required("rows", rows)
    plan.method, plan.request, plan.allocates = "append_rows", AppendRowsRequest(), True
    plan.request.tensor.name = checked_name(name)
    plan.read(("rows",), rows, element_type("rows", rows.dtype), rows.shape)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name is of type {type(name).__name__}; give a str")
    if not name:
        raise InvalidArgument("name is empty")
    return name


def counted(name: str, value: int, bits: int) -> int:
    """Returns `value` if it is a whole number that `bits` bits hold without a sign."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; give an integer")
    if not 0 <= value < 1 << bits:
        raise InvalidArgument(f"{name} is {value}; it must be 0 or more, and below 2**{bits}")
    return operator.index(value)


def _required(name: str, operand: Operand | None) -> Operand:
    if operand is None:
        raise TypeError(f"{name} is None; give an array or a RemoteTensor")
    return operand


def _real(name: str, value: object) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is of type {type(value).__name__}; give a real number")
    return float(value)


def _product_shape(a: Shape, b: Shape) -> tuple[Shape, Shape, int, Shape]:
    """Returns the batch, (M,), K and (N,) of a product. A vector has () in place of M or N."""
    shapes = f"a has shape {a} and b has shape {b}"
    if not a or not b:
        raise InvalidArgument(f"{shapes}, but each needs an axis; scale with alpha instead")
    inner = b[-2:][0]
    if a[-1] != inner:
        raise InvalidArgument(f"{shapes}, so the inner sizes differ: {a[-1]} and {inner}")
    try:
        batch = a[:-2] if a[:-2] == b[:-2] else np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise InvalidArgument(f"{shapes}, whose leading axes do not broadcast") from None
    return batch, a[-2:-1], inner, b[-1:] if len(b) > 1 else ()


def _aligned(name: str, shape: Shape, result: Shape) -> Shape:
    """Returns `shape` with as many axes as `result`, to which it must broadcast."""
    aligned = (1,) * (len(result) - len(shape)) + shape
    if len(aligned) > len(result) or any(
        size not in (1, wanted) for size, wanted in zip(aligned, result, strict=True)
    ):
        raise InvalidArgument(
            f"{name} has shape {shape}, which does not broadcast to the result's, {result}"
        )
    return aligned


def _as_matrices(shape: Shape, rows: Shape, columns: Shape) -> Shape:
    """Puts back into a result's shape the axes that vectors left out."""
    if not columns:
        shape = (*shape, 1)
    return shape if rows else (*shape[:-1], 1, shape[-1])


def _product_types(
    a: Operand, b: Operand, c: Operand | None, out: Host | None, out_dtype: npt.DTypeLike | None
) -> tuple[DType, DType, DType]:
    """Returns the types of the server's operands, of its result, and of the caller's result.

    The server works in a type that holds them all, so a narrower result is rounded on the host.
    """
    operands = promote(element_type("a", a.dtype), element_type("b", b.dtype))
    natural = operands if c is None else promote(operands, element_type("c", c.dtype))
    result = natural if out is None else element_type("out", out.dtype)
    if out_dtype is not None:
        asked = element_type("out_dtype", out_dtype)
        if out is not None and asked != result:
            raise InvalidArgument(f"out is {result}, but out_dtype is {asked}")
        result = asked
    wire = promote(natural, result)
    return operands if operands in (F16, BF16) and wire == F32 else wire, wire, result
