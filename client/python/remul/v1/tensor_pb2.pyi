from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DATA_TYPE_BF16: DataType
DATA_TYPE_C128: DataType
DATA_TYPE_C64: DataType
DATA_TYPE_F16: DataType
DATA_TYPE_F32: DataType
DATA_TYPE_F64: DataType
DATA_TYPE_F8E4M3: DataType
DATA_TYPE_F8E5M2: DataType
DATA_TYPE_I32: DataType
DATA_TYPE_I64: DataType
DATA_TYPE_I8: DataType
DATA_TYPE_UNSPECIFIED: DataType
DESCRIPTOR: _descriptor.FileDescriptor

class Layout(_message.Message):
    __slots__ = ["data_type", "offset", "shape", "strides"]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    data_type: DataType
    offset: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, data_type: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ...) -> None: ...

class OpOutput(_message.Message):
    __slots__ = ["op", "output"]
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    op: int
    output: int
    def __init__(self, op: _Optional[int] = ..., output: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ["array", "inline_data", "region", "store"]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    INLINE_DATA_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    array: int
    inline_data: bool
    region: Tensor
    store: Store
    def __init__(self, inline_data: bool = ..., region: _Optional[_Union[Tensor, _Mapping]] = ..., array: _Optional[int] = ..., store: _Optional[_Union[Store, _Mapping]] = ...) -> None: ...

class Store(_message.Message):
    __slots__ = ["handle", "if_generation", "memory_only", "name", "ttl_ms"]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ONLY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    handle: str
    if_generation: int
    memory_only: bool
    name: str
    ttl_ms: int
    def __init__(self, name: _Optional[str] = ..., if_generation: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., memory_only: bool = ..., handle: _Optional[str] = ...) -> None: ...

class StoredTensor(_message.Message):
    __slots__ = ["handle", "if_generation", "if_layout", "name"]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    IF_LAYOUT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    handle: str
    if_generation: int
    if_layout: Layout
    name: str
    def __init__(self, handle: _Optional[str] = ..., name: _Optional[str] = ..., if_generation: _Optional[int] = ..., if_layout: _Optional[_Union[Layout, _Mapping]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["array", "data", "layout", "op_output", "region", "stored"]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    OP_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    array: int
    data: bytes
    layout: Layout
    op_output: OpOutput
    region: str
    stored: StoredTensor
    def __init__(self, layout: _Optional[_Union[Layout, _Mapping]] = ..., data: _Optional[bytes] = ..., region: _Optional[str] = ..., stored: _Optional[_Union[StoredTensor, _Mapping]] = ..., op_output: _Optional[_Union[OpOutput, _Mapping]] = ..., array: _Optional[int] = ...) -> None: ...

class TensorInfo(_message.Message):
    __slots__ = ["devices", "generation", "handle", "layout", "name", "preloaded"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRELOADED_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedScalarFieldContainer[int]
    generation: int
    handle: str
    layout: Layout
    name: str
    preloaded: bool
    def __init__(self, handle: _Optional[str] = ..., name: _Optional[str] = ..., generation: _Optional[int] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., devices: _Optional[_Iterable[int]] = ..., preloaded: bool = ...) -> None: ...

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
