from remul.v1 import index_pb2 as _index_pb2
from remul.v1 import op_pb2 as _op_pb2
from remul.v1 import program_pb2 as _program_pb2
from remul.v1 import tensor_pb2 as _tensor_pb2
from remul.v1 import transfer_pb2 as _transfer_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AbortUploadRequest(_message.Message):
    __slots__ = ["upload"]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    upload: str
    def __init__(self, upload: _Optional[str] = ...) -> None: ...

class AbortUploadResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class AppendRowsRequest(_message.Message):
    __slots__ = ["rows", "tensor"]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    rows: _tensor_pb2.Tensor
    tensor: _tensor_pb2.StoredTensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.StoredTensor, _Mapping]] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class AppendRowsResponse(_message.Message):
    __slots__ = ["tensor"]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.TensorInfo
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.TensorInfo, _Mapping]] = ...) -> None: ...

class BeginUploadRequest(_message.Message):
    __slots__ = ["device", "layout", "lease"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    device: int
    layout: _tensor_pb2.Layout
    lease: str
    def __init__(self, layout: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., device: _Optional[int] = ..., lease: _Optional[str] = ...) -> None: ...

class BeginUploadResponse(_message.Message):
    __slots__ = ["device", "upload"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    device: int
    upload: str
    def __init__(self, upload: _Optional[str] = ..., device: _Optional[int] = ...) -> None: ...

class CloseLeaseRequest(_message.Message):
    __slots__ = ["lease"]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class CloseLeaseResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ConnectionUsage(_message.Message):
    __slots__ = ["calls", "closed", "device_ns", "failed_calls", "held_bytes", "host", "id", "pid", "region_bytes", "tensor_bytes"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NS_FIELD_NUMBER: _ClassVar[int]
    FAILED_CALLS_FIELD_NUMBER: _ClassVar[int]
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    REGION_BYTES_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    calls: int
    closed: bool
    device_ns: int
    failed_calls: int
    held_bytes: int
    host: str
    id: int
    pid: int
    region_bytes: int
    tensor_bytes: int
    def __init__(self, id: _Optional[int] = ..., host: _Optional[str] = ..., pid: _Optional[int] = ..., closed: bool = ..., calls: _Optional[int] = ..., failed_calls: _Optional[int] = ..., device_ns: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., held_bytes: _Optional[int] = ..., region_bytes: _Optional[int] = ...) -> None: ...

class CreateIndexResponse(_message.Message):
    __slots__ = ["index"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    index: _index_pb2.IndexInfo
    def __init__(self, index: _Optional[_Union[_index_pb2.IndexInfo, _Mapping]] = ...) -> None: ...

class DeleteTensorRequest(_message.Message):
    __slots__ = ["handles", "tensor"]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    tensor: _tensor_pb2.StoredTensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.StoredTensor, _Mapping]] = ..., handles: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteTensorResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DeviceInfo(_message.Message):
    __slots__ = ["gemm_types", "kind", "library", "memory_bytes", "name", "plans_tuned", "plans_waiting", "quota_bytes", "tensor_bytes", "used_bytes"]
    GEMM_TYPES_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLANS_TUNED_FIELD_NUMBER: _ClassVar[int]
    PLANS_WAITING_FIELD_NUMBER: _ClassVar[int]
    QUOTA_BYTES_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    gemm_types: _containers.RepeatedCompositeFieldContainer[GemmTypes]
    kind: str
    library: str
    memory_bytes: int
    name: str
    plans_tuned: int
    plans_waiting: int
    quota_bytes: int
    tensor_bytes: int
    used_bytes: int
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ..., library: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., gemm_types: _Optional[_Iterable[_Union[GemmTypes, _Mapping]]] = ..., plans_tuned: _Optional[int] = ..., plans_waiting: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., quota_bytes: _Optional[int] = ...) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ["device", "lease", "ops"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    device: int
    lease: str
    ops: _containers.RepeatedCompositeFieldContainer[_op_pb2.Op]
    def __init__(self, ops: _Optional[_Iterable[_Union[_op_pb2.Op, _Mapping]]] = ..., device: _Optional[int] = ..., lease: _Optional[str] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ["report", "results"]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    report: Report
    results: _containers.RepeatedCompositeFieldContainer[OpResult]
    def __init__(self, results: _Optional[_Iterable[_Union[OpResult, _Mapping]]] = ..., report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class ExecuteStreamRequest(_message.Message):
    __slots__ = ["arrays", "down_carriers", "execute", "up_carriers"]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    DOWN_CARRIERS_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    UP_CARRIERS_FIELD_NUMBER: _ClassVar[int]
    arrays: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Layout]
    down_carriers: int
    execute: ExecuteRequest
    up_carriers: int
    def __init__(self, execute: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., arrays: _Optional[_Iterable[_Union[_tensor_pb2.Layout, _Mapping]]] = ..., up_carriers: _Optional[int] = ..., down_carriers: _Optional[int] = ...) -> None: ...

class ExecuteStreamResponse(_message.Message):
    __slots__ = ["execute", "tickets"]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    TICKETS_FIELD_NUMBER: _ClassVar[int]
    execute: ExecuteResponse
    tickets: _transfer_pb2.Tickets
    def __init__(self, tickets: _Optional[_Union[_transfer_pb2.Tickets, _Mapping]] = ..., execute: _Optional[_Union[ExecuteResponse, _Mapping]] = ...) -> None: ...

class FetchRowsResponse(_message.Message):
    __slots__ = ["generation", "outputs"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    outputs: _containers.RepeatedCompositeFieldContainer[OutputResult]
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputResult, _Mapping]]] = ..., generation: _Optional[int] = ...) -> None: ...

