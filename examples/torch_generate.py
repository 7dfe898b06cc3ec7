"""Generates text with distilgpt2, whose weights the server holds, and checks it against PyTorch.

The model is downloaded, which needs transformers.
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import remul
import remul.torch

MODEL = "distilbert/distilgpt2"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The fastest way to multiply two matrices is")
    parser.add_argument("--tokens", type=int, default=20, metavar="N", help="how many to generate")
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("give a prompt that is not empty, and --tokens of 1 or more")

    with remul.connect() as client:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

        def generate() -> str:
            tokens = model.generate(
                **tokenizer(arguments.prompt, return_tensors="pt"),
                max_new_tokens=arguments.tokens,
                do_sample=False,
                pad_token_id=tokenizer.eos_token_id,
            )
            return str(tokenizer.decode(tokens[0]))

        def megabytes() -> str:
            return f"{sum(each.nbytes for each in model.parameters()) / 1e6:.0f} MB"

        expected, before = generate(), megabytes()
        remul.torch.offload(model, client)
        text = generate()
    print(f"Parameters on the host: {before}, then {megabytes()}")
    print(repr(text))
    print("The text matches PyTorch's." if text == expected else f"PyTorch wrote {expected!r}")
    return 0 if text == expected else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (remul.Error, OSError) as error:
        sys.exit(f"torch_generate: {error}")
