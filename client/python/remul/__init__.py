"""The client of remul, a GEMM server.

with remul.connect("localhost:7365") as client:
    w = client.put(weights)
    y = client.matmul(x, w)
"""

from remul import aio
from remul.chain import Chain, Pending
from remul.client import Client, connect, matmul
from remul.credentials import Tls
from remul.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from remul.program import Program, Value
from remul.remote_index import RemoteIndex
from remul.remote_program import RemoteProgram
from remul.tensor import RemoteTensor

__all__ = [
    "Cancelled",
    "Chain",
    "Client",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Internal",
    "InvalidArgument",
    "NotFound",
    "Pending",
    "Program",
    "RemoteIndex",
    "RemoteProgram",
    "RemoteTensor",
    "ResourceExhausted",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Value",
    "aio",
    "connect",
    "matmul",
]
