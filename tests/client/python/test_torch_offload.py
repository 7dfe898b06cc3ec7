"""remul.torch.offload, against the same model on the host."""

import copy
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import extras
import numpy as np
import pytest
from remuld import eventually, used_bytes

extras.need("torch")

import torch
from torch import nn

import remul
from remul.torch import as_tensor, offload, on_host


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


def whole_weights(model):
    for parameter in model.parameters():
        parameter.detach().copy_(torch.randint(-2, 3, parameter.shape))
    return model


def tied_model(rows=1024):
    model = nn.Sequential(nn.Embedding(rows, 64), nn.ReLU(), nn.Linear(64, rows, bias=False))
    model[2].weight = model[0].weight
    return whole_weights(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_linear_layers(client, dtype):
    dtype = getattr(torch, dtype)
    layers = nn.Linear(3, 4, dtype=dtype), nn.Linear(4, 2, bias=False, dtype=dtype)
    model = whole_weights(nn.Sequential(*layers))
    host = copy.deepcopy(model)
    assert offload(model, client) is model
    assert not list(model.parameters())
    for shape in (3,), (5, 3), (2, 5, 3), (0, 3):
        x = torch.randint(-2, 3, shape).to(dtype)
        with torch.inference_mode():
            torch.testing.assert_close(model(x), host(x), rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), host.state_dict(), rtol=0, atol=0)


def test_tied_weights_are_stored_once_and_released(start_daemon, lane):
    model = tied_model()
    ids = [torch.randint(1024, (2, 400)), torch.tensor(3), torch.empty(0, 2, dtype=torch.int32)]
    expected = [model(each).detach() for each in ids]
    memory, size = weakref.ref(model[0].weight.untyped_storage()), model[0].weight.nbytes
    assert memory() is not None
    with start_daemon().connect(lane) as client:
        idle = used_bytes(client)
        offload(model, client)
        assert memory() is None
        assert used_bytes(client) - idle == size
        torch.testing.assert_close([model(each) for each in ids], expected, rtol=0, atol=0)
        for outside in -1, 1024:
            with pytest.raises(IndexError, match=f"index {outside} is outside"):
                model(torch.tensor([0, outside]))
        del model
        eventually(lambda: used_bytes(client), equals=idle)


def test_a_flat_buffer_is_released(client):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)), torch.randn(2, 3)
    nn.utils.vector_to_parameters(torch.randn(24), model.parameters())
    memory, expected = weakref.ref(model[1].weight.untyped_storage()), model(x).detach()
    assert memory() is not None
    torch.testing.assert_close(offload(model, client)(x), expected)
    assert memory() is None


def test_hooks_and_shared_layers_stay(client):
    layer = nn.Linear(3, 3)
    layer.register_forward_hook(lambda _, __, output: output + 1)
    model, x = nn.Sequential(layer, layer), torch.randn(2, 3)
    expected = model(x)
    torch.testing.assert_close(offload(offload(model, client), client)(x), expected)


def test_layers_that_do_more_stay_on_the_host(client):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(
        nn.Embedding(5, 4),
        Doubled(4, 4),
        nn.utils.spectral_norm(nn.Linear(4, 4)),
        nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        nn.Linear(4, 2),
    ).eval()
    before, ids = set(dict(model.named_parameters())), torch.tensor([[0, 4, 2]])
    with torch.no_grad():
        expected = model(ids)
        with pytest.warns(UserWarning, match="96% of the model's weights stay on the host"):
            offload(model, client)
        torch.testing.assert_close(model(ids), expected)
    assert before - set(dict(model.named_parameters())) == {"5.weight", "5.bias"}
    reasons = on_host(model)
    assert reasons.keys() == dict(model.named_parameters()).keys()
    for path, words in {
        "0.weight": "not tied",
        "1.weight": "Doubled is a subclass",
        "2.weight_orig": "parametrization",
        "4.linear1.bias": "parent reads",
        "4.norm1.weight": "LayerNorm is not a linear layer",
    }.items():
        assert words in reasons[path]


def test_misuse(client):
    layer = offload(nn.Linear(3, 2), client)
    with pytest.raises(RuntimeError, match="for inference"):
        layer(torch.ones(3, requires_grad=True)).sum().backward()
    with pytest.raises(TypeError, match=r"\.to\(torch.float32\)"):
        layer(torch.ones(3).double())
    with pytest.raises(TypeError, match=r"1\.weight is on meta.*\.cpu\(\)"):
        offload(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, device="meta")), client)


