"""Lays out a plain list of products in a slot."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from remul._base.arrays import Array, DType
from remul._base.copying import copy_all
from remul._base.regions import Region, shared_arrays
from remul._base.results import ResultMemory
from remul._request.lists import ProductList
from remul._transport.local.slots import Slot, slot_size

_ALIGNMENT = 256
# Threads that copy less at a time mostly wait for the GIL.
_JOINED_BYTES = 2 << 20

# A packed array, the type in which it is sent, and where in the slot.
_Copy = tuple[Array, DType, int]


class Inherited(Exception):
    """An array is from `empty` in the parent of this process."""


class ListStaging:
    """The results come first, as one block, and then the inputs that are not used in place."""

    def __init__(self, call: ProductList) -> None:
        self._call = call
        self._copied: list[_Copy] = []
        # The region of each input, or None for the slot, and its offset in bytes.
        self._places: dict[tuple[int, DType], tuple[Region | None, int]] = {}
        self._results: list[int] = []
        end = 0
        for entry in call.entries:
            self._results.append(end)
            nbytes = entry.shape[0] * entry.shape[1] * entry.dtype.itemsize
            end += nbytes + -nbytes % _ALIGNMENT
        self._result_bytes = self._end = end
        for entry in call.entries:
            self._place(entry.a, entry.a_dtype)
            if entry.b is not None:
                self._place(entry.b, entry.b_dtype)
        self.slot_size = slot_size(self._end)

    def request(self, slot: Slot, handle_of: Callable[[Region], str]) -> Any:
        request, places = self._call.new_request(), self._places
        add, own, start = request.ops.add, slot.handle, slot.offset

        def write(tensor: Any, array: Array, dtype: DType) -> None:
            region, at = places[id(array), dtype]
            layout = tensor.layout
            layout.shape.extend(array.shape)
            if region is None:
                tensor.region, layout.offset = own, (start + at) // dtype.itemsize
            else:
                tensor.region, layout.offset = handle_of(region), at // dtype.itemsize

        for entry, at in zip(self._call.entries, self._results, strict=True):
            template, a, a_dtype, b, b_dtype, shape, dtype = entry
            gemm = add(gemm=template).gemm
            write(gemm.a, a, a_dtype)
            if b is not None:
                write(gemm.b, b, b_dtype)
            tensor = gemm.d.region
            layout = tensor.layout
            layout.shape.extend(shape)
            tensor.region, layout.offset = own, (start + at) // dtype.itemsize
        return request

    def copy_in(self, slot: Slot) -> None:
        copies = _joined(self._copied)
        copy_all([(slot.array(array.shape, dtype, at), array) for array, dtype, at in copies])

    def copy_out(self, slot: Slot, memory: ResultMemory) -> list[Any]:
        """Returns views of one new block, since many small ones would each get new pages."""
        size, byte = self._result_bytes, np.dtype(np.uint8)
        # Large blocks are used again if their sizes are equal.
        block = memory.empty((slot_size(size) if size > 1 << 20 else size,), byte)
        copy_all([(block[:size], slot.array((size,), byte, 0))])
        return [
            np.ndarray(entry.shape, entry.dtype, block, at)
            for entry, at in zip(self._call.entries, self._results, strict=True)
        ]

    def _place(self, array: Array, dtype: DType) -> None:
        if (key := (id(array), dtype)) in self._places:
            return
        place = None if array.base is None else shared_arrays.locate(array)
        if place is not None and place[0].inherited:
            raise Inherited
        if place is not None and array.dtype == dtype and place[1] % dtype.itemsize == 0:
            self._places[key] = place
            return
        self._places[key] = None, self._end
        self._copied.append((array, dtype, self._end))
        nbytes = array.size * dtype.itemsize
        self._end += nbytes + -nbytes % _ALIGNMENT


def _joined(copies: list[_Copy]) -> list[_Copy]:
    """Makes one of those that follow one another both in the slot and in one array."""
    if not copies or copies[-1][2] - copies[0][2] < _JOINED_BYTES:
        return copies

    def run_of(copy: _Copy) -> object:
        array, dtype, at = copy
        if array.base is None or array.dtype != dtype:
            return at
        return id(array.base), dtype, array.ctypes.data - at

    joined = []
    for _, run in itertools.groupby(copies, run_of):
        (array, dtype, at), *rest = run
        if rest and rest[-1][2] - at == array.nbytes + sum(each[0].nbytes for each in rest[:-1]):
            size = array.size + sum(each[0].size for each in rest)
            bits = array.reshape(-1).view(np.uint8)
            joined.append((as_strided(bits, (size * dtype.itemsize,)), np.dtype(np.uint8), at))
        else:
            joined += (array, dtype, at), *rest
    return joined
