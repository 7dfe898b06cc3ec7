"""The element types, and what users pass as arrays."""

import sys
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from remul.v1 import tensor_pb2

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

TO_WIRE = {
    F16: tensor_pb2.DATA_TYPE_F16,
    BF16: tensor_pb2.DATA_TYPE_BF16,
    F32: tensor_pb2.DATA_TYPE_F32,
    F64: tensor_pb2.DATA_TYPE_F64,
}
FROM_WIRE = {wire: dtype for dtype, wire in TO_WIRE.items()}


def element_type(name: str, dtype: npt.DTypeLike) -> DType:
    """Returns `dtype` in native byte order, if remul has it. `name` is for the error."""
    given = np.dtype(dtype)
    native = given if given.isnative else given.newbyteorder("=")
    if native not in TO_WIRE:
        offered = ", ".join(map(str, TO_WIRE))
        raise TypeError(
            f"{name} is {given}, but remul takes {offered}; cast it, as with .astype(np.float32)"
        )
    return native


def promote(first: DType, second: DType) -> DType:
    """Returns the narrowest type that holds every value of both."""
    if first == second:
        return first
    return F64 if F64 in (first, second) else F32


def as_array(name: str, value: object) -> Array:
    """Returns `value` as a plain ndarray, over the same memory where it has any."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.device.type != "cpu":
            raise TypeError(f"{name} is on {value.device}; move it to the host with .cpu()")
        tensor = value.detach().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(BF16)
        return np.asarray(tensor.numpy())
    return np.asarray(value)
