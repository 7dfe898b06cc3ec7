"""A NumPy interpreter of programs, random programs, and a check of results against both."""

import itertools
import math

import ml_dtypes
import numpy as np
from reference import BF16, F16, F32, F64, gelu

import remul
from remul._base.arrays import FROM_WIRE
from remul.v1 import program_pb2 as graph

FLOATS = [F32, F16, BF16]
ACTIVATIONS = ["relu", "gelu", "gelu_erf", "silu", "tanh", "sigmoid"]

_erf = np.vectorize(math.erf, otypes=[F64])
_FUNCTIONS = {
    graph.FUNCTION_UNSPECIFIED: lambda x: x,
    graph.FUNCTION_RELU: lambda x: np.maximum(x, 0),
    graph.FUNCTION_GELU: gelu,
    graph.FUNCTION_GELU_ERF: lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    graph.FUNCTION_SILU: lambda x: x * (1 + np.tanh(x / 2)) / 2,
    graph.FUNCTION_TANH: np.tanh,
    graph.FUNCTION_SIGMOID: lambda x: (1 + np.tanh(x / 2)) / 2,
}
_OPERATORS = {
    graph.OPERATOR_ADD: np.add,
    graph.OPERATOR_SUBTRACT: np.subtract,
    graph.OPERATOR_SUBTRACT_FROM: lambda x, y: y - x,
    graph.OPERATOR_MULTIPLY: np.multiply,
}
_POOLINGS = {
    graph.POOLING_MEAN: lambda x: x.mean(0),
    graph.POOLING_FIRST: lambda x: x[0],
    graph.POOLING_LAST: lambda x: x[-1],
}


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class _Interpreter:
    """Has a method for each kind of node, which returns its value in f64, and its type."""

    def __init__(self, program, inputs, lengths, noise):
        self.noise = noise
        self.constants = [
            np.asarray(tensor).astype(dtype).reshape(shape)
            for tensor, dtype, shape in program._constants
        ]
        self.inputs = inputs
        rows = len(next(iter(inputs.values())))
        lengths = [rows] * (rows > 0) if lengths is None else lengths
        self.sequences = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *lengths]))]
        self.values, self.types = [], []

    def constant(self, node, field, default=None):
        if default is not None and not node.HasField(field):
            return default
        return self.constants[getattr(node, field)].astype(F64)

    def input(self, node):
        dtype = FROM_WIRE[node.data_type]
        values = np.asarray(self.inputs[node.name]).astype(dtype)
        return values.astype(F64) if node.width else values, dtype

    def matmul(self, node):
        product = self.values[node.x] @ self.constant(node, "weight")
        biased = product + self.constant(node, "bias", 0)
        return _FUNCTIONS[node.activation](biased), self.types[node.x]

    def arithmetic(self, node):
        y = {
            "node": lambda: self.values[node.node],
            "constant": lambda: self.constant(node, "constant"),
            "number": lambda: node.number,
        }[node.WhichOneof("y")]()
        return _OPERATORS[node.op](self.values[node.x], y), self.types[node.x]

    def activation(self, node):
        return _FUNCTIONS[node.function](self.values[node.x]), self.types[node.x]

    def layer_norm(self, node):
        x = self.values[node.x]
        return self.rms_norm(node, x - x.mean(1, keepdims=True))

    def rms_norm(self, node, centered=None):
        x = self.values[node.x] if centered is None else centered
        x = x / np.sqrt((x * x).mean(1, keepdims=True) + node.epsilon)
        scaled = x * self.constant(node, "gamma", 1) + self.constant(node, "beta", 0)
        return scaled, self.types[node.x]

    def softmax(self, node):
        return _softmax(self.values[node.x]), self.types[node.x]

    def normalize(self, node):
        x = self.values[node.x]
        return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12), self.types[node.x]

    def take(self, node):
        table = self.constants[node.table]
        return table[self.values[node.ids]].astype(F64), table.dtype

    def slice(self, node):
        return self.values[node.x][:, node.begin : node.end], self.types[node.x]

    def concat(self, node):
        return np.hstack([self.values[part] for part in node.parts]), self.types[node.parts[0]]

    def cast(self, node):
        return self.values[node.x], FROM_WIRE[node.data_type]

    def positions(self, _):
        indices = [index for rows in self.sequences for index in range(rows.stop - rows.start)]
        return np.array(indices, int), np.dtype(int)

    def attention(self, node):
        result = np.empty_like(self.values[node.q])
        for rows in self.sequences:
            length = rows.stop - rows.start
            q, k, v = (
                self.values[each][rows].reshape(length, node.heads, -1).swapaxes(0, 1)
                for each in (node.q, node.k, node.v)
            )
            scores = q @ k.mT / math.sqrt(q.shape[-1])
            if self.noise:  # A score is a sum in f32, whose error the softmax passes on.
                size = np.sqrt(q**2 @ k.mT**2 + q.shape[-1] * scores**2 / 4)
                scores += np.finfo(F32).eps * size * self.noise.choice([-0.5, 0.5], scores.shape)
            if node.causal:
                scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
            result[rows] = (_softmax(scores) @ v).swapaxes(0, 1).reshape(length, -1)
        return result, self.types[node.q]

    def pool(self, node):
        x = self.values[node.x]
        rows = [_POOLINGS[node.pooling](x[each]) for each in self.sequences]
        return np.reshape(rows, (-1, x.shape[1])), self.types[node.x]


