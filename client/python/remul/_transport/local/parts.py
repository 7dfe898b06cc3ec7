"""How much fits a packet, and how to cut a request that does not."""

import collections
import itertools

from remul._base.deadline import Deadline
from remul._request.prepared import PreparedCall, TooLarge, follow
from remul._transport.local.socket import MAX_BODY_BYTES, NotSent
from remul._transport.release_queue import Peer, ReleaseQueue
from remul.errors import Error, FailedPrecondition, Unavailable
from remul.v1.gemm_service_pb2 import ExecuteRequest, ExecuteResponse

# More than a response says of one output, beyond what its request said: of any, of a stored one.
_OUTPUT_BYTES = 32
_STORED_INFO_BYTES = 160
# More than a response's report, or a request's fields beside its ops.
_REPORT_BYTES = 160


def packet_share(request_bytes: int, outputs: int, stored: int) -> int:
    """Returns a bound on the bytes of both a request and its response."""
    return request_bytes + outputs * _OUTPUT_BYTES + stored * _STORED_INFO_BYTES + _REPORT_BYTES


def send_in_parts(
    call: PreparedCall,
    request: ExecuteRequest,
    peer: Peer,
    releases: ReleaseQueue,
    deadline: Deadline,
) -> ExecuteResponse:
    response = ExecuteResponse()
    try:
        for part in _cut(call, request):
            response.MergeFrom(peer.call("execute", part, deadline))
    except Error as error:
        releases.post_stored(peer, response)
        if isinstance(error, NotSent):  # Earlier parts have run, so no second try.
            raise Unavailable(str(error)) from None
        raise
    return response


def _cut(call: PreparedCall, request: ExecuteRequest) -> list[ExecuteRequest]:
    """Returns requests that each fit a packet, and together are `request`, which this spoils."""
    if not all(stored.handle for stored in call.stored):
        # The caller tries again with snapshots, so that all parts see one generation.
        raise FailedPrecondition("a request in several parts cannot follow names")
    ops = request.ops
    reach = list(range(len(ops)))  # The first op that each one reads, or a later one does.
    for reader, made in call.links:
        reach[int(reader[1])] = min(reach[int(reader[1])], made.op)
    reach = list(itertools.accumulate(reversed(reach), min))[::-1]
    borders = [index for index, first in enumerate(reach) if first == index]

    kept = collections.Counter(each.op for each in call.kept.values())
    starts, used = [0], 0
    for start, stop in itertools.pairwise([*borders, len(ops)]):
        count, stored = stop - start, sum(kept[op] for op in range(start, stop))
        request_bytes = sum(op.ByteSize() + 4 for op in ops[start:stop])
        share = packet_share(request_bytes, 2 * count, stored) - _REPORT_BYTES
        if share > MAX_BODY_BYTES - _REPORT_BYTES:
            what = f"a chain of {count} ops" if count > 1 else "the program"
            raise TooLarge(
                f"{what} is too long for the socket; connect with an address too, or shorten it"
            )
        if used + share > MAX_BODY_BYTES - _REPORT_BYTES:
            starts.append(start)
            used = 0
        used += share

    for reader, made in call.links:
        follow(request, reader).op_output.op -= max(start for start in starts if start <= made.op)
    device = request.device if request.HasField("device") else None
    return [
        ExecuteRequest(ops=ops[start:stop], device=device)
        for start, stop in itertools.pairwise([*starts, len(ops)])
    ]
