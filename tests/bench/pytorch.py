"""The baselines in which PyTorch drives the GPU from the caller's own process."""

import functools
import sys

import numpy as np

from .figures import Figure, median_seconds
from .operands import DTYPES, check_product, fill_random, random_array

GPU = "cuda"
# The parts in which a staged product moves each matrix.
PANELS = 8


@functools.cache
def load():
    """Imports torch, which only GPU hosts need, and gives it remul's arithmetic."""
    import torch

    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    return torch


def free_cached():
    """Hands back the GPU memory that this process's PyTorch has finished with."""
    if "torch" in sys.modules:
        load().cuda.empty_cache()


def torch_type(dtype):
    return getattr(load(), np.dtype(dtype).name)


# These two share memory. They go by bytes because neither library knows the other's bf16.
def to_torch(array):
    return load().from_numpy(array.view(np.uint8)).view(torch_type(array.dtype))


def to_numpy(tensor):
    return tensor.view(load().uint8).numpy().view(str(tensor.dtype).removeprefix("torch."))


def to_gpu(array):
    return to_torch(array).to(GPU)


def pinned_like(tensor):
    return load().empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)


def random_on_gpu(shape, dtype, seed):
    """Returns values uniform in (-1, 1) that, unlike `random_array`'s, have no period."""
    torch = load()
    torch.manual_seed(seed)
    return torch.empty(shape, device=GPU).uniform_(-1, 1).to(torch_type(DTYPES[dtype]))


class Graphed:
    """`forward(x)` as one CUDA graph, with the copies from and to reused pinned buffers."""

    def __init__(self, forward, x):
        torch = load()
        # A graph does not keep the tensors that it uses alive.
        self._forward, self._input, self._on_gpu = forward, to_torch(x).pin_memory(), to_gpu(x)
        self._graph, self._done = torch.cuda.CUDAGraph(), torch.cuda.Event(blocking=True)
        self._stream = own_stream()
        self._output = pinned_like(forward(self._on_gpu))
        self._result = to_numpy(self._output)
        with torch.cuda.graph(self._graph, stream=self._stream):
            self._on_gpu.copy_(self._input, non_blocking=True)
            self._output.copy_(forward(self._on_gpu), non_blocking=True)
        self.spinning()

    def spinning(self):
        self._graph.replay()
        self._stream.synchronize()
        return self._result

    def sleeping(self):
        self._graph.replay()
        self._done.record(self._stream)
        self._done.synchronize()
        return self._result


@functools.cache
def own_stream():
    """Makes a stream current that can be captured. One for all work needs one cuBLAS workspace."""
    torch = load()
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    return stream


def graphed(forward, x):
    return Graphed(forward, x).spinning


def eager(forward, x):
    """Returns a function that applies `forward` to `x` through reused pinned buffers."""
    source, on_gpu = to_torch(x).pin_memory(), to_gpu(x)
    output = pinned_like(forward(on_gpu))
    result, stream = to_numpy(output), load().cuda.current_stream()

    def call():
        on_gpu.copy_(source, non_blocking=True)
        output.copy_(forward(on_gpu), non_blocking=True)
        stream.synchronize()
        return result

    return call


def plain(forward, x):
    """Returns a function that applies `forward` to `x` in pageable memory."""
    source = to_torch(x)
    return lambda: forward(source.to(GPU)).cpu()


def square_buffers(dtype, n):
    """Returns three pinned matrices, and three on the GPU."""
    torch = load()
    on_gpu = [torch.empty((n, n), dtype=torch_type(dtype), device=GPU) for _ in range(3)]
    return [*map(pinned_like, on_gpu)], on_gpu


def square_pinned(dtype, n):
    torch = load()
    (a, b, d), (gpu_a, gpu_b, gpu_d) = square_buffers(DTYPES[dtype], n)
    fill_random(to_numpy(a), seed=1)
    fill_random(to_numpy(b), seed=2)

    def call():
        gpu_a.copy_(a, non_blocking=True)
        gpu_b.copy_(b, non_blocking=True)
        torch.matmul(gpu_a, gpu_b, out=gpu_d)
        d.copy_(gpu_d, non_blocking=True)
        torch.cuda.synchronize()

    seconds, _ = median_seconds(call, warm_ups=3, runs=9)
    check_product(*map(to_numpy, (a, b, d)))
    return Figure(seconds * 1e3)