def _run(program, inputs, lengths, noise=None):
    """`noise` is a generator, and adds to each value what a rounding to its type could."""
    interpreter = _Interpreter(program, inputs, lengths, noise)
    for node in program._graph.nodes:
        kind = node.WhichOneof("kind")
        value, dtype = getattr(interpreter, kind)(getattr(node, kind))
        if noise and kind not in ("input", "take", "slice", "concat", "positions"):
            info = ml_dtypes.finfo(dtype)
            spacing = float(info.eps) * np.abs(value) + float(info.smallest_subnormal)
            # Sums and functions in f32 err by a few units of their terms, not of their result.
            spacing += 8 * float(np.finfo(F32).eps) * (1 + np.abs(value).max(1, keepdims=True))
            value = value + spacing * noise.choice([-0.5, 0.5], value.shape)
        interpreter.values.append(value)
        interpreter.types.append(dtype)
    return {
        output.name: (interpreter.values[output.node], interpreter.types[output.node])
        for output in program._graph.outputs
    }


def interpret(program, inputs, lengths=None):
    """Returns the outputs in f64. Only inputs and constants are rounded to their types."""
    return {name: value for name, (value, _) in _run(program, inputs, lengths).items()}


def expect(program, inputs, lengths=None):
    """Returns a check of outputs, which may err by a few times what rounding is seen to do."""
    exact, noise = _run(program, inputs, lengths), np.random.default_rng(0)
    noisy = [_run(program, inputs, lengths, noise) for _ in range(4)]

    def check(outputs):
        assert isinstance(outputs, dict), outputs
        assert list(outputs) == list(exact)
        for name, (value, dtype) in exact.items():
            assert (outputs[name].dtype, outputs[name].shape) == (dtype, value.shape), name
            bound = 6 * max(np.abs(each[name][0] - value).max(initial=0) for each in noisy)
            error = np.abs(outputs[name].astype(F64) - value).max(initial=0)
            assert error <= bound, f"{name} errs by {error}, above {bound}"

    return check


def assert_outputs(outputs, program, inputs, lengths=None):
    expect(program, inputs, lengths)(outputs)


