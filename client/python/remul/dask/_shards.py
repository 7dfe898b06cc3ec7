"""An index that is too large for one daemon."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import numpy.typing as npt
from dask.delayed import Delayed, delayed

from remul._base.arrays import Array
from remul._request.indexes import checked_k, integers
from remul._request.operands import as_array, check_plain, check_rows
from remul.dask._daemons import Connections, checked_addresses
from remul.errors import FailedPrecondition, InvalidArgument, NotFound
from remul.remote_index import Integers, RemoteIndex


class ShardedIndex:
    """An exact index with a shard on each of several daemons. It holds no connection.

    An id's shard follows from the id and the number of daemons, so the addresses must always be
    given in the same number and order. A change is atomic on each shard alone.

    Args:
        name: Shard 0 of 2 is the index "NAME/0-of-2" on the first daemon.
        addresses: "HOST:PORT" of each daemon, as this process and the workers reach it.
        call_timeout: Seconds for each call.
        connection: Options of `remul.connect`.
    """

    def __init__(
        self,
        name: str,
        addresses: Sequence[str],
        *,
        call_timeout: float | None = None,
        **connection: Any,
    ) -> None:
        self.name = name
        self.addresses = checked_addresses(addresses)
        self._connections = Connections(connection)
        self._timeout = call_timeout

    def create(
        self, dim: int, metric: str = "dot", dtype: npt.DTypeLike = np.float32, **options: Any
    ) -> "ShardedIndex":
        """Makes the shards as `Client.create_index` does, and returns itself."""
        for number, address in enumerate(self.addresses):
            self._connections.client(address).create_index(
                self._name(number), dim, metric, dtype, timeout=self._timeout, **options
            )
        return self

    def __len__(self) -> int:
        return sum(self._shard(number).shape[0] for number in range(len(self.addresses)))

    def __bool__(self) -> bool:
        return True

    def upsert(self, ids: Any, vectors: Any, tags: Any = None) -> Delayed:
        """Returns a task that, once computed, has added or replaced the rows.

        Args:
            ids, vectors, tags: Dask or NumPy arrays, as for `RemoteIndex.upsert`. Each chunk of
                rows goes from its worker straight to the daemons, in no set order.
        """
        check_rows(ids=ids, vectors=vectors, tags=tags)
        rows = _matrix("vectors", vectors)
        columns = [_column("ids", ids, rows)]
        if tags is not None:
            columns.append(_column("tags", tags, rows))
        chunks = zip(*(each.to_delayed().ravel() for each in (rows, *columns)), strict=True)
        return delayed(_nothing)(*(delayed(self._upsert)(*chunk) for chunk in chunks))

    def remove(self, ids: Integers) -> int:
        """Removes rows at once, and returns how many of the ids were there."""
        listed = _checked_ids(ids)
        return sum(
            self._shard(number).remove(listed[own], timeout=self._timeout)
            for number, own in self._split(listed)
        )

    def search(
        self, queries: Any, k: int, tags: Integers | None = None
    ) -> tuple[da.Array, da.Array]:
        """Returns the lazy scores and ids of `RemoteIndex.search`, over all shards.

        Compute the two together, so that they come from the same searches.
        """
        rows, k = _matrix("queries", queries), checked_k(k)
        allowed = None if tags is None else integers("tags", tags)
        scores, ids = [], []
        for chunk, count in zip(rows.to_delayed().ravel(), rows.chunks[0], strict=True):
            shards = range(len(self.addresses))
            found = [delayed(self._search)(number, chunk, k, allowed) for number in shards]
            best = delayed(_merged)(k, *found)
            scores.append(da.from_delayed(best[0], (count, k), np.float32))
            ids.append(da.from_delayed(best[1], (count, k), np.int64))
        return da.concatenate(scores), da.concatenate(ids)

    def delete(self) -> None:
        """Deletes the shards that are there."""
        for number, address in enumerate(self.addresses):
            with contextlib.suppress(NotFound):
                self._connections.client(address).delete(self._name(number), timeout=self._timeout)

    def _name(self, number: int) -> str:
        return f"{self.name}/{number}-of-{len(self.addresses)}"

    def _shard(self, number: int) -> RemoteIndex:
        address = self.addresses[number]
        try:
            return self._connections.client(address).index(
                self._name(number), timeout=self._timeout
            )
        except NotFound:
            raise NotFound(
                f"{address} has no index {self._name(number)!r}; create it, or give the addresses "
                "in the number and order that it was created with"
            ) from None

    def _split(self, ids: Array) -> list[tuple[int, Array]]:
        """Returns each shard that has some of the ids, and their rows."""
        # Multiplying by 2**64 over the golden ratio spreads ids of any stride.
        mixed = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        shards = mixed % np.uint64(len(self.addresses))
        return [(int(each), np.flatnonzero(shards == each)) for each in np.unique(shards)]

    def _upsert(self, vectors: Any, ids: Any, tags: Any = None) -> None:
        vectors, ids = as_array("vectors", vectors), _checked_ids(ids)
        for number, own in self._split(ids):
            own_tags = None if tags is None else tags[own]
            try:
                self._shard(number).upsert(ids[own], vectors[own], own_tags, timeout=self._timeout)
            except InvalidArgument as error:
                raise _by_id(error, ids[own]) from None

    def _search(
        self, number: int, queries: Any, k: int, tags: Array | None
    ) -> tuple[str, Array, Array]:
        shard = self._shard(number)
        return shard.metric, *shard.search(queries, k, tags, timeout=self._timeout)


def _matrix(name: str, value: Any) -> da.Array:
    check_plain(name, value)
    array = da.asanyarray(value)
    if array.ndim != 2:
        raise InvalidArgument(f"{name} has shape {array.shape}, but must have two axes")
    if np.isnan(array.shape).any():
        raise InvalidArgument(f"{name} has chunks of unknown size; call its compute_chunk_sizes()")
    return array.rechunk({1: -1})


def _column(name: str, value: Any, rows: da.Array) -> da.Array:
    array = value if isinstance(value, da.Array) else da.asarray(integers(name, value))
    if array.shape != rows.shape[:1]:
        raise InvalidArgument(f"{name} has shape {array.shape}, but vectors {rows.shape}")
    return array.rechunk(rows.chunks[:1])


def _checked_ids(ids: Integers) -> Array:
    """Refuses, before any shard has changed, what one of them would."""
    listed = integers("ids", ids)
    values, counts = np.unique(listed, return_counts=True)
    if (unfit := values[(values < 0) | (counts > 1)]).size:
        raise InvalidArgument(f"the id {unfit[0]} is negative, or is given twice")
    return listed


def _by_id(error: InvalidArgument, ids: Array) -> InvalidArgument:
    """A shard's row numbers mean nothing to the caller."""
    return InvalidArgument(
        re.sub(r"\brow (\d+)", lambda row: f"that of id {ids[int(row[1])]}", str(error))
    )


def _merged(k: int, *found: tuple[str, Array, Array]) -> tuple[Array, Array]:
    metrics, all_scores, all_ids = zip(*found, strict=True)
    if len(set(metrics)) > 1:
        raise FailedPrecondition(f"the shards have different metrics: {', '.join(metrics)}")
    scores, ids = np.hstack(all_scores), np.hstack(all_ids)
    order = np.lexsort((ids, scores if metrics[0] == "l2" else -scores))[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)


def _nothing(*_: object) -> None:
    return None
