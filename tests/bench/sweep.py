"""Products of many shapes, with operands and results on the device, in remul and in PyTorch."""

import contextlib
import math
import statistics
import time
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

import remul

from . import pytorch, shapes
from .figures import Figure
from .operands import DTYPES, WrongResult
from .programs import daemon

# Taken off remul's time, for the trip to the daemon and back.
CALL_US = 60
ROUNDS, LEAST_CALLS, TURN_SECONDS = 2, 2, 0.006
# The daemon tunes a shape that it has seen this often.
HOT_CALLS = 8
# Tuning a shape takes several times as long as timing it, so only one in so many is tuned.
TUNED_STRIDE = 4
# About so many elements of a larger product are checked.
CHECKED = 1 << 20

OPERAND_TYPES = DTYPES | {
    "tf32": np.float32,
    "c64": np.complex64,
    "c128": np.complex128,
    "int8": np.int8,
    "fp8": ml_dtypes.float8_e4m3fn,
}
OPTIONS = {"tf32": {"precision": "tf32"}, "fp8": {"out_dtype": ml_dtypes.bfloat16}}


@dataclass(frozen=True)
class SweepFigure(Figure):
    # For each shape: its family, its text, remul's microseconds, and the baseline's.
    shapes: tuple = ()


def synchronize():
    if pytorch.GPU == "cuda":
        pytorch.load().cuda.synchronize()


class Product:
    """One shape's random operands, in PyTorch and on the server."""

    def __init__(self, client, buffer, shape):
        self.shape, self._client = shape, client
        self._options = {"keep": True, "top_k": shape.top_k or None} | OPTIONS.get(shape.dtype, {})
        self._one = pytorch.load().ones((), device=pytorch.GPU)
        self._tensors, self._stored, self._kept, self._found = [], [], (), ()
        # The client would delete these again if they were dropped, in the middle of a call.
        self._deleted = []
        for size, layout in zip(shape.sizes()[:2], shape.layout, strict=True):
            tensor = self._random(size if layout == "N" else (*size[:-2], size[-1], size[-2]))
            array = buffer[: tensor.nbytes].view(OPERAND_TYPES[shape.dtype]).reshape(tensor.shape)
            pytorch.to_torch(array).copy_(tensor)
            stored = client.put(array)
            self._tensors.append(tensor if layout == "N" else tensor.mT)
            self._stored.append(stored if layout == "N" else stored.mT)

    def close(self):
        for stored in (*self._stored, *self._kept):
            stored.delete()

    def _random(self, size):
        torch, dtype = pytorch.load(), pytorch.torch_type(OPERAND_TYPES[self.shape.dtype])
        if dtype == torch.int8:
            return torch.randint(-128, 128, size, dtype=dtype, device=pytorch.GPU)
        wide = dtype if dtype.itemsize > 1 else torch.float16
        return torch.empty(size, dtype=wide, device=pytorch.GPU).uniform_(-1, 1).to(dtype)

    def in_remul(self, **options):
        """Returns one call's microseconds less CALL_US, but no less than the daemon ran it for."""
        for stored in self._kept:
            stored.delete()
        self._deleted += self._kept
        start = time.perf_counter()
        kept = self._client.matmul(*self._stored, **self._options, **options)
        self.call_us = (time.perf_counter() - start) * 1e6
        self._kept = kept if self.shape.top_k else (kept,)
        return max(self.call_us - CALL_US, self._client.last_report.run_ns / 1e3)

    def algorithms(self):
        return self._client.last_algorithms

    def in_pytorch(self):
        """Returns one call's microseconds."""
        torch, shape, (a, b) = pytorch.load(), self.shape, self._tensors
        torch.set_float32_matmul_precision("high" if shape.dtype == "tf32" else "highest")
        self._found = ()
        start = time.perf_counter()
        if shape.dtype == "int8":
            d = torch._int_mm(a, b)
        elif shape.dtype == "fp8":
            d = torch._scaled_mm(a, b, self._one, self._one, out_dtype=torch.bfloat16)
        else:
            d = torch.matmul(a, b)
        if shape.top_k == 1:
            self._found = d.max(-1, keepdim=True)
        else:
            self._found = d.topk(shape.top_k) if shape.top_k else (d,)
        synchronize()
        seconds = time.perf_counter() - start
        torch.set_float32_matmul_precision("highest")
        return seconds * 1e6

    def check(self):
        """Compares each side's last result with f64, in evenly spaced slices up to the last."""
        torch, shape = pytorch.load(), self.shape
        size = shape.sizes()[2]
        axis = 0 if shape.top_k else size.index(max(size))
        step = min(math.ceil(math.prod(size) / CHECKED) | 1, size[axis])
        spaced = slice((size[axis] - 1) % step, None, step)
        index = tuple(spaced if at == axis else slice(None) for at in range(len(size)))
        a, b = self._tensors
        a = a[(*index[:-1], slice(None))[-a.ndim :]]
        b = b[(*index[:-2], slice(None), index[-1])[-b.ndim :]]
        wide = torch.complex128 if a.is_complex() else torch.float64
        exact = a.to(wide) @ b.to(wide)
        fetched = [pytorch.to_gpu(stored[index].numpy()) for stored in self._kept]
        for result in filter(None, (fetched, [part[index] for part in self._found])):
            check_result(shape, exact, *result)


