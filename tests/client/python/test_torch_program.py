"""`remul.torch.to_program` against the modules themselves."""

import collections

import extras
import numpy as np
import pytest
from programs import assert_outputs, interpret

extras.need("torch")

import torch
from torch import nn
from torch.nn import functional as F

import remul
import remul.torch


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


class Function(nn.Module):
    """Calls `function(self, x)`, with layers of 6 columns at hand."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b = nn.Linear(6, 6), nn.Linear(6, 6, bias=False)
        self.row = nn.Parameter(torch.randn(6))
        self.register_buffer("spread", torch.rand(6) + 1, persistent=False)

    def forward(self, x):
        return self.function(self, x)


def trained_batch_norm(width):
    norm = nn.BatchNorm1d(width)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    norm(torch.randn(20, width) * 3 + 1)
    return norm


def rms_norm_by_hand(m, x):
    return m.row * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1))


def layer_norm_by_hand(m, x):
    x = x - x.mean(1, keepdim=True)
    return x / torch.sqrt((x * x).mean(1, keepdim=True) + 0.1) * (1 + m.row)


def in_place(m, x):
    h = m.a(x)
    same = h.view(-1, 6)
    h += x
    h.relu_()
    return same


def gated(m, x):
    gate, value = m.a(x).chunk(2, dim=-1)
    return F.silu(gate) * value


MODULES = {
    "mlp": lambda: nn.Sequential(
        *(nn.Linear(6, 9), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(9, 8), nn.GELU()),
        *(nn.LayerNorm(8), nn.GELU("tanh"), nn.RMSNorm(8), nn.GLU(), nn.LeakyReLU(0.2)),
        *(trained_batch_norm(4), nn.Tanh(), nn.Identity(), nn.Sigmoid(), nn.Softmax(-1)),
    ),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)),
    "residual": lambda: Function(lambda m, x: x + m.b(F.silu(m.a(x)))),
    "gated": lambda: Function(gated),
    "highway": lambda: Function(lambda m, x: (g := m.a(x)[:, :1].sigmoid()) * x + (1 - g) * m.b(x)),
    "constants": lambda: Function(lambda m, x: (m.row.exp() - x) / m.spread / 3 * m.row[0]),
    "alpha": lambda: Function(lambda m, x: torch.sub(-x, m.a(x), alpha=3) ** 3),
    "products": lambda: Function(lambda m, x: torch.addmm(m.row, x @ m.a.weight.T, m.b.weight)),
    "scaled_product": lambda: Function(lambda m, x: torch.addmm(x, x, m.b.weight, beta=2, alpha=3)),
    "parts": lambda: Function(lambda m, x: torch.cat([*x.split([1, 5], 1)[::-1], x[:, -2:]], 1)),
    "column": lambda: Function(lambda m, x: x[:, -1].unsqueeze(1) * m.row + x[:, None, 2]),
    "dot": lambda: Function(lambda m, x: (F.normalize(m.a(x)) * F.normalize(x, dim=-1)).sum(1)),
    "length": lambda: Function(lambda m, x: x / x.norm(dim=-1, keepdim=True)),
    "rms_norm_by_hand": lambda: Function(rms_norm_by_hand),
    "layer_norm_by_hand": lambda: Function(layer_norm_by_hand),
    "in_place": lambda: Function(in_place),
    "views": lambda: Function(lambda m, x: m.a(x.reshape(x.size(0), 2, 3).tanh().flatten(1))),
    "unused": lambda: Function(lambda m, x: (x.cumsum(0), m.a(x))[1]),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_program_computes_what_its_module_does(name):
    module, x = MODULES[name]().eval(), torch.randn(7, 6)
    program = remul.torch.to_program(module, x[:1])
    (input_name,) = program._input_names
    assert input_name == ("x" if isinstance(module, Function) else "input")
    expected = module(x).detach().reshape(7, -1)
    found = interpret(program, {input_name: x.numpy()})
    np.testing.assert_allclose(found["output"], expected, rtol=1e-5, atol=1e-5)


class Critic(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.pack = pack
        self.table, self.body = nn.Embedding(10, 4), nn.Linear(10, 3)

    def forward(self, State, action, *, scale=1.0):
        h = self.body(torch.cat([State.flatten(1), self.table(action)], dim=-1)) * scale
        return self.pack(h.softmax(-1), h[:, 0])


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (lambda p, v: (p, v), ["output_0", "output_1"]),
        (lambda p, v: {"p": p, "unused": None, "v": v}, ["p", "v"]),
        (collections.namedtuple("Result", "p v"), ["p", "v"]),
    ],
)
def test_several_inputs_and_outputs(pack, names):
    module, state, action = Critic(pack), torch.randn(5, 2, 3), torch.arange(5)
    program = remul.torch.to_program(module, {"scale": 2.0, "action": action, "State": state})
    found = interpret(program, {"State": state.flatten(1).numpy(), "action": action.numpy()})
    assert list(found) == names
    module.pack = lambda p, v: (p, v[:, None])
    for name, expected in zip(names, module(state, action, scale=2.0), strict=True):
        np.testing.assert_allclose(found[name], expected.detach(), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_on_the_server_with_the_weights_as_they_were(client, dtype):
    module = nn.Sequential(nn.Linear(6, 33), trained_batch_norm(33), nn.SiLU(), nn.Linear(33, 2))
    x = torch.randn(9, 6).to(dtype)
    program = remul.torch.to_program(module.eval().to(dtype), x)
    expected = module(x).detach()
    nn.init.zeros_(module[0].weight)
    outputs = client.put_program(program, "module")(input=x)
    assert_outputs(outputs, program, {"input": x.float().numpy()})
    tolerance = 8 * torch.finfo(dtype).eps
    found = remul.torch.as_tensor(outputs["output"])
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: x.cumsum(1), "aten.cumsum.* in forward .*no such node"),
        (lambda m, x: x - x.mean(0), "aten.mean.*across rows"),
        (lambda m, x: x - x.mean(), "aten.mean.*across rows"),
        (lambda m, x: x.softmax(0), "softmax.*across rows"),
        (lambda m, x: F.normalize(x, dim=0), "norm.*no such node"),
        (lambda m, x: x @ x.T, "aten.(permute|t|numpy_T)"),
        (lambda m, x: torch.cat([x, x]), "aten.cat.*across rows"),
        (lambda m, x: x.view(-1, 3), "aten.view.*across rows"),
        (lambda m, x: x[:1] + x, "aten.slice.*across rows"),
        (lambda m, x: x[:, 0] * x[:, :1], "aten.mul.*across rows"),
        (lambda m, x: x / x.shape[0], "aten.div.*the number of rows"),
        (lambda m, x: x / m.a(x), "aten.div.*only by constants"),
        (lambda m, x: x[:, ::2], "aten.slice.*step"),
        (lambda m, x: x.view(-1, 2, 3).softmax(-1), "softmax.*parts of rows"),
        (lambda m, x: x + torch.randn(6), "aten.randn.*random"),
        (lambda m, x: F.dropout(x), r"dropout.*module.eval\(\)"),
        (lambda m, x: x.double(), "float64"),
        (lambda m, x: x if x.sum() > 0 else -x, "cannot trace Function"),
        (lambda m, x: x + m.spread.add_(1), "changes spread"),
        (lambda m, x: (x, m.row * 2), "'output_1' does not follow"),
    ],
)
def test_other_ops_are_refused(function, message):
    with pytest.raises(remul.InvalidArgument, match=message):
        remul.torch.to_program(Function(function), torch.randn(6, 6))


def test_a_refusal_has_the_place():
    inner = nn.Sequential(nn.Linear(6, 6), Function(lambda m, x: x.erf()))
    with pytest.raises(
        remul.InvalidArgument, match=r"aten.erf.* module '0.1' \(Function\), at .*test_"
    ):
        remul.torch.to_program(nn.Sequential(inner), torch.randn(2, 6))
    with pytest.raises(remul.InvalidArgument, match=r"module '0' \(BatchNorm1d\).*module.eval"):
        remul.torch.to_program(nn.Sequential(nn.BatchNorm1d(6)), torch.randn(2, 6))
