"""remul.torch.offload, against the same model on the host."""

import copy
import weakref

import extras
import pytest
from remuld import eventually, used_bytes

extras.need("torch")

import torch
from torch import nn

import remul
from remul.torch import offload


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
        torch.testing.assert_close(offload(model, client)(ids), expected)
    assert before - set(dict(model.named_parameters())) == {"5.weight", "5.bias"}


def test_misuse(client):
    layer = offload(nn.Linear(3, 2), client)
    with pytest.raises(RuntimeError, match="for inference"):
        layer(torch.ones(3, requires_grad=True)).sum().backward()
    with pytest.raises(TypeError, match=r"\.to\(torch.float32\)"):
        layer(torch.ones(3).double())
    with pytest.raises(TypeError, match=r"1\.weight is on meta.*\.cpu\(\)"):
        offload(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, device="meta")), client)


def test_a_model_that_does_not_fit_is_unchanged(start_daemon):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = nn.Parameter(torch.zeros(1).expand(8192, 4096))
    with start_daemon("--device-memory", "64MiB", "--workspace", "4MiB").connect() as client:
        idle = used_bytes(client)
        with pytest.raises(remul.ResourceExhausted):
            offload(model, client)
        eventually(lambda: used_bytes(client), equals=idle)
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    assert len(list(model.parameters())) == 4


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
