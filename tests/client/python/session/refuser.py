"""Stands before a daemon on both lanes, and refuses calls on command as a full one does."""

import collections
import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from remul.v1.local_pb2 import LocalError, LocalRequest, LocalResponse

FULL = grpc.StatusCode.RESOURCE_EXHAUSTED


class Refuser(grpc.GenericRpcHandler):
    """Methods go by their names in gRPC, such as "Execute", on both lanes."""

    def __init__(self, daemon, folder):
        self.to_refuse = collections.Counter()
        self.refused = collections.Counter()
        self.retry_ms = 2
        self._lock = threading.Lock()
        self._daemon = daemon
        self._channel = grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)])
        self._server = grpc.server(ThreadPoolExecutor(16), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        self.socket = f"{folder}/s"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(self.socket)
        self._listener.listen()
        threading.Thread(target=self._serve_one, daemon=True).start()

    def _refuses(self, method):
        with self._lock:
            refuses = self.refused[method] < self.to_refuse[method]
            self.refused[method] += refuses
            return refuses

    def service(self, details):
        def relay(requests, context):
            if self._refuses(details.method.rpartition("/")[2]):
                if self.retry_ms:
                    context.set_trailing_metadata([("remul-retry-ms", str(self.retry_ms))])
                context.abort(FULL, "the queue is full")
            call = self._channel.stream_stream(details.method)(requests)
            context.add_callback(call.cancel)
            try:
                yield from call
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)

    def _serve_one(self):
        with (
            contextlib.suppress(OSError),
            self._listener.accept()[0] as client,
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server,
        ):
            server.connect(self._daemon.socket)
            threading.Thread(target=self._answer, args=(server, client), daemon=True).start()
            while (received := socket.recv_fds(client, 1 << 16, 1))[0]:
                packet, fds = received[:2]
                request = LocalRequest.FromString(packet)
                if request.hello.rings:  # Calls would pass it by.
                    request.hello.rings = False
                    server.send(request.SerializeToString())
                elif self._refuses(request.WhichOneof("call").title().replace("_", "")):
                    error = LocalError(
                        code=FULL.value[0], message="the queue is full", retry_ms=self.retry_ms
                    )
                    client.send(LocalResponse(id=request.id, error=error).SerializeToString())
                elif fds:
                    socket.send_fds(server, [packet], fds)
                else:
                    server.send(packet)
                for fd in fds:
                    os.close(fd)
            server.shutdown(socket.SHUT_RDWR)

    def _answer(self, server, client):
        with contextlib.suppress(OSError):
            while packet := server.recv(1 << 16):
                client.send(packet)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._server.stop(0).wait()
        self._channel.close()
