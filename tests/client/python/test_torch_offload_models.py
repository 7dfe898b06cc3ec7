"""remul.torch.offload on the models of transformers and PEFT."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import extras
import pytest
from remuld import eventually, used_bytes

extras.need("torch", "transformers", "peft")

import peft
import torch
import transformers

import remul
from remul.torch import offload, on_host

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 64}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "gpt2": {"num_attention_heads": 4, "max_position_embeddings": 16},
    "llama": HEADS | {"tie_word_embeddings": True},
    "bert": {"num_attention_heads": 4, "max_position_embeddings": 16, "is_decoder": True},
    "mamba": {},
    "mixtral": HEADS,
}
IDS = torch.tensor([[3, 14, 15, 9, 26], [5, 35, 8, 9, 7]])


def tiny(kind, device="cpu"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **CONFIGS[kind])
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config).eval()


def assert_same_logits(model, host):
    with torch.no_grad():
        torch.testing.assert_close(model(IDS).logits, host(IDS).logits)


@pytest.fixture
def lane():
    return "local"


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_a_meta_model_attaches_to_what_is_stored_or_preloaded(start_daemon, tmp_path, kind):
    host = tiny(kind)
    # GPT-2's published checkpoint is of the model without its head.
    (host.transformer if kind == "gpt2" else host).save_pretrained(
        tmp_path, save_original_format=False
    )
    with start_daemon("--preload", f"file/={tmp_path}").connect() as client:
        for name in "file", "stored":
            assert_same_logits(offload(tiny(kind), client, name=name), host)
            used = used_bytes(client)
            assert_same_logits(offload(tiny(kind, "meta"), client, name=name), host)
            assert used_bytes(client) <= used
        assert all(each.preloaded for each in client.list("file/"))


def with_lora(model):
    torch.manual_seed(1)
    is_gpt2 = model.config.model_type == "gpt2"
    config = peft.LoraConfig(r=4, target_modules="all-linear", fan_in_fan_out=is_gpt2)
    return peft.get_peft_model(model, config).eval()


def losses(model):
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=0.5)
    seen = []
    for _ in range(6):
        optimizer.zero_grad()
        (loss := model(IDS, labels=IDS).loss).backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_lora_trains_over_a_shared_base(client, kind):
    expected = losses(with_lora(tiny(kind)))
    assert expected[-1] < expected[0] - 0.05
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(offload|on the host)")
        first = offload(with_lora(tiny(kind)), client, name="base")
        second = with_lora(offload(tiny(kind, "meta").requires_grad_(False), client, name="base"))
        third = with_lora(offload(tiny(kind), client))
        for model in first, second, third:
            assert losses(model) == pytest.approx(expected, rel=1e-5)
            assert not [path for path in on_host(model) if "base_layer" in path]
    assert not [each.name for each in client.list() if "lora" in each.name]
    with pytest.raises(TypeError, match="offload the frozen model first"):
        offload(with_lora(tiny(kind, "meta")), client, name="base")


def test_peft_cannot_train_offloaded_biases(client):
    config = peft.LoraConfig(target_modules="all-linear", fan_in_fan_out=True, bias="all")
    model = peft.get_peft_model(offload(tiny("gpt2"), client), config)
    with pytest.raises(RuntimeError, match="would get no gradient"):
        losses(model)


def test_an_adapter_for_inference_is_not_shared(client):
    offload(tiny("llama"), client, name="base")
    names, host = [each.name for each in client.list()], with_lora(tiny("llama"))
    losses(host)
    model = offload(copy.deepcopy(host).requires_grad_(False), client, name="base")
    assert_same_logits(model, host)
    assert [each.name for each in client.list()] == names


def test_autocast(client):
    host = tiny("llama")
    model = offload(tiny("llama"), client)
    with torch.no_grad(), torch.autocast("cpu"):
        torch.testing.assert_close(model(IDS).logits, host(IDS).logits, rtol=0.02, atol=0.01)


def test_mamba_reads_a_weight_itself(client):
    model = offload(tiny("mamba"), client)
    with pytest.warns(UserWarning, match="a copy stays on the host"):
        assert_same_logits(model, tiny("mamba"))
    read = {path for path, reason in on_host(model).items() if "reads it itself" in reason}
    assert "backbone.layers.0.mixer.dt_proj.weight" in read
    assert all(".dt_proj." in path for path in read)
    assert isinstance(model.backbone.layers[0].mixer.dt_proj.weight, remul.RemoteTensor)
    options = {"max_new_tokens": 3, "do_sample": False}
    assert torch.equal(model.generate(IDS, **options), tiny("mamba").generate(IDS, **options))


def test_mixtral_is_mostly_not_linear_layers(client):
    with pytest.warns(
        UserWarning, match=r"9\d% of .* host: 9\d% as MixtralExperts is not a linear"
    ):
        model = offload(tiny("mixtral"), client)
    assert_same_logits(model, tiny("mixtral"))


@pytest.mark.download
def test_three_workers_hold_one_copy_of_gpt2(start_daemon):
    extras.need_hub()
    name, daemon = "openai-community/gpt2", start_daemon()
    host = transformers.AutoModelForCausalLM.from_pretrained(name)
    size = sum(each.nbytes for each in host.parameters())
    with daemon.connect() as a, daemon.connect() as b, daemon.connect() as c:
        idle = used_bytes(a)
        models = [transformers.AutoModelForCausalLM.from_pretrained(name) for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda m, client: offload(m, client, name="gpt2"), models, (a, b, c)))
        eventually(lambda: used_bytes(a) - idle < 1.05 * size)
        assert used_bytes(a) - idle >= size
        print(f"The model has {size} bytes, and the daemon holds {used_bytes(a) - idle}")
        with torch.no_grad():
            expected = host(IDS).logits
            for model in models:
                torch.testing.assert_close(model(IDS).logits, expected, rtol=1e-4, atol=1e-3)
