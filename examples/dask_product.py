"""Multiplies two Dask arrays over one daemon or several, and checks the result against NumPy."""

import argparse
import os
import sys

import dask.array as da
import numpy as np

import remul
import remul.dask


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "addresses",
        nargs="*",
        default=[os.environ.get("REMUL_ADDRESS", "localhost:7365")],
        metavar="HOST:PORT",
    )
    addresses = parser.parse_args().addresses

    random = da.random.default_rng(0)
    a = random.standard_normal((2000, 600), chunks=(500, 300))
    b = random.standard_normal((600, 800), chunks=(300, 400))
    product = remul.dask.matmul(a, b, addresses)  # Nothing has run yet.

    right = np.allclose(product.compute(), a.compute() @ b.compute(), rtol=0, atol=1e-10)
    print(f"{product.npartitions} blocks of {product.shape}, on {', '.join(addresses)}")
    print("The result matches NumPy." if right else "The result differs from NumPy's.")
    return 0 if right else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except remul.Error as error:
        sys.exit(f"dask_product: {error}")
