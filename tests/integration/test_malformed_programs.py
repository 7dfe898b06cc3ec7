"""Graphs and calls that the client would not send."""

import numpy as np
import pytest
from wire import Grpc, inline

# Nodes 0 to 3, and constants 0 to 2. Each case is node 4.
NODES = """
    nodes { input { name: "x" data_type: DATA_TYPE_F32 width: 4 } }
    nodes { input { name: "ids" data_type: DATA_TYPE_I32 } }
    nodes { input { name: "half" data_type: DATA_TYPE_F16 width: 4 } }
    nodes { pool { x: 0 pooling: POOLING_MEAN } }
"""
CONSTANTS = " ".join(f"constants {inline(np.ones(shape))}" for shape in [(4, 3), (3,), (4,)])
BAD_LENGTHS = [[1], [1, 2], [0, 2], [3, -1], [2**31 - 1, 2**31 - 1, 4]]
GOOD = "matmul { x: 0 weight: 0 bias: 1 }"


def put(node, outputs='outputs { name: "y" node: 4 }', nodes=NODES):
    program = f"{nodes} nodes {{ {node} }} {outputs} {CONSTANTS}"
    return f"ops {{ put_program {{ program {{ {program} }} store {{ name: 'graph' }} }} }}"


@pytest.fixture
def wire(daemon):
    with Grpc(daemon) as connection:
        yield connection
        connection.failure("DeleteTensor", "tensor { name: 'graph' }")


@pytest.mark.parametrize(
    "node",
    [
        "",
        'input { name: "x" data_type: DATA_TYPE_F32 width: 4 }',
        'input { name: "" data_type: DATA_TYPE_F32 width: 4 }',
        'input { name: "a" data_type: DATA_TYPE_F64 width: 4 }',
        'input { name: "a" data_type: DATA_TYPE_F32 }',
        'input { name: "a" data_type: DATA_TYPE_F32 width: 1048577 }',
        'input { name: "a" data_type: DATA_TYPE_I32 width: 2 }',
        "matmul { x: 4 weight: 0 }",
        "matmul { x: -1 weight: 0 }",
        "matmul { x: 1 weight: 0 }",
        "matmul { x: 2 weight: 0 }",
        "matmul { x: 0 weight: 3 }",
        "matmul { x: 0 weight: -1 }",
        "matmul { x: 0 weight: 2 }",
        "matmul { x: 0 weight: 0 bias: 2 }",
        "matmul { x: 0 weight: 0 activation: 99 }",
        "arithmetic { x: 0 number: 1 }",
        "arithmetic { x: 0 op: OPERATOR_ADD }",
        "arithmetic { x: 0 op: OPERATOR_ADD node: 1 }",
        "arithmetic { x: 0 op: OPERATOR_ADD node: 2 }",
        "arithmetic { x: 0 op: OPERATOR_ADD node: 3 }",
        "arithmetic { x: 0 op: OPERATOR_ADD constant: 0 }",
        "arithmetic { x: 0 op: OPERATOR_ADD constant: 1 }",
        "activation { x: 0 }",
        "layer_norm { x: 0 gamma: 1 }",
        "layer_norm { x: 0 epsilon: -1 }",
        "rms_norm { x: 0 epsilon: nan }",
        "softmax { x: 1 }",
        "normalize { x: 2147483647 }",
        "take { table: 0 ids: 0 }",
        "take { table: 1 ids: 1 }",
        "slice { x: 0 begin: 2 end: 2 }",
        "slice { x: 0 begin: -1 end: 2 }",
        "slice { x: 0 end: 5 }",
        "concat {}",
        "concat { parts: [0, 2] }",
        "concat { parts: [0, 3] }",
        "cast { x: 0 data_type: DATA_TYPE_I32 }",
        "cast { x: 1 data_type: DATA_TYPE_F32 }",
        "attention { q: 0 k: 0 v: 0 }",
        "attention { q: 0 k: 0 v: 0 heads: 3 }",
        "attention { q: 0 k: 0 v: 0 heads: -2 }",
        "attention { q: 0 k: 2 v: 0 heads: 1 }",
        "attention { q: 3 k: 3 v: 3 heads: 1 }",
        "pool { x: 0 }",
        "pool { x: 3 pooling: POOLING_MEAN }",
    ],
)
def test_a_malformed_node_is_named(wire, node):
    code, message = wire.failure("Execute", put(node))
    assert (code, "nodes[4]" in message) == ("INVALID_ARGUMENT", True), message
    assert wire.failure("StatProgram", "name: 'graph'")[0] == "NOT_FOUND"


@pytest.mark.parametrize(
    "outputs",
    [
        "",
        'outputs { name: "y" node: 5 }',
        'outputs { name: "y" node: 1 }',
        'outputs { name: "" node: 4 }',
        'outputs { name: "y" node: 4 } outputs { name: "y" node: 0 }',
    ],
)
def test_malformed_outputs(wire, outputs):
    code, message = wire.failure("Execute", put(GOOD, outputs))
    assert (code, "output" in message) == ("INVALID_ARGUMENT", True), message


def test_calls_that_do_not_fit_the_signature(wire):
    nodes = 'nodes { input { name: "x" data_type: DATA_TYPE_F32 width: 4 } }'
    text = put(GOOD, 'outputs { name: "y" node: 1 }', nodes)
    info = wire.call("Execute", text).results[0].program

    def run(*shapes, signature=info.signature, more=""):
        inputs = " ".join(f"inputs {inline(np.ones(shape))}" for shape in shapes)
        return f"ops {{ run_program {{ name: 'graph' signature: {signature} {inputs} {more} }} }}"

    found = wire.call("Execute", run((2, 4))).results[0].outputs[0].data
    assert np.frombuffer(found, np.float32).tolist() == [5] * 6
    for request in (
        run(),
        run((2, 3)),
        *(run((2, 4), more=f"lengths: {each}") for each in BAD_LENGTHS),
        run((4,)),
        run((1, 4), (1, 4)),
        run((1, 4), more="outputs {} " * 2),
    ):
        assert wire.failure("Execute", request)[0] == "INVALID_ARGUMENT", request
    stale = (
        run((1, 4), signature=info.signature ^ 1),
        run((1, 4), more=f"if_generation: {info.generation + 1}"),
    )
    for request in stale:
        assert wire.failure("Execute", request)[0] == "FAILED_PRECONDITION", request
