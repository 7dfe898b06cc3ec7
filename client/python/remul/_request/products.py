"""Products and their gradients, as kinds of call in the sense of `ops`."""

import dataclasses
import functools
from typing import Any

import numpy.typing as npt

from remul._base.arrays import I8, I32, TO_WIRE, DType, Shape
from remul._base.layout import swap_last
from remul._request.ops import copied, ranked, required
from remul._request.options import chosen, number
from remul._request.prepared import Echo, Host, Operand, Output, Path, PreparedCall, Results, follow
from remul._request.shapes import Shapes, addend
from remul._request.types import (
    COMPLEX,
    Types,
    factor_type,
    operand_type,
    product_types,
    promote,
    result_type,
)
from remul._request.views import Stored, View
from remul.errors import InvalidArgument
from remul.v1 import op_pb2

_ACTIVATIONS = {
    "relu": op_pb2.ACTIVATION_RELU,
    "gelu": op_pb2.ACTIVATION_GELU,
    "silu": op_pb2.ACTIVATION_SILU,
}
_PRECISIONS = {
    "full": op_pb2.PRECISION_FULL,
    "tf32": op_pb2.PRECISION_TF32,
    "emulated": op_pb2.PRECISION_EMULATED,
}


@dataclasses.dataclass
class _Result:
    """The options of a product's result, or of one gradient."""

    prefix: str  # Of their names in errors.
    beta: complex | None = None
    c: Operand | None = None
    out: Host | None = None
    out_dtype: npt.DTypeLike | None = None
    algorithm: str | None = None
    keep: bool = False

    @classmethod
    def of(cls, prefix: str, options: dict[str, Any]) -> "_Result":
        if unknown := options.keys() - {field.name for field in dataclasses.fields(cls)[1:]}:
            raise TypeError(f"there is no option {prefix}{min(unknown)}")
        return cls(prefix, **options)

    def types(self, a: DType, b: DType) -> Types:
        prefix = self.prefix
        c = None if self.c is None else operand_type(f"{prefix}c", self.c.dtype)
        result = None if self.out is None else result_type(f"{prefix}out", self.out.dtype)
        if self.out_dtype is not None:
            asked = result_type(f"{prefix}out_dtype", self.out_dtype)
            if result is not None and asked != result:
                raise InvalidArgument(f"{prefix}out is {result}, but out_dtype is {asked}")
            result = asked
        return product_types(a, b, c, result)

    def add(
        self,
        call: PreparedCall,
        path: Path,
        field: str,
        index: int,
        types: Types,
        shapes: tuple[Shape, Shape],
    ) -> Output:
        """Fills the Gemm or Gradient at `path`, whose `field` is the last op's output `index`."""
        prefix, message, (shape, wire_shape) = self.prefix, follow(call.request, path), shapes
        message.output_type = TO_WIRE[types.wire]
        if self.beta is not None:
            beta = _write_scalar(message.beta, f"{prefix}beta", self.beta, types.wire)
            if beta and self.c is None:
                raise InvalidArgument(f"{prefix}beta is {self.beta}, but there is no c to scale")
        if self.c is not None:
            c_shape = addend(f"{prefix}c", self.c.shape, shape, wire_shape)
            call.read((*path, "c"), self.c, types.wire, c_shape)
        if self.algorithm is not None:
            if not isinstance(self.algorithm, str):
                raise TypeError(f"{prefix}algorithm is {self.algorithm!r}; give one token, a str")
            message.algorithm = self.algorithm
        if self.keep and self.out is not None:
            raise InvalidArgument(
                f"both {prefix}out and keep are given; a result goes to one place"
            )
        op = len(call.request.ops) - 1
        call.products.append((op, index))
        output = Output(op, index, (*path, field), types.wire, wire_shape, types.result, shape)
        return output._replace(out=self.out, updates=(*path, "c"), keep=self.keep)


