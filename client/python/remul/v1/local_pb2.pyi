from remul.v1 import gemm_service_pb2 as _gemm_service_pb2
from remul.v1 import index_pb2 as _index_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CancelRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class HelloRequest(_message.Message):
    __slots__ = ["rings", "token", "version"]
    RINGS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    rings: bool
    token: str
    version: int
    def __init__(self, version: _Optional[int] = ..., token: _Optional[str] = ..., rings: bool = ...) -> None: ...

class HelloResponse(_message.Message):
    __slots__ = ["lease", "server", "window"]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    lease: str
    server: _gemm_service_pb2.GetServerInfoResponse
    window: int
    def __init__(self, lease: _Optional[str] = ..., window: _Optional[int] = ..., server: _Optional[_Union[_gemm_service_pb2.GetServerInfoResponse, _Mapping]] = ...) -> None: ...

class IdentifyRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class IdentifyResponse(_message.Message):
    __slots__ = ["instance", "stalled"]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    instance: str
    stalled: bool
    def __init__(self, instance: _Optional[str] = ..., stalled: bool = ...) -> None: ...

class LocalError(_message.Message):
    __slots__ = ["code", "message", "retry_ms"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_MS_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    retry_ms: int
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., retry_ms: _Optional[int] = ...) -> None: ...

class LocalRequest(_message.Message):
    __slots__ = ["append_rows", "cancel", "create_index", "delete_tensor", "execute", "fetch_rows", "get_server_info", "get_usage", "hello", "id", "identify", "list_ids", "list_indexes", "list_programs", "list_tensors", "nudge", "register_region", "release_region", "search_index", "stat_index", "stat_program", "stat_tensor", "timeout_us", "update_index"]
    APPEND_ROWS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CREATE_INDEX_FIELD_NUMBER: _ClassVar[int]
    DELETE_TENSOR_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    FETCH_ROWS_FIELD_NUMBER: _ClassVar[int]
    GET_SERVER_INFO_FIELD_NUMBER: _ClassVar[int]
    GET_USAGE_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    IDENTIFY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LIST_IDS_FIELD_NUMBER: _ClassVar[int]
    LIST_INDEXES_FIELD_NUMBER: _ClassVar[int]
    LIST_PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    LIST_TENSORS_FIELD_NUMBER: _ClassVar[int]
    NUDGE_FIELD_NUMBER: _ClassVar[int]
    REGISTER_REGION_FIELD_NUMBER: _ClassVar[int]
    RELEASE_REGION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_INDEX_FIELD_NUMBER: _ClassVar[int]
    STAT_INDEX_FIELD_NUMBER: _ClassVar[int]
    STAT_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    STAT_TENSOR_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    UPDATE_INDEX_FIELD_NUMBER: _ClassVar[int]
    append_rows: _gemm_service_pb2.AppendRowsRequest
    cancel: CancelRequest
    create_index: _index_pb2.CreateIndexRequest
    delete_tensor: _gemm_service_pb2.DeleteTensorRequest
    execute: _gemm_service_pb2.ExecuteRequest
    fetch_rows: _index_pb2.FetchRowsRequest
    get_server_info: _gemm_service_pb2.GetServerInfoRequest
    get_usage: _gemm_service_pb2.GetUsageRequest
    hello: HelloRequest
    id: int
    identify: IdentifyRequest
    list_ids: _index_pb2.ListIdsRequest
    list_indexes: _index_pb2.ListIndexesRequest
    list_programs: _gemm_service_pb2.ListProgramsRequest
    list_tensors: _gemm_service_pb2.ListTensorsRequest
    nudge: Nudge
    register_region: RegisterRegionRequest
    release_region: ReleaseRegionRequest
    search_index: _index_pb2.SearchIndexRequest
    stat_index: _index_pb2.StatIndexRequest
    stat_program: _gemm_service_pb2.StatProgramRequest
    stat_tensor: _gemm_service_pb2.StatTensorRequest
    timeout_us: int
    update_index: _index_pb2.UpdateIndexRequest
    def __init__(self, id: _Optional[int] = ..., timeout_us: _Optional[int] = ..., hello: _Optional[_Union[HelloRequest, _Mapping]] = ..., cancel: _Optional[_Union[CancelRequest, _Mapping]] = ..., register_region: _Optional[_Union[RegisterRegionRequest, _Mapping]] = ..., release_region: _Optional[_Union[ReleaseRegionRequest, _Mapping]] = ..., execute: _Optional[_Union[_gemm_service_pb2.ExecuteRequest, _Mapping]] = ..., get_server_info: _Optional[_Union[_gemm_service_pb2.GetServerInfoRequest, _Mapping]] = ..., stat_tensor: _Optional[_Union[_gemm_service_pb2.StatTensorRequest, _Mapping]] = ..., list_tensors: _Optional[_Union[_gemm_service_pb2.ListTensorsRequest, _Mapping]] = ..., delete_tensor: _Optional[_Union[_gemm_service_pb2.DeleteTensorRequest, _Mapping]] = ..., append_rows: _Optional[_Union[_gemm_service_pb2.AppendRowsRequest, _Mapping]] = ..., identify: _Optional[_Union[IdentifyRequest, _Mapping]] = ..., nudge: _Optional[_Union[Nudge, _Mapping]] = ..., stat_program: _Optional[_Union[_gemm_service_pb2.StatProgramRequest, _Mapping]] = ..., list_programs: _Optional[_Union[_gemm_service_pb2.ListProgramsRequest, _Mapping]] = ..., get_usage: _Optional[_Union[_gemm_service_pb2.GetUsageRequest, _Mapping]] = ..., create_index: _Optional[_Union[_index_pb2.CreateIndexRequest, _Mapping]] = ..., stat_index: _Optional[_Union[_index_pb2.StatIndexRequest, _Mapping]] = ..., list_indexes: _Optional[_Union[_index_pb2.ListIndexesRequest, _Mapping]] = ..., update_index: _Optional[_Union[_index_pb2.UpdateIndexRequest, _Mapping]] = ..., search_index: _Optional[_Union[_index_pb2.SearchIndexRequest, _Mapping]] = ..., fetch_rows: _Optional[_Union[_index_pb2.FetchRowsRequest, _Mapping]] = ..., list_ids: _Optional[_Union[_index_pb2.ListIdsRequest, _Mapping]] = ...) -> None: ...