@pytest.mark.parametrize("name", [None, "large"])
def test_a_model_that_does_not_fit_is_unchanged(start_daemon, name):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = nn.Parameter(torch.zeros(1).expand(8192, 4096))
    with start_daemon("--device-memory", "64MiB", "--workspace", "4MiB").connect() as client:
        idle = used_bytes(client)
        with pytest.raises(remul.ResourceExhausted):
            offload(model, client, name=name)
        eventually(lambda: used_bytes(client), equals=idle)
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    assert len(list(model.parameters())) == 4


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def mixed_model():
    """It has a tied table, a layer that stays, and buffers of several types."""
    model = nn.Sequential(nn.Embedding(32, 64), nn.PReLU(64), nn.Linear(64, 32))
    model[2].weight = model[0].weight
    model.register_buffer("mask", torch.rand(5) > 0.5)
    model.register_buffer("count", torch.tensor(7))
    return model


def seeded_model(seed):
    torch.manual_seed(seed)
    return whole_weights(mixed_model())


def on_meta(build):
    with torch.device("meta"):
        return build()


IDS = torch.tensor([0, 31, 7])


def test_one_name_is_one_copy_and_a_meta_model_finds_it(start_daemon, lane):
    host, daemon = seeded_model(0), start_daemon()
    with daemon.connect(lane) as first:
        offload(seeded_model(0), first, name="m")
    with daemon.connect(lane) as client:
        used = used_bytes(client)
        models = [offload(m, client, name="m") for m in (seeded_model(0), on_meta(mixed_model))]
        assert used_bytes(client) == used
        client.put(np.zeros((32, 64), np.float32), "m/0.weight")  # They keep what they found.
        for model in models:
            assert_equal(offload(model, client, name="m")(IDS), host(IDS))
            assert_equal(model.state_dict(), host.state_dict())


def test_other_weights_under_a_name_are_refused(client):
    offload(seeded_model(0), client, name="m")
    stored = [(each.name, each.generation) for each in client.list()]
    others = [seeded_model(0) for _ in range(4)]
    others[0][2].weight.detach()[-1, -1] += 1
    others[1][1].weight.detach()[0] += 1
    others[2].double()
    others[3][2] = nn.Linear(64, 3)
    others += [on_meta(mixed_model).half()]
    for model, words in zip(
        others, ["values", "values", "float64", "shape", "float16"], strict=True
    ):
        with pytest.raises(remul.FailedPrecondition, match=f"m/.*{words}"):
            offload(model, client, name="m")
        assert type(model[2]) is nn.Linear
    assert [(each.name, each.generation) for each in client.list()] == stored
    with pytest.raises(remul.InvalidArgument, match="offloaded already"):
        offload(offload(seeded_model(0), client), client, name="m")


@pytest.mark.parametrize("lock_holds", [True, False])
def test_workers_that_start_at_once_with_two_models(client, monkeypatch, lock_holds):
    if not lock_holds:
        monkeypatch.setattr("remul._name_lock.NameLock.try_acquire", lambda _: True)
    hosts = [seeded_model(worker % 2) for worker in range(6)]

    def serves(host):
        try:
            model = offload(copy.deepcopy(host), client, name="m")
        except remul.FailedPrecondition:
            return False
        assert_equal(model.state_dict(), host.state_dict())
        return True

    for host in hosts:  # They differ only from their second tensor on.
        host.mask.fill_(True)
    with ThreadPoolExecutor(len(hosts)) as pool:
        served = list(pool.map(serves, hosts))
    assert served in ([True, False] * 3, [False, True] * 3)
    attached = offload(on_meta(mixed_model), client, name="m")
    assert_equal(attached.state_dict(), hosts[served.index(True)].state_dict())


def test_a_meta_model_that_cannot_be_completed_is_unchanged(client):
    model = on_meta(mixed_model)
    with pytest.raises(remul.NotFound, match="the server has no m/mask"):
        offload(model, client, name="m")
    offload(seeded_model(0), client, name="m")
    model[2].register_buffer("table", torch.ones(3, device="meta"), persistent=False)
    with pytest.raises(TypeError, match=r"2\.table is on the meta device"):
        offload(model, client, name="m")
    assert all(each.is_meta for each in (*model.parameters(), *model.buffers()))


