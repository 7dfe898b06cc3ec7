"""What counts as an operand.

The server sees a dense array of numbers and nothing else. So a value is taken if that is all it
means, and is refused, as what it is, if a mask, a unit, labels or its own arithmetic would give
another answer.
"""

import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from remul._base.arrays import BF16, E4M3, E5M2, Array
from remul.errors import InvalidArgument

# PyTorch's types that NumPy itself lacks.
_FROM_TORCH = {f"torch.{dtype}": dtype for dtype in (BF16, E4M3, E5M2)}
_PLAIN = frozenset({np.ndarray, float, int, complex, bool, *np.sctypeDict.values()})
# The axes of a product's tensors, counted from the end.
_AXES = {"a": "MK", "b": "KN", "c": "MN", "grad": "MN", "da.c": "MK", "db.c": "KN"}
_AXES |= {"bias": "N", "scale_a": "M", "scale_b": "N"}


def as_array(name: str, value: Any) -> Array:
    """Returns `value` as a plain ndarray, over the same memory where it has any."""
    if _is(value, "torch", "Tensor"):
        return _from_torch(name, value)
    if _is(value, "dask.array", "Array"):  # Its own conversion would drop a mask.
        value = value.compute()
    check_plain(name, value)
    array = np.asanyarray(value)
    if array is not value:
        check_plain(name, array)
        if array.dtype == object and not array.ndim:
            _refuse(name, value, "which is no array", "give an ndarray")
    return np.asarray(array)


def check_plain(name: str, value: Any) -> None:
    """Raises TypeError if `value` means more than its numbers. Converts nothing."""
    if type(value) in _PLAIN or _is(value, "pandas.core.generic", "NDFrame"):
        return
    if isinstance(value, list | tuple):
        if not _PLAIN.issuperset(map(type, value)):
            for index, item in enumerate(value):
                check_plain(f"{name}[{index}]", item)
        return
    if _is(value, "xarray", "DataArray"):
        return check_plain(name, value.data)
    mask = getattr(value, "mask", None)
    if isinstance(mask, np.ndarray | np.bool) and np.count_nonzero(mask):
        _refuse(name, value, "with masked elements", "fill them, as with .filled(0)")
    if isinstance(value, np.ndarray) or hasattr(value, "__array_ufunc__"):
        unit = getattr(value, "unit", getattr(value, "units", None))
        if unit is not None and str(unit) not in ("", "dimensionless"):
            _refuse(name, value, f"in {unit}", "give its plain numbers, and keep track of the unit")
        if unit is not None:
            return
    if hasattr(value, "nnz"):
        _refuse(name, value, "which is sparse", "convert it with .toarray() or .todense()")
    if isinstance(value, np.ndarray) and _overrides(
        value, np.ndarray, "__array_ufunc__", "__matmul__"
    ):
        _refuse(name, value, "with arithmetic of its own", "give np.asarray of it to ignore that")


def check_labels(arguments: Mapping[str, Any]) -> None:
    """Raises if pandas or xarray, which pair elements by label, would pair them otherwise."""
    seen: dict[str, tuple[str, Any, Any]] = {}
    roles: dict[object, str] = {}
    for name, axes in _AXES.items():
        labels = _labels(arguments.get(name))
        if len(labels) == 1 and name in ("a", "b"):
            axes = "K"
        elif len(labels) == 1 and name in ("c", "grad") and getattr(arguments["b"], "ndim", 0) == 1:
            axes = "M"
        elif arguments.get(f"adjoint_{name.removeprefix('d')[0]}") and "K" in axes:
            axes = axes[::-1]
        if len(labels) > 1 and len(axes) == 1:  # A row or a column, as a matrix.
            axes = "M1" if axes == "M" else "1N"
        for role, (dimension, index) in zip(
            [*axes[::-1], *range(len(labels))], labels[::-1], strict=False
        ):
            if role == "1":
                continue
            other, its_dimension, its_index = seen.setdefault(str(role), (name, dimension, index))
            named_apart = None not in (dimension, its_dimension) and dimension != its_dimension
            shared = dimension is not None and roles.setdefault(dimension, str(role)) != str(role)
            indexed = index is not None and its_index is not None
            if named_apart or shared or (indexed and not index.equals(its_index)):
                raise InvalidArgument(
                    f"{name} is a {_kind(arguments[name])} whose labels do not match those of "
                    f"{other if other != name else 'the other operand'} place by place; align "
                    "them first, or give .to_numpy() of each to pair them by place"
                )


def check_rows(**columns: Any) -> None:
    """Raises unless pairing their rows by place is what their owner means."""
    labelled = None
    for name, value in columns.items():
        if isinstance(value, set | frozenset) and len(value) > 1:
            _refuse(name, value, "which has no order", "give a list, in the order of the rows")
        if not (labels := _labels(value)) or (name == "vectors" and len(labels) == 1):
            continue
        if (index := labels[0][1]) is not None:
            labelled = labelled or (name, index)
            if not index.equals(labelled[1]):
                raise InvalidArgument(
                    f"{name} is a {_kind(value)} whose labels do not match those of {labelled[0]} "
                    "place by place; align them first, or give .to_numpy() of each"
                )


def _labels(value: Any) -> list[tuple[Any, Any]]:
    """Returns the name and the index of each axis, either of which may be None."""
    if _is(value, "pandas.core.generic", "NDFrame"):
        return [(None, index) for index in value.axes]
    if _is(value, "xarray", "DataArray"):
        return [(dimension, value.indexes.get(dimension)) for dimension in value.dims]
    return []


def _from_torch(name: str, value: Any) -> Array:
    torch = sys.modules["torch"]
    if _is(value, "remul.torch._stored_weight", "StoredWeight"):
        value = value.fetch()
    if value.device.type != "cpu":
        raise TypeError(f"{name} is on {value.device}; move it to the host with .cpu()")
    if value.is_quantized:
        _refuse(name, value, f"quantized as {value.dtype}", "convert it with .dequantize()")
    if value.is_nested:
        _refuse(name, value, "which is nested", "convert it with .to_padded_tensor(0)")
    if value.layout != torch.strided:
        _refuse(name, value, f"laid out as {value.layout}", "convert it with .to_dense()")
    if _overrides(value, torch.Tensor, "__torch_dispatch__", "__matmul__"):
        _refuse(name, value, "with arithmetic of its own", "give a plain tensor")
    tensor = value.detach().resolve_conj().resolve_neg()
    if (dtype := _FROM_TORCH.get(str(tensor.dtype))) is not None:
        bits = torch.int16 if dtype == BF16 else torch.int8
        return np.asarray(tensor.view(bits).numpy()).view(dtype)
    return np.asarray(tensor.numpy())


def _is(value: object, module: str, kind: str) -> bool:
    """`isinstance`, of a library that need not be installed."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _overrides(value: object, base: type, *methods: str) -> bool:
    return type(value) is not base and any(
        getattr(type(value), each) is not getattr(base, each) for each in methods
    )


def _kind(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"


def _refuse(name: str, value: object, what: str, remedy: str) -> NoReturn:
    raise TypeError(f"{name} is a {_kind(value)}, {what}; {remedy}")
