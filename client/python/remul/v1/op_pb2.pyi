from remul.v1 import program_pb2 as _program_pb2
from remul.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

ACTIVATION_GELU: Activation
ACTIVATION_NONE: Activation
ACTIVATION_RELU: Activation
ACTIVATION_SILU: Activation
ACTIVATION_UNSPECIFIED: Activation
DESCRIPTOR: _descriptor.FileDescriptor
PRECISION_EMULATED: Precision
PRECISION_FULL: Precision
PRECISION_TF32: Precision
PRECISION_UNSPECIFIED: Precision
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
    __slots__ = ["a", "activation", "algorithm", "alpha", "b", "beta", "bias", "c", "d", "deterministic", "op_a", "op_b", "output_type", "precision", "scale_a", "scale_b"]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    D_FIELD_NUMBER: _ClassVar[int]
    OP_A_FIELD_NUMBER: _ClassVar[int]
    OP_B_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    SCALE_A_FIELD_NUMBER: _ClassVar[int]
    SCALE_B_FIELD_NUMBER: _ClassVar[int]
    a: _tensor_pb2.Tensor
    activation: Activation
    algorithm: str
    alpha: Scalar
    b: _tensor_pb2.Tensor
    beta: Scalar
    bias: _tensor_pb2.Tensor
    c: _tensor_pb2.Tensor
    d: _tensor_pb2.Output
    deterministic: bool
    op_a: Transpose
    op_b: Transpose
    output_type: _tensor_pb2.DataType
    precision: Precision
    scale_a: _tensor_pb2.Tensor
    scale_b: _tensor_pb2.Tensor
    def __init__(self, a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., c: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., op_a: _Optional[_Union[Transpose, str]] = ..., op_b: _Optional[_Union[Transpose, str]] = ..., alpha: _Optional[_Union[Scalar, _Mapping]] = ..., beta: _Optional[_Union[Scalar, _Mapping]] = ..., output_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., d: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ..., bias: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., activation: _Optional[_Union[Activation, str]] = ..., scale_a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scale_b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., precision: _Optional[_Union[Precision, str]] = ..., deterministic: bool = ..., algorithm: _Optional[str] = ...) -> None: ...

class GemmBackward(_message.Message):
    __slots__ = ["a", "alpha", "b", "da", "db", "deterministic", "grad", "op_a", "op_b", "precision"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DA_FIELD_NUMBER: _ClassVar[int]
    DB_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    OP_A_FIELD_NUMBER: _ClassVar[int]
    OP_B_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    a: _tensor_pb2.Tensor
    alpha: Scalar
    b: _tensor_pb2.Tensor
    da: Gradient
    db: Gradient
    deterministic: bool
    grad: _tensor_pb2.Tensor
    op_a: Transpose
    op_b: Transpose
    precision: Precision
    def __init__(self, a: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., b: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., grad: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., op_a: _Optional[_Union[Transpose, str]] = ..., op_b: _Optional[_Union[Transpose, str]] = ..., alpha: _Optional[_Union[Scalar, _Mapping]] = ..., da: _Optional[_Union[Gradient, _Mapping]] = ..., db: _Optional[_Union[Gradient, _Mapping]] = ..., precision: _Optional[_Union[Precision, str]] = ..., deterministic: bool = ...) -> None: ...

class Gradient(_message.Message):
    __slots__ = ["algorithm", "beta", "c", "output", "output_type"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    algorithm: str
    beta: Scalar
    c: _tensor_pb2.Tensor
    output: _tensor_pb2.Output
    output_type: _tensor_pb2.DataType
    def __init__(self, c: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., beta: _Optional[_Union[Scalar, _Mapping]] = ..., output_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., output: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ..., algorithm: _Optional[str] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ["copy", "gemm", "gemm_backward", "put_program", "run_program", "top_k"]
    COPY_FIELD_NUMBER: _ClassVar[int]
    GEMM_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    GEMM_FIELD_NUMBER: _ClassVar[int]
    PUT_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    RUN_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    copy: Copy
    gemm: Gemm
    gemm_backward: GemmBackward
    put_program: _program_pb2.PutProgram
    run_program: _program_pb2.RunProgram
    top_k: TopK
    def __init__(self, gemm: _Optional[_Union[Gemm, _Mapping]] = ..., copy: _Optional[_Union[Copy, _Mapping]] = ..., gemm_backward: _Optional[_Union[GemmBackward, _Mapping]] = ..., top_k: _Optional[_Union[TopK, _Mapping]] = ..., put_program: _Optional[_Union[_program_pb2.PutProgram, _Mapping]] = ..., run_program: _Optional[_Union[_program_pb2.RunProgram, _Mapping]] = ...) -> None: ...

class Scalar(_message.Message):
    __slots__ = ["imag", "real"]
    IMAG_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    imag: float
    real: float
    def __init__(self, real: _Optional[float] = ..., imag: _Optional[float] = ...) -> None: ...

class TopK(_message.Message):
    __slots__ = ["indices", "k", "source", "values"]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    indices: _tensor_pb2.Output
    k: int
    source: _tensor_pb2.Tensor
    values: _tensor_pb2.Output
    def __init__(self, source: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., values: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class Transpose(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
