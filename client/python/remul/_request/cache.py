"""From a call's arguments to its prepared call, by way of the signature that it is cached under."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from remul._base.arrays import Array
from remul._base.regions import shared_arrays
from remul._request.operands import as_array, check_labels, check_plain
from remul._request.ops import OUT_ARGUMENTS, TENSOR_ARGUMENTS, TENSOR_PREFIXES, copied
from remul._request.options import FLAGS, counted, warn_of_text
from remul._request.prepared import Earlier, Host, Output, Place, PreparedCall, Results
from remul._request.references import TensorRef
from remul.errors import FailedPrecondition, InvalidArgument

# A kind of call in the sense of `ops`, and the arguments that the user gave for it.
Op = tuple[Callable[..., Results], dict[str, Any]]
# The results that a chain is asked for, each with whether to keep it. None for other calls.
Wanted = tuple[tuple[Earlier, bool], ...] | None

# How preparing fails for arguments that do not fit.
ARGUMENT_ERRORS = (IndexError, TypeError, ValueError)

_GENERATION_BYTES = 12 << 20
# More than one tensor of a prepared call takes, with its share of the signature and the request.
_TENSOR_BYTES = 2048


class CallCache:
    """A client's prepared calls, in two generations, so that a hit costs one look-up.

    When the newer is full it becomes the older, and a call that is used again moves back.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._newer: dict[Hashable, PreparedCall] = {}
        self._older: dict[Hashable, PreparedCall] = {}
        self._nbytes = 0

    def get(self, key: tuple[Any, ...], build: Callable[..., PreparedCall]) -> PreparedCall:
        """Returns `build(*key)`, as it was made before if it still is here."""
        try:
            call = self._newer.get(key)
        except TypeError:  # An option is unhashable.
            return build(*key)
        if call is None:
            call = self._older.pop(key, None) or build(*key)
            tensors = len(call.inputs) + len(call.stored) + len(call.links) + call.output_count
            self._charge(_TENSOR_BYTES * (tensors + 1))
            self._newer[key], call.charge, call.derived = call, self._charge, {}
        return call

    def prepare(
        self, ops: list[Op], device: int | None, wanted: Wanted
    ) -> tuple[PreparedCall, list[Array]]:
        """Returns the prepared call, and the host arrays that it refers to by number."""
        arrays: list[Array] = []
        hosts: dict[int, Host] = {}
        signature: list[Any] = [device, wanted]
        for kind, arguments in ops:
            step: list[Any] = [kind]
            foreign = 0
            for name, value in arguments.items():
                if value is not None and (
                    name in TENSOR_ARGUMENTS or name.startswith(TENSOR_PREFIXES)
                ):
                    if isinstance(value, TensorRef) and name not in OUT_ARGUMENTS:
                        value = value._view()
                    elif type(value) is not Earlier or name in OUT_ARGUMENTS:
                        foreign += type(value) is not np.ndarray
                        value = _describe(name, value, arrays, hosts)
                elif isinstance(value, str) and name in FLAGS:
                    warn_of_text(name, value)
                step += name, value
            if foreign > 1:
                check_labels(arguments)
            signature.append(tuple(step))
        return self.get(tuple(signature), _prepare), arrays

    def _charge(self, nbytes: int) -> None:
        if self._nbytes + nbytes > _GENERATION_BYTES:
            self._older, self._newer, self._nbytes = self._newer, {}, 0
        self._nbytes += nbytes


def _describe(name: str, value: Any, arrays: list[Array], hosts: dict[int, Host]) -> Host:
    """Adds an argument to `arrays`, unless the same object is there."""
    array = value
    if type(value) is not np.ndarray:
        if name not in OUT_ARGUMENTS:
            array = as_array(name, value)
        elif isinstance(value, np.ndarray):
            check_plain(name, value)
        else:
            raise TypeError(f"{name} is of type {type(value).__name__}; give an ndarray")
    if (host := hosts.get(id(value))) is None:
        region = offset = 0
        if array.base is not None and (place := shared_arrays.locate(array)) is not None:
            if not place[0].inherited:
                region, offset = place[0].serial, place[1]
            elif place[0].used_while_shared and name not in OUT_ARGUMENTS:
                raise FailedPrecondition(
                    f"{name} is from client.empty in the parent of this process, which was forked "
                    "without Python's hooks, so other processes may have overwritten it; make it "
                    "after the fork, or use a plain array"
                )
        layout = array.dtype, array.shape, array.strides, array.flags.writeable, region, offset
        host = hosts[id(value)] = tuple.__new__(Host, (len(arrays), *layout))
        arrays.append(array)
    return host


def _prepare(device: int | None, wanted: Wanted, *steps: tuple[Any, ...]) -> PreparedCall:
    call = PreparedCall()
    if device is not None:
        call.request.device = counted("device", device, 31)
    answers: list[Place | list[Place]] = []
    for index, (kind, *items) in enumerate(steps):
        try:
            arguments = {
                name: _output(call, value).view(value.recipe) if type(value) is Earlier else value
                for name, value in zip(items[::2], items[1::2], strict=True)
            }
            results = kind(call, **arguments)
            call.steps.append(results)
            if wanted is None and results:
                places = list(map(call.deliver, results))
                answers.append(places if len(places) > 1 else places[0])
        except ARGUMENT_ERRORS as error:
            if len(steps) == 1:
                raise
            where = f"products[{index}]" if wanted is None else f"step {index}"
            raise type(error)(f"{where}: {error}") from None
    if wanted is not None:
        answers.append(_deliver_chain(call, wanted))
    if answers != list(range(len(call.outputs))):
        call.answers = answers
    return call


def _output(call: PreparedCall, earlier: Earlier) -> Output:
    output = call.steps[earlier.step][earlier.number]
    assert isinstance(output, Output)
    return output


def _deliver_chain(call: PreparedCall, wanted: tuple[tuple[Earlier, bool], ...]) -> list[Place]:
    """Returns the place of each of `wanted`, and sees to the chain's other outputs."""
    places: dict[tuple[Earlier, bool], Place] = {}
    for earlier, keep in dict.fromkeys(wanted):
        output = _output(call, earlier)
        if earlier.recipe:
            output = copied(call, output.view(earlier.recipe), output.dtype)
        places[earlier, keep] = call.deliver(output._replace(keep=keep))

    returned = {(output.op, output.number) for output in call.outputs}
    used = returned | {(kept.op, kept.number) for kept in call.kept.values()}
    used |= {(made.op, made.number) for _, made in call.links}
    for index, results in enumerate(call.steps):
        outputs = {(each.op, each.number): each for each in results if isinstance(each, Output)}
        if used.isdisjoint(outputs) and all(each.out is None for each in outputs.values()):
            raise InvalidArgument(f"step {index}: its result is neither read nor asked for")
        for key, output in outputs.items():
            # The server would send an output that goes nowhere inline, whatever its size.
            if key not in used or (output.out is not None and key not in returned):
                call.deliver(output)
    return [places[each] for each in wanted]
