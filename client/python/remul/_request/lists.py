"""Lists of plain matrix products, which cost little for each entry even when all sizes are new.

The rows of a list change from call to call, as those of a mixture of experts do, so a prepared call
for the whole would seldom be found again. Each entry has a template instead, without host sizes.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from remul._base.arrays import TO_WIRE, Array, DType
from remul._request.cache import ARGUMENT_ERRORS, CallCache, Op
from remul._request.prepared import Host, Output, PreparedCall
from remul._request.products import matmul
from remul._request.references import TensorRef
from remul._request.views import View

# A shorter list is as quick to prepare whole.
_LEAST_ENTRIES = 4
_OPTIONS = frozenset({"alpha", "activation", "out_dtype", "precision", "deterministic", "bias"})


class Entry(NamedTuple):
    """A Gemm that lacks only the sizes and places of its host arrays, and those arrays."""

    gemm: Any
    # With the types in which they are sent. `b` is None if it is stored.
    a: Array
    a_dtype: DType
    b: Array | None
    b_dtype: DType
    shape: tuple[int, int]
    dtype: DType


@dataclasses.dataclass(eq=False)
class ProductList(PreparedCall):
    """Tells what a prepared call does of its stored tensors and results, but has no ops yet."""

    entries: list[Entry] = dataclasses.field(default_factory=list)
    allocates: bool = True


def plain_list(cache: CallCache, ops: list[Op], device: int | None) -> ProductList | None:
    """Returns None unless each op is a valid product of packed or stored matrices."""
    valid_device = device is None or (type(device) is int and 0 <= device < 1 << 31)
    if len(ops) < _LEAST_ENTRIES or not valid_device:
        return None
    call = ProductList(products=[(op, 0) for op in range(len(ops))], output_count=len(ops))
    if device is not None:
        call.request.device = device
    for _, arguments in ops:
        a, b = arguments["a"], arguments["b"]
        if not _is_packed_matrix(a):
            return None
        if isinstance(b, TensorRef):
            right, b = b._view(), None
            shape = right.shape
        elif _is_packed_matrix(b):
            right, shape = b.dtype, b.shape
        else:
            return None
        if len(shape) != 2 or shape[0] != a.shape[1] or not shape[1]:
            return None
        try:
            options = _options(arguments) if len(arguments) > 2 else ()
            template = cache.get(("entry", a.dtype, right, options), _template)
        except ARGUMENT_ERRORS:
            return None
        inputs = template.inputs
        call.stored += template.stored
        call.entries.append(
            Entry(
                template.request.ops[0].gemm,
                a,
                inputs[0].packing.dtype,
                b,
                inputs[-1].packing.dtype,
                (len(a), shape[1]),
                template.outputs[0].dtype,
            )
        )
    return call


def _is_packed_matrix(value: Any) -> bool:
    return (
        type(value) is np.ndarray
        and value.ndim == 2
        and value.size > 0
        and value.flags.c_contiguous
    )


def _options(arguments: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Raises TypeError for those that a template cannot hold."""
    options = []
    for name, value in arguments.items():
        if (
            name == "bias"
            and isinstance(value, TensorRef)
            and isinstance(arguments["b"], TensorRef)
        ):
            options.append((name, value._view()))
        elif (
            name in _OPTIONS
            and name != "bias"
            and not (name == "deterministic" and type(value) is str)
        ):
            options.append((name, value))
        elif name not in ("a", "b"):
            raise TypeError(name)
    return tuple(options)


def _template(
    _: str, a: DType, b: View | DType, options: tuple[tuple[str, Any], ...]
) -> PreparedCall:
    def host(dtype: DType, cols: int) -> Host:
        return Host(0, dtype, (1, cols), (cols * dtype.itemsize, dtype.itemsize), True, 0, 0)

    call = PreparedCall()
    left, right = (host(a, b.shape[0]), b) if isinstance(b, View) else (host(a, 1), host(b, 1))
    (output,) = matmul(call, a=left, b=right, **dict(options))
    if not isinstance(output, Output) or output.dtype != output.wire_dtype:
        raise TypeError("the result is converted")
    call.deliver(output)
    gemm = call.request.ops[0].gemm
    for each in call.inputs:
        getattr(gemm, str(each.path[-1])).layout.data_type = TO_WIRE[each.packing.dtype]
    gemm.d.region.layout.data_type = TO_WIRE[output.dtype]
    return call
