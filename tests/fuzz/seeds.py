"""Writes the fuzzers' first inputs under the folder that is its argument."""

import sys
from pathlib import Path

from google.protobuf.text_format import Parse

from remul.v1.gemm_service_pb2 import ExecuteRequest, ExecuteStreamRequest
from remul.v1.local_pb2 import LocalRequest

REGION = f"region: '{'R' * 32}'"


def shared(shape, more="", kind="F32"):
    return f"{{ layout {{ data_type: DATA_TYPE_{kind} shape: {shape} {more} }} {REGION} }}"


INLINE = "{ layout { data_type: DATA_TYPE_F32 shape: [2, 2] } data: 'aaa?bbb?ccc?ddd?' }"
NAMED = "{ stored { name: 'w' } }"
NAMED_VIEW = "{ layout { data_type: 1 shape: [2, 1] strides: [1, 2] } stored { name: 'w' } }"
FIRST = "{ op_output { op: 0 } }"
OUT = f"{{ region {shared([2, 2], 'offset: 512 strides: [3, 1]')} }}"
PUT = f"ops {{ copy {{ source {INLINE} output {{ store {{ name: 'w' ttl_ms: 99 }} }} }} }}"
PLAIN = f"ops {{ gemm {{ a {INLINE} b {INLINE} }} }}"
KINDS = ("F32", "F64", "F16", "BF16", "C64", "C128", "I8", "F8E4M3", "F8E5M2")

NODES = [
    "input { name: 'x' data_type: DATA_TYPE_F32 width: 2 }",
    "input { name: 'ids' data_type: DATA_TYPE_I32 }",
    "take { table: 0 ids: 1 }",
    "positions {}",
    "take { table: 0 ids: 3 }",
    "arithmetic { x: 0 op: OPERATOR_ADD node: 2 }",
    "matmul { x: 5 weight: 0 bias: 1 activation: FUNCTION_GELU_ERF }",
    "matmul { x: 5 weight: 0 }",
    "attention { q: 6 k: 7 v: 4 heads: 2 causal: true }",
    "layer_norm { x: 8 gamma: 1 beta: 1 epsilon: 0.1 }",
    "arithmetic { x: 9 op: OPERATOR_MULTIPLY constant: 1 }",
    "concat { parts: [10, 0] }",
    "rms_norm { x: 11 }",
    "slice { x: 12 begin: 1 end: 4 }",
    "cast { x: 13 data_type: DATA_TYPE_BF16 }",
    "softmax { x: 14 }",
    "pool { x: 14 pooling: POOLING_MEAN }",
    "arithmetic { x: 16 op: OPERATOR_SUBTRACT_FROM number: 1 }",
    "activation { x: 17 function: FUNCTION_TANH }",
    "normalize { x: 18 }",
]
PUT_PROGRAM = (
    f"ops {{ put_program {{ program {{ {' '.join(f'nodes {{ {node} }}' for node in NODES)} "
    "outputs { name: 'y' node: 15 } outputs { name: 'z' node: 19 } "
    f"constants {INLINE} constants {shared([2])} }} store {{ name: 'p' }} fingerprint: 'f' }} }}"
)
SIGNATURE = 0x76499F206D2469D9  # Of those inputs and outputs, on any server.
RUN_PROGRAMS = [
    f"ops {{ run_program {{ name: 'p' signature: {SIGNATURE} {arguments} }} }}"
    for arguments in (
        f"inputs {INLINE} inputs {{ layout {{ data_type: DATA_TYPE_I32 shape: 2 }} "
        r"data: '\1\0\0\0\0\0\0\0' }",
        f"inputs {shared([5, 2], 'strides: [1, 5]')} inputs {shared([5], 'offset: 99', 'I64')} "
        f"lengths: [2, 1, 2] outputs {{ region {shared([5, 3], 'offset: 999', 'BF16')} }} "
        "outputs { store {} }",
    )
]