def matmul(
    call: PreparedCall,
    *,
    a: Operand | None,
    b: Operand | None,
    alpha: complex = 1.0,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    precision: str | None = None,
    deterministic: bool = False,
    bias: Operand | None = None,
    activation: str | None = None,
    scale_a: Operand | None = None,
    scale_b: Operand | None = None,
    top_k: int | None = None,
    save: bool = False,
    **options: Any,
) -> Results:
    a, b, result = required("a", a), required("b", b), _Result.of("", options)
    types = result.types(operand_type("a", a.dtype), operand_type("b", b.dtype))
    shapes = Shapes.of(a.shape, b.shape, adjoint_a, adjoint_b)
    scales = {"scale_a": scale_a, "scale_b": scale_b}
    if types.wire == I32:
        _check_exact(alpha, c=result.c, bias=bias, activation=activation, **scales)
    saved: Results = []
    if save:
        a, b = _save(call, "a", a, types.a, saved), _save(call, "b", b, types.b, saved)

    _, path = call.add_op("gemm")
    gemm = follow(call.request, path)
    _write_shared(gemm, types.wire, alpha, precision, deterministic)
    _read_operand(call, path, "a", a, types.a, shapes.a, adjoint_a)
    _read_operand(call, path, "b", b, types.b, shapes.b, adjoint_b)
    if activation is not None:
        gemm.activation = chosen("activation", activation, _ACTIVATIONS)
    if bias is not None:
        as_it_is = bias.dtype == types.wire != I8
        dtype = types.wire if as_it_is else factor_type("bias", bias.dtype, types.wire)
        call.read((*path, "bias"), bias, dtype, shapes.bias(bias.shape))
    for name, scale in scales.items():
        if scale is not None:
            if types.wire in COMPLEX:
                raise InvalidArgument(f"{name} is given, but a complex product takes only alpha")
            dtype = factor_type(name, scale.dtype, types.wire)
            call.read((*path, name), scale, dtype, shapes.scale(name, scale.shape))
    d = result.add(call, path, "d", 0, types, (shapes.result, shapes.wire_result))
    if top_k is None:
        return [d, *saved]

    if d.out is not None:
        raise InvalidArgument("both out and top_k are given; the product itself is not returned")
    scores = d._replace(dtype=d.wire_dtype).view()
    values, indices = ranked(call, scores, "top_k", top_k, d.keep)
    return [values._replace(dtype=d.dtype), indices, *saved]


def matmul_backward(
    call: PreparedCall,
    *,
    a: Operand | None,
    b: Operand | None,
    grad: Operand | None,
    da: bool,
    db: bool,
    alpha: complex = 1.0,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    precision: str | None = None,
    deterministic: bool = False,
    **options: Any,
) -> Results:
    """`options` are those of the gradients, as from `gradient_arguments`."""
    a, b, grad = required("a", a), required("b", b), required("grad", grad)
    wanted = {
        name: _Result.of(f"{name}.", _take(options, f"{name}."))
        for name, is_wanted in (("da", da), ("db", db))
        if is_wanted
    }
    if options:
        raise TypeError(f"there is no option {min(options)}; a gradient's own go in da= or db=")
    if not wanted:
        raise InvalidArgument("da and db are both False; ask for a gradient")
    dtype = _backward_type({"a": a, "b": b, "grad": grad}, list(wanted.values()))
    shapes = Shapes.of(a.shape, b.shape, adjoint_a, adjoint_b)
    if grad.shape != shapes.result:
        raise InvalidArgument(f"grad has shape {grad.shape}, but the product {shapes.result}")

    _, path = call.add_op("gemm_backward", 2)
    _write_shared(follow(call.request, path), dtype, alpha, precision, deterministic)
    call.read((*path, "grad"), grad, dtype, shapes.wire_result)
    gradients: Results = []
    sides = ("a", a, shapes.a, adjoint_a), ("b", b, shapes.b, adjoint_b)
    for index, (name, operand, matrices, adjoint) in enumerate(sides):
        field = f"d{name}"
        if field in wanted and isinstance(operand, View) and operand.conjugated:
            raise TypeError(
                f"{name} is a conjugated view, which has no gradient of its own; give the tensor "
                f"itself and adjoint_{name}=True"
            )
        wire_shape = _read_operand(call, path, name, operand, dtype, matrices, adjoint)
        if (result := wanted.get(field)) is None:
            gradients.append(None)
            continue
        types, both = result.types(dtype, dtype), (operand.shape, wire_shape)
        gradients.append(result.add(call, (*path, field), "output", index, types, both))
    return gradients