@pytest.mark.parametrize("name", [None, "m"])
def test_load_state_dict(client, name):
    old, new = seeded_model(0), seeded_model(1)
    model, other = (offload(seeded_model(0), client, name=name) for _ in range(2))
    model.load_state_dict(model.state_dict())
    assert_equal(model(IDS), old(IDS))
    assert (model[2].weight.name is None) == (name is None)

    state = {key: value.double() for key, value in new.state_dict().items() if key != "2.weight"}
    keys = model.load_state_dict(state | {"2.more": IDS}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["2.weight"], ["2.more"])
    assert_equal(model(IDS), new(IDS))
    assert_equal(other(IDS), old(IDS))
    with pytest.raises(RuntimeError, match=r"size mismatch for 2\.bias"):
        model.load_state_dict({"2.bias": torch.ones(3)}, strict=False)


@pytest.mark.parametrize("key", ["0.weight", "2.weight"])
def test_a_tie_to_a_layer_on_the_host_holds_through_a_load(client, key):
    host = tied_model(32)
    host[0].__class__ = type("Table", (nn.Embedding,), {})
    model, state = offload(copy.deepcopy(host), client), {key: tied_model(32)[0].weight}
    for each in host, model:
        each.load_state_dict(state, strict=False)
    assert_equal(model(IDS), host(IDS))


@pytest.mark.parametrize("name", [None, "m"])
def test_after_a_restart(start_daemon, lane, name):
    host, daemon = seeded_model(0), start_daemon()
    with daemon.connect(lane) as client:
        model = offload(seeded_model(0), client, name=name)
        daemon.kill()
        daemon.start()
        for use in lambda: offload(model, client, name=name), lambda: model(IDS), model.state_dict:
            with pytest.raises(remul.NotFound, match="weights are lost"):
                use()
        assert_equal(offload(seeded_model(0), client, name=name)(IDS), host(IDS))
        model.load_state_dict(host.state_dict())
        assert_equal(model(IDS), host(IDS))
    with daemon.connect(lane) as client, pytest.raises(remul.NotFound, match="weights are lost"):
        offload(model, client)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_frozen_layers_go_and_pass_gradients_on(client, dtype):
    host = whole_weights(nn.Sequential(*(nn.Linear(n, n + 1, dtype=dtype) for n in (2, 3, 4))))
    host[1].requires_grad_(False).weight.mul_(1 + 2j if dtype.is_complex else 1)
    model = copy.deepcopy(host)
    with warnings.catch_warnings(action="error"):
        offload(offload(model, client, keep_trainable=True), client)
        assert on_host(model).keys() == {"0.weight", "0.bias", "2.weight", "2.bias"}
        for shape in (2,), (2, 3, 2):
            x = torch.randint(-2, 3, shape).to(dtype)
            for each in host, model:
                each(x).sum().real.backward()
            assert_equal(model[0].weight.grad, host[0].weight.grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_autocast(client, dtype):
    host = whole_weights(nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))).to(dtype)
    model = offload(copy.deepcopy(host).requires_grad_(False), client)
    for given in (dtype,) if dtype == torch.float64 else (torch.float32, torch.bfloat16):
        x = torch.randint(-2, 3, (5, 3)).to(given).requires_grad_()
        with torch.autocast("cpu"):
            found, expected = model(x), host(x)
        assert_equal(found, expected)
        assert_equal(*(torch.autograd.grad(each.sum(), x) for each in (found, expected)))


def test_a_partly_frozen_model_goes_whole_unless_asked(client):
    host = whole_weights(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2)))
    host[0].requires_grad_(False)
    host[1].weight.requires_grad_(False)  # Its bias alone trains.
    model, x = offload(copy.deepcopy(host), client), torch.ones(2)
    assert not list(model.parameters())
    assert model(x).numpy().tolist() == host(x).tolist()
    with pytest.raises(RuntimeError, match="keep_trainable=True"):
        model(x.requires_grad_()).sum().backward()


@pytest.mark.parametrize("name", [None, "m"])
def test_weights_are_remote_tensors_also_in_forward_and_hooks(client, name):
    host, x = whole_weights(nn.Linear(3, 2)), np.ones((4, 3), np.float32)
    values, seen = host.weight.detach().numpy(), []

    class Model(nn.Sequential):
        def forward(self, input):
            seen.append(self[0].weight)
            return self[0](input)

    model = offload(Model(copy.deepcopy(host)), client, name=name)
    model[0].register_forward_hook(lambda layer, *_: seen.append(layer.weight))
    model(as_tensor(x))
    assert len(seen) == 2
    assert isinstance(model[0].bias, remul.RemoteTensor)
    for weight in model[0].weight, *seen:
        assert isinstance(weight, remul.RemoteTensor)
        assert weight.dtype == np.float32
        np.testing.assert_array_equal(weight.snapshot().numpy(timeout=30), values)
        for product in x @ weight.T, client.matmul(x, weight.T):
            np.testing.assert_array_equal(product, x @ values.T, strict=True)


