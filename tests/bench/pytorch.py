"""The baselines in which PyTorch drives the GPU from the caller's own process."""

import functools

import numpy as np

from .figures import Figure, median_seconds
from .operands import (
    DTYPES,
    TOP,
    check_product,
    check_small,
    fill_random,
    random_array,
    small_queries,
    small_weights,
)

TORCH_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


@functools.cache
def load():
    """Imports torch, which only GPU hosts need, and gives it remul's arithmetic."""
    import torch

    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    return torch


# These two share memory. They go by bytes because neither library knows the other's bf16.
def to_torch(array, dtype):
    torch = load()
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, TORCH_NAMES[dtype]))


def to_numpy(tensor, dtype):
    return tensor.view(load().uint8).numpy().view(DTYPES[dtype])


def pinned(shape, dtype):
    torch = load()
    return torch.empty(shape, dtype=getattr(torch, TORCH_NAMES[dtype]), pin_memory=True)


def random_on_gpu(shape, dtype, seed):
    """Returns values uniform in (-1, 1) that, unlike `random_array`'s, have no period."""
    torch = load()
    torch.manual_seed(seed)
    return torch.empty(shape, device="cuda").uniform_(-1, 1).to(getattr(torch, TORCH_NAMES[dtype]))


def square_pinned(dtype, n):
    torch = load()
    a, b, d = (pinned((n, n), dtype) for _ in range(3))
    fill_random(to_numpy(a, dtype), seed=1)
    fill_random(to_numpy(b, dtype), seed=2)
    gpu_a, gpu_b, gpu_d = (torch.zeros((n, n), dtype=a.dtype, device="cuda") for _ in range(3))

    def call():
        gpu_a.copy_(a, non_blocking=True)
        gpu_b.copy_(b, non_blocking=True)
        torch.matmul(gpu_a, gpu_b, out=gpu_d)
        d.copy_(gpu_d, non_blocking=True)
        torch.cuda.synchronize()

    seconds, _ = median_seconds(call, warm_ups=3, runs=9)
    check_product(*(to_numpy(tensor, dtype) for tensor in (a, b, d)))
    return Figure(seconds * 1e3)


def square_plain(dtype, n):
    arrays = [random_array((n, n), dtype, seed) for seed in (1, 2)]
    a, b = (to_torch(array, dtype) for array in arrays)
    seconds, d = median_seconds(lambda: (a.cuda() @ b.cuda()).cpu(), warm_ups=2, runs=3)
    check_product(*arrays, to_numpy(d, dtype))
    return Figure(seconds * 1e3)


def on_device(dtype, m, n, k):
    torch = load()
    a, b = random_on_gpu((m, k), dtype, seed=1), random_on_gpu((k, n), dtype, seed=2)

    def call():
        d = torch.matmul(a, b)
        torch.cuda.synchronize()
        return d

    seconds, d = median_seconds(call, warm_ups=50, runs=300)
    check_product(*(to_numpy(tensor.cpu(), dtype) for tensor in (a, b, d)))
    return Figure(seconds * 1e6)


def best_matches(queries, blocks):
    """Returns the highest f32 scores of each query among the blocks' rows, and their indices."""
    torch = load()
    wide = torch.from_numpy(queries).cuda().float()
    scores = torch.cat([wide @ block.float().T for block in blocks], dim=1)
    values, indices = torch.topk(scores, 5 * TOP)
    return values.cpu().numpy(), indices.cpu().numpy()


def search_caller(queries, corpus):
    """Returns a function that finds the queries' best matches, and leaves them on the device."""
    torch = load()
    gpu_queries, columns = torch.from_numpy(queries).cuda(), corpus.T

    def call():
        found = torch.topk(torch.matmul(gpu_queries, columns), TOP)
        torch.cuda.synchronize()
        return found

    return call


def small_plain():
    [(row, expected)] = small_queries(1)
    x, w = to_torch(row, "bf16"), to_torch(small_weights(), "bf16").cuda()
    seconds, d = median_seconds(lambda: (x.cuda() @ w).cpu(), warm_ups=2000, runs=5000)
    check_small(to_numpy(d, "bf16"), expected)
    return Figure(seconds * 1e6)


def small_pinned_caller(row):
    """Returns a function that multiplies `row` by the weights, through reused pinned buffers."""
    torch = load()
    x, d = pinned(row.shape, "bf16"), pinned(row.shape, "bf16")
    x.copy_(to_torch(row, "bf16"))
    w = to_torch(small_weights(), "bf16").cuda()
    gpu_x, gpu_d = (torch.zeros(row.shape, dtype=x.dtype, device="cuda") for _ in range(2))
    result = to_numpy(d, "bf16")
    stream = torch.cuda.current_stream()

    def call():
        gpu_x.copy_(x, non_blocking=True)
        torch.mm(gpu_x, w, out=gpu_d)
        d.copy_(gpu_d, non_blocking=True)
        stream.synchronize()
        return result

    return call
