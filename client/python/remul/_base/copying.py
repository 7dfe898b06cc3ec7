"""Copies between arrays of any layout and type: in parts, and on several threads."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from remul._base.arrays import Array, DType, Shape
from remul._base.cgroup import usable_cores
from remul._base.progress import Meter
from remul._base.threads import Pool

CORES = usable_cores()

_THREADS = min(CORES, 8)
# For less, waking a thread costs more than it saves.
_THREAD_BYTES = 768 << 10
# As much as the cache of one core holds.
_CACHE_BYTES = 2 << 20
_MOST_PART_BYTES = 64 << 20

_pool = Pool("remul-copy", _THREADS)

_Pair = tuple[Array, Array]


def copy(target: Array, source: Array, meter: Meter | None = None) -> None:
    """Copies between arrays of one shape. `meter` counts the wider type's bytes."""
    copy_all([(target, source)], meter)


def copy_all(pairs: list[_Pair], meter: Meter | None = None) -> None:
    """Copies the second of each pair to the first. The targets do not overlap."""
    total = sum([target.nbytes for target, _ in pairs])
    threads = max(min(_THREADS, total // _THREAD_BYTES), 1)
    if threads == 1 and total <= _MOST_PART_BYTES:
        for target, source in pairs:
            target[...] = source
            if meter is not None:
                meter.add(max(target.nbytes, source.nbytes))
        return
    part_bytes = min(-(-total // threads), _MOST_PART_BYTES)
    # All that needs the GIL is done first, lest the threads keep waking each other for it.
    parts = [part for pair in pairs for part in _cut(_as_bits(*pair), part_bytes)]
    progress = None if meter is None else meter.add
    _pool.share(_copy_part, parts[::-1], threads - 1, progress, _flush_cache)


def _flush_cache() -> None:
    """A GPU takes four times as long over what lies in the cache of a core that has gone idle."""
    _other_memory().max()


@functools.cache
def _other_memory() -> Array:
    return np.ones(_CACHE_BYTES // 4, np.uint32)


def _copy_part(pair: _Pair) -> int:
    target, source = pair
    target[...] = source
    return max(target.nbytes, source.nbytes)


def _cut(pair: _Pair, part_bytes: int) -> list[_Pair]:
    """Returns boxes of about `part_bytes`, or the whole if it is no larger."""
    target, source = pair
    if (count := -(-target.nbytes // part_bytes)) <= 1:
        return [pair]
    target, size, rows = np.asarray(target), target.size, len(target)
    if rows >= 8 * count:
        borders = [rows * part // count for part in range(count + 1)]
        return [(target[a:b], source[a:b]) for a, b in itertools.pairwise(borders)]
    return [
        (target[index], source[index])
        for part in range(count)
        for index in _blocks(target.shape, size * part // count, size * (part + 1) // count)
    ]


def gather(source: Array, start: int, stop: int, dtype: DType) -> memoryview:
    """Returns the bytes of a range of elements, counted in row-major order, as `dtype`."""
    if source.dtype == dtype and source.flags.c_contiguous:
        return source.reshape(-1)[start:stop].view(np.uint8).data
    flat = np.empty(stop - start, dtype)
    for block, part in _pair_blocks(source, start, flat):
        _assign(part, block)
    return flat.view(np.uint8).data


def scatter(target: Array, start: int, flat: Array) -> None:
    """Writes `flat` over the elements of `target` from number `start` on, in row-major order."""
    if target.flags.c_contiguous:
        target = target.reshape(-1)
    for block, part in _pair_blocks(target, start, flat):
        _assign(block, part)


def _as_bits(target: Array, source: Array) -> _Pair:
    """NumPy may hold the GIL while it copies a type that is not its own."""
    dtype = target.dtype
    if dtype.isbuiltin == 1 or dtype.itemsize > 2 or dtype != source.dtype:
        return target, source
    bits = np.uint8 if dtype.itemsize == 1 else np.uint16
    return target.view(bits), source.view(bits)


def _assign(target: Array, source: Array) -> None:
    _copy_part(_as_bits(target, source))


def _pair_blocks(array: Array, start: int, flat: Array) -> Iterator[tuple[Array, Array]]:
    at = 0
    for index in _blocks(array.shape, start, start + flat.size):
        block = array[index]
        yield block, flat[at : at + block.size].reshape(block.shape)
        at += block.size


def _blocks(shape: Shape, start: int, stop: int) -> Iterator[tuple[Any, ...]]:
    """Yields the indices of the few boxes that make up a row-major range of elements."""
    if start == stop:
        return
    if not shape:
        yield (...,)
        return
    row = math.prod(shape[1:])
    (first, head), (last, tail) = divmod(start, row), divmod(stop, row)
    if first == last:
        yield from ((first, *index) for index in _blocks(shape[1:], head, tail))
        return
    if head:
        yield from ((first, *index) for index in _blocks(shape[1:], head, row))
        first += 1
    if first < last:
        yield (slice(first, last),)
    yield from ((last, *index) for index in _blocks(shape[1:], 0, tail))
