"""Finds the nearest tokens in GPT-2's embedding matrix, which the server holds.

The matrix is sent once; each query then sends one row, and only the best few scores come back. The
answers are checked against NumPy. Without --data, the model is downloaded, which needs
huggingface_hub and safetensors.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt

import remul

MODEL = "openai-community/gpt2"
WORDS = ["king", "three", "water", "London", "red", "run"]
NEIGHBOURS = 6
# GPT-2's vocabulary writes a leading space so.
SPACE = "\u0120"

Matrix = npt.NDArray[np.float32]


def download() -> tuple[Matrix, list[str]]:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        matrix = weights.get_tensor("wte.weight")
    rows = json.loads(Path(hf_hub_download(MODEL, "vocab.json")).read_bytes())
    return matrix, sorted(rows, key=rows.get)


def read(path: str) -> tuple[Matrix, list[str]]:
    with np.load(path) as data:
        return data["matrix"], data["tokens"].tolist()


def search(matrix: Matrix, tokens: list[str], words: list[str]) -> bool:
    """Prints each word's neighbours by cosine, and returns whether all agree with NumPy's."""
    unit = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
    reference = unit.astype(np.float64)
    # The most that rounding to f32 can move a product of two unit vectors.
    tolerance = unit.shape[1] * np.finfo(np.float32).eps / 2
    right = True
    with remul.connect() as client:
        stored = client.put(unit)
        device = client.info().devices[0].name
        print(f"Stored {unit.shape[0]} x {unit.shape[1]} on {device}, {client.transport} lane")
        for word in words:
            row = tokens.index(SPACE + word)
            start = time.perf_counter()
            scores, best = client.matmul(unit[row], stored.T, top_k=min(NEIGHBOURS + 1, len(unit)))
            seconds = time.perf_counter() - start

            exact = reference @ reference[row]
            # Tokens that tie within rounding may come in either order.
            ranked = np.abs(exact[best] - np.sort(exact)[::-1][: len(best)]).max() <= 2 * tolerance
            agrees = bool(ranked and np.abs(scores - exact[best]).max() <= tolerance)
            right &= agrees
            found = [
                f"{tokens[index].replace(SPACE, ' ')!r} {score:.2f}"
                for score, index in zip(scores, best, strict=True)
                if index != row
            ]
            print(
                f"{word} ({seconds * 1e3:.2f} ms): {', '.join(found)}{'' if agrees else ' WRONG'}"
            )
    print("All answers match NumPy." if right else "Some answers differ from NumPy's.")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="words that are one token each")
    parser.add_argument(
        "--data",
        default=os.environ.get("REMUL_GPT2_DATA"),
        metavar="FILE.npz",
        help="a file from --save, in place of the download (default: $REMUL_GPT2_DATA)",
    )
    parser.add_argument("--save", metavar="FILE.npz", help="write the matrix and tokens, and exit")
    parser.add_argument("--rows", type=int, metavar="N", help="use only the first N tokens")
    arguments = parser.parse_args()
    if arguments.rows is not None and arguments.rows < 1:
        parser.error("--rows must be 1 or more")

    matrix, tokens = read(arguments.data) if arguments.data else download()
    matrix, tokens = matrix[: arguments.rows], tokens[: arguments.rows]
    if arguments.save:
        np.savez_compressed(arguments.save, matrix=matrix, tokens=np.array(tokens))
        return 0

    words = arguments.words or [word for word in WORDS if SPACE + word in tokens] or WORDS
    if unknown := [word for word in words if SPACE + word not in tokens]:
        parser.error(f"not among these {len(tokens)} tokens: {', '.join(unknown)}")
    return 0 if search(matrix, tokens, words) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (remul.Error, OSError) as error:
        sys.exit(f"nearest_tokens: {error}")
