"""Tensors on their way to and from the client, which itself reads PyTorch's in place."""

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

from remul._request.operands import as_array

_OFFERED = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
)
# The types that `torch.from_numpy` does not know.
_BY_BITS = {
    np.dtype(ml_dtypes.bfloat16): torch.bfloat16,
    np.dtype(ml_dtypes.float8_e4m3fn): torch.float8_e4m3fn,
    np.dtype(ml_dtypes.float8_e5m2): torch.float8_e5m2,
}


def as_tensor(array: npt.ArrayLike, /) -> torch.Tensor:
    """Returns a tensor over the memory of an array, also of bfloat16 or an 8-bit float.

    A RemoteTensor is fetched.
    """
    array = as_array("array", array)
    if (dtype := _BY_BITS.get(array.dtype)) is not None:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return torch.from_numpy(array)


def torch_type(dtype: npt.DTypeLike) -> torch.dtype:
    return as_tensor(np.empty(0, dtype)).dtype


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Unlike `torch.equal`, it tells types apart, and takes NaN as equal to itself."""

    def bits(tensor: torch.Tensor) -> torch.Tensor:
        plain = tensor.detach().resolve_conj().resolve_neg()
        return plain.flatten().contiguous().as_strided([plain.numel()], [1]).view(torch.uint8)

    return bool((a.shape, a.dtype) == (b.shape, b.dtype) and torch.equal(bits(a), bits(b)))


def identity(tensor: torch.Tensor) -> object:
    """Returns what tied weights have in common, even as separate Parameters."""
    if tensor.is_meta or tensor.layout != torch.strided:
        return id(tensor)
    signs = tensor.is_conj(), tensor.is_neg()
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, signs


def check(name: str, tensor: object, dtype: torch.dtype | None = None) -> None:
    """Raises TypeError unless `tensor` can be multiplied, and has any `dtype` that is given."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} is of type {type(tensor).__name__}; give a torch.Tensor")
    if tensor.device.type != "cpu":
        raise TypeError(f"{name} is on {tensor.device}; move it to the host with .cpu()")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is {tensor.layout}; convert it with .to_dense()")
    if dtype is not None and tensor.dtype != dtype:
        raise TypeError(
            f"{name} is {tensor.dtype}, but the other operand is {dtype}; cast it with .to({dtype})"
        )
    if tensor.dtype not in _OFFERED:
        raise TypeError(
            f"{name} is {tensor.dtype}, but must be one of {', '.join(map(str, _OFFERED))}; cast "
            "it, as with .float()"
        )
