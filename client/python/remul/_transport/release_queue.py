"""Frees on the server what the program has dropped."""

import collections
import queue
import threading
from collections.abc import Callable
from typing import Any, Protocol

from google.protobuf.message import Message

from remul._base.deadline import Deadline, after, lock_timeout
from remul.errors import DeadlineExceeded, Error, ResourceExhausted, Unavailable
from remul.v1.gemm_service_pb2 import DeleteTensorRequest, ExecuteResponse
from remul.v1.tensor_pb2 import StoredTensor

_TICK_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0


class Peer(Protocol):
    """The server, as one lane reaches it."""

    @property
    def ended(self) -> bool:
        """True once no call can succeed any more."""

    def call(self, method: str, request: Message, deadline: Deadline) -> Any:
        """Makes the unary call that local.proto names `method`."""


def deletion(handle: str) -> tuple[str, Message]:
    return "delete_tensor", DeleteTensorRequest(tensor=StoredTensor(handle=handle))


class Janitor:
    """Makes, on its own thread, the calls that finalizers may not make.

    `post`, `wake` and `stop` take no lock and do no I/O, so they are safe anywhere.
    """

    def __init__(self, tidy: Callable[[], None], finish: Callable[[], None]) -> None:
        """The thread calls `tidy` about once a second, and `finish` when stopped."""
        self._tidy = tidy
        self._finish = finish
        self._chores: collections.deque[tuple[Peer, str, Message]] = collections.deque()
        self._turn = threading.Lock()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name="remul-janitor", daemon=True)

    def start(self) -> None:
        """Starts the thread unless it runs. Not thread-safe."""
        if self._thread.ident is None:
            self._thread.start()

    def post(self, peer: Peer, method: str, request: Message) -> None:
        if not peer.ended:
            self._chores.append((peer, method, request))
            self.wake()

    def post_stored(self, peer: Peer, response: ExecuteResponse) -> None:
        """Frees the unnamed tensors of a response that no caller will get."""
        for result in response.results:
            for output in result.outputs:
                if output.stored.handle:
                    self.post(peer, *deletion(output.stored.handle))

    def wake(self) -> None:
        self._bell.put(None)

    def stop(self) -> None:
        self._stopped = True
        self.wake()

    def sweep(self, deadline: Deadline) -> None:
        """Returns once all that was posted has been done, or cannot be done for now."""
        if not self._chores or not self._turn.acquire(timeout=lock_timeout(deadline)):
            return
        try:
            for _ in range(len(self._chores)):
                peer, method, request = self._chores[0]
                try:
                    peer.call(method, request, deadline)
                except (DeadlineExceeded, ResourceExhausted, Unavailable):
                    if not peer.ended:
                        return
                except Error:
                    pass  # It is gone already.
                self._chores.popleft()
        finally:
            self._turn.release()

    def _work(self) -> None:
        while True:
            try:
                self._bell.get(timeout=_TICK_SECONDS)
                while True:
                    self._bell.get_nowait()
            except queue.Empty:
                pass
            if self._stopped:
                self._finish()
                return
            self._tidy()
            self.sweep(after(_PATIENCE_SECONDS))
