"""What a worker needs to encode text, with a checkpoint of MiniLM's sizes and random weights."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from . import host
from .figures import Figure
from .models import EPSILON, MINILM, POSITIONS, VOCABULARY
from .programs import daemon

TEXTS, BATCHES = 32, 5
PAD, UNKNOWN, FIRST, LAST = range(4)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{number}" for number in range(4, VOCABULARY))]
LAYER_NAMES = {
    "out": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "norm2": "output.LayerNorm",
}


def checkpoint_tensors(model):
    weights = model.arrays()
    tensors = {
        "embeddings.word_embeddings.weight": weights["words"],
        "embeddings.position_embeddings.weight": weights["positions"],
        "embeddings.token_type_embeddings.weight": np.zeros((2, model.width)),
    }
    for kind in ("weight", "bias"):
        tensors[f"embeddings.LayerNorm.{kind}"] = weights[f"norm.{kind}"]
        for layer in range(model.layers):
            parts = {name: weights[f"{layer}.{ours}.{kind}"] for ours, name in LAYER_NAMES.items()}
            names = (f"attention.self.{name}" for name in ("query", "key", "value"))
            parts.update(zip(names, np.split(weights[f"{layer}.qkv.{kind}"], 3), strict=True))
            tensors |= {f"encoder.layer.{layer}.{name}.{kind}": parts[name] for name in parts}
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def write_checkpoint(folder, model):
    from tokenizers import BertWordPieceTokenizer

    config = {
        "model_type": "bert",
        "architectures": ["BertModel"],
        "vocab_size": VOCABULARY,
        "type_vocab_size": 2,
        "max_position_embeddings": POSITIONS,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "hidden_size": model.width,
        "intermediate_size": 4 * model.width,
        "hidden_act": "gelu",
        "layer_norm_eps": EPSILON,
        "pad_token_id": PAD,
    }
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(checkpoint_tensors(model), folder / "model.safetensors")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))


@functools.cache
def problem():
    """Returns a checkpoint's folder, texts of mixed lengths, and their embeddings."""
    folder, random = tempfile.TemporaryDirectory(), np.random.default_rng(1)
    write_checkpoint(Path(folder.name), MINILM)
    words = [random.integers(4, VOCABULARY, random.integers(4, 100)) for _ in range(TEXTS)]
    exact = MINILM.in_f32([np.array([FIRST, *each, LAST], np.int32) for each in words])
    return folder, [" ".join(WORDS[word] for word in each) for each in words], exact


@contextlib.contextmanager
def encoder(way, environment=None):
    """Gives a function that has a new worker encode the texts, and returns its memory."""
    folder, texts, exact = problem()

    def encode():
        print(json.dumps(texts), file=worker.stdin, flush=True)
        reply = json.loads(worker.stdout.readline())
        for vector, expected in zip(reply["vectors"], exact, strict=True):
            MINILM.check(np.array([vector]), expected)
        held, most = (host.status_mib(field, reply["status"]) for field in ("VmRSS", "VmHWM"))
        return Figure(held, f"at most {most:.0f} MiB")

    command = sys.executable, "-P", Path(__file__).with_name("encoder.py"), way, folder.name
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as worker:
        if worker.stdout.readline() != "ready\n":
            raise RuntimeError(f"the worker that uses {way} did not start")
        yield encode


def through_remul():
    """The second worker is measured. The first has read the weights, to store them."""
    server = daemon.start()
    with encoder("remul", server.environment()) as encode:
        first = encode()
    with encoder("remul", server.environment()) as encode:
        encode()
        before = server.metric("remul_calls_total")
        memory = [encode() for _ in range(BATCHES)][-1]
        server.wait_for_replies()
        calls = (server.metric("remul_calls_total") - before) / BATCHES
    note = f"{memory.note}; the first worker holds {first.value:.0f} MiB, {first.note}"
    return {"memory": Figure(memory.value, note), "calls": Figure(calls)}


def by_transformers():
    with encoder("transformers") as encode:
        return [encode() for _ in range(BATCHES)][-1]
