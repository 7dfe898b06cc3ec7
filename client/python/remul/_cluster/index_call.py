"""Calls of an index, which go to the daemon that has its name."""

from remul._base.deadline import Deadline
from remul._base.progress import Progress
from remul._cluster import names
from remul._cluster.call import PendingCall, RetryAction
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint
from remul._request.cache import Op
from remul._request.prepared import PreparedCall
from remul.errors import NotFound
from remul.v1.index_pb2 import IndexInfo


class IndexSource:
    """What a name was last seen to hold, and where."""

    def __init__(self, cluster: Cluster, info: IndexInfo, daemon: Endpoint) -> None:
        self.cluster = cluster
        self.info = info
        self.daemon = daemon

    def locate(self, deadline: Deadline) -> IndexInfo:
        found = names.find(self.cluster.endpoints, self.info.name, deadline, names.INDEX)
        assert found.daemon is not None
        info: IndexInfo = found.info
        self.info, self.daemon = info, found.daemon
        return info


class IndexCall(PendingCall):
    """It is tried again only if the name has moved, so a change is never made twice."""

    def __init__(
        self, source: IndexSource, op: Op, timeout: float | None, progress: Progress | None = None
    ) -> None:
        super().__init__(source.cluster, [op], None, timeout, progress)
        self._source = source

    def _at_hand(self, call: PreparedCall | None) -> Endpoint:
        return self._cluster.endpoints.member(self._source.daemon)

    def _route(self) -> Endpoint:
        return self._at_hand(None)

    def _retry_action(self, error: Exception) -> RetryAction | None:
        may_move = not (self._failed_over or self._cluster.endpoints.fixed)
        return RetryAction.FAIL_OVER if isinstance(error, NotFound) and may_move else None

    def _locate_names(self) -> None:
        self._source.locate(self._deadline)
