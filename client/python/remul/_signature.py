"""From a call's arguments to its plan, by way of a signature that the plan is cached under."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from remul._arrays import Array, as_array
from remul._ops import TENSOR_ARGUMENTS, counted
from remul._plan import Host, Plan
from remul._regions import locate
from remul.tensor import RemoteTensor

# A function of `_ops`, and the arguments that the user gave for it.
Op = tuple[Callable[..., None], dict[str, Any]]
_Signature = tuple[tuple[Callable[..., None], tuple[tuple[str, Any], ...]], ...]


def prepare(ops: list[Op], device: int | None) -> tuple[Plan, list[Array]]:
    """Returns the plan of a call, and the host arrays that it refers to by number."""
    arrays: list[Array] = []
    hosts: dict[int, Host] = {}
    described = []
    for kind, arguments in ops:
        items = []
        for name, value in arguments.items():
            if name in TENSOR_ARGUMENTS and value is not None:
                if name == "out" and not isinstance(value, np.ndarray):
                    raise TypeError(f"out is of type {type(value).__name__}; give an ndarray")
                if type(value) is RemoteTensor:
                    value = value._view()
                elif (host := hosts.get(id(value))) is not None:
                    value = host
                else:
                    host = hosts[id(value)] = _describe(name, value, arrays)
                    value = host
            items.append((name, value))
        described.append((kind, tuple(items)))
    signature = tuple(described)
    try:
        return _cached_plan(signature, device), arrays
    except TypeError:
        pass  # An option may be unhashable. Any other TypeError comes again below.
    return _plan(signature, device), arrays


def _describe(name: str, value: Any, arrays: list[Array]) -> Host:
    array = value if type(value) is np.ndarray or name == "out" else as_array(name, value)
    arrays.append(array)
    place = None if array.base is None else locate(array)
    region, offset = (0, 0) if place is None else (place[0].serial, place[1])
    writable = array.flags.writeable
    return Host(len(arrays) - 1, array.dtype, array.shape, array.strides, writable, region, offset)


def _plan(signature: _Signature, device: int | None) -> Plan:
    plan = Plan()
    if device is not None:
        plan.request.device = counted("device", device, 31)
    for index, (kind, items) in enumerate(signature):
        try:
            kind(plan, **dict(items))
        except (TypeError, ValueError) as error:
            if len(signature) == 1:
                raise
            raise type(error)(f"products[{index}]: {error}") from None
    return plan


_cached_plan = functools.lru_cache(maxsize=512)(_plan)
