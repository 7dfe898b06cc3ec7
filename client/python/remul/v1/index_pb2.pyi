from remul.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
METRIC_COSINE: Metric
METRIC_DOT: Metric
METRIC_L2: Metric
METRIC_UNSPECIFIED: Metric

class CreateIndexRequest(_message.Message):
    __slots__ = ["data_type", "dim", "exist_ok", "metric", "store"]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    EXIST_OK_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    STORE_FIELD_NUMBER: _ClassVar[int]
    data_type: _tensor_pb2.DataType
    dim: int
    exist_ok: bool
    metric: Metric
    store: _tensor_pb2.Store
    def __init__(self, store: _Optional[_Union[_tensor_pb2.Store, _Mapping]] = ..., dim: _Optional[int] = ..., metric: _Optional[_Union[Metric, str]] = ..., data_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., exist_ok: bool = ...) -> None: ...

class FetchRowsRequest(_message.Message):
    __slots__ = ["ids", "name", "tags", "vectors"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    ids: _tensor_pb2.Tensor
    name: str
    tags: _tensor_pb2.Output
    vectors: _tensor_pb2.Output
    def __init__(self, name: _Optional[str] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., vectors: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ..., tags: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class IndexInfo(_message.Message):
    __slots__ = ["bytes", "data_type", "devices", "dim", "generation", "metric", "name", "rows"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    data_type: _tensor_pb2.DataType
    devices: _containers.RepeatedScalarFieldContainer[int]
    dim: int
    generation: int
    metric: Metric
    name: str
    rows: int
    def __init__(self, name: _Optional[str] = ..., generation: _Optional[int] = ..., dim: _Optional[int] = ..., metric: _Optional[_Union[Metric, str]] = ..., data_type: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., rows: _Optional[int] = ..., bytes: _Optional[int] = ..., devices: _Optional[_Iterable[int]] = ...) -> None: ...

class ListIdsRequest(_message.Message):
    __slots__ = ["count", "first", "ids", "name"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    count: int
    first: int
    ids: _tensor_pb2.Output
    name: str
    def __init__(self, name: _Optional[str] = ..., first: _Optional[int] = ..., count: _Optional[int] = ..., ids: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class ListIndexesRequest(_message.Message):
    __slots__ = ["page_token", "prefix"]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    prefix: str
    def __init__(self, prefix: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class SearchIndexRequest(_message.Message):
    __slots__ = ["ids", "k", "name", "queries", "scores", "tags"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    ids: _tensor_pb2.Output
    k: int
    name: str
    queries: _tensor_pb2.Tensor
    scores: _tensor_pb2.Output
    tags: _tensor_pb2.Tensor
    def __init__(self, name: _Optional[str] = ..., queries: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., tags: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scores: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ..., ids: _Optional[_Union[_tensor_pb2.Output, _Mapping]] = ...) -> None: ...

class StatIndexRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class UpdateIndexRequest(_message.Message):
    __slots__ = ["ids", "if_generation", "name", "remove", "tags", "vectors"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    IF_GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    ids: _tensor_pb2.Tensor
    if_generation: int
    name: str
    remove: _tensor_pb2.Tensor
    tags: _tensor_pb2.Tensor
    vectors: _tensor_pb2.Tensor
    def __init__(self, name: _Optional[str] = ..., if_generation: _Optional[int] = ..., remove: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., vectors: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., tags: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Metric(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