@pytest.mark.filterwarnings("ignore:.*a copy stays on the host")
def test_assigning_a_weight(client):
    layer = offload(nn.Linear(2, 2).requires_grad_(False), client, torch_weights=True)
    x = torch.tensor([1.0, 10.0], requires_grad=True)
    layer.weight, layer.bias = client.put(np.eye(2, dtype=np.float32), "w"), None
    assert layer.bias is None
    assert (before := layer(x)).tolist() == (layer.weight @ x).tolist() == [1, 10]
    client.put(np.float32([[1, 2], [3, 4]]), "w")
    assert layer(x).tolist() == (layer.weight @ x).tolist() == [21, 43]
    assert torch.autograd.grad(before.sum(), x)[0].tolist() == [1, 1]
    layer.weight, layer.bias = layer.weight.T, nn.Parameter(torch.ones(2))
    assert layer(x).tolist() == [32, 43]
    assert layer.state_dict().keys() == {"weight", "bias"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_code_that_reads_a_weight(client, mode):
    host = whole_weights(nn.Linear(3, 3)).requires_grad_(False)
    layer = offload(copy.deepcopy(host), client, torch_weights=True)
    weight, x = layer.weight, torch.randint(-2, 3, (2, 3)).float()
    assert isinstance(weight.stored, remul.RemoteTensor)
    assert (weight.shape, weight.dtype, weight.device) == ((3, 3), x.dtype, x.device)
    assert_equal(as_tensor(client.matmul(x, weight.T)), x @ host.weight.T)
    assert weight.numpy().tolist() == weight.tolist() == host.weight.tolist()
    assert not on_host(layer)
    with mode(), pytest.warns(UserWarning, match="a copy stays on the host"):
        assert_equal(weight @ x.T, host.weight @ x.T)
    with mode():
        for use in (
            lambda w: nn.functional.linear(x, w.transpose(0, 1)),
            lambda w: w.double()[1:].sum(0) * 2,
            lambda w: torch.cat(w.chunk(3, dim=1)[::-1]),
            lambda w: w[torch.tensor([2, 0])].T.reshape(-1),
            lambda w: w.T.reshape(-1) + w.float().flatten(),
        ):
            assert_equal(use(weight), use(host.weight))
        for change in (
            lambda w: w.data.add_(1),
            lambda w: w.__setitem__(0, 1),
            lambda w: w.unbind()[1].zero_(),
            lambda w: torch.ones(3, 3, out=w),
            lambda w: setattr(w, "data", torch.ones(3, 3)),
        ):
            with pytest.raises(RuntimeError, match="give new values to load_state_dict"):
                change(weight)
    assert on_host(layer) == {"weight": "the model's code reads it itself"}
    layer.load_state_dict(whole_weights(host).state_dict())
    assert_equal(layer(x), host(x))
    with pytest.warns(UserWarning, match="a copy stays on the host"):
        assert_equal(weight + 0, host.weight)


def resident_bytes():
    with open("/proc/self/status") as status:
        sizes = dict(line.split()[:2] for line in status if line.startswith("Rss"))
    return 1024 * (int(sizes["RssAnon:"]) + int(sizes["RssFile:"]))


@pytest.mark.download
def test_distilgpt2(start_daemon):
    extras.need_hub("torch", "transformers")
    import transformers

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A matrix is", return_tensors="pt")

    def generate():
        return model.generate(
            **prompt,
            max_new_tokens=16,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )

    def parameter_bytes():
        return sum(each.nbytes for each in model.parameters())

    expected, size, resident = generate(), parameter_bytes(), resident_bytes()
    with start_daemon().connect() as client:
        idle = used_bytes(client)
        offload(model, client)
        assert parameter_bytes() < size / 50
        assert resident - resident_bytes() > 0.9 * size
        assert used_bytes(client) - idle == pytest.approx(size - parameter_bytes(), rel=0.01)
        found = generate()
    assert found.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-4, atol=1e-3)
