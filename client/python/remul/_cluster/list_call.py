"""A call of `matmul_many`, which takes a shorter way for a plain list on the local lane."""

from remul._base.arrays import Array
from remul._cluster.call import PendingCall
from remul._request.lists import ProductList, plain_list
from remul._request.prepared import CallOutcome, PreparedCall
from remul._session.session import Lane
from remul._transport.local.lane import LocalLane


class PendingList(PendingCall):
    def _prepare(self) -> tuple[PreparedCall, list[Array]]:
        plain = self._progress is None and plain_list(self._cluster.cache, self._ops, self._device)
        return (plain, []) if plain else super()._prepare()

    def _send(self, lane: Lane, call: PreparedCall, arrays: list[Array]) -> CallOutcome:
        if isinstance(call, ProductList):
            if isinstance(lane, LocalLane) and (outcome := lane.run_list(call, self._deadline)):
                return outcome
            call, arrays = self._prepared = super()._prepare()
        return super()._send(lane, call, arrays)
