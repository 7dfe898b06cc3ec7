"""Large products of plain arrays, which the Python client sends to a GPU by panels of rows."""

import numpy as np
import pytest
from reference import BF16, F16, F32, F64, assert_same, shared, whole
from remuld import DEVICES, eventually

import remul
from remul._transport.local import panels

M, K, N = 2100, 72, 40


@pytest.fixture
def gpu(start_daemon, start_on_fake_gpu, monkeypatch):
    monkeypatch.setattr(panels, "_PANEL_BYTES", 64 << 10)
    return start_on_fake_gpu if DEVICES == "cpu" else start_daemon


def calls(daemon):
    return daemon.metric("remul_calls_total", method="Execute")


def test_each_form_gives_the_whole_products_result(gpu):
    a, b, bias, scales = whole((M, K)), whole((K, N)), whole(N), whole(M)
    daemon = gpu()
    with daemon.connect("local") as client:
        w, in_place = client.put(b, "w"), shared(client, b)
        # The operands, the options, the result, and how many calls it takes.
        for x, y, options, expected, count in (
            (a, b, {}, a @ b, 9),
            (a, w, {}, a @ b, 8),
            (a, in_place, {"device": 0}, a @ b, 9),
            (a, np.asfortranarray(b), {"alpha": 2, "scale_b": bias}, 2 * a @ b * bias, 9),
            (a[::-1], b[:, ::2], {}, a[::-1] @ b[:, ::2], 9),
            (a, w, {"bias": bias, "activation": "relu"}, np.maximum(a @ b + bias, 0), 8),
            (a.astype(F16), b.astype(F16), {"out_dtype": F32}, a @ b, 9),
            (a.astype(BF16), b.astype(BF16), {"out_dtype": F32}, a @ b, 9),
            (a, b.astype(F64), {}, (a @ b).astype(F64), 9),
            (a * 1j, b * 1j, {}, (a * 1j) @ (b * 1j), 9),
            (a[:1300], b, {}, a[:1300] @ b, 6),
            (a, b, {"deterministic": True}, a @ b, 1),
            (a, b, {"out": np.empty((M, N), F32)}, a @ b, 1),
            (a, b, {"c": a @ b}, 2 * a @ b, 1),
            (a, b, {"scale_a": scales}, scales[:, None] * a @ b, 1),
            (a, b[:, 0], {}, a @ b[:, 0], 1),
            (a, a[:K], {"progress": lambda *_: None}, a @ a[:K], 1),
            (a.T, a, {}, a.T @ a, 1),
            (a.reshape(3, -1, K), b, {}, a.reshape(3, -1, K) @ b, 1),
            (shared(client, a), a[:K], {}, a @ a[:K], 1),
        ):
            before = calls(daemon)
            assert_same(client.matmul(x, y, **options), expected)
            assert calls(daemon) - before == count
        eventually(lambda: daemon.metric("remul_held", budget="tensors"), equals=1)


def test_one_array_as_both_operands(gpu):
    a = whole((600, 600))
    with gpu().connect("local") as client:
        assert_same(client.matmul(a, a), a @ a)
        assert_same(client.matmul(a, a.T), a @ a.T)


def test_a_b_that_cannot_be_stored_goes_with_the_whole_call(gpu):
    a, b = whole((M, K)), whole((K, N))
    with gpu("--max-tensors", "1").connect("local") as client:
        client.put(b, "the only one")
        assert_same(client.matmul(a, b), a @ b)


def test_an_error_is_that_of_the_whole_call_and_leaves_nothing(gpu):
    daemon = gpu()
    with daemon.connect("local") as client:
        w = client.put(whole((K, N)), "w")
        client.delete("w")
        with pytest.raises(remul.NotFound):
            client.matmul(whole((M, K)), w)
        with pytest.raises(remul.InvalidArgument, match="activation"):
            client.matmul(whole((M, K)) * 1j, whole((K, N)), activation="relu")
        eventually(lambda: daemon.metric("remul_held", budget="tensors"), equals=0)


def test_a_timeout_leaves_nothing(gpu, start_on_fake_gpu, device):
    a, b, daemon = whole((M, K)), whole((K, N)), start_on_fake_gpu()
    with daemon.connect("local") as client:
        for y in b, client.put(b):
            with device.failing("stalled"), pytest.raises(remul.DeadlineExceeded):
                client.matmul(a, y, timeout=0.2)
            assert_same(client.matmul(a, y), a @ b)
        eventually(lambda: daemon.metric("remul_held", budget="tensors"), equals=1)


def test_a_name_that_is_swapped_between_panels_gives_one_generation(gpu, monkeypatch):
    a, old, new = whole((M, K)), whole((K, N)), whole((K, N))
    daemon, send, sent = gpu(), panels.PanelRun._send, []

    def swapping(run, request):
        if len(sent) == 3:
            eventually(lambda: calls(daemon), equals=4)
            other.put(new, "w")
        sent.append(request)
        return send(run, request)

    with daemon.connect("local") as client, daemon.connect("local") as other:
        w = client.put(old, "w")
        monkeypatch.setattr(panels.PanelRun, "_send", swapping)
        assert_same(client.matmul(a, w), a @ new)
        assert len(sent) == 8
