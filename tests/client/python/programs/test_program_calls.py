"""Storing, finding and calling programs."""

import asyncio
import pickle

import numpy as np
import pytest
from programs import FLOATS, RandomProgram, assert_outputs
from reference import F16, F32, I32, assert_same, normal, shared, whole
from remuld import eventually, used_bytes

import remul
import remul.aio
from remul._request import cache


def linear(weight, x="x", y="y"):
    p = remul.Program()
    p.output(y, p.input(x, weight.dtype, weight.shape[0]) @ weight)
    return p


def bag(table):
    """Gives each id's row, and each sequence's last."""
    p = remul.Program()
    rows = p.take(table, p.input("ids", I32))
    p.output("rows", rows)
    p.output("last", p.pool(rows, "last"))
    return p


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(client, lane, dtype, seed):
    made = RandomProgram([seed, lane == "local", FLOATS.index(dtype)], dtype)
    model = client.put_program(made.program, "random")
    for lengths in [1], made.lengths(), made.lengths(), [made.MAX_LENGTH, 1, 33]:
        inputs = made.call(lengths)
        assert_outputs(model(inputs, lengths=lengths), made.program, inputs, lengths)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("heads", "head_width"), [(3, 5), (2, 64), (1, 128), (1, 256)])
def test_attention_over_long_sequences(daemon, dtype, heads, head_width):
    p, lengths = remul.Program(), [257, 1, 600, 64]
    q, k, v = (p.input(name, dtype, heads * head_width) for name in "qkv")
    p.output("full", p.attention(q, k, v, heads=heads))
    p.output("causal", p.attention(q, k, v, heads=heads, causal=True))
    inputs = {name: normal((sum(lengths), q.width)) * 2 for name in "qkv"}
    with daemon.connect() as client:
        model = client.put_program(p, "attention")
        assert_outputs(model(inputs, lengths=lengths), p, inputs, lengths)
        model.delete()


def test_inputs_in_any_form(client):
    w, x = whole((6, 3)), whole((4, 6))
    model = client.put_program(linear(w), "m")
    forms = [
        *(x.tolist(), x.astype(float), x.astype(int), x.astype(">f4"), np.asfortranarray(x)),
        *(x[::-1].copy()[::-1], shared(client, x), shared(client, x.T).T, client.put(x)),
    ]
    for form in forms:
        assert_same(model(x=form)["y"], x @ w)
    assert_same(model(x=np.broadcast_to(x[0], (5, 6)))["y"], np.tile(x[0] @ w, (5, 1)))
    assert_same(model(x=x[:0])["y"], x[:0] @ w)
    assert [each.name for each in client.last_report.generations] == ["m"]


def test_ids_and_lengths_in_any_form(client):
    table, ids = whole((9, 5), F16), np.array([3, 8, 0, 1])
    model = client.put_program(bag(table), "m")
    for form in ids, ids.tolist(), ids.astype(np.uint8), ids.astype(I32), ids.repeat(2)[::2]:
        for lengths in [1, 3], (1, 3), np.array([1, 3]), [np.int8(1), 3]:
            found = model(ids=form, lengths=lengths)
            assert_same(found["rows"], table[ids])
            assert_same(found["last"], table[[3, 1]])
    assert_same(model(ids=ids, lengths=[3, 1])["last"], table[[0, 1]])
    assert_same(model(ids=ids)["last"], table[[1]])
    assert_same(model(ids=[], lengths=[])["last"], table[:0])


def test_a_repeated_call_is_prepared_once_whatever_its_lengths(client, monkeypatch):
    table, w = whole((9, 5)), client.put(whole((5, 5)))
    model, made, prepare = client.put_program(bag(table), "m"), [], cache._prepare
    monkeypatch.setattr(cache, "_prepare", lambda *key: made.append(key) or prepare(*key))
    for first in range(1, 9):
        for call in model, lambda **arguments: model.submit(**arguments).result():
            found = call(ids=np.arange(9), lengths=[first, 9 - first])["last"]
            assert_same(found, table[[first - 1, 8]])
        chain = client.chain()
        chain.run(chain.matmul(chain.matmul(found, w), w))
    assert len(made) == 2