def _take(options: dict[str, Any], prefix: str) -> dict[str, Any]:
    keys = [key for key in options if key.startswith(prefix)]
    return {key.removeprefix(prefix): options.pop(key) for key in keys}


def _backward_type(inputs: dict[str, Operand], results: list[_Result]) -> DType:
    """Returns the one type of the inputs from which the server can make all of `results`."""
    dtype = functools.reduce(promote, (operand_type(n, each.dtype) for n, each in inputs.items()))
    if dtype.itemsize == 1:
        raise TypeError(
            f"a, b and grad are {dtype}, but gradients need 16 bits or more; cast them, as with "
            ".astype(np.float16)"
        )
    return functools.reduce(promote, (result.types(dtype, dtype).a for result in results))


def _check_exact(alpha: complex, **options: object) -> None:
    """Refuses what a result of int32 cannot take."""
    given = [name for name, value in options.items() if value is not None]
    if number("alpha", alpha, real=True) != 1:
        given.append("alpha")
    if given:
        raise InvalidArgument(
            f"int8 operands give exact sums in int32, which take no {given[0]}; give an out_dtype "
            "of float32, float16, bfloat16 or int8"
        )


def _save(call: PreparedCall, name: str, operand: Operand, dtype: DType, saved: Results) -> Operand:
    """Adds to `saved` a tensor that keeps the values of `operand`. Returns what to multiply."""
    if isinstance(operand, View):
        if operand.dtype != dtype:
            return operand  # Reading it fails, under its own name.
        if isinstance(operand.base, Stored) and operand.base.handle:
            saved.append(Echo(len(call.steps), name))
            return operand
    output = copied(call, operand, dtype)._replace(keep=True)
    saved.append(output)
    return output.view()


def _read_operand(
    call: PreparedCall,
    path: Path,
    name: str,
    operand: Operand,
    dtype: DType,
    shape: Shape,
    adjoint: bool,
) -> Shape:
    """Makes `operand` the op's "a" or "b", of `shape` after any adjoint. Returns its wire shape."""
    transpose = op_pb2.TRANSPOSE_CONJUGATE if adjoint else None
    if isinstance(operand, View) and operand.conjugated:
        operand = operand.conjugate()
        if adjoint:
            transpose = op_pb2.TRANSPOSE_TRANSPOSE
        else:  # The server conjugates only what it transposes, so this undoes that.
            transpose = op_pb2.TRANSPOSE_CONJUGATE
            operand = operand.swap_last() if len(operand.shape) > 1 else operand
    if transpose is not None:
        setattr(follow(call.request, path), f"op_{name}", transpose)
        shape = swap_last(shape)
    call.read((*path, name), operand, dtype, shape)
    return shape


def _write_shared(
    message: Any, dtype: DType, alpha: complex, precision: str | None, deterministic: bool
) -> None:
    """Writes the fields that Gemm and GemmBackward have in common."""
    if _write_scalar(message.alpha, "alpha", alpha, dtype) == 1:
        message.ClearField("alpha")
    if precision is not None:
        message.precision = chosen("precision", precision, _PRECISIONS)
    message.deterministic = bool(deterministic)


def _write_scalar(scalar: op_pb2.Scalar, name: str, value: complex, dtype: DType) -> complex:
    value = number(name, value, real=dtype not in COMPLEX)
    scalar.real, scalar.imag = value.real, value.imag
    return value