class FinishUploadRequest(_message.Message):
    __slots__ = ["store", "upload"]
    STORE_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    store: _tensor_pb2.Store
    upload: str
    def __init__(self, upload: _Optional[str] = ..., store: _Optional[_Union[_tensor_pb2.Store, _Mapping]] = ...) -> None: ...

class FinishUploadResponse(_message.Message):
    __slots__ = ["tensor"]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.TensorInfo
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.TensorInfo, _Mapping]] = ...) -> None: ...

class GemmTypes(_message.Message):
    __slots__ = ["a", "b", "d", "widened"]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    D_FIELD_NUMBER: _ClassVar[int]
    WIDENED_FIELD_NUMBER: _ClassVar[int]
    a: _tensor_pb2.DataType
    b: _tensor_pb2.DataType
    d: _tensor_pb2.DataType
    widened: bool
    def __init__(self, a: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., b: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., d: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., widened: bool = ...) -> None: ...

class GetServerInfoRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ["devices", "features", "instance", "limits", "pinned_bytes", "queued_bytes", "socket_path", "tenant", "version"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    PINNED_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SOCKET_PATH_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceInfo]
    features: _containers.RepeatedScalarFieldContainer[str]
    instance: str
    limits: Limits
    pinned_bytes: int
    queued_bytes: int
    socket_path: str
    tenant: str
    version: str
    def __init__(self, version: _Optional[str] = ..., instance: _Optional[str] = ..., socket_path: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[DeviceInfo, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., features: _Optional[_Iterable[str]] = ..., pinned_bytes: _Optional[int] = ..., queued_bytes: _Optional[int] = ..., tenant: _Optional[str] = ...) -> None: ...

class GetUsageRequest(_message.Message):
    __slots__ = ["page_token"]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    def __init__(self, page_token: _Optional[str] = ...) -> None: ...

class GetUsageResponse(_message.Message):
    __slots__ = ["calls", "connections", "device_ns", "failed_calls", "next_page_token"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_NS_FIELD_NUMBER: _ClassVar[int]
    FAILED_CALLS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    calls: int
    connections: _containers.RepeatedCompositeFieldContainer[ConnectionUsage]
    device_ns: _containers.RepeatedScalarFieldContainer[int]
    failed_calls: int
    next_page_token: str
    def __init__(self, calls: _Optional[int] = ..., failed_calls: _Optional[int] = ..., device_ns: _Optional[_Iterable[int]] = ..., connections: _Optional[_Iterable[_Union[ConnectionUsage, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ["lease_grace_ms", "max_connections", "max_leases", "max_message_bytes", "max_name_bytes", "max_ops", "max_pinned_bytes", "max_program_nodes", "max_program_rows", "max_queued_bytes", "max_rank", "max_regions", "max_sequence_rows", "max_tensors", "max_top_k", "max_work_ms", "upload_idle_ms"]
    LEASE_GRACE_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_LEASES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_NAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_OPS_FIELD_NUMBER: _ClassVar[int]
    MAX_PINNED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_PROGRAM_NODES_FIELD_NUMBER: _ClassVar[int]
    MAX_PROGRAM_ROWS_FIELD_NUMBER: _ClassVar[int]
    MAX_QUEUED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_RANK_FIELD_NUMBER: _ClassVar[int]
    MAX_REGIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_SEQUENCE_ROWS_FIELD_NUMBER: _ClassVar[int]
    MAX_TENSORS_FIELD_NUMBER: _ClassVar[int]
    MAX_TOP_K_FIELD_NUMBER: _ClassVar[int]
    MAX_WORK_MS_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_IDLE_MS_FIELD_NUMBER: _ClassVar[int]
    lease_grace_ms: int
    max_connections: int
    max_leases: int
    max_message_bytes: int
    max_name_bytes: int
    max_ops: int
    max_pinned_bytes: int
    max_program_nodes: int
    max_program_rows: int
    max_queued_bytes: int
    max_rank: int
    max_regions: int
    max_sequence_rows: int
    max_tensors: int
    max_top_k: int
    max_work_ms: int
    upload_idle_ms: int
    def __init__(self, max_message_bytes: _Optional[int] = ..., max_rank: _Optional[int] = ..., max_ops: _Optional[int] = ..., max_name_bytes: _Optional[int] = ..., max_work_ms: _Optional[int] = ..., lease_grace_ms: _Optional[int] = ..., upload_idle_ms: _Optional[int] = ..., max_pinned_bytes: _Optional[int] = ..., max_queued_bytes: _Optional[int] = ..., max_top_k: _Optional[int] = ..., max_tensors: _Optional[int] = ..., max_regions: _Optional[int] = ..., max_leases: _Optional[int] = ..., max_connections: _Optional[int] = ..., max_program_nodes: _Optional[int] = ..., max_program_rows: _Optional[int] = ..., max_sequence_rows: _Optional[int] = ...) -> None: ...

class ListIdsResponse(_message.Message):
    __slots__ = ["generation", "outputs"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    outputs: _containers.RepeatedCompositeFieldContainer[OutputResult]
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputResult, _Mapping]]] = ..., generation: _Optional[int] = ...) -> None: ...

class ListIndexesResponse(_message.Message):
    __slots__ = ["indexes", "next_page_token"]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    indexes: _containers.RepeatedCompositeFieldContainer[_index_pb2.IndexInfo]
    next_page_token: str
    def __init__(self, indexes: _Optional[_Iterable[_Union[_index_pb2.IndexInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListProgramsRequest(_message.Message):
    __slots__ = ["page_token", "prefix"]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    prefix: str
    def __init__(self, prefix: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListProgramsResponse(_message.Message):
    __slots__ = ["next_page_token", "programs"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    programs: _containers.RepeatedCompositeFieldContainer[_program_pb2.ProgramInfo]
    def __init__(self, programs: _Optional[_Iterable[_Union[_program_pb2.ProgramInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListTensorsRequest(_message.Message):
    __slots__ = ["page_token", "prefix"]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    prefix: str
    def __init__(self, prefix: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListTensorsResponse(_message.Message):
    __slots__ = ["next_page_token", "tensors"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    def __init__(self, tensors: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class NameGeneration(_message.Message):
    __slots__ = ["generation", "name"]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    generation: int
    name: str
    def __init__(self, name: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class OpResult(_message.Message):
    __slots__ = ["outputs", "program"]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[OutputResult]
    program: _program_pb2.ProgramInfo
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputResult, _Mapping]]] = ..., program: _Optional[_Union[_program_pb2.ProgramInfo, _Mapping]] = ...) -> None: ...

class OpenLeaseRequest(_message.Message):
    __slots__ = ["lease"]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class OpenLeaseResponse(_message.Message):
    __slots__ = ["lease"]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class OutputResult(_message.Message):
    __slots__ = ["algorithm", "data", "layout", "stored"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    algorithm: str
    data: bytes
    layout: _tensor_pb2.Layout
    stored: _tensor_pb2.TensorInfo
    def __init__(self, layout: _Optional[_Union[_tensor_pb2.Layout, _Mapping]] = ..., data: _Optional[bytes] = ..., stored: _Optional[_Union[_tensor_pb2.TensorInfo, _Mapping]] = ..., algorithm: _Optional[str] = ...) -> None: ...

class ReadTensorRequest(_message.Message):
    __slots__ = ["length", "offset", "tensor"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    length: int
    offset: int
    tensor: _tensor_pb2.StoredTensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.StoredTensor, _Mapping]] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class ReadTensorResponse(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ["compute_ns", "copy_ns", "device", "generations", "merged", "queue_ns", "request_id", "run_ns"]
    COMPUTE_NS_FIELD_NUMBER: _ClassVar[int]
    COPY_NS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    MERGED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_NS_FIELD_NUMBER: _ClassVar[int]
    compute_ns: int
    copy_ns: int
    device: int
    generations: _containers.RepeatedCompositeFieldContainer[NameGeneration]
    merged: int
    queue_ns: int
    request_id: int
    run_ns: int
    def __init__(self, device: _Optional[int] = ..., queue_ns: _Optional[int] = ..., run_ns: _Optional[int] = ..., copy_ns: _Optional[int] = ..., compute_ns: _Optional[int] = ..., merged: _Optional[int] = ..., generations: _Optional[_Iterable[_Union[NameGeneration, _Mapping]]] = ..., request_id: _Optional[int] = ...) -> None: ...

class SearchIndexResponse(_message.Message):
    __slots__ = ["outputs", "report"]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[OutputResult]
    report: Report
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputResult, _Mapping]]] = ..., report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class StatIndexResponse(_message.Message):
    __slots__ = ["index"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    index: _index_pb2.IndexInfo
    def __init__(self, index: _Optional[_Union[_index_pb2.IndexInfo, _Mapping]] = ...) -> None: ...

class StatProgramRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class StatProgramResponse(_message.Message):
    __slots__ = ["program"]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    program: _program_pb2.ProgramInfo
    def __init__(self, program: _Optional[_Union[_program_pb2.ProgramInfo, _Mapping]] = ...) -> None: ...

class StatTensorRequest(_message.Message):
    __slots__ = ["handle", "hold", "lease", "tensor"]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    handle: str
    hold: bool
    lease: str
    tensor: _tensor_pb2.StoredTensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.StoredTensor, _Mapping]] = ..., hold: bool = ..., lease: _Optional[str] = ..., handle: _Optional[str] = ...) -> None: ...

class StatTensorResponse(_message.Message):
    __slots__ = ["tensor"]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.TensorInfo
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.TensorInfo, _Mapping]] = ...) -> None: ...

class UpdateIndexResponse(_message.Message):
    __slots__ = ["index", "removed"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    index: _index_pb2.IndexInfo
    removed: int
    def __init__(self, index: _Optional[_Union[_index_pb2.IndexInfo, _Mapping]] = ..., removed: _Optional[int] = ...) -> None: ...

class WriteUploadRequest(_message.Message):
    __slots__ = ["data", "offset", "upload"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    offset: int
    upload: str
    def __init__(self, upload: _Optional[str] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteUploadResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...