class RandomProgram:
    """A `program` with every kind of node, in a random order, and `call`s for it."""

    WIDTHS = (1, 3, 8, 17, 24, 33, 64, 100, 130)
    TABLE_ROWS = 23
    MAX_LENGTH = 70

    def __init__(self, seed, dtype):
        self.random = np.random.default_rng(seed)
        p = self.program = remul.Program()
        self.widths = {name: self.pick(self.WIDTHS[1:]) for name in "xy"}
        self.values = [p.input(name, dtype, width) for name, width in self.widths.items()]
        self.ids = p.input("ids", self.pick([np.int32, np.int64]))
        self.read = set()
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for step in self.random.permutation([*steps, *steps, *[self.add_matmul] * 3]):
            self.values.append(step(self.operand(unpooled=step.__name__ in _NEED_SEQUENCES)))
        unread = [value for value in self.values if value not in self.read]
        for index, value in enumerate([*unread[-31:], self.pick(self.values)]):
            p.output(f"out{index}", value)

    def call(self, lengths):
        """Returns inputs for sequences of these lengths."""
        rows = sum(lengths)
        inputs = {name: self.normal(rows, width) for name, width in self.widths.items()}
        return inputs | {"ids": self.random.integers(self.TABLE_ROWS, size=rows)}

    def lengths(self):
        longest = self.pick([1, 5, self.MAX_LENGTH])
        return self.random.integers(1, longest + 1, self.random.integers(1, 5)).tolist()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(F32)

    def row(self, x):
        return self.normal(x.width).astype(self.pick([F32, x.dtype]))

    def maybe(self, value):
        return self.pick([value, value, None])

    def operand(self, *, unpooled=False, like=None):
        """Returns one of the last few values that fit, so that the graph grows deep."""
        fitting = [
            value
            for value in self.values
            if not (unpooled and value.pooled)
            and (like is None or (value.dtype, value.pooled) == (like.dtype, like.pooled))
        ]
        value = self.pick(fitting[-3:])
        self.read.add(value)
        return value

    def project(self, x, width, activation=None):
        weight = self.normal(x.width, width) / math.sqrt(x.width)
        weight = self.pick([weight, np.asfortranarray(weight)])
        bias = self.maybe(self.normal(width))
        return self.program.matmul(x, weight, bias=bias, activation=activation)

    def add_matmul(self, x):
        return self.project(x, self.pick(self.WIDTHS), self.maybe(self.pick(ACTIVATIONS)))

    def combine(self, x, y):
        return self.pick([lambda: x + y, lambda: x - y, lambda: y - x, lambda: y * x])()

    def add_arithmetic_of_values(self, x):
        y = self.operand(like=x)
        if y.width != x.width and 1 not in (x.width, y.width):
            y = self.project(y, self.pick([x.width, x.width, 1]))
        return self.combine(x, y)

    def add_arithmetic_with_constant(self, x):
        return self.combine(x, self.pick([self.row(x), self.random.uniform(-2, 2)]))

    def add_activation(self, x):
        return self.program.activation(x, self.pick(ACTIVATIONS))

    def add_layer_norm(self, x):
        return self.program.layer_norm(x, self.maybe(self.row(x)), self.maybe(self.row(x)), 0.01)

    def add_rms_norm(self, x):
        return self.program.rms_norm(x, self.maybe(self.row(x)), eps=0.01)

    def add_softmax(self, x):
        return self.program.softmax(x)

    def add_normalize(self, x):
        # A row near zero has no direction that rounding would keep.
        return self.program.normalize(self.program.concat([x, x[:, :1] * 0 + 1]))

    def add_take(self, x):
        table = self.normal(self.TABLE_ROWS, x.width).astype(x.dtype)
        return x + self.program.take(table, self.ids)

    def add_positions(self, x):
        table = self.normal(self.MAX_LENGTH, x.width).astype(x.dtype)
        return self.program.take(table, self.program.positions()) + x

    def add_slice(self, x):
        begin = self.random.integers(x.width)
        return x[:, begin : self.random.integers(begin, x.width) + 1]

    def add_concat(self, x):
        return self.program.concat([x, *(self.operand(like=x) for _ in range(self.pick([1, 2])))])

    def add_cast(self, x):
        other = self.pick([dtype for dtype in FLOATS if dtype != x.dtype])
        # Until pooling, a graph keeps to the type that was asked for.
        cast = self.program.cast(x, other)
        return cast if x.pooled else self.program.cast(cast * 0.75, x.dtype)

    def add_attention(self, x):
        heads, head_width = self.pick([1, 2, 3]), self.pick([1, 7, 16, 32, 64, 80])
        q, k, v = (self.project(x, heads * head_width) for _ in range(3))
        return self.program.attention(q, k, v, heads=heads, causal=self.pick([False, True]))

    def add_pool(self, x):
        return self.program.pool(x, self.pick(["mean", "first", "last"]))


_NEED_SEQUENCES = {"add_take", "add_positions", "add_attention", "add_pool"}