class LocalResponse(_message.Message):
    __slots__ = ["append_rows", "create_index", "delete_tensor", "error", "execute", "fetch_rows", "get_server_info", "get_usage", "hello", "id", "identify", "list_ids", "list_indexes", "list_programs", "list_tensors", "nudge", "register_region", "release_region", "search_index", "stat_index", "stat_program", "stat_tensor", "update_index"]
    APPEND_ROWS_FIELD_NUMBER: _ClassVar[int]
    CREATE_INDEX_FIELD_NUMBER: _ClassVar[int]
    DELETE_TENSOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    FETCH_ROWS_FIELD_NUMBER: _ClassVar[int]
    GET_SERVER_INFO_FIELD_NUMBER: _ClassVar[int]
    GET_USAGE_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    IDENTIFY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    LIST_IDS_FIELD_NUMBER: _ClassVar[int]
    LIST_INDEXES_FIELD_NUMBER: _ClassVar[int]
    LIST_PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    LIST_TENSORS_FIELD_NUMBER: _ClassVar[int]
    NUDGE_FIELD_NUMBER: _ClassVar[int]
    REGISTER_REGION_FIELD_NUMBER: _ClassVar[int]
    RELEASE_REGION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_INDEX_FIELD_NUMBER: _ClassVar[int]
    STAT_INDEX_FIELD_NUMBER: _ClassVar[int]
    STAT_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    STAT_TENSOR_FIELD_NUMBER: _ClassVar[int]
    UPDATE_INDEX_FIELD_NUMBER: _ClassVar[int]
    append_rows: _gemm_service_pb2.AppendRowsResponse
    create_index: _gemm_service_pb2.CreateIndexResponse
    delete_tensor: _gemm_service_pb2.DeleteTensorResponse
    error: LocalError
    execute: _gemm_service_pb2.ExecuteResponse
    fetch_rows: _gemm_service_pb2.FetchRowsResponse
    get_server_info: _gemm_service_pb2.GetServerInfoResponse
    get_usage: _gemm_service_pb2.GetUsageResponse
    hello: HelloResponse
    id: int
    identify: IdentifyResponse
    list_ids: _gemm_service_pb2.ListIdsResponse
    list_indexes: _gemm_service_pb2.ListIndexesResponse
    list_programs: _gemm_service_pb2.ListProgramsResponse
    list_tensors: _gemm_service_pb2.ListTensorsResponse
    nudge: Nudge
    register_region: RegisterRegionResponse
    release_region: ReleaseRegionResponse
    search_index: _gemm_service_pb2.SearchIndexResponse
    stat_index: _gemm_service_pb2.StatIndexResponse
    stat_program: _gemm_service_pb2.StatProgramResponse
    stat_tensor: _gemm_service_pb2.StatTensorResponse
    update_index: _gemm_service_pb2.UpdateIndexResponse
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[LocalError, _Mapping]] = ..., hello: _Optional[_Union[HelloResponse, _Mapping]] = ..., register_region: _Optional[_Union[RegisterRegionResponse, _Mapping]] = ..., release_region: _Optional[_Union[ReleaseRegionResponse, _Mapping]] = ..., execute: _Optional[_Union[_gemm_service_pb2.ExecuteResponse, _Mapping]] = ..., get_server_info: _Optional[_Union[_gemm_service_pb2.GetServerInfoResponse, _Mapping]] = ..., stat_tensor: _Optional[_Union[_gemm_service_pb2.StatTensorResponse, _Mapping]] = ..., list_tensors: _Optional[_Union[_gemm_service_pb2.ListTensorsResponse, _Mapping]] = ..., delete_tensor: _Optional[_Union[_gemm_service_pb2.DeleteTensorResponse, _Mapping]] = ..., append_rows: _Optional[_Union[_gemm_service_pb2.AppendRowsResponse, _Mapping]] = ..., identify: _Optional[_Union[IdentifyResponse, _Mapping]] = ..., nudge: _Optional[_Union[Nudge, _Mapping]] = ..., stat_program: _Optional[_Union[_gemm_service_pb2.StatProgramResponse, _Mapping]] = ..., list_programs: _Optional[_Union[_gemm_service_pb2.ListProgramsResponse, _Mapping]] = ..., get_usage: _Optional[_Union[_gemm_service_pb2.GetUsageResponse, _Mapping]] = ..., create_index: _Optional[_Union[_gemm_service_pb2.CreateIndexResponse, _Mapping]] = ..., stat_index: _Optional[_Union[_gemm_service_pb2.StatIndexResponse, _Mapping]] = ..., list_indexes: _Optional[_Union[_gemm_service_pb2.ListIndexesResponse, _Mapping]] = ..., update_index: _Optional[_Union[_gemm_service_pb2.UpdateIndexResponse, _Mapping]] = ..., search_index: _Optional[_Union[_gemm_service_pb2.SearchIndexResponse, _Mapping]] = ..., fetch_rows: _Optional[_Union[_gemm_service_pb2.FetchRowsResponse, _Mapping]] = ..., list_ids: _Optional[_Union[_gemm_service_pb2.ListIdsResponse, _Mapping]] = ...) -> None: ...

class Nudge(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RegisterRegionRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RegisterRegionResponse(_message.Message):
    __slots__ = ["region"]
    REGION_FIELD_NUMBER: _ClassVar[int]
    region: str
    def __init__(self, region: _Optional[str] = ...) -> None: ...

class ReleaseRegionRequest(_message.Message):
    __slots__ = ["region"]
    REGION_FIELD_NUMBER: _ClassVar[int]
    region: str
    def __init__(self, region: _Optional[str] = ...) -> None: ...

class ReleaseRegionResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...
