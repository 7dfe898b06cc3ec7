"""All that a client has. It stays connected while the client, a tensor or a call holds it."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from remul._base import fork
from remul._base.deadline import Deadline
from remul._base.futures import Executor
from remul._base.threads import wait_for_spawned, wait_until
from remul._cluster import names
from remul._cluster.endpoints import Endpoint, Endpoints
from remul._request.cache import CallCache
from remul._request.references import Source
from remul._request.views import Recipe, Stored
from remul._session.session import Lane
from remul._transport.release_queue import deletion
from remul.v1.gemm_service_pb2 import DeleteTensorRequest, StatTensorRequest
from remul.v1.tensor_pb2 import TensorInfo

_clusters: "weakref.WeakSet[Cluster]" = weakref.WeakSet()


class Cluster:
    def __init__(self, endpoints: Endpoints, tensor: Callable[[Source, Recipe], Any]) -> None:
        """`tensor` makes the object that a caller gets for a stored tensor."""
        self.endpoints = endpoints
        self.tensor = tensor
        self.cache = CallCache()
        self.executor = Executor()
        # Has each thread's last response, and the places of its products, as `call`.
        self.last = threading.local()
        weakref.finalize(self, _close, endpoints, self.cache, self.executor, False).atexit = False
        _clusters.add(self)

    def __reduce__(self) -> Any:
        raise TypeError(
            "a remul client cannot be pickled, since its connection belongs to this process; pass "
            "the address, and call remul.connect in the other one"
        )

    def close(self) -> None:
        _close(self.endpoints, self.cache, self.executor, True)

    def own(self, daemon: Endpoint, lane: Lane, info: TensorInfo) -> Source:
        """Returns the source for a tensor. Dropping it frees the handle, if there is one."""
        source = Source(self, info, daemon)
        if info.handle:
            daemon.releases.post_on_drop(source, lane.peer, *deletion(info.handle))
        return source

    def locate(self, source: Source, deadline: Deadline) -> None:
        """Finds out what the name of `source` holds now, and where."""
        info, source.daemon = names.find(self.endpoints, source.stored.name, deadline)
        source.stored, source.preloaded = Stored.of(info), info.preloaded

    def hold(self, source: Source, deadline: Deadline, daemon: Endpoint | None = None) -> Source:
        """Returns a source that keeps the values which `source` has now."""
        holder = daemon or self._holder(source, deadline)

        def stat(lane: Lane) -> Source:
            request = StatTensorRequest(tensor=source.key(), hold=True, lease=lane.lease(deadline))
            response = holder.releases.guard(
                lane.peer, [request], lane.peer.call, "stat_tensor", request, deadline
            )
            return self.own(holder, lane, response.tensor)

        held = self.endpoints.on(holder, lambda _: holder.attempt(deadline, stat))
        if source.stored.handle:  # The server knows no name for a handle.
            held.stored = held.stored._replace(name=source.stored.name)
            held.generation = source.generation
        return held

    def delete(self, source: Source, deadline: Deadline) -> None:
        if not source.stored.handle:
            return names.delete(self.endpoints, source.stored.name, deadline)
        holder, request = self._holder(source, deadline), DeleteTensorRequest(tensor=source.key())
        self.endpoints.on(holder, lambda _: holder.call("delete_tensor", request, deadline))

    def _holder(self, source: Source, deadline: Deadline) -> Endpoint:
        """Returns the daemon that has it, or if all have, the one that takes the client's own."""
        if (sole := self.endpoints.sole) is not None:
            return sole
        if not source.stored.handle:
            self.locate(source, deadline)
        if source.daemon is None:
            return names.place(self.endpoints, deadline, named=False)
        return self.endpoints.member(source.daemon)


def _close(endpoints: Endpoints, cache: CallCache, executor: Executor, wait: bool) -> None:
    endpoints.close(wait=wait)
    executor.close()
    cache.clear()


class _Exit:
    """Closes all clients once the program's exit handlers, earlier or later, have run.

    That is when `atexit` drops its own.
    """

    _pid = 0

    def begin(self) -> None:
        self._pid = os.getpid()

    def __del__(self) -> None:
        if self._pid == os.getpid():
            fork.check()
            clusters = list(_clusters)
            wait_until(lambda: all(each.executor.idle for each in clusters), None)
            for cluster in clusters:
                cluster.close()
            wait_for_spawned()


atexit.register(_Exit().begin)
