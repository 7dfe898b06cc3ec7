"""The lease that owns a gRPC client's unnamed tensors and uploads."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import grpc

from remul._base.backoff import patiently
from remul._base.deadline import Deadline, after, lock_timeout, remaining
from remul._transport.grpc.channels import Channels, never_free
from remul.errors import DeadlineExceeded, Error, NotFound
from remul.v1.gemm_service_pb2 import CloseLeaseRequest, OpenLeaseRequest, OpenLeaseResponse

_PATIENCE_SECONDS = 2.0


class Lease:
    """Opened on first use. After a break it is resumed, or opened anew if it has ended."""

    def __init__(self, channels: Channels, on_break: Callable[[], None]) -> None:
        self._channels = channels
        self._on_break = on_break
        self._lock = threading.Lock()
        self._handle = ""
        self._stream: Any = None
        self._stub: Any = None  # Keeps the stream's channel open.

    def get(self, deadline: Deadline) -> str:
        if not self._lock.acquire(timeout=lock_timeout(deadline)):
            raise DeadlineExceeded("the timeout passed while the lease was being opened")
        try:
            self._resume(deadline)
            if not self._handle:
                patiently(deadline, self._open, deadline)
            return self._handle
        finally:
            self._lock.release()

    def keep_alive(self) -> None:
        """Resumes a broken lease before its grace time is over, if the server can be reached."""
        with self._lock, contextlib.suppress(Error):
            self._resume(after(_PATIENCE_SECONDS))

    def close(self) -> None:
        handle, self._handle = self._handle, ""
        if handle:
            with contextlib.suppress(Error):  # Then it ends with its grace time.
                request = CloseLeaseRequest(lease=handle)
                self._channels.call("close_lease", request, after(_PATIENCE_SECONDS))

    def drop_after_fork(self) -> None:
        never_free((self._stream, self._stub))

    def _resume(self, deadline: Deadline) -> None:
        if self._handle and self._stream.done():
            try:
                patiently(deadline, self._open, deadline)
            except NotFound:
                self._handle = ""

    def _open(self, deadline: Deadline) -> None:
        stub = self._channels.stub("open_lease")
        request = OpenLeaseRequest(lease=self._handle).SerializeToString()
        try:
            stream = stub(request, metadata=self._channels.metadata)
        except ValueError as error:
            raise self._channels.translate(error) from None
        # The deadline concerns the first message only; the stream has none.
        timer = threading.Timer(remaining(deadline) or 0, stream.cancel)
        if deadline is not None:
            timer.start()
        try:
            self._handle = OpenLeaseResponse.FromString(next(stream)).lease
        except grpc.RpcError as error:
            if remaining(deadline) == 0:
                raise DeadlineExceeded("the timeout passed before a lease was open") from None
            raise self._channels.translate(error) from None
        finally:
            timer.cancel()
        self._stream, self._stub = stream, stub
        on_break = self._on_break
        stream.add_done_callback(lambda _: on_break())
