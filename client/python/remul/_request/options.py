"""The options of calls, and checks of those that are not tensors."""

import numbers
import operator
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np
import numpy.typing as npt

from remul._base.arrays import Array
from remul._base.progress import Progress
from remul._request.operands import check_plain
from remul.errors import InvalidArgument

_T = TypeVar("_T")

Precision = Literal["full", "tf32", "emulated"]

# The options that are True or False.
FLAGS = frozenset(
    {"keep", "da.keep", "db.keep", "save", "adjoint_a", "adjoint_b", "deterministic", "durable"}
)


class ProductOptions(TypedDict, total=False):
    """What a product shares with its gradients."""

    alpha: complex
    adjoint_a: bool
    adjoint_b: bool
    precision: Precision | None
    deterministic: bool


class ResultOptions(TypedDict, total=False):
    """What a product shares with each one of its gradients."""

    beta: complex | None
    c: npt.ArrayLike | None
    out: Array | None
    out_dtype: npt.DTypeLike | None
    algorithm: str | None


class MatmulOptions(ProductOptions, ResultOptions, total=False):
    """The options of one product, which `Client.matmul` describes."""

    bias: npt.ArrayLike | None
    activation: Literal["relu", "gelu", "silu"] | None
    scale_a: npt.ArrayLike | None
    scale_b: npt.ArrayLike | None


class GradientOptions(ResultOptions, total=False):
    """The options of one gradient."""

    keep: bool


class CallOptions(MatmulOptions, total=False):
    """The options of a call that is one product."""

    device: int | None
    timeout: float | None
    progress: Progress | None


def gradient_arguments(**gradients: bool | GradientOptions) -> dict[str, Any]:
    """Spreads `da={"c": x}` into `{"da": True, "da.c": x}`, since a signature is flat."""
    arguments: dict[str, Any] = {}
    for name, options in gradients.items():
        if isinstance(options, dict):
            arguments |= {f"{name}.{key}": value for key, value in options.items()}
        elif not isinstance(options, bool | np.bool):
            raise TypeError(
                f"{name} is of type {type(options).__name__}; give True, False or a dict of options"
            )
        arguments[name] = isinstance(options, dict) or bool(options)
    return arguments


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the line that called the client."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("remul."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_text(flag: str, text: str) -> None:
    advice = "give True or False"
    if flag.endswith(("keep", "save")) and text:
        advice = f"to name the result, give True and then client.put(result, {text!r})"
    warn(f"{flag}={text!r} only counts as {bool(text)}; {advice}", UserWarning)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name is of type {type(name).__name__}; give a str")
    if not name:
        raise InvalidArgument("name is empty")
    return name


def counted(name: str, value: int, bits: int) -> int:
    """Returns `value` if it is a whole number that `bits` bits hold without a sign."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; give an integer")
    if not 0 <= value < 1 << bits:
        raise InvalidArgument(f"{name} is {value}; it must be 0 or more, and below 2**{bits}")
    return operator.index(value)


def number(name: str, value: object, *, real: bool) -> complex:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        check_plain(name, value)
        value = value.item()
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} is of type {type(value).__name__}; give a number")
    if real and value.imag:
        raise TypeError(f"{name} is {value}, but must be real where the tensors are")
    return complex(value)


def chosen(name: str, value: object, choices: Mapping[str, _T]) -> _T:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{name} is {value!r}; give None, {', '.join(map(repr, choices))}")
    return choices[value]


def is_emulated(precision: str | None) -> bool:
    """Checks the precision of a whole model, which may have products of any type."""
    choices = {"full": False, "emulated": True}
    return precision is not None and bool(chosen("precision", precision, choices))
