"""From a configuration and weights to a program."""

from collections.abc import Callable
from typing import Any

import numpy as np

from remul._base.arrays import F32, DType, Shape
from remul.models._config import Config, Encoder, Module
from remul.models._weights import Weights
from remul.program import Activation, Program, Value

# Part of the fingerprint. Raise it when the same files come to give another graph.
VERSION = 1
# Gives a matrix of the weights as a constant: an array, or a stored tensor.
ReadMatrix = Callable[[Weights, str, Shape, DType], Any]


class Builder:
    """The transformer works in `dtype`, and all after pooling in float32.

    The inputs are "ids", with "types" for a BERT classifier or "positions" for RoBERTa. The
    output is "embedding" or "logits".
    """

    def __init__(self, config: Config, dtype: DType) -> None:
        self._config = config
        self._dtype = dtype
        self._weights = Weights(config.folder, config.encoder.family.weight_prefix)
        self._module_weights = {
            module: Weights(module.folder)
            for module in config.modules
            if module.kind != "Normalize"
        }
        every = self._weights, *self._module_weights.values()
        self.files = [path for weights in every for path in weights.files]
        # With the contents of `files`, these decide the program.
        modules = [module._replace(folder=None) for module in config.modules]  # type: ignore[arg-type]
        self.settings = VERSION, dtype.name, config.encoder, config.labels, config.poolings, modules

    def build(self, read_matrix: ReadMatrix) -> Program:
        config, p = self._config, Program()
        layers = _Layers(p, self._weights, read_matrix)
        h = self._embeddings(layers)
        for index in range(config.encoder.layers):
            h = _block(layers, config.encoder, index, h)
        if config.labels is not None:
            hidden, activation, last = config.encoder.family.head
            h = layers.linear(hidden, p.cast(p.pool(h, "first"), F32), h.width, activation)
            p.output("logits", layers.linear(last, h, len(config.labels)))
            return p
        pooled = [p.cast(p.pool(h, how), F32) for how in config.poolings]
        h = p.concat(pooled) if len(pooled) > 1 else pooled[0]
        for module in config.modules:
            h = self._module(p, module, h, read_matrix)
        p.output("embedding", h)
        return p

    def _embeddings(self, layers: "_Layers") -> Value:
        p, encoder = layers.p, self._config.encoder

        def embed(kind: str, rows: int, ids: Value) -> Value:
            name = f"embeddings.{kind}_embeddings.weight"
            return p.take(layers.matrix(name, (rows, encoder.width), self._dtype), ids)

        h = embed("word", encoder.vocabulary, p.input("ids", np.int32))
        if (
            self._config.labels is not None
            and encoder.token_types > 1
            and encoder.padding_id is None
        ):
            h += embed("token_type", encoder.token_types, p.input("types", np.int32))
        elif encoder.token_types:
            shape = encoder.token_types, encoder.width
            h += self._weights.read("embeddings.token_type_embeddings.weight", shape, F32)[0]
        # RoBERTa does not count a padding token that stands in the text, so it takes an input.
        positions = p.positions() if encoder.padding_id is None else p.input("positions", np.int32)
        h += embed("position", encoder.positions, positions)
        return layers.norm("embeddings.LayerNorm", h, encoder.eps)

    def _module(self, p: Program, module: Module, x: Value, read_matrix: ReadMatrix) -> Value:
        if module.kind == "Normalize":
            return p.normalize(x)
        layers = _Layers(p, self._module_weights[module], read_matrix)
        if module.kind == "LayerNorm":
            return layers.norm("norm", x, 1e-5)
        return layers.linear("linear", x, module.width, module.activation, bias=module.bias)


class _Layers:
    """Adds PyTorch's layers to a program, by the names of their weights."""

    def __init__(self, p: Program, weights: Weights, read_matrix: ReadMatrix) -> None:
        self.p = p
        self._weights = weights
        self._read_matrix = read_matrix

    def matrix(self, name: str, shape: Shape, dtype: DType) -> Any:
        return self._read_matrix(self._weights, name, shape, dtype)

    def linear(
        self,
        name: str,
        x: Value,
        width: int,
        activation: Activation | None = None,
        bias: bool = True,
    ) -> Value:
        weight = self.matrix(f"{name}.weight", (width, x.width), x.dtype)
        row = self._weights.read(f"{name}.bias", (width,), x.dtype) if bias else None
        return self.p.matmul(x, weight.T, bias=row, activation=activation)

    def norm(self, name: str, x: Value, eps: float) -> Value:
        gamma, beta = (
            self._weights.read(f"{name}.{n}", (x.width,), F32) for n in ("weight", "bias")
        )
        return self.p.layer_norm(x, gamma, beta, eps)


def _block(layers: _Layers, encoder: Encoder, index: int, h: Value) -> Value:
    family, width = encoder.family, encoder.width
    names = (f"{family.layer}.{index}.{part}" for part in family.parts)
    *projections, merge, first_norm, up, down, second_norm = names
    q, k, v = (layers.linear(name, h, width) for name in projections)
    attended = layers.p.attention(q, k, v, encoder.heads)
    h = layers.norm(first_norm, layers.linear(merge, attended, width) + h, encoder.eps)
    inner = layers.linear(up, h, encoder.inner_width, encoder.activation)
    return layers.norm(second_norm, layers.linear(down, inner, width) + h, encoder.eps)
