from remul.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FUNCTION_GELU: Function
FUNCTION_GELU_ERF: Function
FUNCTION_RELU: Function
FUNCTION_SIGMOID: Function
FUNCTION_SILU: Function
FUNCTION_TANH: Function
FUNCTION_UNSPECIFIED: Function
OPERATOR_ADD: Operator
OPERATOR_MULTIPLY: Operator
OPERATOR_SUBTRACT: Operator
OPERATOR_SUBTRACT_FROM: Operator
OPERATOR_UNSPECIFIED: Operator
POOLING_FIRST: Pooling
POOLING_LAST: Pooling
POOLING_MEAN: Pooling
POOLING_UNSPECIFIED: Pooling

class ActivationNode(_message.Message):
    __slots__ = ["function", "x"]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    function: Function
    x: int
    def __init__(self, x: _Optional[int] = ..., function: _Optional[_Union[Function, str]] = ...) -> None: ...

class ArithmeticNode(_message.Message):
    __slots__ = ["constant", "node", "number", "op", "x"]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    constant: int
    node: int
    number: float
    op: Operator
    x: int
    def __init__(self, x: _Optional[int] = ..., op: _Optional[_Union[Operator, str]] = ..., node: _Optional[int] = ..., constant: _Optional[int] = ..., number: _Optional[float] = ...) -> None: ...

class AttentionNode(_message.Message):
    __slots__ = ["causal", "heads", "k", "q", "v"]
    CAUSAL_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    Q_FIELD_NUMBER: _ClassVar[int]
    V_FIELD_NUMBER: _ClassVar[int]
    causal: bool
    heads: int
    k: int
    q: int
    v: int
    def __init__(self, q: _Optional[int] = ..., k: _Optional[int] = ..., v: _Optional[int] = ..., heads: _Optional[int] = ..., causal: bool = ...) -> None: ...

class CastNode(_message.Message):
    __slots__ = ["data_type", "x"]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    data_type: _tensor_pb2.DataType
    x: int
    def __init__(self, x: _Optional[int] = ..., data_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...

class ConcatNode(_message.Message):
    __slots__ = ["parts"]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, parts: _Optional[_Iterable[int]] = ...) -> None: ...

class InputNode(_message.Message):
    __slots__ = ["data_type", "name", "width"]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    data_type: _tensor_pb2.DataType
    name: str
    width: int
    def __init__(self, name: _Optional[str] = ..., data_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., width: _Optional[int] = ...) -> None: ...

