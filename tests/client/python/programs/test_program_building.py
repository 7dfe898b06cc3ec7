"""What `remul.Program` makes of each call, by the interpreter, and what it refuses."""

import numpy as np
import pytest
from programs import RandomProgram, assert_outputs, interpret
from reference import BF16, F16, F32, normal

import remul
from remul.program import Program

ROW = np.array([1.0, -2.0, 4.0])
MATRIX = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    "expression",
    [
        "x + 2",
        "2 - x",
        "x - np.float16(2)",
        "np.float32(3) * x",
        "x * BF16.type(3)",
        "x + np.array(2)",
        "-x",
        "x / 4",
        "x + ROW",
        "ROW - x",
        "ROW[None] * x",
        "x - [1, 2, 3]",
        "x * ROW[:1]",
        "x * x - x",
        "x[:, :1] - x",
        "x - x[:, -1:]",
        "ROW - x[:, 1:2]",
        "x[..., 1:99]",
        "x @ MATRIX",
        "x @ MATRIX.astype(int).tolist()",
        "sum([x, x])",
    ],
)
def test_operators_mean_what_they_do_in_numpy(expression):
    p, rows = Program(), normal((5, 3))
    p.output("y", eval(expression, globals(), {"x": p.input("x", F32, 3)}))
    expected = eval(expression, globals(), {"x": rows.astype(float)})
    np.testing.assert_allclose(interpret(p, {"x": rows})["y"], expected, 1e-12, strict=True)


def test_constants_take_the_type_that_their_node_needs():
    p = Program()
    x = p.input("x", F16, 3)
    p.matmul(x + ROW, MATRIX, bias=np.ones(2, F32))
    assert p.take(MATRIX, p.positions()).dtype == F32
    assert p.take(MATRIX.astype(BF16), p.positions()).dtype == BF16
    assert [constant.dtype for constant in p._constants] == [F32, F16, F16, F32, BF16]


def test_a_constant_that_is_used_again_is_stored_once():
    p = Program()
    x = p.input("x", F32, 3)
    p.concat([x @ MATRIX, (x + 1) @ MATRIX])
    assert len(p._constants) == 1


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("p.input('x', F32, 3)", ValueError, "already an input named 'x'"),
        ("p.input('a\\n', F32, 3)", ValueError, "without control characters"),
        ("p.input('é' * 33, F32, 3)", ValueError, "1 to 64 bytes"),
        ("p.input('a', float, 3)", TypeError, "input 'a' is float64"),
        ("p.input('a', F32)", ValueError, "width of input 'a' is None"),
        ("p.input('a', int, 4)", ValueError, "give no width"),
        ("[p.input(str(n), int) for n in range(32)]", ValueError, "at most 32 inputs"),
        ("p.output('y', ids)", TypeError, "only take reads integers"),
        ("p.output('y', ROW)", TypeError, "of type ndarray"),
        (
            "x @ MATRIX.T",
            ValueError,
            r"3 columns, but weight has the shape \(2, 3\); give weight.T",
        ),
        ("x @ ROW", ValueError, "give a matrix"),
        ("x @ x", TypeError, "weight is a program's value"),
        ("x @ (MATRIX * 1j)", TypeError, "give real numbers"),
        ("p.matmul(x, MATRIX, bias=ROW)", ValueError, "bias .* one row of 2"),
        ("p.activation(x, 'elu')", ValueError, "'elu'; give one of 'relu'"),
        ("x + ROW[:, None]", ValueError, "one row of 3"),
        ("x + None", TypeError, "NoneType"),
        ("x + 1e39", ValueError, "float32 cannot hold"),
        ("x + x[:, :2]", ValueError, "3 columns, but the other 2"),
        ("x + p.cast(x, F16)", TypeError, "float32, but the other is float16"),
        ("x + p.pool(x, 'mean')", ValueError, "the other is pooled"),
        ("x + Program().input('x', F32, 3)", ValueError, "another program"),
        ("ids + 1", TypeError, "only take reads integers"),
        ("x / 0", ValueError, "divisor is 0"),
        ("x / x", TypeError, "give a number"),
        ("x[0]", ValueError, r"only \[:, a:b\]"),
        ("x[1:, :2]", ValueError, r"only \[:, a:b\]"),
        ("x[:, ::2]", ValueError, r"only \[:, a:b\]"),
        ("x[:, 3:]", ValueError, "none of the 3 columns"),
        ("p.layer_norm(x, ROW[:2])", ValueError, "gamma"),
        ("p.rms_norm(x, ROW, eps=-1)", ValueError, "eps is -1"),
        ("p.take(MATRIX, x)", TypeError, "ids is float32"),
        ("p.concat([])", ValueError, "no values"),
        ("p.concat([x, p.pool(x, 'last')])", ValueError, r"values\[1\] is pooled"),
        ("p.cast(x, int)", TypeError, "dtype is int64"),
        ("p.attention(x, x, x, heads=2)", ValueError, "heads is 2"),
        ("p.attention(x, x, x[:, :2], heads=1)", ValueError, "but v has 2"),
        ("p.pool(x, 'max')", ValueError, "pooling is 'max'"),
        ("p.pool(p.pool(x, 'mean'), 'mean')", ValueError, "x is pooled"),
        ("np.tanh(x)", TypeError, "Value"),
        ("bool(x)", TypeError, "cannot be a condition"),
    ],
)
def test_mistakes_are_refused_at_once(expression, error, message):
    p = Program()
    names = globals() | {"p": p, "x": p.input("x", F32, 3), "ids": p.input("ids", np.int32)}
    with pytest.raises(remul.InvalidArgument if error is ValueError else error, match=message):
        eval(expression, names)
    assert not p._constants


def test_a_random_program_has_every_kind_of_node():
    nodes = RandomProgram(0, F32).program._graph.nodes
    assert {node.WhichOneof("kind") for node in nodes} == set(nodes[0].DESCRIPTOR.fields_by_name)


def test_the_check_of_outputs_notices_a_small_error():
    p, inputs = Program(), {"x": normal((4, 9))}
    p.output("y", p.layer_norm(p.input("x", F32, 9)))
    y = interpret(p, inputs)["y"].astype(F32)
    assert_outputs({"y": y}, p, inputs)
    with pytest.raises(AssertionError, match="errs by"):
        assert_outputs({"y": y * 1.0001}, p, inputs)