def test_a_dict_serves_any_name(client):
    w, x = whole((2, 2)), whole((1, 2))
    for name in "lengths", "timeout", "self", "é 1":
        model = client.put_program(linear(w, name, name), "m")
        assert_same(model({name: x}, timeout=60)[name], x @ w)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "'m' takes the inputs 'x', 'ids', but was given none"),
        ({"x": [[1, 2]], "ids": [0], "z": 1}, TypeError, "given 'x', 'ids', 'z'"),
        ({"x": None, "ids": [0]}, TypeError, "x is None"),
        ({"x": [1, 2], "ids": [0]}, remul.InvalidArgument, r"x has the shape \(2,\).*\(rows, 2\)"),
        ({"x": [[1, 2]], "ids": [[0]]}, remul.InvalidArgument, r"ids has the shape \(1, 1\)"),
        ({"x": [[1, 2]], "ids": [0, 0]}, remul.InvalidArgument, "x has 1 rows, but ids has 2"),
        ({"x": [[1j, 2]], "ids": [0]}, TypeError, "x is complex128"),
        ({"x": [[1, 2]], "ids": [0.5]}, TypeError, "ids is float64"),
        ({"x": [[1, 2]], "ids": [0], "lengths": [1.5]}, TypeError, "lengths"),
        ({"x": [[1, 2]], "ids": [0], "lengths": 1}, TypeError, "lengths"),
        ({"x": [[1, 2]], "ids": [0], "lengths": []}, remul.InvalidArgument, "lengths"),
        ({"x": [[1, 2]], "ids": [0], "lengths": [2**32 + 1]}, remul.InvalidArgument, "lengths"),
        ({"x": [[1, 2]], "ids": [2**32]}, remul.InvalidArgument, "4294967296"),
    ],
)
def test_calls_that_do_not_fit(client, arguments, error, message):
    p = remul.Program()
    p.output("y", p.input("x", F32, 2) + p.take(whole((3, 2)), p.input("ids", I32)))
    model = client.put_program(p, "m")
    with pytest.raises(error, match=message):
        model(**arguments)
    with pytest.raises(error, match=message):
        model.submit(**arguments).result()


def test_large_inputs_outputs_and_constants(client):
    w, x = whole((1100, 1030)), whole((1200, 1100))
    assert_same(client.put_program(linear(w), "m")(x=x)["y"], x @ w)
    table, ids = whole((50, 2)), np.arange(1_200_000) % 50
    found = client.put_program(bag(table), "m")(ids=ids, lengths=[12] * 100_000)
    assert_same(found["rows"], table[ids])
    assert_same(found["last"], table[ids[11::12]])


def test_a_call_that_fits_no_message_is_split_by_sequences(start_daemon):
    daemon = start_daemon("--max-message", "4MiB")
    table, ids, seen = whole((50, 1)), np.arange(1_200_000) % 50, []
    grpc, socket_only = (
        daemon.connect("grpc"),
        remul.connect(transport="local", socket=daemon.socket),
    )
    with grpc, socket_only:
        grpc.put_program(bag(table), "m")
        for client in grpc, socket_only:
            model = client.program("m")
            found = model(ids=ids, lengths=[12] * 100_000, progress=lambda *pair: seen.append(pair))
            assert_same(found["rows"], table[ids])
            assert_same(found["last"], table[ids[11::12]])
            assert seen[-1] == (ids.nbytes + found["rows"].nbytes + found["last"].nbytes,) * 2
        with pytest.raises(remul.ResourceExhausted, match="give lengths"):
            grpc.program("m")(ids=ids)

        def swap_once(done, total):
            if 2 * done >= total and not swaps:
                swaps.append(socket_only.put_program(bag(table + 1), "m"))

        swaps = []
        future = grpc.program("m").submit(ids=ids, lengths=[12] * 100_000, progress=swap_once)
        assert_same(future.result()["rows"], table[ids] + 1)