class MatmulNode(_message.Message):
    __slots__ = ["activation", "bias", "emulated", "weight", "x"]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    EMULATED_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    activation: Function
    bias: int
    emulated: bool
    weight: int
    x: int
    def __init__(self, x: _Optional[int] = ..., weight: _Optional[int] = ..., bias: _Optional[int] = ..., activation: _Optional[_Union[Function, str]] = ..., emulated: bool = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ["activation", "arithmetic", "attention", "cast", "concat", "input", "layer_norm", "matmul", "normalize", "pool", "positions", "rms_norm", "slice", "softmax", "take"]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    CAST_FIELD_NUMBER: _ClassVar[int]
    CONCAT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    LAYER_NORM_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    RMS_NORM_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    TAKE_FIELD_NUMBER: _ClassVar[int]
    activation: ActivationNode
    arithmetic: ArithmeticNode
    attention: AttentionNode
    cast: CastNode
    concat: ConcatNode
    input: InputNode
    layer_norm: NormNode
    matmul: MatmulNode
    normalize: RowNode
    pool: PoolNode
    positions: PositionsNode
    rms_norm: NormNode
    slice: SliceNode
    softmax: RowNode
    take: TakeNode
    def __init__(self, input: _Optional[_Union[InputNode, _Mapping]] = ..., matmul: _Optional[_Union[MatmulNode, _Mapping]] = ..., arithmetic: _Optional[_Union[ArithmeticNode, _Mapping]] = ..., activation: _Optional[_Union[ActivationNode, _Mapping]] = ..., layer_norm: _Optional[_Union[NormNode, _Mapping]] = ..., rms_norm: _Optional[_Union[NormNode, _Mapping]] = ..., softmax: _Optional[_Union[RowNode, _Mapping]] = ..., normalize: _Optional[_Union[RowNode, _Mapping]] = ..., take: _Optional[_Union[TakeNode, _Mapping]] = ..., slice: _Optional[_Union[SliceNode, _Mapping]] = ..., concat: _Optional[_Union[ConcatNode, _Mapping]] = ..., cast: _Optional[_Union[CastNode, _Mapping]] = ..., positions: _Optional[_Union[PositionsNode, _Mapping]] = ..., attention: _Optional[_Union[AttentionNode, _Mapping]] = ..., pool: _Optional[_Union[PoolNode, _Mapping]] = ...) -> None: ...

class NormNode(_message.Message):
    __slots__ = ["beta", "epsilon", "gamma", "x"]
    BETA_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    beta: int
    epsilon: float
    gamma: int
    x: int
    def __init__(self, x: _Optional[int] = ..., gamma: _Optional[int] = ..., beta: _Optional[int] = ..., epsilon: _Optional[float] = ...) -> None: ...

class PoolNode(_message.Message):
    __slots__ = ["pooling", "x"]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    pooling: Pooling
    x: int
    def __init__(self, x: _Optional[int] = ..., pooling: _Optional[_Union[Pooling, str]] = ...) -> None: ...

class PositionsNode(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Program(_message.Message):
    __slots__ = ["constants", "nodes", "outputs"]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    constants: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedCompositeFieldContainer[ProgramOutput]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[ProgramOutput, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class ProgramInfo(_message.Message):
    __slots__ = ["bytes", "devices", "fingerprint", "generation", "inputs", "max_length", "name", "outputs", "signature"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    devices: _containers.RepeatedScalarFieldContainer[int]
    fingerprint: str
    generation: int
    inputs: _containers.RepeatedCompositeFieldContainer[ValueInfo]
    max_length: int
    name: str
    outputs: _containers.RepeatedCompositeFieldContainer[ValueInfo]
    signature: int
    def __init__(self, name: _Optional[str] = ..., generation: _Optional[int] = ..., signature: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[ValueInfo, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[ValueInfo, _Mapping]]] = ..., fingerprint: _Optional[str] = ..., bytes: _Optional[int] = ..., max_length: _Optional[int] = ..., devices: _Optional[_Iterable[int]] = ...) -> None: ...

class ProgramOutput(_message.Message):
    __slots__ = ["name", "node"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    name: str
    node: int
    def __init__(self, name: _Optional[str] = ..., node: _Optional[int] = ...) -> None: ...

class PutProgram(_message.Message):
    __slots__ = ["fingerprint", "program", "store"]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    fingerprint: str
    program: Program
    store: _tensor_pb2.Store
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., store: _Optional[_Union[_tensor_pb2.Store, _Mapping]] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class RowNode(_message.Message):
    __slots__ = ["x"]
    X_FIELD_NUMBER: _ClassVar[int]
    x: int
    def __init__(self, x: _Optional[int] = ...) -> None: ...

class RunProgram(_message.Message):
    __slots__ = ["if_generation", "inputs", "lengths", "name", "outputs", "signature"]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    if_generation: int
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    name: str
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Output]
    signature: int
    def __init__(self, name: _Optional[str] = ..., if_generation: _Optional[int] = ..., signature: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., lengths: _Optional[_Iterable[int]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.Output, _Mapping]]] = ...) -> None: ...

class SliceNode(_message.Message):
    __slots__ = ["begin", "end", "x"]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    begin: int
    end: int
    x: int
    def __init__(self, x: _Optional[int] = ..., begin: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class TakeNode(_message.Message):
    __slots__ = ["ids", "table"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ids: int
    table: int
    def __init__(self, table: _Optional[int] = ..., ids: _Optional[int] = ...) -> None: ...

class ValueInfo(_message.Message):
    __slots__ = ["data_type", "name", "pooled", "width"]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    POOLED_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    data_type: _tensor_pb2.DataType
    name: str
    pooled: bool
    width: int
    def __init__(self, name: _Optional[str] = ..., data_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., width: _Optional[int] = ..., pooled: bool = ...) -> None: ...

class Function(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Operator(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
