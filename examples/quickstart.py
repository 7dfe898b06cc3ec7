"""Multiplies through the server at $REMUL_ADDRESS, and checks the results against NumPy."""

import sys
import time

import numpy as np
import numpy.typing as npt

import remul

Matrix = npt.NDArray[np.float32]


def multiply(client: remul.Client, title: str, a: Matrix, b: npt.ArrayLike) -> bool:
    """Prints how one product went, and returns whether it is right."""
    client.matmul(a, b)  # The first call of a kind sets up memory and plans.
    start = time.perf_counter()
    result = client.matmul(a, b)
    seconds = time.perf_counter() - start
    report = client.last_report
    assert report is not None

    exact = a.astype(np.float64) @ np.asarray(b, np.float64)
    error = np.abs(result - exact).max() / np.abs(exact).max()
    right = bool(error < np.sqrt(a.shape[-1]) * np.finfo(np.float32).eps)
    print(
        f"{title}: {seconds * 1e3:.3f} ms, {report.run_ns / 1e6:.3f} ms of it on device "
        f"{report.device}; relative error {error:.1e}, {'matches NumPy' if right else 'WRONG'}"
    )
    return right


def main() -> int:
    random = np.random.default_rng(0)
    a = random.standard_normal((512, 1024), np.float32)
    b = random.standard_normal((1024, 1024), np.float32)

    with remul.connect() as client:
        devices = ", ".join(f"{each.name} ({each.kind})" for each in client.info().devices)
        print(f"Python client, {client.transport} lane, on {devices}")
        sent = multiply(client, "f32 512 x 1024 x 1024, both sent", a, b)
        weights = client.put(b)  # From here on, only the other operand travels.
        stored = multiply(client, "f32 1 x 1024 x 1024, B stored", a[:1], weights)
    return 0 if sent and stored else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except remul.Error as error:
        sys.exit(f"quickstart: {error}")
