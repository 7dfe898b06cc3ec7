"""The task graph of a blocked product."""

import math
import uuid
from collections.abc import Sequence
from typing import Any, Literal

import dask.array as da
import ml_dtypes
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from remul._base.deadline import after
from remul._request.operands import check_labels, check_plain
from remul._request.options import is_emulated
from remul.dask._daemons import Daemons, checked_addresses
from remul.errors import InvalidArgument

_OFFERED = [
    np.dtype(each)
    for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, complex)
]


def matmul(
    a: Any,
    b: Any,
    /,
    addresses: Sequence[str],
    *,
    device: int = 0,
    call_timeout: float | None = None,
    ttl: float = 600.0,
    precision: Literal["full", "emulated"] | None = None,
    **connection: Any,
) -> da.Array:
    """Returns the lazy product `a @ b`, whose blocks the daemons at `addresses` compute.

    A block of an operand is sent once to each daemon that needs it, and deleted after its last
    use. The work of a daemon that dies goes to the next one.

    Args:
        a, b: Dask arrays with one or two axes, or what `dask.array.asarray` takes.
        addresses: "HOST:PORT" of each daemon, as the workers reach it.
        device: The index of the device to use on each daemon.
        call_timeout: Seconds after which a daemon that has not finished a call counts as dead.
        ttl: Seconds after which a daemon drops a block, should the computation be abandoned.
        precision: "emulated" is that of `Client.matmul`, for a result of float32.
        connection: Options of `remul.connect`.

    Raises:
        remul.InvalidArgument: The shapes do not fit together, or there is no address.
        TypeError: The result would not be of a float or complex type.
    """
    addresses = checked_addresses(addresses)
    if not ttl >= 1:
        raise InvalidArgument(f"ttl is {ttl}; give 1 second or more")
    check_labels({"a": a, "b": b})
    after(call_timeout)  # Checks it now, and not on a worker.
    a, b = _operand("a", a), _operand("b", b)
    if a.shape[-1] != b.shape[0]:
        raise InvalidArgument(
            f"a has shape {a.shape} and b has shape {b.shape}, so the inner sizes differ"
        )
    dtype = np.result_type(a.dtype, b.dtype)
    if dtype not in _OFFERED:
        raise TypeError(
            f"the result would be {dtype}, but must be one of {', '.join(map(str, _OFFERED))}; "
            "cast an operand, as with .astype(np.float32)"
        )
    if is_emulated(precision) and dtype != np.float32:
        raise InvalidArgument(
            f"precision is emulated, but the result would be {dtype}; it is for float32 alone"
        )
    daemons = Daemons(addresses, connection, dtype, device, call_timeout, ttl, precision)
    product = _blocked(a if a.ndim == 2 else a[None], b if b.ndim == 2 else b[:, None], daemons)
    return product[slice(None) if a.ndim == 2 else 0, slice(None) if b.ndim == 2 else 0]


def _operand(name: str, value: Any) -> da.Array:
    check_plain(name, value)
    array = da.asanyarray(value)
    if array.ndim not in (1, 2):
        raise InvalidArgument(f"{name} has shape {array.shape}, but must have one or two axes")
    if any(map(math.isnan, array.shape)):
        raise InvalidArgument(f"{name} has chunks of unknown size; call its compute_chunk_sizes()")
    return array


def _blocked(a: da.Array, b: da.Array, daemons: Daemons) -> da.Array:
    b = b.rechunk({0: a.chunks[1]})
    rows, inner, columns = map(range, (*a.numblocks, b.numblocks[1]))
    token = uuid.uuid4().hex
    name, tile, done, free = (
        f"remul-{step}-{token}" for step in ("matmul", "tile", "done", "free")
    )
    tasks: dict[object, Task] = {}

    def add(key: object, function: Any, *arguments: Any) -> TaskRef:
        tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    # Each computation names its blocks anew, since its operands may have changed since the last.
    run = add(f"remul-run-{token}", _new_run)
    for i in rows:
        row = List(*(TaskRef((a.name, i, k)) for k in inner))
        for j in columns:
            column = List(*(TaskRef((b.name, k, j)) for k in inner))
            first = _placement(a, b, i, j, len(daemons.addresses))
            result = add((tile, i, j), daemons.multiply, run, first, f"a{i}", row, f"b{j}", column)
            add((done, i, j), _nothing, result)  # Spares the tasks that free from fetching it.
            add((name, i, j), _first, result, TaskRef(free))
    strips = {f"a{i}": [TaskRef((done, i, j)) for j in columns] for i in rows}
    strips |= {f"b{j}": [TaskRef((done, i, j)) for i in rows] for j in columns}
    freed = [add((free, strip), daemons.free, run, strip, *uses) for strip, uses in strips.items()]
    add(free, _nothing, *freed)  # Each result waits for it, or Dask would cull it from a slice.
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[a, b])
    return da.Array(graph, name, (a.chunks[0], b.chunks[1]), meta=np.empty((0, 0), daemons.dtype))


def _placement(a: da.Array, b: da.Array, i: int, j: int, daemons: int) -> int:
    """Returns the daemon of a tile. The larger operand is split, and the other sent to all."""
    sides = [(i, a.numblocks[0]), (j, b.numblocks[1])]
    (strip, strips), (across, _) = sides if a.size >= b.size else sides[::-1]
    turn: int = strip if strips >= daemons else strip + across * strips
    return turn % daemons


def _new_run() -> str:
    return f"dask/{uuid.uuid4().hex}"


def _nothing(*_: object) -> None:
    return None


def _first(value: object, *_: object) -> object:
    return value
