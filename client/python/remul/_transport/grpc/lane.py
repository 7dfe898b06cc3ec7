"""Runs prepared calls over gRPC."""

import math

from remul._base.arrays import Array
from remul._base.deadline import Deadline
from remul._base.progress import Progress
from remul._base.results import ResultMemory
from remul._base.threads import Limiter
from remul._request.prepared import CallOutcome, PreparedCall
from remul._transport.grpc.carriers import BulkConnections
from remul._transport.grpc.channels import Channels
from remul._transport.grpc.execute_stream import Link
from remul._transport.grpc.lease import Lease
from remul._transport.grpc.route import Route
from remul._transport.grpc.transfer import Transfer
from remul._transport.release_queue import ReleaseQueue
from remul.v1.gemm_service_pb2 import GetServerInfoResponse

# Calls that stream hold memory on the server, and more of them would not fill the link better.
_STREAMING_CALLS = 4


class GrpcLane:
    transport = "grpc"

    def __init__(
        self,
        channels: Channels,
        server: GetServerInfoResponse,
        releases: ReleaseQueue,
        lease: str = "",
    ) -> None:
        """Opens a lease when it needs one, unless it is given that of a local connection."""
        self.peer = channels
        channels.features = frozenset(server.features)
        self._bulk = BulkConnections(channels.address, server.instance)
        self._link = Link(channels, self._bulk, server.limits.max_message_bytes)
        self._releases = releases
        self._given_lease = lease
        self._lease = Lease(channels, releases.wake)
        self._results = ResultMemory()
        self._streaming = Limiter(_STREAMING_CALLS, "other calls were streaming")

    def lease(self, deadline: Deadline) -> str:
        return self._given_lease or self._lease.get(deadline)

    def run(
        self, call: PreparedCall, arrays: list[Array], deadline: Deadline, progress: Progress | None
    ) -> CallOutcome:
        carriers = "execute_stream" in self.peer.features
        route = Route.of(call, self._link.max_message_bytes, carriers)
        uploads = route.streamed and not (carriers and call.method == "execute")
        lease = self.lease(deadline) if uploads or call.kept else ""
        transfer = Transfer(
            self._link,
            self._releases,
            self._results,
            lease,
            call,
            route,
            arrays,
            deadline,
            progress,
        )
        return self._streaming.run(1, deadline, transfer.run) if route.streamed else transfer.run()

    def tidy(self, unused_since: float) -> bool:
        """Frees idle memory and keeps the lease. Returns False if it should be repeated soon."""
        self._results.trim(unused_since)
        self._bulk.trim(unused_since)
        return self._lease.keep_alive()

    def close(self) -> None:
        self._lease.close()
        self._bulk.close()
        self._results.trim(math.inf)

    def after_fork(self) -> None:
        self._lease.after_fork()
        self._bulk.close()
        self._results.trim(math.inf)
