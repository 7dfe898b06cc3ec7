"""Indexes that live on the server."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np
import numpy.typing as npt

from remul._base import futures
from remul._base.arrays import FROM_WIRE, Array, DType
from remul._base.deadline import Deadline, after, remaining
from remul._base.progress import Progress
from remul._cluster import names
from remul._cluster.cluster import Cluster
from remul._cluster.endpoints import Endpoint
from remul._cluster.index_call import IndexCall, IndexSource
from remul._request import indexes
from remul._request.cache import Op
from remul._request.operands import as_array, check_rows
from remul._request.prepared import TooLarge
from remul._request.references import TensorRef
from remul.errors import InvalidArgument, NotFound
from remul.v1.index_pb2 import IndexInfo

Integers = npt.ArrayLike | Iterable[int]

# The most that one call of a search or a fetch moves. A larger one is made in parts.
_PART_BYTES = 8 << 20


class RemoteIndex:
    """An index on the server. It stands for whatever its name holds at each call.

    Its properties are as this object last saw them: when it was made, at its last change, or at
    its last `len`.
    """

    def __init__(self, cluster: Cluster, info: IndexInfo, daemon: Endpoint) -> None:
        self._source = IndexSource(cluster, info, daemon)
        self.name = info.name

    @property
    def dim(self) -> int:
        """The elements in a vector."""
        return self._source.info.dim

    @property
    def metric(self) -> str:
        """One of "dot", "cosine" and "l2"."""
        return next(
            key for key, wire in indexes.METRICS.items() if wire == self._source.info.metric
        )

    @property
    def dtype(self) -> DType:
        """How the vectors are kept."""
        return FROM_WIRE[self._source.info.data_type]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of ids, and `dim`."""
        return self._source.info.rows, self.dim

    @property
    def generation(self) -> int:
        """That of the name. It grows with each change."""
        return self._source.info.generation

    @property
    def nbytes(self) -> int:
        """The device memory that it keeps, spare room included."""
        return self._source.info.bytes

    @property
    def devices(self) -> tuple[int, ...]:
        """The devices that hold some of its rows."""
        return tuple(self._source.info.devices)

    @property
    def address(self) -> str:
        """The daemon that has it."""
        return self._source.daemon.address

    def __len__(self) -> int:
        """Asks the server how many ids it has."""
        return self._source.locate(None).rows

    def __bool__(self) -> bool:
        return True

    def upsert(
        self,
        ids: Integers,
        vectors: npt.ArrayLike,
        tags: Integers | None = None,
        *,
        remove: Integers | None = None,
        if_generation: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Adds rows, each in place of any with its id, as one atomic change.

        Args:
            ids: From 0 up, and all different.
            vectors: A row for each id, of any float type: an array or a RemoteTensor.
            tags: One for each id, or one for all. Default: 0.
            remove: Ids to remove first, in the same change.
            if_generation: The generation that the name must hold.

        Raises:
            remul.InvalidArgument: A row is unfit. The message names it, and nothing has changed.
            remul.ResourceExhausted: The rows do not fit the devices, the quota or the disk.
        """
        check_rows(ids=ids, vectors=vectors, tags=tags)
        arguments: dict[str, Any] = {"ids": indexes.integers("ids", ids)}
        arguments["vectors"] = (
            vectors if isinstance(vectors, TensorRef) else as_array("vectors", vectors)
        )
        if arguments["vectors"].shape == (0,):
            arguments["vectors"] = np.empty((0, self.dim))
        if tags is not None:
            shared = not isinstance(tags, Iterable) or getattr(tags, "ndim", 1) == 0
            listed = indexes.integers("tags", tags)
            arguments["tags"] = listed.repeat(len(arguments["ids"])) if shared else listed
        if remove is not None:
            arguments["remove"] = indexes.integers("remove", remove)
        self._update(arguments, if_generation, timeout, progress)

    def remove(
        self, ids: Integers, *, if_generation: int | None = None, timeout: float | None = None
    ) -> int:
        """Removes rows, as one atomic change. Returns how many of the ids were there."""
        return self._update({"remove": indexes.integers("ids", ids)}, if_generation, timeout, None)

    def search(
        self,
        queries: npt.ArrayLike,
        k: int,
        tags: Integers | None = None,
        *,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """Returns the scores (float32) and the ids of the `k` best rows for each query.

        The best comes first. Places that cannot be filled have the id -1.

        Args:
            queries: A row for each, or one vector, for which the results have one axis too.
            tags: The values that a row's tag may have. Default: any.
        """
        arguments = self._search_arguments(queries, k, tags)
        if (rows := _part_rows(arguments)) is None:
            try:
                call = IndexCall(self._source, (indexes.search, arguments), timeout)
                scores, ids = call.answers()[0]
                return scores, ids
            except TooLarge:
                if arguments["queries"].ndim < 2:
                    raise
        every = arguments["queries"]
        scores, ids = self._in_parts(
            len(every),
            rows or len(every),
            lambda part: (indexes.search, arguments | {"queries": every[part]}),
            after(timeout),
        )
        return scores, ids

    def submit(
        self,
        queries: npt.ArrayLike,
        k: int,
        tags: Integers | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[tuple[Array, Array]]:
        """Starts `search` and returns at once, as `Client.submit` does."""
        arguments = self._search_arguments(queries, k, tags)
        daemon = self._source.daemon
        if daemon.current and daemon.current.transport == "local" and not _part_rows(arguments):
            return IndexCall(self._source, (indexes.search, arguments), timeout).submit()
        self._source.cluster.endpoints.check_open()
        future, deadline = futures.Future(), after(timeout)
        given = arguments["queries"], k, arguments["tags"]
        self._source.cluster.executor.submit(
            future, lambda: self.search(*given, timeout=remaining(deadline)), deadline
        )
        return future

    def fetch(self, ids: Integers, *, timeout: float | None = None) -> Array:
        """Returns the vector of each id as float32, rounded as the index keeps it.

        Raises:
            remul.NotFound: An id is not in the index.
        """
        deadline = after(timeout)
        return self._fetch(ids, self._source.locate(deadline).dim, deadline)

    def tags(self, ids: Integers, *, timeout: float | None = None) -> Array:
        """Returns the tag of each id, as `fetch` does its vector."""
        return self._fetch(ids, None, after(timeout))

    def ids(self, *, timeout: float | None = None) -> Array:
        """Returns all ids, ascending."""
        deadline, first, pages = after(timeout), 0, []
        count = min(self._source.locate(deadline).rows + 1, _PART_BYTES // 8)
        while first <= np.iinfo(np.int64).max:
            op: Op = indexes.list_ids, {"name": self.name, "first": first, "count": count}
            try:
                (page,), _ = IndexCall(self._source, op, remaining(deadline)).run()
            except TooLarge:
                if not (count := count // 2):
                    raise
                continue
            pages.append(page[page >= 0])
            if page[-1] < 0:
                break
            first = int(page[-1]) + 1
        return np.concatenate(pages)

    def delete(self, *, timeout: float | None = None) -> None:
        """Deletes its name, with all rows. Searches in flight are not affected."""
        names.delete(self._source.cluster.endpoints, self.name, after(timeout))

    def __repr__(self) -> str:
        return (
            f"RemoteIndex(name={self.name!r}, dim={self.dim}, metric={self.metric!r}, "
            f"dtype={self.dtype})"
        )

    def __reduce__(self) -> Any:
        raise TypeError("a RemoteIndex cannot be pickled; pass its name, for client.index")

    def _update(
        self,
        tensors: dict[str, Any],
        if_generation: int | None,
        timeout: float | None,
        progress: Progress | None,
    ) -> int:
        op: Op = indexes.update, {"name": self.name, "if_generation": if_generation, **tensors}
        _, response = IndexCall(self._source, op, timeout, progress).run()
        self._source.info = response.index
        return int(response.removed)

    def _search_arguments(
        self, queries: npt.ArrayLike, k: int, tags: Integers | None
    ) -> dict[str, Any]:
        return {
            "name": self.name,
            "queries": queries if type(queries) is np.ndarray else as_array("queries", queries),
            "k": indexes.checked_k(k),
            "tags": None if tags is None else indexes.integers("tags", tags),
        }

    def _fetch(self, ids: Integers, dim: int | None, deadline: Deadline) -> Array:
        listed = indexes.integers("ids", ids)
        (values,) = self._in_parts(
            len(listed),
            _PART_BYTES // (8 + 4 * (dim or 2)),
            lambda part: (indexes.fetch, {"name": self.name, "ids": listed[part], "dim": dim}),
            deadline,
        )
        one = not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0
        return values[0] if one else values

    def _in_parts(
        self, count: int, rows: int, op_for: Callable[[slice], Op], deadline: Deadline
    ) -> list[Array]:
        """Makes a call for each `rows` of `count`, or fewer if need be, and joins their outputs."""
        joined: list[Array] = []
        done = 0
        while done < count or not joined:
            part = slice(done, done + rows)
            try:
                call = IndexCall(self._source, op_for(part), remaining(deadline))
                (answer,), response = call.run()
            except TooLarge:
                if not (rows := min(rows, count - done) // 2):
                    raise
                continue
            except (InvalidArgument, NotFound) as error:
                raise _with_rows_from(done, error) from None
            if isinstance(answer, tuple):
                self._source.cluster.last.call = response, ()
            outputs = answer if isinstance(answer, tuple) else (answer,)
            joined = joined or [np.empty((count, *each.shape[1:]), each.dtype) for each in outputs]
            for whole, each in zip(joined, outputs, strict=True):
                whole[part] = each
            done += rows
        return joined


def _part_rows(search: dict[str, Any]) -> int | None:
    """Returns how many queries go in one call, or None if all do."""
    queries = search["queries"]
    if queries.ndim != 2:
        return None
    rows = max(_PART_BYTES // (12 * search["k"] + queries.shape[1] * max(queries.itemsize, 4)), 1)
    return rows if rows < len(queries) else None


def _with_rows_from(first: int, error: Exception) -> Exception:
    """Makes the row that a part's error names count from the start of the whole."""
    return type(error)(
        re.sub(r"(?<=: row )\d+", lambda row: str(first + int(row[0])), str(error), count=1)
    )