def check_result(shape, exact, values, indices=None):
    """Allows the rounding of the sums and of the result, and no more."""
    torch = pytorch.load()
    rounding = 0 if shape.dtype == "int8" else torch.finfo(values.dtype).eps
    summing = 8 * math.sqrt(shape.k) * min(rounding, torch.finfo(torch.float32).eps)
    spread = (
        summing + 2**-7 * (shape.dtype in ("tf32", "fp8"))
    ) * exact.abs().square().mean().sqrt()
    expected = [exact]
    if shape.top_k:
        expected = [exact.topk(shape.top_k).values, exact.gather(-1, indices)]
        if (indices.sort().values.diff() == 0).any():
            raise WrongResult(f"{shape}: an index is repeated")
    for each in expected:
        close = (values.to(each.dtype) - each).abs() <= rounding * each.abs() + spread
        if values.shape != each.shape or not close.all():
            raise WrongResult(f"{shape}: {int((~close).sum())} of {close.numel()} values are off")


def in_turns(*sides):
    """Returns the median of each side, a function that makes one call and gives its time."""
    times = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, taken in zip(sides, times, strict=True):
            side()  # Brings the GPU over from the other process.
            least, end = len(taken) + LEAST_CALLS, time.perf_counter() + TURN_SECONDS
            while len(taken) < least or time.perf_counter() < end:
                taken.append(side())
    return [*map(statistics.median, times)]


def products(address, chosen):
    """Yields a Product for each shape, and checks it when the next is asked for."""
    torch = pytorch.load()
    torch.manual_seed(shapes.SEED)
    with remul.connect(address, transport="local") as client, contextlib.ExitStack() as stack:
        buffer = client.empty(max(max(shape.bytes()[:2]) for shape in chosen), np.int8)
        if pytorch.GPU == "cuda":
            runtime = torch.cuda.cudart()
            torch.cuda.check_error(runtime.cudaHostRegister(buffer.ctypes.data, buffer.nbytes, 0))
            stack.callback(runtime.cudaHostUnregister, buffer.ctypes.data)
        for shape in chosen:
            with contextlib.closing(Product(client, buffer, shape)) as product:
                yield product
                product.check()
    pytorch.free_cached()


def beside_pytorch(*chosen):
    """Gives remul's Figure and PyTorch's, by "remul" or "pytorch" and the shape."""
    figures = {}
    # Tuning would start while PyTorch has its turn.
    for product in products(daemon.address("--tune-candidates", "1"), chosen):
        ours, theirs = in_turns(product.in_remul, product.in_pytorch)
        figures["remul", product.shape] = Figure(ours, f"a whole call {product.call_us:.0f} us")
        figures["pytorch", product.shape] = Figure(theirs)
    return figures


def summary(points, note):
    """The geometric means of both sides."""
    return [
        Figure(statistics.geometric_mean(point[side] for point in points), note * (side == 2))
        for side in (2, 3)
    ]


def worst_first(points):
    return sorted(points, key=lambda point: point[3] / point[2])


def whole():
    """Gives both sides' Figures for each family, and for the "worst" shape."""
    families = shapes.every()
    times = beside_pytorch(*families)
    points = worst_first(
        (name, str(shape), *(round(times[side, shape].value, 1) for side in ("remul", "pytorch")))
        for shape, name in families.items()
    )
    figures = {}
    for name in shapes.FAMILIES:
        own = [point for point in points if point[0] == name]
        note = f"from {own[0][3] / own[0][2]:.2f}x to {own[-1][3] / own[-1][2]:.2f}x"
        figures["remul", name], figures["pytorch", name] = summary(own, note)
    _, text, ours, theirs = points[0]
    figures["remul", "worst"] = SweepFigure(ours, text, tuple(points))
    return figures | {("pytorch", "worst"): Figure(theirs)}


def tuned():
    """Gives the "tuned" and the "first" plan's Figures, over the shapes where those differ."""
    families, points = shapes.every(), []
    chosen = [*families][::TUNED_STRIDE]
    daemon.stop()  # Forgets its plans.
    for product in products(daemon.address(), chosen):
        tokens = []
        for calls in (HOT_CALLS, 1):
            daemon.wait_for_tuning()
            for _ in range(calls):
                product.in_remul()
            tokens += product.algorithms()
        first, best = tokens
        if first != best:
            times = in_turns(
                *(partial(product.in_remul, algorithm=token) for token in (best, first))
            )
            points.append(
                (families[product.shape], str(product.shape), *np.round(times, 1).tolist())
            )
    if not points:
        raise RuntimeError("tuning changed the plan of no shape")
    ours, theirs = summary(points, f"{len(points)} of {len(chosen)} shapes")
    return {
        "tuned": SweepFigure(ours.value, ours.note, tuple(worst_first(points))),
        "first": theirs,
    }
