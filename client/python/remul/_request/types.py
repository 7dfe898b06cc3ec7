"""The types in which the server works, given those of a call's tensors."""

from typing import NamedTuple

import numpy.typing as npt

from remul._base.arrays import (
    BF16,
    C64,
    C128,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    DType,
    element_type,
)

FLOATS = (F16, BF16, F32, F64)
COMPLEX = (C64, C128)
FP8 = (E4M3, E5M2)


class Types(NamedTuple):
    """The types of a product."""

    a: DType
    b: DType
    wire: DType  # Of C, and of the result as the server makes it.
    result: DType  # As the caller gets it. If that is narrower, it is rounded on the host.


def operand_type(name: str, dtype: npt.DTypeLike) -> DType:
    return element_type(name, dtype, (*FLOATS, *COMPLEX, *FP8, I8))


def result_type(name: str, dtype: npt.DTypeLike) -> DType:
    return element_type(name, dtype, (*FLOATS, *COMPLEX, I8, I32))


def promote(first: DType, second: DType) -> DType:
    """Returns a type that holds every value of both: NumPy's choice, where it has one."""
    if first == second:
        return first
    narrow, wide = sorted((first, second), key=lambda dtype: dtype.itemsize)
    if narrow.itemsize == 1 < wide.itemsize:
        return wide
    if first in COMPLEX or second in COMPLEX:
        return C128 if wide == C128 or F64 in (first, second) else C64
    return F64 if wide == F64 else F32


def product_types(a: DType, b: DType, c: DType | None, result: DType | None) -> Types:
    """Chooses a combination that the server offers. `result` is the type asked for, if any."""
    operands = a if a in FP8 and b in FP8 else promote(a, b)
    eight_bits = operands.itemsize == 1
    if result is None:
        result = F32 if eight_bits else operands
        if c is not None:
            result = promote(result, c)
        elif operands == I8:
            result = I32

    if result in (I8, I32):
        if operands != I8:
            raise TypeError(f"out_dtype is {result}, which only int8 operands give")
        if c is not None and c != I8:
            raise TypeError(f"c is {c}, which cannot be added to a result of {result}")
        return Types(I8, I8, result, result)

    wire = result if c is None else promote(result, c)
    if not eight_bits:
        wire = promote(wire, operands)
    if wire in COMPLEX and result not in COMPLEX:
        raise TypeError(f"the result is {wire}, and {result} would lose its imaginary part")
    if eight_bits and wire in (F16, BF16, F32):
        return Types(a, b, wire, result)
    if wire != F32:
        operands = wire
    return Types(operands, operands, wire, result)


def factor_type(name: str, given: DType, wire: DType) -> DType:
    """Returns the type in which a product of `wire` sums, and so takes a scale or a bias."""
    if given.kind not in "iu" and element_type(name, given) in COMPLEX and wire not in COMPLEX:
        raise TypeError(f"{name} is {given}, but must be real")
    return wire if wire == F64 or wire in COMPLEX else F32
