"""Sends a large product of plain arrays by panels of rows, which are copied while others compute.

B is stored for the time of the call, so that it crosses the link once. k is never cut.
"""

import itertools
from typing import Any

from remul._base.arrays import Array
from remul._base.copying import copy, copy_all
from remul._base.deadline import Deadline, passed
from remul._request.prepared import PreparedCall
from remul._transport.local.connection import Connection, decode, encode
from remul._transport.local.slots import Slot
from remul._transport.local.socket import Inbox
from remul._transport.local.staging import Staging
from remul._transport.release_queue import ReleaseQueue
from remul.v1.gemm_service_pb2 import ExecuteRequest, ExecuteResponse
from remul.v1.local_pb2 import LocalRequest

# Of A and D together. Each copy costs as much as 7 MB more would, to wake its threads.
_PANEL_BYTES = 32 << 20
_MOST_PANELS = 8
# Thinner panels waste the device, and cuts at its multiples stay aligned.
_ROWS = 256


def cut_rows(call: PreparedCall, staging: Staging) -> list[slice]:
    """Returns the rows of each panel. With fewer than two, the call is to go whole."""
    if (
        staging.copied_bytes < 2 * _PANEL_BYTES
        or call.method != "execute"
        or call.kept
        or len(call.request.ops) * len(call.outputs) != 1
    ):
        return []
    gemm, (d,) = call.request.ops[0].gemm, call.outputs
    fields = {each.path[-1]: each for each in call.inputs}
    a = fields.get("a")
    if (
        a is None
        or a.packing not in dict(staging.inputs)
        or sum(each.packing == a.packing for each in call.inputs) > 1
        or a.packing.swapped
        or a.packing.shape != a.wire_shape
        or len(a.wire_shape) != 2
        or d.shape != d.wire_shape
        or len(d.shape) != 2
        or d.out is not None  # A failure must leave it untouched.
        or any((gemm.op_a, gemm.deterministic, gemm.algorithm))
        or any(name in fields or gemm.HasField(name) for name in ("c", "scale_a"))
    ):
        return []
    rows = d.shape[0]
    count = min((a.packing.nbytes + d.nbytes) // _PANEL_BYTES, rows // _ROWS, _MOST_PANELS)
    starts = [rows // _ROWS * panel // count * _ROWS for panel in range(count)]
    return list(itertools.starmap(slice, itertools.pairwise([*starts, rows])))


class PanelRun:
    """One try at a call that `cut_rows` has cut. `body` is the whole call, laid out in `slot`."""

    def __init__(
        self, peer: Connection, releases: ReleaseQueue, body: bytes, deadline: Deadline
    ) -> None:
        self._peer, self._releases, self._deadline = peer, releases, deadline
        self._request = LocalRequest.FromString(body).execute
        self._sent: list[Inbox] = []

    def run(
        self,
        call: PreparedCall,
        staging: Staging,
        slot: Slot,
        arrays: list[Array],
        panels: list[slice],
        result: Array,
    ) -> ExecuteResponse | None:
        """Fills `result`. Returns None, with nothing in flight, if the call must go whole."""
        copies = {
            packing: (slot.array(packing.shape, packing.dtype, at), packing.source(arrays))
            for packing, at in staging.inputs
        }
        a = copies.pop(next(each.packing for each in call.inputs if each.path[-1] == "a"))
        ((output, at),) = staging.outputs
        d = slot.array(output.shape, output.wire_dtype, at or 0)
        stored = None
        try:
            copy_all(list(copies.values()))
            copied = 0
            if self._request.ops[0].gemm.b.region:
                upload = self._send(self._upload_of_b())
                # About as much as the upload leaves time for.
                b_bytes = sum(staged.nbytes for staged, _ in copies.values())
                ahead = min(b_bytes * len(panels) // a[0].nbytes // 2, len(panels) - 1)
                copied = panels[ahead].stop
                copy(a[0][:copied], a[1][:copied])
                if (stored := self._answer(upload)) is None:
                    return None
                b = self._request.ops[0].gemm.b
                b.Clear()
                b.stored.handle = stored.results[0].outputs[0].stored.handle
            inboxes = []
            for rows in panels:
                if rows.start >= copied:
                    copy(a[0][rows], a[1][rows])
                inboxes.append(self._send(self._request_for(rows)))
            responses = []
            for rows, inbox in zip(panels, inboxes, strict=True):
                if (response := self._answer(inbox)) is not None:
                    responses.append(response)
                    copy(result[rows], d[rows])
        except BaseException:
            for inbox in self._sent:
                self._peer.abandon(inbox.call, inbox)
            raise
        finally:
            self._releases.post_stored(self._peer, stored)
        return _joined(responses) if len(responses) == len(panels) else None

    def _upload_of_b(self) -> ExecuteRequest:
        whole = self._request
        request = ExecuteRequest(device=whole.device if whole.HasField("device") else None)
        op = request.ops.add().copy
        op.source.CopyFrom(whole.ops[0].gemm.b)
        op.output.store.SetInParent()
        return request

    def _request_for(self, rows: slice) -> ExecuteRequest:
        request = ExecuteRequest()
        request.CopyFrom(self._request)
        gemm = request.ops[0].gemm
        for layout in gemm.a.layout, gemm.d.region.layout:
            layout.offset += rows.start * layout.shape[1]
            layout.shape[0] = rows.stop - rows.start
        return request

    def _send(self, request: ExecuteRequest) -> Inbox:
        self._sent.append(inbox := Inbox(self._peer.next_id()))
        self._peer.send(inbox.call, encode("execute", request), inbox, self._deadline)
        return inbox

    def _answer(self, inbox: Inbox) -> Any:
        """Returns None for an error, which the whole call will name better or may not meet."""
        reply = self._peer.answer(inbox, self._deadline)
        if reply.HasField("error") and not passed(self._deadline):
            return None
        return decode("execute", reply, self._deadline)


def _joined(responses: list[ExecuteResponse]) -> ExecuteResponse | None:
    """Returns None if a name was swapped between two panels."""
    first, *rest = responses
    if any(each.report.generations != first.report.generations for each in rest):
        return None
    for each in rest:
        first.report.run_ns += each.report.run_ns
        first.report.copy_ns += each.report.copy_ns
        first.report.compute_ns += each.report.compute_ns
    return first
