"""The sweep's shapes: drawn from a seed, in families, and the same on every machine."""

import math
import random
from dataclasses import dataclass

# Bytes of an operand's element and of a result's, and real operations a second on Hopper.
TYPES = {
    "f16": (2, 2, 7e14),
    "bf16": (2, 2, 7e14),
    "f32": (4, 4, 5e13),
    "tf32": (4, 4, 3.5e14),
    "f64": (8, 8, 6e13),
    "c64": (8, 8, 5e13),
    "c128": (16, 16, 6e13),
    "int8": (1, 4, 1.3e15),
    "fp8": (1, 2, 1.3e15),
}
REAL = "f16", "bf16", "f32", "f64"
FLOATS = *REAL, "c64", "c128"
LAYOUTS = "NN", "NT", "TN", "TT"
MEMORY_RATE = 3.5e12
MOST_BYTES = 1 << 30
SEED = 15


@dataclass(frozen=True)
class Shape:
    dtype: str
    m: int
    n: int
    k: int
    batch: int = 1
    # For a and b: N if it is stored by rows, and T if it is the view of a stored transpose.
    layout: str = "NN"
    # The operand, "a" or "b", that is one matrix for the whole batch.
    shared: str = ""
    top_k: int = 0

    def __str__(self):
        return (
            f"top {self.top_k} of " * bool(self.top_k)
            + f"{self.batch:,} of " * (self.batch > 1)
            + f"{self.m} x {self.n} x {self.k}, {self.dtype}, {self.layout}"
            + f", one {self.shared.upper()}" * bool(self.shared)
        )

    def sizes(self):
        """Of a, b and the product."""
        matrices = {"a": (self.m, self.k), "b": (self.k, self.n), "d": (self.m, self.n)}
        return [
            (self.batch,) * (self.batch > 1 and name != self.shared) + size
            for name, size in matrices.items()
        ]

    def bytes(self):
        """Of a, b and the product."""
        operand, result, _ = TYPES[self.dtype]
        widths = operand, operand, result
        return [math.prod(size) * width for size, width in zip(self.sizes(), widths, strict=True)]

    def least_seconds(self):
        flops = 2 * self.batch * self.m * self.n * self.k * (4 if self.dtype[0] == "c" else 1)
        return max(flops / TYPES[self.dtype][2], sum(self.bytes()) / MEMORY_RATE)


class Draw(random.Random):
    """A method for each family gives its shape number `i`. Only `random()` is the same in every
    version of Python, so all else is made from that."""

    def pick(self, *choices):
        return choices[int(self.random() * len(choices))]

    def size(self, low, high, multiple=1):
        """Evenly spread over its logarithm."""
        return round(low * (high / low) ** self.random() / multiple) * multiple

    def types(self, i):
        dtype = [*TYPES][i % len(TYPES)]
        # PyTorch multiplies 8-bit operands quickly in one layout only.
        layout = "NT" if TYPES[dtype][0] == 1 else "NN"
        return Shape(dtype, *(self.size(512, 16384, 64) for _ in "mnk"), layout=layout)

    def layouts(self, i):
        sizes = (self.size(256, 16384, 8) for _ in "mnk")
        return Shape(REAL[i // 4], *sizes, layout=LAYOUTS[i % 4])

    def batches(self, i):
        sizes = (self.size(40, 1024, 8) for _ in "mnk")
        shared = self.pick("", "", "", "a", "b")
        return Shape(FLOATS[i % 6], *sizes, self.size(4, 20_000), self.pick(*LAYOUTS), shared)

    def tiny(self, i):
        m, n, k = (self.size(2, 32) for _ in "mnk")
        sizes = self.pick((m, m, m), (m, m, m), (m, n, k), (m, 1, m))
        layout = self.pick("NN", "NN", "NT", "TN")
        return Shape(FLOATS[i % 6], *sizes, self.size(10_000, 1_000_000), layout)

    def vectors(self, i):
        long, k = self.size(512, 500_000, 8), self.size(64, 200_000, 8)
        few, side = self.size(2, 16), self.size(64, 2048, 8)
        sizes = (
            (long, 1, k),
            (1, long, k),
            self.pick((few, long, k), (long, few, k)),
            (*self.pick((side, 1), (1, side)), self.size(64, 2048, 8), self.size(16, 20_000)),
            self.pick((1, 1, self.size(10**7, 10**9)), (long, self.size(512, 50_000, 8), 1)),
        )[i % 5]
        return Shape(FLOATS[i // 5 % 6], *sizes, layout=self.pick(*LAYOUTS))

    def tall(self, i):
        sizes = self.size(50_000, 20_000_000), self.narrow(), self.narrow()
        return Shape(REAL[i % 4], *sizes, layout=self.pick("NN", "NT"))

    def wide(self, i):
        sizes = self.narrow(), self.size(50_000, 20_000_000), self.narrow()
        return Shape(REAL[i % 4], *sizes, layout=self.pick("NN", "NT"))

    def deep(self, i):
        sizes = self.narrow(), self.narrow(), self.size(50_000, 20_000_000)
        return Shape(REAL[i % 4], *sizes, layout=self.pick("TN", "TN", "NT", "NN"))

    def narrow(self):
        return self.pick(self.size(3, 64), self.size(16, 1024, 8))

    def odd(self, i):
        batch = self.size(4, 2000) if i % 3 == 2 else 1
        low, high = (33, 1024) if batch > 1 else (200, 16384)
        sizes = (self.size(low, high) | 1 for _ in "mnk")
        dtype = ("f16", "bf16", "f32", "f16", "bf16", "f64", "tf32", "c64")[i % 8]
        return Shape(dtype, *sizes, batch, self.pick(*LAYOUTS))

    def search(self, i):
        few_rows = self.size(1, 512), self.size(50_000, 4_000_000)
        short_rows = self.size(20_000, 2_000_000), self.size(16, 8192, 8)
        m, n = (few_rows, short_rows)[i % 2]
        top_k = min((1, 10, 100, 1000)[i // 2 % 4], n // 4)
        dtype = self.pick("f16", "bf16", "f32")
        return Shape(dtype, m, n, self.size(32, 1024, 32), layout="NT", top_k=top_k)


# By the method of Draw: what the family is, and how many shapes it has.
FAMILIES = {
    "types": ("Large products in nine types", 27),
    "layouts": ("Transposed operands", 16),
    "batches": ("Batches of sizes from 40 to 1024", 24),
    "tiny": ("Batches of sizes from 2 to 32", 30),
    "vectors": ("Vectors, and up to 16 rows or columns", 30),
    "tall": ("Tall products", 12),
    "wide": ("Wide products", 12),
    "deep": ("Deep products", 16),
    "odd": ("Odd sizes", 24),
    "search": ("Top 1 to 1000, of long and short rows", 16),
}


def family(name):
    """Its shapes, which are long enough to time and short enough to time often."""
    draw, shapes = Draw(SEED + [*FAMILIES].index(name)), []
    least = 20e-6 if name == "tiny" else 100e-6
    while len(shapes) < FAMILIES[name][1]:
        shape = getattr(draw, name)(len(shapes))
        if least <= shape.least_seconds() <= 2e-3 and max(shape.bytes()) <= MOST_BYTES:
            shapes.append(shape)
    return shapes


def every():
    """Each shape of the sweep, with its family."""
    return {shape: name for name in FAMILIES for shape in family(name)}
