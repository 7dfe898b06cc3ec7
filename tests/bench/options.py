"""Emulated and deterministic products, and a list of unequal ones, beside PyTorch."""

import contextlib
import itertools
import time
from functools import partial

import numpy as np

import remul

from . import pytorch, square, sweep
from .figures import Figure
from .operands import WrongResult, random_array, require_close
from .programs import daemon

# How each kind of data is drawn into a tensor.
DATA = {
    "uniform in (-1, 1)": lambda tensor: tensor.uniform_(-1, 1),
    "uniform in (0, 1)": lambda tensor: tensor.uniform_(0, 1),
    "lognormal": lambda tensor: tensor.log_normal_(0, 1),
}


def stored(options, *chosen):
    """As `sweep.beside_pytorch`, with these options, which are pairs."""
    figures = {}
    for product in sweep.products(daemon.address("--tune-candidates", "1"), chosen):
        ours, theirs = sweep.in_turns(
            partial(product.in_remul, **dict(options)), product.in_pytorch
        )
        figures["remul", product.shape] = Figure(ours, f"a whole call {product.call_us:.0f} us")
        figures["pytorch", product.shape] = Figure(theirs)
    return figures


@contextlib.contextmanager
def emulated_from_host(n):
    with remul.connect(daemon.address("--tune-candidates", "1"), transport="local") as client:
        a, b, d = (client.empty((n, n), np.float32) for _ in range(3))
        a[...], b[...] = (random_array((n, n), "f32", seed) for seed in (1, 2))
        with square.multiplying(client, a, b, out=d, precision="emulated") as turn:
            yield turn


def emulated_errors(n):
    """The worst error over the sum of |a||b|, in billionths, by side and kind of data."""
    torch, figures = pytorch.load(), {}
    torch.manual_seed(1)
    with remul.connect(daemon.address("--tune-candidates", "1"), transport="local") as client:
        host = client.empty((n, n), np.float32)

        def put(tensor):
            pytorch.to_torch(host).copy_(tensor)
            return client.put(host)

        for name, draw in DATA.items():
            a, b = (draw(torch.empty((n, n), device=pytorch.GPU)) for _ in range(2))
            exact, size = a.double() @ b.double(), a.double().abs() @ b.double().abs()
            ours = pytorch.to_gpu(client.matmul(put(a), put(b), out=host, precision="emulated"))
            for side, found in ("remul", ours), ("pytorch", a @ b):
                error = float(((found - exact).abs() / size).max())
                if not error <= (n + 3) * 2**-23:
                    raise WrongResult(f"{side} is off by {error:g} of the sum, on {name}")
                figures[side, name] = Figure(error * 1e9)
    pytorch.free_cached()
    return figures


def experts(count, k, n, least_rows, most_rows):
    """Rows go from plain host arrays to such arrays. Their numbers are new in each call."""
    torch, random = pytorch.load(), np.random.default_rng(1)
    weights = pytorch.random_on_gpu((count, k, n), "bf16", seed=1)
    tokens = random_array((count * most_rows, k), "bf16", seed=2)
    found = {}

    def draw():
        ends = random.integers(least_rows, most_rows + 1, count).cumsum()
        return ends, [tokens[a:b] for a, b in itertools.pairwise([0, *ends.tolist()])]

    def in_remul():
        _, rows = draw()
        found.pop("remul", None)
        start = time.perf_counter()
        found["remul"] = rows, client.matmul_many(zip(rows, kept, strict=True))
        return (time.perf_counter() - start) * 1e6

    def in_pytorch():
        ends, rows = draw()
        joined = pytorch.to_torch(tokens[: ends[-1]])
        found.pop("pytorch", None)
        start = time.perf_counter()
        offsets = torch.from_numpy(ends).to(pytorch.GPU, torch.int32)
        d = torch._grouped_mm(joined.to(pytorch.GPU), weights, offsets).cpu()
        seconds = time.perf_counter() - start
        found["pytorch"] = rows, np.split(pytorch.to_numpy(d), ends[:-1])
        return seconds * 1e6

    with remul.connect(daemon.address("--tune-candidates", "1"), transport="local") as client:
        kept = [client.put(each.cpu()) for each in weights]
        for _ in range(20):
            in_remul(), in_pytorch()
        ours, theirs = np.median([sweep.in_turns(in_remul, in_pytorch) for _ in range(7)], axis=0)
        note = f"the daemon ran it for {client.last_report.run_ns / 1e3:.0f} us"
    for rows, results in found.values():
        for x, weight, d in zip(rows, weights, results, strict=True):
            exact = (pytorch.to_gpu(x).double() @ weight.double()).cpu().numpy()
            require_close(d, exact, d.dtype, k, roundings=4)
    pytorch.free_cached()
    return {"remul": Figure(float(ours), note), "pytorch": Figure(float(theirs))}
