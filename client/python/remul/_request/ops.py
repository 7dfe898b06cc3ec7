"""The kinds of call other than products: their checks, and the ops that they become.

A kind is a function that adds ops to a `PreparedCall` and returns what they give. Arguments that
`TENSOR_ARGUMENTS` names, or with one of `TENSOR_PREFIXES`, arrive as `Host` or `View`.
"""

import math

from remul._base.arrays import F16, I8, I32, I64, DType, element_type
from remul._request.options import checked_name, counted, number
from remul._request.prepared import Operand, Output, PreparedCall, Results, follow
from remul._request.types import FLOATS
from remul._request.views import Made, View
from remul.errors import InvalidArgument
from remul.v1.gemm_service_pb2 import AppendRowsRequest
from remul.v1.tensor_pb2 import Store

TENSOR_PREFIXES = "inputs.", "constants."
OUT_ARGUMENTS = frozenset({"out", "da.out", "db.out"})
TENSOR_ARGUMENTS = OUT_ARGUMENTS.union(
    ("a", "b", "c", "bias", "scale_a", "scale_b", "grad", "da.c", "db.c", "tensor", "rows"),
    ("ids", "vectors", "tags", "remove", "queries"),
)


def copy(call: PreparedCall, *, tensor: Operand | None) -> Results:
    tensor = required("tensor", tensor)
    return [copied(call, tensor, element_type("tensor", tensor.dtype))]


def put(
    call: PreparedCall,
    *,
    tensor: Operand | None,
    name: str | None,
    ttl: float | None,
    if_generation: int | None,
    durable: bool,
) -> Results:
    tensor = required("tensor", tensor)
    output = copied(call, tensor, element_type("tensor", tensor.dtype))._replace(keep=True)
    if name is None:
        if ttl is not None or if_generation is not None:
            raise InvalidArgument("ttl and if_generation concern a name; give one")
        return [output]
    if output.conjugated:
        raise TypeError("a name cannot hold a conjugated view; put its .numpy() instead")
    name_store(call, follow(call.request, output.path).store, name, ttl, if_generation, durable)
    return [output]


def name_store(
    call: PreparedCall,
    store: Store,
    name: str,
    ttl: float | None,
    if_generation: int | None,
    durable: bool,
) -> None:
    store.name = call.written_name = checked_name(name)
    store.memory_only = not durable
    if if_generation is not None:
        store.if_generation = counted("if_generation", if_generation, 64)
    if ttl is not None:
        if not 0 < number("ttl", ttl, real=True).real < 1e12:
            raise InvalidArgument(f"ttl is {ttl}; give seconds above 0, or None for no expiry")
        store.ttl_ms = math.ceil(ttl * 1000)


def append(
    call: PreparedCall, *, name: str, rows: Operand | None, if_generation: int | None
) -> Results:
    """Makes the whole request, since appending is a method of its own and not an op."""
    rows = required("rows", rows)
    call.method, call.request, call.allocates = "append_rows", AppendRowsRequest(), True
    call.request.tensor.name = call.written_name = checked_name(name)
    if if_generation is not None:
        call.request.tensor.if_generation = counted("if_generation", if_generation, 64)
        if not if_generation:
            raise InvalidArgument("if_generation is 0, but only a name in use takes rows; use put")
    call.appended_rows = rows.shape[0] if rows.shape else 0
    call.read(("rows",), rows, element_type("rows", rows.dtype), rows.shape)
    return []


def top_k(call: PreparedCall, *, tensor: Operand | None, k: int, keep: bool = False) -> Results:
    return [*ranked(call, required("tensor", tensor), "k", k, keep)]


def copied(call: PreparedCall, tensor: Operand, dtype: DType) -> Output:
    """Adds a Copy. The server copies bits, so the copy of a conjugated view is such a view."""
    conjugated = False
    if isinstance(tensor, View) and tensor.conjugated:
        tensor, conjugated = tensor.conjugate(), True
    op, path = call.add_op("copy")
    shape = tensor.shape
    call.read((*path, "source"), tensor, dtype, shape)
    return Output(op, 0, (*path, "output"), dtype, shape, dtype, shape, conjugated=conjugated)


def ranked(
    call: PreparedCall, tensor: Operand, k_name: str, k: int, keep: bool
) -> tuple[Output, Output]:
    """Adds a TopK, and returns its values and indices."""
    dtype = element_type("the tensor to rank", tensor.dtype, (*FLOATS, I8, I32))
    shape = source = tensor.shape
    k = counted(k_name, k, 31)
    if not shape or not 1 <= k <= shape[-1]:
        raise InvalidArgument(
            f"{k_name} is {k}, but must be from 1 to the size of the last axis of {shape}"
        )
    # The server joins it to a product only if it reads that whole, a vector's extra axis too.
    if isinstance(tensor, View) and isinstance(tensor.base, Made):
        whole = tensor.base.shape
        if whole == (*shape[:-1], 1, shape[-1]):
            source = whole
    op, path = call.add_op("top_k", 2)
    follow(call.request, path).k = k
    call.read((*path, "source"), tensor, dtype, source)
    wire_shape, shape = (*source[:-1], k), (*shape[:-1], k)
    values = Output(op, 0, (*path, "values"), dtype, wire_shape, dtype, shape, keep=keep)
    computed = isinstance(tensor, View) and isinstance(tensor.base, Made)
    return (
        values._replace(may_overflow=computed and dtype == F16),
        Output(op, 1, (*path, "indices"), I64, wire_shape, I64, shape, keep=keep),
    )


def required(name: str, operand: Operand | None) -> Operand:
    if operand is None:
        raise TypeError(f"{name} is None; give an array or a RemoteTensor")
    return operand