def staged_whole(a, b):
    """Returns a function that multiplies square plain arrays through reused pinned buffers."""
    torch, (x, y) = load(), map(to_torch, (a, b))
    pinned, on_gpu = square_buffers(a.dtype, len(a))
    result, stream = torch.empty_like(x), torch.cuda.current_stream()

    def call():
        on_gpu[0].copy_(pinned[0].copy_(x), non_blocking=True)
        on_gpu[1].copy_(pinned[1].copy_(y), non_blocking=True)
        pinned[2].copy_(torch.matmul(on_gpu[0], on_gpu[1], out=on_gpu[2]), non_blocking=True)
        stream.synchronize()
        return result.copy_(pinned[2])

    return call


def staged_in_panels(*operands):
    """The same in panels, so that all the stages overlap."""
    torch = load()
    arrays = [*operands, np.empty_like(operands[0])]
    result = to_torch(arrays[2])
    pinned, on_gpu = square_buffers(arrays[0].dtype, len(arrays[0]))
    # For each matrix and panel: the plain rows, the pinned ones, and those on the GPU.
    a, b, d = (
        list(zip(*(tensor.chunk(PANELS) for tensor in places), strict=True))
        for places in zip(map(to_torch, arrays), pinned, on_gpu, strict=True)
    )
    up, compute, down = (torch.cuda.Stream() for _ in range(3))

    def upload(rows, staged, gpu_rows):
        staged.copy_(rows)
        with torch.cuda.stream(up):
            gpu_rows.copy_(staged, non_blocking=True)

    def call():
        arrivals = []
        for panel in b:
            upload(*panel)
        for panel, (_, staged, gpu_rows) in zip(a, d, strict=True):
            upload(*panel)
            compute.wait_stream(up)
            with torch.cuda.stream(compute):
                torch.matmul(panel[2], on_gpu[1], out=gpu_rows)
            down.wait_stream(compute)
            with torch.cuda.stream(down):
                staged.copy_(gpu_rows, non_blocking=True)
            arrivals.append(down.record_event())
        for (rows, staged, _), arrival in zip(d, arrivals, strict=True):
            arrival.synchronize()
            rows.copy_(staged)
        return result

    torch.cuda.synchronize()
    return call


def square_staged(dtype, n):
    arrays = [random_array((n, n), dtype, seed) for seed in (1, 2)]
    seconds, d = median_seconds(staged_in_panels(*arrays), warm_ups=2, runs=5)
    check_product(*arrays, to_numpy(d))
    return Figure(seconds * 1e3)


def square_plain(dtype, n):
    arrays = [random_array((n, n), dtype, seed) for seed in (1, 2)]
    a, b = map(to_torch, arrays)
    seconds, d = median_seconds(lambda: (a.to(GPU) @ b.to(GPU)).cpu(), warm_ups=1, runs=3)
    check_product(*arrays, to_numpy(d))
    return Figure(seconds * 1e3)


def on_device(dtype, m, n, k, multiple=1):
    """The operands are padded with zeros beforehand, to sizes that `multiple` divides."""
    torch = load()
    a, b = random_on_gpu((m, k), dtype, seed=1), random_on_gpu((k, n), dtype, seed=2)
    padded_a = torch.nn.functional.pad(a, (0, -k % multiple))
    padded_b = torch.nn.functional.pad(b, (0, -n % multiple, 0, -k % multiple))

    def call():
        d = torch.matmul(padded_a, padded_b)
        torch.cuda.synchronize()
        return d

    seconds, d = median_seconds(call, warm_ups=50, runs=300)
    check_product(*(to_numpy(tensor.contiguous().cpu()) for tensor in (a, b, d[:, :n])))
    return Figure(seconds * 1e6)
