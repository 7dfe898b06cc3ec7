"""Whole models in f16 with random weights, as workloads: remul programs, and plain PyTorch."""

import functools
from dataclasses import dataclass

import numpy as np

import remul

from . import pytorch
from .operands import WrongResult

VOCABULARY, POSITIONS, EPSILON = 30522, 512, 1e-12


class RandomWeights(dict):
    """Tensors on the GPU by name, the same in every process. Matrices are [outputs, inputs]."""

    def __init__(self):
        self._random = pytorch.load().Generator(pytorch.GPU).manual_seed(0)

    def add(self, name, shape, mean=0.0, deviation=0.1):
        torch = pytorch.load()
        values = torch.empty(shape, dtype=torch.float16, device=pytorch.GPU)
        self[name] = values.normal_(mean, deviation, generator=self._random)

    def add_linear(self, name, inputs, outputs):
        self.add(f"{name}.weight", (outputs, inputs), deviation=inputs**-0.5)
        self.add(f"{name}.bias", outputs)

    def add_norm(self, name, width):
        self.add(f"{name}.weight", width, mean=1.0)
        self.add(f"{name}.bias", width)


def layer_of(weights, name):
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


class Model:
    """A subclass gives `name`, `inputs`, `weights`, `apply`, `program` and `caller`."""

    def forward(self):
        return functools.partial(self.apply, self.weights())

    def arrays(self):
        return {name: tensor.cpu().numpy() for name, tensor in self.weights().items()}

    def store(self, client):
        client.put_program(self.program(self.arrays()), self.name)

    def in_f32(self, inputs):
        weights = {name: tensor.float() for name, tensor in self.weights().items()}
        return [self.apply(weights, pytorch.to_gpu(x)).cpu().numpy() for x in inputs]

    def expected(self, count):
        return self.in_f32(self.inputs(count))

    def check(self, result, expected):
        """Rounding to f16 costs about 0.1%. Another caller's result is off by far more than 1%."""
        error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        if result.shape != expected.shape or not error < 0.01:
            raise WrongResult(f"a result of {self.name}, {result.shape}, is off by {error:.2%}")


@dataclass(frozen=True)
class Mlp(Model):
    """Linear layers with ReLU between them."""

    name: str
    layers: int
    width: int

    def inputs(self, count):
        return list(np.random.default_rng(1).normal(size=(count, 1, self.width)).astype(np.float16))

    def weights(self):
        weights = RandomWeights()
        for layer in range(self.layers):
            weights.add_linear(layer, self.width, self.width)
        return weights

    def apply(self, weights, x):
        functional = pytorch.load().nn.functional
        x = x.to(weights["0.bias"].dtype)
        for layer in range(self.layers):
            x = functional.linear(x.relu_() if layer else x, *layer_of(weights, layer))
        return x

    def program(self, weights):
        program = remul.Program()
        x = program.input("x", np.float16, self.width)
        for layer in range(self.layers):
            w, bias = layer_of(weights, layer)
            activation = "relu" if layer + 1 < self.layers else None
            x = program.matmul(x, w.T, bias=bias, activation=activation)
        program.output("y", x)
        return program

    def caller(self, client):
        model = client.program(self.name)
        return lambda x: model(x=x)["y"]


@dataclass(frozen=True)
class Bert(Model):
    """From one sequence of token ids to the mean of its last states. Q, K and V are one product."""

    name: str
    layers: int
    width: int
    tokens: int
    heads: int = 12

    def inputs(self, count):
        return list(np.random.default_rng(1).integers(0, VOCABULARY, (count, self.tokens), "i4"))

    def weights(self):
        weights, width = RandomWeights(), self.width
        weights.add("words", (VOCABULARY, width))
        weights.add("positions", (POSITIONS, width))
        weights.add_norm("norm", width)
        for layer in range(self.layers):
            weights.add_linear(f"{layer}.qkv", width, 3 * width)
            weights.add_linear(f"{layer}.out", width, width)
            weights.add_norm(f"{layer}.norm1", width)
            weights.add_linear(f"{layer}.up", width, 4 * width)
            weights.add_linear(f"{layer}.down", 4 * width, width)
            weights.add_norm(f"{layer}.norm2", width)
        return weights

    def apply(self, weights, ids):
        functional = pytorch.load().nn.functional

        def linear(x, name):
            return functional.linear(x, *layer_of(weights, name))

        def norm(x, name):
            return functional.layer_norm(x, (self.width,), *layer_of(weights, name), EPSILON)

        count = len(ids)
        x = functional.embedding(ids, weights["words"]) + weights["positions"][:count]
        x = norm(x, "norm")
        for layer in range(self.layers):
            qkv = linear(x, f"{layer}.qkv").view(1, count, 3, self.heads, -1)
            mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
            mixed = mixed.transpose(1, 2).reshape(count, self.width)
            x = norm(linear(mixed, f"{layer}.out") + x, f"{layer}.norm1")
            hidden = functional.gelu(linear(x, f"{layer}.up"))
            x = norm(linear(hidden, f"{layer}.down") + x, f"{layer}.norm2")
        return x.mean(dim=0, keepdim=True)

    def program(self, weights):
        p, width = remul.Program(), self.width

        def linear(x, name):
            w, bias = layer_of(weights, name)
            return p.matmul(x, w.T, bias=bias)

        def norm(x, name):
            return p.layer_norm(x, *layer_of(weights, name), eps=EPSILON)

        words = p.take(weights["words"], p.input("ids", np.int32))
        x = norm(words + p.take(weights["positions"], p.positions()), "norm")
        for layer in range(self.layers):
            qkv = linear(x, f"{layer}.qkv")
            q, k, v = (qkv[:, at : at + width] for at in (0, width, 2 * width))
            mixed = p.attention(q, k, v, heads=self.heads)
            x = norm(linear(mixed, f"{layer}.out") + x, f"{layer}.norm1")
            hidden = p.activation(linear(x, f"{layer}.up"), "gelu_erf")
            x = norm(linear(hidden, f"{layer}.down") + x, f"{layer}.norm2")
        p.output("embedding", p.pool(x, "mean"))
        return p

    def caller(self, client):
        model, lengths = client.program(self.name), [self.tokens]
        return lambda ids: model(ids=ids, lengths=lengths)["embedding"]

    def forward(self):
        return functools.partial(self.apply, shared_weights(self.layers, self.width))


@functools.cache
def shared_weights(layers, width):
    """A process holds one copy of a model, whatever the lengths that it has graphs for."""
    return Bert("", layers, width, tokens=0).weights()


MLP = Mlp("mlp", layers=4, width=1024)
MINILM = Bert("minilm", layers=6, width=384, tokens=32)
BERT_32 = Bert("bert-32", layers=12, width=768, tokens=32)
BERT_128 = Bert("bert-128", layers=12, width=768, tokens=128)
