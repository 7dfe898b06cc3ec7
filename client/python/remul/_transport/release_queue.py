"""Frees on the server what the program has dropped."""

import collections
import os
import weakref
from collections.abc import Callable, Container
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from remul._base.deadline import Deadline
from remul._base.threads import Limiter
from remul.errors import DeadlineExceeded, Error, ResourceExhausted, Unavailable
from remul.v1.gemm_service_pb2 import DeleteTensorRequest
from remul.v1.tensor_pb2 import StoredTensor

_T = TypeVar("_T")

# As many as fit a packet of the local lane.
_HANDLES_PER_CALL = 1500


class Peer(Protocol):
    """The server, as one lane reaches it."""

    ended: bool  # True once no call can succeed any more.
    features: Container[str]

    def call(self, method: str, request: Message, deadline: Deadline) -> Any:
        """Makes the unary call that local.proto names `method`."""


def deletion(handle: str) -> tuple[str, Message]:
    return "delete_tensor", DeleteTensorRequest(tensor=StoredTensor(handle=handle))


class ReleaseQueue:
    """Holds the calls that finalizers may not make, until a thread flushes them."""

    def __init__(self, wake: Callable[[Any], None]) -> None:
        """`wake` is called, with anything, whenever there is more to flush."""
        self.wake = wake
        self._calls: dict[object, tuple[Peer, str, Message, object]] = {}
        self._due: collections.deque[object] = collections.deque()
        self._flushing = Limiter(1, "dropped tensors were being freed")

    def post(self, peer: Peer, method: str, request: Message) -> None:
        self._calls[key := object()] = peer, method, request, None
        self._due.append(key)
        self.wake(None)

    def post_on_drop(self, owner: object, peer: Peer, method: str, request: Message) -> None:
        """Posts when `owner` is collected, by no Python code, so that nothing interrupts it."""
        waker = weakref.ref(owner, self.wake)  # The older callback comes last.
        self._calls[weakref.ref(owner, self._due.append)] = peer, method, request, waker

    def post_stored(self, peer: Peer, response: Any) -> None:
        """Frees the unnamed tensors of a response, of any method, that no caller will get."""
        results = getattr(response, "results", ())
        infos = [output.stored for result in results for output in result.outputs]
        for info in [response.tensor] if hasattr(response, "tensor") else infos:
            if info.handle:
                self.post(peer, *deletion(info.handle))

    def guard(self, peer: Peer, fields: list[Any], work: Callable[..., _T], *arguments: Any) -> _T:
        """Returns `work(*arguments)`, which makes an unnamed tensor for each of `fields`.

        It chooses their handles, so that it can free them if the response is lost.
        """
        if not fields or "handles" not in peer.features:
            return work(*arguments)
        for field in fields:
            field.handle = os.urandom(16).hex()
        try:
            return work(*arguments)
        except BaseException:
            for field in fields:
                self.post(peer, *deletion(field.handle))
            raise

    def flush(self, deadline: Deadline) -> bool:
        """Makes the calls posted so far. Returns False if some cannot be made for now."""
        try:
            if self._due:
                self._flushing.run(1, deadline, self._flush, deadline)
        except (DeadlineExceeded, ResourceExhausted, Unavailable):
            return False
        return True

    def clear(self) -> None:
        self._calls.clear()

    def _flush(self, deadline: Deadline) -> None:
        batches: dict[Peer, dict[object, str]] = collections.defaultdict(dict)
        for key in (due := list(self._due)):
            if (call := self._calls.get(key)) is None:
                continue
            peer, method, request, _ = call
            if isinstance(request, DeleteTensorRequest) and "handles" in peer.features:
                batches[peer][key] = request.tensor.handle
            else:
                self._make(peer, method, request, [key], deadline)
        for peer, batch in batches.items():
            keys = list(batch)
            for start in range(0, len(keys), _HANDLES_PER_CALL):
                some = keys[start : start + _HANDLES_PER_CALL]
                request = DeleteTensorRequest(handles=[batch[key] for key in some])
                self._make(peer, "delete_tensor", request, some, deadline)
        for key in due:
            if self._due and self._due[0] is key:
                self._due.popleft()

    def _make(
        self, peer: Peer, method: str, request: Message, keys: list[object], deadline: Deadline
    ) -> None:
        try:
            if not peer.ended:
                peer.call(method, request, deadline)
        except Error as error:  # Any other says that it is gone already.
            passing = isinstance(error, DeadlineExceeded | ResourceExhausted | Unavailable)
            if passing and not peer.ended:
                raise
        for key in keys:
            self._calls.pop(key, None)
