"""The kinds of call that concern an index. Each is a method of its own, and not an op."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from remul._base.arrays import BF16, F16, F32, I8, I64, TO_WIRE, Array, DType, Shape, element_type
from remul._request.operands import as_array
from remul._request.ops import name_store
from remul._request.options import counted
from remul._request.prepared import Operand, Output, PreparedCall, Results
from remul._request.types import FLOATS
from remul.errors import InvalidArgument, ResourceExhausted
from remul.v1 import index_pb2

METRICS = {
    "dot": index_pb2.METRIC_DOT,
    "cosine": index_pb2.METRIC_COSINE,
    "l2": index_pb2.METRIC_L2,
}
MOST_K = 65536


def integers(name: str, values: Any) -> Array:
    """Returns a number, or any collection of them, as an array of int64 with one axis."""
    if type(values) is np.ndarray and values.dtype == I64 and values.ndim == 1:
        return values
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step, dtype=np.int64)
    if isinstance(values, Iterable) and not (
        hasattr(values, "__array__") or isinstance(values, str | bytes)
    ):
        values = list(values)
    array = as_array(name, values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} is of {array.dtype}; give integers that fit int64")
    if array.ndim > 1:
        raise InvalidArgument(f"{name} has shape {array.shape}; give one axis")
    array = array.reshape(-1)
    if array.dtype.kind == "u" and (large := np.flatnonzero(array > np.iinfo(I64).max)).size:
        raise InvalidArgument(f"{name}: row {large[0]} is {array[large[0]]}, which is above int64")
    return array.astype(I64)


def checked_k(k: int) -> int:
    if not 1 <= (k := counted("k", k, 63)) <= MOST_K:
        error = ResourceExhausted if k else InvalidArgument
        raise error(f"k is {k}; it must be from 1 to {MOST_K}")
    return k


def create(
    call: PreparedCall,
    *,
    name: str,
    dim: int,
    metric: str,
    dtype: npt.DTypeLike,
    exist_ok: bool,
    ttl: float | None,
    durable: bool,
) -> Results:
    if not isinstance(metric, str) or metric.lower() not in METRICS:
        raise InvalidArgument(f"metric is {metric!r}; give 'dot', 'cosine' or 'l2'")
    call.method, call.allocates = "create_index", True
    call.request = index_pb2.CreateIndexRequest(
        dim=counted("dim", dim, 31),
        metric=METRICS[metric.lower()],
        data_type=TO_WIRE[element_type("dtype", dtype, (F32, F16, BF16, I8))],
        exist_ok=bool(exist_ok),
    )
    name_store(call, call.request.store, name, ttl, 0, durable)
    return []


def update(
    call: PreparedCall,
    *,
    name: str,
    if_generation: int | None,
    vectors: Operand | None = None,
    **lists: Operand | None,
) -> Results:
    call.method, call.allocates = "update_index", True
    call.request = index_pb2.UpdateIndexRequest(name=name)
    if if_generation is not None:
        call.request.if_generation = counted("if_generation", if_generation, 64)
        if not if_generation:
            raise InvalidArgument("if_generation is 0, which no index has")
    if vectors is not None:
        _read_vectors(call, "vectors", vectors)
    for field, values in lists.items():
        if values is not None:
            call.read((field,), values, I64, values.shape)
    return []


def search(
    call: PreparedCall, *, name: str, queries: Operand, k: int, tags: Operand | None
) -> Results:
    call.method, call.in_messages = "search_index", True
    call.request = index_pb2.SearchIndexRequest(name=name, k=k)
    count = _read_vectors(call, "queries", queries)
    if tags is not None:
        call.read(("tags",), tags, I64, tags.shape)
    shape = *queries.shape[:-1], k
    return [
        Output(0, 0, ("scores",), F32, (count, k), F32, shape),
        Output(0, 1, ("ids",), I64, (count, k), I64, shape),
    ]


def fetch(call: PreparedCall, *, name: str, ids: Operand, dim: int | None) -> Results:
    """Gives the vectors, or without a `dim` the tags."""
    call.method, call.in_messages = "fetch_rows", True
    call.request = index_pb2.FetchRowsRequest(name=name)
    call.read(("ids",), ids, I64, ids.shape)
    if dim is None:
        return [_output(1, "tags", I64, ids.shape)]
    return [_output(0, "vectors", F32, (*ids.shape, dim))]


def list_ids(call: PreparedCall, *, name: str, first: int, count: int) -> Results:
    call.method, call.in_messages = "list_ids", True
    call.request = index_pb2.ListIdsRequest(name=name, first=first, count=count)
    return [_output(0, "ids", I64, (count,))]


def _output(number: int, field: str, dtype: DType, shape: Shape) -> Output:
    return Output(0, number, (field,), dtype, shape, dtype, shape)


def _read_vectors(call: PreparedCall, field: str, vectors: Operand) -> int:
    """Returns how many there are."""
    if len(vectors.shape) not in (1, 2):
        raise InvalidArgument(f"{field} has shape {vectors.shape}; give one vector, or a row each")
    dtype = F32 if vectors.dtype.kind in "biu" else element_type(field, vectors.dtype, FLOATS)
    shape = (1, *vectors.shape)[-2:]
    call.read((field,), vectors, dtype, shape)
    return shape[0]
