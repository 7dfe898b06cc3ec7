"""The kinds of call that store and run programs, in the sense of `ops`."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from remul._base.arrays import F32, FROM_WIRE, I32, I64, DType, Shape
from remul._request.ops import name_store, required
from remul._request.prepared import Host, Operand, Output, PreparedCall, Results
from remul.errors import InvalidArgument, Unimplemented
from remul.v1 import program_pb2

_MAX_FINGERPRINT_BYTES = 256


class ValueInfo(NamedTuple):
    """Describes an input or an output of a program."""

    dtype: DType
    width: int  # 0 for one integer in each row.
    pooled: bool  # Whether it has a row for each sequence.

    @classmethod
    def of(cls, info: program_pb2.ValueInfo) -> Self:
        if info.data_type not in FROM_WIRE:
            raise Unimplemented(
                f"{info.name!r} has data type {info.data_type}, which this client does not know; "
                "upgrade the remul package"
            )
        return cls(FROM_WIRE[info.data_type], info.width, info.pooled)


class Interface(NamedTuple):
    """What a call needs to know of a stored program."""

    name: str
    signature: int
    if_generation: int
    inputs: tuple[tuple[str, ValueInfo], ...]
    outputs: tuple[tuple[str, ValueInfo], ...]

    @classmethod
    def of(cls, info: program_pb2.ProgramInfo, if_generation: int) -> Self:
        inputs, outputs = (
            tuple((each.name, ValueInfo.of(each)) for each in values)
            for values in (info.inputs, info.outputs)
        )
        return cls(info.name, info.signature, if_generation, inputs, outputs)


def put_program(
    call: PreparedCall,
    *,
    graph: program_pb2.Program,
    layouts: list[tuple[DType, Shape]],
    name: str,
    ttl: float | None,
    if_generation: int | None,
    durable: bool,
    fingerprint: str,
    **constants: Operand,
) -> Results:
    """`layouts` say how each constant is sent. Being a list, they keep the call from the cache."""
    if not graph.outputs:
        raise InvalidArgument("the program has no output; add one with p.output(name, value)")
    if not isinstance(fingerprint, str):
        raise TypeError(f"fingerprint is of type {type(fingerprint).__name__}; give a str")
    if len(fingerprint.encode()) > _MAX_FINGERPRINT_BYTES:
        raise InvalidArgument(f"fingerprint is longer than {_MAX_FINGERPRINT_BYTES} bytes")
    index, path = call.add_op("put_program", 0)
    op = call.request.ops[index].put_program
    op.program.CopyFrom(graph)
    op.fingerprint = fingerprint
    name_store(call, op.store, name, ttl, if_generation, durable)
    for number, (dtype, shape) in enumerate(layouts):
        operand = constants[f"constants.{number}"]
        retyped = not isinstance(operand, Host) and operand.dtype != dtype
        if retyped or [n for n in operand.shape if n != 1] != [n for n in shape if n != 1]:
            raise InvalidArgument(
                f"a constant was {dtype} {shape} when the program was built, but is now "
                f"{operand.dtype} {operand.shape}; build it again"
            )
        op.program.constants.add()
        call.read((*path, "program", "constants", number), operand, dtype, shape)
    call.allocates = True
    return []


def checked_lengths(lengths: Any) -> list[int]:
    try:
        items = lengths.tolist() if isinstance(lengths, np.ndarray) else lengths
        numbers = list(map(operator.index, items))
    except TypeError:
        raise TypeError("lengths must be a list of integers, one for each sequence") from None
    if numbers and min(numbers) < 1:
        raise InvalidArgument(f"lengths holds {min(numbers)}, but a sequence has 1 row or more")
    return numbers


def run_program(
    call: PreparedCall,
    *,
    program: Interface,
    lengths: tuple[int, int] | None = None,
    **given: Operand | None,
) -> Results:
    """The call's outputs are the program's, in order. `lengths` is their count and sum."""
    keys = [f"inputs.{name}" for name, _ in program.inputs]
    if given.keys() != set(keys):
        raise TypeError(
            f"{program.name!r} takes the inputs {_listed(keys)}, but was given {_listed(given)}"
        )
    index, path = call.add_op("run_program", len(program.outputs))
    op = call.request.ops[index].run_program
    op.name, op.signature, op.if_generation = program[:3]
    rows = -1
    for number, (name, info) in enumerate(program.inputs):
        operand = required(name, given[keys[number]])
        dtype, shape = _sent_as(name, operand, info)
        if number and shape[0] != rows:
            first = program.inputs[0][0]
            raise InvalidArgument(f"{first} has {rows} rows, but {name} has {shape[0]}")
        rows = shape[0]
        op.inputs.add()
        call.read((*path, "inputs", number), operand, dtype, shape)
        if not info.width:
            call.ids.add(call.inputs[-1].packing)

    sequences, total = lengths or (min(rows, 1), rows)
    if total != rows:
        raise InvalidArgument(f"lengths add up to {total}, but the inputs have {rows} rows")
    if sequences > 1:
        call.lengths, call.sequences = (*path, "lengths"), sequences
    for number, (_, info) in enumerate(program.outputs):
        op.outputs.add()
        dtype, shape = info.dtype, (sequences if info.pooled else rows, info.width)
        call.deliver(Output(index, number, (*path, "outputs", number), dtype, shape, dtype, shape))
    return []


def _sent_as(name: str, operand: Operand, info: ValueInfo) -> tuple[DType, Shape]:
    """Returns the type and shape in which an input travels."""
    dtype, shape = operand.dtype, operand.shape
    if info.width:
        fits = shape[1:] == (info.width,) or (info.width == 1 == len(shape))
        sent, wanted = info.dtype, "real numbers"
        convertible = dtype == sent or np.can_cast(dtype, F32, "same_kind")
    else:
        fits = len(shape) == 1
        # Narrowing could turn an id that is out of range into one that is not.
        sent, wanted = I32 if dtype == I32 else I64, "integers"
        convertible = dtype.kind in "iu" or shape == (0,)
    if not convertible:
        raise TypeError(f"{name} is {dtype}; give {wanted}")
    if not (isinstance(operand, Host) or (info.width and dtype == sent)):
        taken = sent if info.width else "integers only as arrays"
        raise TypeError(f"{name} is stored as {dtype}, but the program takes {taken}")
    if not fits:
        expected = f"(rows, {info.width})" if info.width else "(rows,)"
        raise InvalidArgument(f"{name} has the shape {shape}, but must be {expected}")
    return sent, (shape[0], info.width) if info.width else shape


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(repr(key.removeprefix("inputs.")) for key in keys) or "none"
