"""From a call's arguments to its plan, by way of a signature that the plan is cached under."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from remul._base.arrays import Array, as_array
from remul._base.regions import locate
from remul._request.ops import OUT_ARGUMENTS, TENSOR_ARGUMENTS, copied
from remul._request.options import counted
from remul._request.plan import Earlier, Host, Output, Place, Plan, Results
from remul.errors import InvalidArgument
from remul.tensor import RemoteTensor

# A kind of call in the sense of `_ops`, and the arguments that the user gave for it.
Op = tuple[Callable[..., Results], dict[str, Any]]
# The results that a chain is asked for, each with whether to keep it. None for other calls.
Wanted = tuple[tuple[Earlier, bool], ...] | None
_Signature = tuple[tuple[Callable[..., Results], tuple[tuple[str, Any], ...]], ...]

# How planning fails for arguments that do not fit.
PLANNING_ERRORS = (IndexError, TypeError, ValueError)


def prepare(ops: list[Op], device: int | None, wanted: Wanted) -> tuple[Plan, list[Array]]:
    """Returns the plan of a call, and the host arrays that it refers to by number."""
    arrays: list[Array] = []
    hosts: dict[int, Host] = {}
    described = []
    for kind, arguments in ops:
        items = []
        for name, value in arguments.items():
            if name in TENSOR_ARGUMENTS and value is not None:
                if name in OUT_ARGUMENTS and not isinstance(value, np.ndarray):
                    raise TypeError(f"{name} is of type {type(value).__name__}; give an ndarray")
                if type(value) is RemoteTensor:
                    value = value._view()
                elif (host := hosts.get(id(value))) is not None:
                    value = host
                elif type(value) is not Earlier:
                    host = hosts[id(value)] = _describe(name, value, arrays)
                    value = host
            items.append((name, value))
        described.append((kind, tuple(items)))
    signature = tuple(described)
    try:
        return _cached_plan(signature, device, wanted), arrays
    except TypeError:
        pass  # An option may be unhashable. Any other TypeError comes again below.
    return _plan(signature, device, wanted), arrays


def _describe(name: str, value: Any, arrays: list[Array]) -> Host:
    array = value if type(value) is np.ndarray or name in OUT_ARGUMENTS else as_array(name, value)
    arrays.append(array)
    place = None if array.base is None else locate(array)
    region, offset = (0, 0) if place is None else (place[0].serial, place[1])
    writable = array.flags.writeable
    return Host(len(arrays) - 1, array.dtype, array.shape, array.strides, writable, region, offset)


def _plan(signature: _Signature, device: int | None, wanted: Wanted) -> Plan:
    plan = Plan()
    if device is not None:
        plan.request.device = counted("device", device, 31)
    answers: list[Place | list[Place]] = []
    for index, (kind, items) in enumerate(signature):
        try:
            arguments = {
                name: _output(plan, value).view(value.recipe) if type(value) is Earlier else value
                for name, value in items
            }
            results = kind(plan, **arguments)
            plan.steps.append(results)
            if wanted is None and results:
                places = list(map(plan.deliver, results))
                answers.append(places if len(places) > 1 else places[0])
        except PLANNING_ERRORS as error:
            if len(signature) == 1:
                raise
            where = f"products[{index}]" if wanted is None else f"step {index}"
            raise type(error)(f"{where}: {error}") from None
    if wanted is not None:
        answers.append(_deliver_chain(plan, wanted))
    if answers != list(range(len(plan.outputs))):
        plan.answers = answers
    return plan


def _output(plan: Plan, earlier: Earlier) -> Output:
    output = plan.steps[earlier.step][earlier.number]
    assert isinstance(output, Output)
    return output


def _deliver_chain(plan: Plan, wanted: tuple[tuple[Earlier, bool], ...]) -> list[Place]:
    """Returns the place of each of `wanted`, and sees to the chain's other outputs."""
    places: dict[tuple[Earlier, bool], Place] = {}
    for earlier, keep in dict.fromkeys(wanted):
        output = _output(plan, earlier)
        if earlier.recipe:
            output = copied(plan, output.view(earlier.recipe), output.dtype)
        places[earlier, keep] = plan.deliver(output._replace(keep=keep))

    returned = {(output.op, output.number) for output in plan.outputs}
    used = returned | {(kept.op, kept.number) for kept in plan.kept.values()}
    used |= {(made.op, made.number) for _, made in plan.links}
    for index, results in enumerate(plan.steps):
        outputs = {(each.op, each.number): each for each in results if isinstance(each, Output)}
        if used.isdisjoint(outputs) and all(each.out is None for each in outputs.values()):
            raise InvalidArgument(f"step {index}: its result is neither read nor asked for")
        for key, output in outputs.items():
            # The server would send an output that goes nowhere inline, whatever its size.
            if key not in used or (output.out is not None and key not in returned):
                plan.deliver(output)
    return [places[each] for each in wanted]


_cached_plan = functools.lru_cache(maxsize=512)(_plan)
