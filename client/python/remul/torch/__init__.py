"""PyTorch on a remul server: products with autograd, and models whose weights live there."""

from remul.torch._autograd import matmul
from remul.torch._offload import offload
from remul.torch._placement import on_host
from remul.torch._program import to_program
from remul.torch._tensors import as_tensor

__all__ = ["as_tensor", "matmul", "offload", "on_host", "to_program"]
