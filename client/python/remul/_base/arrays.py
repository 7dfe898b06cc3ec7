"""The element types."""

from collections.abc import Collection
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
C64: DType = np.dtype(np.complex64)
C128: DType = np.dtype(np.complex128)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
I8: DType = np.dtype(np.int8)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)

TO_WIRE = {
    F16: tensor_pb2.DATA_TYPE_F16,
    BF16: tensor_pb2.DATA_TYPE_BF16,
    F32: tensor_pb2.DATA_TYPE_F32,
    F64: tensor_pb2.DATA_TYPE_F64,
    C64: tensor_pb2.DATA_TYPE_C64,
    C128: tensor_pb2.DATA_TYPE_C128,
    E4M3: tensor_pb2.DATA_TYPE_F8E4M3,
    E5M2: tensor_pb2.DATA_TYPE_F8E5M2,
    I8: tensor_pb2.DATA_TYPE_I8,
    I32: tensor_pb2.DATA_TYPE_I32,
    I64: tensor_pb2.DATA_TYPE_I64,
}
FROM_WIRE = {wire: dtype for dtype, wire in TO_WIRE.items()}


def element_type(name: str, dtype: npt.DTypeLike, offered: Collection[DType] = TO_WIRE) -> DType:
    """Returns `dtype` in native byte order, if that is `offered`. `name` is for the error."""
    given = np.dtype(dtype)
    native = given if given.isnative else given.newbyteorder("=")
    if native not in offered:
        raise TypeError(
            f"{name} is {given}, but must be one of {', '.join(map(str, offered))}; cast it, as "
            "with .astype(np.float32)"
        )
    return native
