"""The lease that owns a gRPC client's unnamed tensors and uploads."""

import contextlib
import os
import queue
from collections.abc import Callable
from typing import Any

import grpc

from remul._base.backoff import call_with_retries
from remul._base.deadline import Deadline, after, passed
from remul._base.threads import Limiter, Wakeup, sleep, spawn
from remul._transport.grpc.channels import Channels, never_free
from remul.errors import DeadlineExceeded, Error, NotFound
from remul.v1.gemm_service_pb2 import CloseLeaseRequest, OpenLeaseRequest, OpenLeaseResponse

_PATIENCE_SECONDS = 2.0


class Lease:
    """Opened on first use. After a break it is resumed, or opened anew if it has ended."""

    def __init__(self, channels: Channels, on_break: Callable[[Any], None]) -> None:
        self._channels = channels
        self._on_break = on_break
        self._opening = Limiter(1, "the lease was being opened")
        self._handle = ""
        self._alive = False
        self._stream: Any = None

    def get(self, deadline: Deadline) -> str:
        if not self._alive:
            outcome: Wakeup = queue.SimpleQueue()
            pid = os.getpid()
            spawn("remul-lease", self._hold, deadline, outcome)
            while (error := sleep(outcome, deadline, pid)) is None:
                if passed(deadline):
                    raise DeadlineExceeded("the timeout passed before a lease was open")
            if error:
                raise error
        return self._handle

    def keep_alive(self) -> bool:
        """Resumes a broken lease before its grace time is over. False if that must be repeated."""
        with contextlib.suppress(Error):
            if self._handle:
                self.get(after(_PATIENCE_SECONDS))
        return self._alive or not self._handle

    def close(self) -> None:
        handle, self._handle = self._handle, ""
        if handle:
            with contextlib.suppress(Error):  # Then it ends with its grace time.
                request = CloseLeaseRequest(lease=handle)
                self._channels.call("close_lease", request, after(_PATIENCE_SECONDS))

    def after_fork(self) -> None:
        never_free(self._stream)

    def _hold(self, deadline: Deadline, outcome: Wakeup) -> None:
        """Opens the stream, tells `outcome` the error or False, and stays until it breaks."""
        try:
            opened = self._opening.run(1, deadline, call_with_retries, deadline, self._open)
        except Exception as error:
            outcome.put(error)
            return
        outcome.put(False)
        if opened is not None:
            with contextlib.suppress(grpc.RpcError):
                next(opened[1], None)
            self._alive = False
            self._on_break(None)

    def _open(self) -> tuple[Any, Any] | None:
        """Returns the stub, which keeps its channel open, and the stream. None if one is open."""
        if self._alive:
            return None
        stub = self._channels.stub("open_lease")
        request = OpenLeaseRequest(lease=self._handle).SerializeToString()
        try:
            stream = stub(request, metadata=self._channels.metadata)
            self._handle = OpenLeaseResponse.FromString(next(stream)).lease
        except (grpc.RpcError, ValueError) as failure:
            error = self._channels.translate(failure)
            if not (isinstance(error, NotFound) and self._handle):
                raise error from None
            self._handle = ""
            return self._open()
        self._stream, self._alive = stream, True
        return stub, stream