REQUESTS = [
    PUT_PROGRAM,
    *RUN_PROGRAMS,
    PUT,
    PLAIN * 3 + "device: 1",
    f"{PUT} ops {{ gemm {{ a {FIRST} b {FIRST} d {{ inline_data: true store {{}} }} }} }}",
    f"ops {{ gemm {{ a {INLINE} b {shared([2, 2])} c {INLINE} d {OUT} alpha {{ real: 2 }} "
    f"beta {{ real: 1 }} bias {shared([2])} activation: 3 scale_a {shared([2])} op_b: 2 "
    f"scale_b {shared([1])} precision: 2 deterministic: true }} }}",
    f"{PLAIN} ops {{ top_k {{ source {FIRST} k: 1 }} }}",
    f"ops {{ top_k {{ source {shared([3, 99], 'strides: [0, 2]')} k: 7 }} }}",
    f"ops {{ gemm_backward {{ a {shared([3, 2, 4])} b {shared([4, 2])} grad {shared([3, 2, 2])} "
    f"da {{}} db {{ c {shared([4, 2])} beta {{ real: 1 }} }} }} }}",
    *(
        f"ops {{ gemm {{ a {shared([2, 1, 5, 3], 'strides: [9, 0, 1, 7] offset: 1', kind)} "
        f"b {shared([3, 3, 4], '', kind)} op_a: 1 }} }}"
        for kind in KINDS
    ),
]
IDS = "{ layout { data_type: DATA_TYPE_I64 shape: [2] } data: 'aaaaaaaabbbbbbbb' }"
CREATE = "create_index { store { name: 'i' } dim: 2 metric: 3 data_type: 7 exist_ok: true }"
UPDATE = f"update_index {{ name: 'i' remove {IDS} ids {IDS} vectors {INLINE} tags {IDS} }}"
CALLS = [
    *(f"execute {{ {request} }}" for request in REQUESTS),
    f"execute {{ ops {{ gemm {{ a {NAMED} b {NAMED_VIEW} }} }} device: 1 }} timeout_us: 900",
    f"append_rows {{ tensor {{ name: 'w' }} rows {INLINE} }}",
    "stat_tensor { tensor { name: 'w' } hold: true }",
    "list_tensors { prefix: 'w' page_token: 'a' }",
    "get_usage { page_token: '1' }",
    "stat_program { name: 'p' }",
    "list_programs { prefix: 'p' page_token: 'a' }",
    CREATE,
    UPDATE,
    f"search_index {{ name: 'i' k: 3 queries {INLINE} tags {IDS} }}",
    f"fetch_rows {{ name: 'i' ids {IDS} vectors {{}} tags {{}} }}",
    "list_ids { name: 'i' first: 1 count: 2 }",
    "list_indexes { prefix: 'i' }",
    "delete_tensor { tensor { name: 'w' if_generation: 1 } }",
    f"release_region {{ {REGION} }}",
    "hello { version: 1 token: 't' }",
    *(
        f"{call} {{}}"
        for call in ("register_region", "identify", "cancel", "nudge", "get_server_info")
    ),
]


def streamed(ops, *shapes):
    arrays = "".join(f"arrays {{ data_type: DATA_TYPE_F32 shape: {shape} }}" for shape in shapes)
    text = f"execute {{ {ops} }} {arrays} up_carriers: 2 down_carriers: 1"
    return Parse(text, ExecuteStreamRequest()).SerializeToString()


A, B, TO = "{ array: 0 }", "{ array: 1 }", "{ array: 2 }"
STREAMS = [
    *(
        streamed(f"ops {{ gemm {{ a {A} b {B} d {TO} {more} }} }}", *shapes)
        for more in ("", "c { array: 3 } activation: 2", "deterministic: true")
        for m, n, k, *batch in ((2, 2, 2), (9000, 3, 4), (3, 9000, 4), (3, 2, 70000), (9, 9, 9, 99))
        for shapes in [([*batch, m, k], [k, n], [*batch, m, n], [m, n])]
    ),
    streamed(f"ops {{ copy {{ source {A} output {{ array: 1 store {{}} }} }} }}", *[[99, 333]] * 2),
    streamed(
        f"ops {{ gemm {{ a {A} b {A} op_b: 2 }} }} ops {{ top_k {{ source {FIRST} k: 9 }} }}",
        [9, 9000],
    ),
    streamed(f"ops {{ gemm_backward {{ a {A} b {B} grad {A} db {{}} }} }}", [3, 900, 9], [9, 9]),
]
BULK = b"\n--\nremul bulk connection, form 1\n\n\n" + b"T" * 32 + b"?" * 32


def packet(flags, number, call):
    return bytes([flags]) + Parse(f"id: {number} {call}", LocalRequest()).SerializeToString()


def conversation(greeted, call):
    first = PUT_PROGRAM if "_program" in call else PUT
    packets = packet(4, 1, f"execute {{ {first} }}"), packet(2, 2, call), packet(12, 3, call)
    if "name: 'i'" in call:
        packets = packet(4, 4, CREATE), packet(4, 5, UPDATE), *packets
    return bytes([greeted]) + b"\n--\n".join(packets)


if __name__ == "__main__":
    for name, seeds in {
        "request": [Parse(text, ExecuteRequest()).SerializeToString() for text in REQUESTS],
        "local_lane": [conversation(greeted, call) for greeted in (0, 1) for call in CALLS],
        "stream": [*STREAMS, *(request + BULK for request in STREAMS[::4])],
    }.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds):
            (folder / f"seed-{index}").write_bytes(seed)
