"""Calls without the client, which would check, retry and hide handles."""

import contextlib
import fcntl
import os
import socket

import grpc
import numpy as np
from google.protobuf import message_factory, text_format

from remul.v1 import gemm_service_pb2, local_pb2

METHODS = gemm_service_pb2.DESCRIPTOR.services_by_name["GemmService"].methods_by_name


def inline(array):
    """Returns a tensor of f32, in protobuf's text format."""
    data = "".join(f"\\{byte:03o}" for byte in array.astype("<f4").tobytes())
    return f"{{ layout {{ data_type: DATA_TYPE_F32 shape: {list(array.shape)} }} data: '{data}' }}"


ROW, COLUMN = inline(np.array([[1, 2]])), inline(np.array([[1], [2]]))
PRODUCT = f"ops {{ gemm {{ a {ROW} b {COLUMN} }} }}"


@contextlib.contextmanager
def memfd(size, seals=fcntl.F_SEAL_SHRINK):
    with open(os.memfd_create("test", os.MFD_ALLOW_SEALING), "rb") as file:
        os.ftruncate(file.fileno(), size)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
        yield file


class Grpc(contextlib.AbstractContextManager):
    """One connection. Requests are in protobuf's text format."""

    def __init__(self, daemon, token=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(daemon.address, options)
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self._leases = []

    def start(self, name, text="", timeout=60):
        """Returns the stream of replies, which is also the call."""
        method = METHODS[name]
        request, reply = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        return self.channel.unary_stream(
            f"/remul.v1.GemmService/{name}", request.SerializeToString, reply.FromString
        )(text_format.Parse(text, request()), timeout=timeout, metadata=self._metadata)

    def call(self, name, text=""):
        return list(self.start(name, text))[-1]

    def failure(self, name, text=""):
        """Returns the name of the status code, and the message."""
        call = self.start(name, text)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        return call.code().name, call.details()

    def lease(self):
        self._leases.append(self.start("OpenLease"))
        return next(self._leases[-1]).lease

    def __exit__(self, *_):
        self.channel.close()


class Local(contextlib.AbstractContextManager):
    """One connection of the local lane."""

    def __init__(self, daemon, token="", rings=None):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(60)
        self.socket.connect(daemon.socket)
        self._calls = 0
        hello = f"hello {{ version: 1 token: '{token}' rings: {rings is not None} }}"
        self.greeting = self.call(hello, rings or ())

    def packet(self, text):
        self._calls += 1
        return text_format.Parse(text, local_pb2.LocalRequest(id=self._calls))

    def send(self, text, fds=()):
        request = self.packet(text)
        socket.send_fds(self.socket, [request.SerializeToString()], fds)
        return request.id

    def receive(self):
        return local_pb2.LocalResponse.FromString(self.socket.recv(1 << 16))

    def call(self, text, fds=()):
        self.send(text, fds)
        return self.receive()

    def register(self, size):
        with memfd(size) as file:
            return self.call("register_region {}", [file.fileno()])

    def __exit__(self, *_):
        self.socket.close()
