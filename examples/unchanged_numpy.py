"""A NumPy program that knows nothing of remul. See docs/blas.md.

LD_PRELOAD=build/release/lib/libremul_blas.so python examples/unchanged_numpy.py 8192
"""

import sys
import time

import numpy as np


def main() -> None:
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, n, n))
    for _ in range(3):
        start = time.perf_counter()
        d = a @ b
        print(f"{n} x {n} x {n} in f64: {time.perf_counter() - start:.3f} s")
    # Products with a vector never leave the program.
    np.testing.assert_allclose(d @ b[0], a @ (b @ b[0]), atol=1e-12 * n)
    print("The result matches NumPy's own arithmetic.")


if __name__ == "__main__":
    main()
