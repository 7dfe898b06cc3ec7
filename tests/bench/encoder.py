"""A worker that encodes text: `encoder.py remul|transformers FOLDER`, with texts on its input.

It is a program of its own, and imports only what its way needs, since its memory is measured.
"""

import json
import sys
from pathlib import Path


def by_remul(folder):
    import remul.models

    return remul.models.load(remul.connect(transport="local"), folder).encode


def by_transformers(folder):
    import torch
    from transformers import AutoModel, PreTrainedTokenizerFast, logging

    logging.disable_progress_bar()
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False).half().to("cuda")
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=f"{folder}/tokenizer.json", pad_token="[PAD]"
    )

    @torch.no_grad()
    def encode(texts):
        batch = tokenizer(texts, padding=True, return_tensors="pt").to(model.device)
        mask = batch["attention_mask"][..., None]
        return ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).cpu().numpy()

    return encode


def main(way, folder):
    encode = {"remul": by_remul, "transformers": by_transformers}[way](folder)
    print("ready", flush=True)
    for line in sys.stdin:
        vectors = encode(json.loads(line))
        status = Path("/proc/self/status").read_text()
        print(json.dumps({"status": status, "vectors": vectors.tolist()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