def test_as_many_nodes_as_the_limit(client):
    p, limit = remul.Program(), client.info().limits.max_program_nodes
    h = p.input("x", F32, 2)
    for index in range(limit - 1):
        h += [index % 2, 1]
    p.output("y", h)
    assert client.put_program(p, "m")(x=[[0, 0]])["y"].tolist() == [[limit // 2 - 1, limit - 1]]
    p.output("more", h + 1)
    with pytest.raises(remul.Error, match=str(limit)):
        client.put_program(p, "m")


def test_stored_constants_count_as_they_were_when_it_was_stored(client):
    w, b, x = whole((7, 8)), whole((2, 4)), whole((3, 8))
    p = remul.Program()
    h = p.matmul(p.input("x", F32, 8), client.put(w, "w")[1:5].T, bias=client.put(b)[1])
    p.output("y", client.put(b[:1]) - h)
    model = client.put_program(p, "m")
    client.put(np.vstack([2 * w, w]), "w")
    assert_same(model(x=x)["y"], b[0] - (x @ w[1:5].T + b[1]))
    client.put_program(p, "m")
    client.delete("w")
    assert_same(model(x=x)["y"], b[0] - (x @ (2 * w[1:5]).T + b[1]))
    with pytest.raises(TypeError, match="weight is stored as float16, but is needed as float32"):
        h @ client.put(whole((4, 4), F16))


def test_it_follows_its_name_to_another_signature(client):
    x, narrow, wide = whole((2, 4)), whole((4, 3)), whole((4, 5), F16)
    client.put_program(linear(narrow), "m")
    first, second, third = (client.program("m") for _ in range(3))
    assert_same(first(x=x)["y"], x @ narrow)
    client.put_program(linear(wide, y="z"), "m")
    assert_same(first(x=x)["z"], x.astype(F16) @ wide)
    assert_same(second.submit(x=x).result()["z"], x.astype(F16) @ wide)
    client.put_program(linear(narrow.T, x="other"), "m")
    assert_same(third(other=x[:, :3])["y"], x[:, :3] @ narrow.T)
    with pytest.raises(TypeError, match="takes the inputs 'other'"):
        first(x=x)
    assert list(second.inputs) == ["other"]


def test_generations(client):
    p = linear(whole((2, 2)))
    old = client.put_program(p, "m", if_generation=0)
    with pytest.raises(remul.FailedPrecondition):
        client.put_program(p, "m", if_generation=0)
    new = client.put_program(p, "m", if_generation=old.generation)
    with pytest.raises(remul.FailedPrecondition):
        client.put_program(p, "m", if_generation=old.generation)
    assert old.generation < new.generation == client.program("m").generation


def test_description(client, daemon):
    model = client.put_program(bag(whole((900, 5), F16)), "m", fingerprint="v1")
    assert model.inputs == {"ids": (I32, 0, False)}
    assert model.outputs == {"rows": (F16, 5, False), "last": (F16, 5, True)}
    assert (model.name, model.fingerprint, model.address) == ("m", "v1", daemon.address)
    assert model.nbytes >= 900 * 5 * 2
    assert "'m'" in repr(model)
    with pytest.raises(TypeError, match="name"):
        pickle.dumps(model)


def test_programs_and_tensors_share_names_but_not_lists(client):
    p, names = linear(whole((2, 2))), [f"p/{index:02}" for index in range(20)]
    for name in [*reversed(names), "q"]:
        client.put_program(p, name)
    client.put(whole(3), "p/tensor")
    assert [each.name for each in client.programs("p/")] == names
    assert [each.name for each in client.list()] == ["p/tensor"]
    with pytest.raises(remul.Error, match="program"):
        client.get("q")
    with pytest.raises(remul.Error, match="tensor"):
        client.program("p/tensor")
    client.delete(names[0])
    client.delete(client.program(names[1]))
    client.put(whole(3), names[2])
    client.put_program(p, "p/tensor")
    assert [each.name for each in client.programs()] == [*names[3:], "p/tensor", "q"]


def test_deleting_and_expiry_free_the_memory(start_daemon, lane):
    with start_daemon().connect(lane) as client:
        p = linear(whole((512, 512)))
        model = client.put_program(p, "m")
        assert model.nbytes >= 1 << 20
        without = used_bytes(client) - model.nbytes  # The device keeps some scratch memory.
        model.delete()
        with pytest.raises(remul.NotFound, match=r"\bm\b"):
            model(x=whole((1, 512)))
        client.put_program(p, "m", ttl=0.05)
        eventually(client.programs, equals=[])
        eventually(lambda: used_bytes(client) <= without)


def test_constants_count_in_the_quota(start_daemon, lane, tmp_path):
    tokens, token = tmp_path / "tokens.toml", "ann-0123456789abcdef"
    tokens.write_text(f'[ann]\ntoken = "{token}"\ndevice_memory = "8MiB"\n')
    with start_daemon("--tokens", tokens).connect(lane, token=token) as client:
        p = linear(whole((1024, 768)))
        client.put_program(p, "a")
        client.put(whole((1024, 768)), "b")
        with pytest.raises(remul.ResourceExhausted, match="quota"):
            client.put_program(p, "c")
        assert [each.name for each in client.programs()] == ["a"]
        client.delete("a")
        client.put_program(p, "c")


def test_asyncio(daemon, lane):
    w, batches = whole((4, 3)), [whole((rows, 4)) for rows in range(1, 30)]

    async def main():
        async with remul.aio.connect(daemon.address, transport=lane) as client:
            stored = await client.put_program(linear(w), "m")
            model = await client.program("m")
            results = await asyncio.gather(*(model(x=x) for x in batches), stored({"x": w.T}))
            assert [each.name for each in await client.programs()] == ["m"]
            await client.delete(model)
            assert await client.programs() == []
            return results

    for result, x in zip(asyncio.run(main()), [*batches, w.T], strict=True):
        assert_same(result["y"], x @ w)


def test_several_daemons(start_daemon, lane):
    daemons = sorted((start_daemon() for _ in range(2)), key=lambda daemon: daemon.address)
    w, x = whole((4, 3)), whole((2, 4))
    first, second = (daemon.connect(lane) for daemon in daemons)
    with first, second, remul.connect([each.address for each in daemons], transport=lane) as client:
        second.put_program(linear(w), "m")
        assert client.put(w, "w").address == daemons[1].address  # With the tenant's other names.
        model = client.program("m")
        for _ in range(3):
            assert_same(model(x=x)["y"], x @ w)
            assert_same(model.submit(x=x).result()["y"], x @ w)
        second.delete("m")
        first.put_program(linear(2 * w), "m")
        assert_same(model(x=x)["y"], 2 * x @ w)
        assert client.put_program(linear(3 * w), "m").address == daemons[0].address
        assert [each.address for each in client.programs()] == [daemons[0].address]
        second.put_program(linear(w), "m")
        with pytest.raises(remul.FailedPrecondition, match="delete it and store it again"):
            client.program("m")
        client.delete("m")
        assert first.programs() == second.programs() == []
