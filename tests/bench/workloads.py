"""Work that many callers repeat, each with an input of its own, against shared weights.

A workload says how remul does it and how PyTorch does, and checks the results of both:

    inputs(count)      one NumPy array for each caller
    expected(count)    their exact results
    check(result, expected)
    store(client)      puts the weights on the server, under the workload's name
    caller(client)     gives the function that a caller then applies to its input
    forward()          puts the weights on the GPU, and gives that function in PyTorch
"""

import functools
from dataclasses import dataclass

import numpy as np

from . import pytorch
from .operands import DTYPES, SMALL, in_parallel, random_array, require_close


@dataclass(frozen=True)
class Products:
    """One bf16 row times a k x n matrix, or times several in a chain."""

    name: str
    k: int
    n: int
    layers: int = 1

    def matrices(self):
        return [random_array((self.k, self.n), "bf16", 2 + layer) for layer in range(self.layers)]

    def inputs(self, count):
        return list(random_array((count, 1, self.k), "bf16", seed=1))

    def expected(self, count):
        rows = np.concatenate(self.inputs(count)).astype(np.float64)
        for w in self.matrices():
            times = functools.partial(times_block, rows)
            rows = np.hstack(in_parallel(times, np.array_split(w, 64, axis=1)))
        return rows[:, None]

    def check(self, result, expected):
        require_close(result, expected, DTYPES["bf16"], self.k, roundings=self.layers)

    def store(self, client):
        for layer, w in enumerate(self.matrices()):
            client.put(w, f"{self.name}/{layer}")

    def caller(self, client):
        first, *later = (client.get(f"{self.name}/{layer}") for layer in range(self.layers))
        if not later:
            return lambda x: client.matmul(x, first)
        row, chain = np.empty((1, self.k), DTYPES["bf16"]), client.chain()
        last = functools.reduce(chain.matmul, later, chain.matmul(row, first))

        def run(x):
            row[...] = x
            return chain.run(last)[0]

        return run

    def forward(self):
        matrices = [pytorch.to_gpu(w) for w in self.matrices()]
        return functools.partial(functools.reduce, pytorch.load().mm, matrices)


def times_block(rows, block):
    """Wakes no BLAS threads, which would spin during the next measurement."""
    return np.einsum("ik,kn->in", rows, block.astype(np.float64))


SMALL_PRODUCT = Products("small", SMALL, SMALL)
WIDE_PRODUCT = Products("wide", 8192, 28672)
CHAIN = Products("chain", SMALL, SMALL, layers=8)
