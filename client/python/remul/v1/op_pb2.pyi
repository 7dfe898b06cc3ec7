from remul.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
TRANSPOSE_CONJUGATE: Transpose
TRANSPOSE_NONE: Transpose
TRANSPOSE_TRANSPOSE: Transpose
TRANSPOSE_UNSPECIFIED: Transpose

class Copy(_message.Message):
    __slots__ = ["output", "source"]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    output: _tensor_pb2.Output
    source: _tensor_pb2.Tensor
    def __init__(self, source: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., output: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class Gemm(_message.Message):
    __slots__ = ["a", "alpha", "b", "beta", "c", "d", "op_a", "op_b", "output_type"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    D_FIELD_NUMBER: _ClassVar[int]
    OP_A_FIELD_NUMBER: _ClassVar[int]
    OP_B_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    a: _tensor_pb2.Tensor
    alpha: Scalar
    b: _tensor_pb2.Tensor
    beta: Scalar
    c: _tensor_pb2.Tensor
    d: _tensor_pb2.Output
    op_a: Transpose
    op_b: Transpose
    output_type: _tensor_pb2.DataType
    def __init__(self, a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., c: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., op_a: _Optional[_Union[Transpose, str]] = ..., op_b: _Optional[_Union[Transpose, str]] = ..., alpha: _Optional[_Union[Scalar, _Mapping]] = ..., beta: _Optional[_Union[Scalar, _Mapping]] = ..., output_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., d: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ["copy", "gemm"]
    COPY_FIELD_NUMBER: _ClassVar[int]
    GEMM_FIELD_NUMBER: _ClassVar[int]
    copy: Copy
    gemm: Gemm
    def __init__(self, gemm: _Optional[_Union[Gemm, _Mapping]] = ..., copy: _Optional[_Union[Copy, _Mapping]] = ...) -> None: ...

class Scalar(_message.Message):
    __slots__ = ["imag", "real"]
    IMAG_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    imag: float
    real: float
    def __init__(self, real: _Optional[float] = ..., imag: _Optional[float] = ...) -> None: ...

class Transpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
