"""Runs the first MLP block of GPT-2 as one chain, and checks it against NumPy.

The server holds the weights, and the hidden layer never leaves its device. The inputs are some
tokens' embeddings. Without --data, the model is downloaded, which needs huggingface_hub and
safetensors.
"""

import argparse
import os
import sys
import time

import numpy as np
import numpy.typing as npt

import remul

MODEL = "openai-community/gpt2"
HIDDEN_UNITS = 3072
TOKENS = slice(1000, 1032)
WEIGHTS = ("c_fc.weight", "c_fc.bias", "c_proj.weight", "c_proj.bias")

# The weights, and the input under "x".
Block = dict[str, npt.NDArray[np.float32]]


def download() -> Block:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as model:
        block = {name: model.get_tensor(f"h.0.mlp.{name}") for name in WEIGHTS}
        x = model.get_slice("wte.weight")[TOKENS]
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        block["x"] = normal * model.get_tensor("h.0.ln_2.weight") + model.get_tensor(
            "h.0.ln_2.bias"
        )
    return block


def read(path: str) -> Block:
    with np.load(path) as data:
        return {name: data[name] for name in (*WEIGHTS, "x")}


def narrowed(block: Block, units: int | None) -> Block:
    return block | {
        "c_fc.weight": block["c_fc.weight"][:, :units],
        "c_fc.bias": block["c_fc.bias"][:units],
        "c_proj.weight": block["c_proj.weight"][:units],
    }


def in_numpy(block: Block) -> npt.NDArray[np.float64]:
    x, w1, b1, w2, b2 = (block[name].astype(np.float64) for name in ("x", *WEIGHTS))
    h = x @ w1 + b1
    h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
    return np.asarray(h @ w2 + b2)


def run(block: Block) -> bool:
    """Prints how the block went, and returns whether it is right."""
    (tokens, width), units = block["x"].shape, len(block["c_fc.bias"])
    part = "all" if units == HIDDEN_UNITS else f"only the first {units} of"
    with remul.connect() as client:
        print(
            f"{tokens} tokens of width {width} through {part} its {HIDDEN_UNITS} hidden units, "
            f"on {client.info().devices[0].name}, {client.transport} lane"
        )
        w1, b1, w2, b2 = (client.put(block[name]) for name in WEIGHTS)

        chain = client.chain()
        hidden = chain.matmul(block["x"], w1, bias=b1, activation="gelu")
        output = chain.matmul(hidden, w2, bias=b2)

        chain.run(output)  # The first call of a kind sets up memory and plans.
        start = time.perf_counter()
        (y,) = chain.run(output)
        seconds = time.perf_counter() - start

    exact = in_numpy(block)
    error = np.abs(y - exact).max() / np.abs(exact).max()
    right = bool(error < np.sqrt(width + units) * np.finfo(np.float32).eps)
    print(
        f"One request, {seconds * 1e3:.3f} ms; relative error {error:.1e}, "
        f"{'matches NumPy' if right else 'WRONG'}"
    )
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        default=os.environ.get("REMUL_GPT2_DATA"),
        metavar="FILE.npz",
        help="a file from --save, in place of the download (default: $REMUL_GPT2_DATA)",
    )
    parser.add_argument("--save", metavar="FILE.npz", help="write the weights and input, and exit")
    parser.add_argument("--units", type=int, metavar="N", help="use only the first N hidden units")
    arguments = parser.parse_args()
    if arguments.units is not None and arguments.units < 1:
        parser.error("--units must be 1 or more")

    try:
        block = narrowed(read(arguments.data) if arguments.data else download(), arguments.units)
    except KeyError as error:
        parser.error(f"the data lacks the block: {error.args[0]}")
    if arguments.save:
        np.savez_compressed(arguments.save, **block)  # type: ignore[arg-type]
        return 0
    return 0 if run(block) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (remul.Error, OSError) as error:
        sys.exit(f"mlp_block: {error}")
