"""`remul.models` against the libraries that its checkpoints come from."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import extras
import numpy as np
import pytest
from reference import BF16, F16, F32
from remuld import eventually, used_bytes

extras.need("tokenizers", "torch", "transformers", "sentence_transformers")

import safetensors.numpy
import sentence_transformers
import tokenizers
import torch
import transformers

import remul
import remul.cli
import remul.models

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "Owls hunt by ear, even under snow.",
    "",
    "  What's the FASTEST way from Zürich to São Paulo?\r\n",
    "no",
    "東京は晴れ 🙂 naïve café, 3.14159",
    "Markers such as <pad>, [PAD], [SEP] and </s> may stand in a text.",
    "The film drags for an hour, and then it wins you over with one quiet scene. " * 45,
    "Yeast needs warmth and time, so leave the dough near the oven until it has doubled.",
]
PAIRS = list(zip(TEXTS, [*TEXTS[2:], *TEXTS[-2:]], strict=True))
FAMILIES = ["Bert", "Roberta", "XLMRoberta", "DistilBert"]


def tiny_tokenizer(family):
    if family == "XLMRoberta":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁the", "in", *sorted(set("".join(TEXTS)))]
        return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    if family == "Roberta":
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "in", *alphabet]
        return transformers.RobertaTokenizer({p: n for n, p in enumerate(pieces)}, [("i", "n")])
    letters = sorted(set("".join(TEXTS) + "".join(TEXTS).lower()) - set(" \r\n"))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    kind = getattr(transformers, f"{family}Tokenizer")
    return kind({piece: n for n, piece in enumerate(pieces)}, do_lower_case=family != "Bert")


def tiny(folder, family="Bert", head="Model", seed=0, shard="1GB", **settings):
    """Saves a random checkpoint, in which biases and norms count too."""
    torch.manual_seed(seed)
    tokenizer = tiny_tokenizer(family)
    tokenizer.model_max_length = 70
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if family == "DistilBert" else "intermediate_size"] = 37
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokenizer), max_position_embeddings=72, **sizes, **settings
    )
    model = getattr(transformers, family + head)(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm.weight" in name.lower()), 0.25)
    model.save_pretrained(folder, max_shard_size=shard)
    tokenizer.save_pretrained(folder)
    return folder


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def edit(path, **changes):
    write(path, json.loads(path.read_text()) | changes)


def add_modules(folder, **modules):
    """Lists sentence-transformers' modules, as its older releases did."""
    paths = {"Transformer": ""} | {kind: f"{n + 1}_{kind}" for n, kind in enumerate(modules)}
    entries = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(paths.items())
    ]
    write(folder / "modules.json", entries)
    for kind, settings in modules.items():
        write(folder / paths[kind] / "config.json", settings)


def embeddings(model, texts=TEXTS, **options):
    library = sentence_transformers.SentenceTransformer(str(model), device="cpu")
    return library.encode(texts, batch_size=1, **options)


def logits(model, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    library = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    with torch.no_grad():
        inputs = (tokenizer([text], truncation=True, return_tensors="pt") for text in texts)
        return torch.cat([library(**each).logits for each in inputs]).squeeze(1).numpy()


def assert_matches(found, expected):
    assert (found.dtype, found.shape) == (F32, expected.shape)
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


def least_cosine(a, b):
    return ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()


@pytest.mark.parametrize("family", FAMILIES)
def test_embedders(client, tmp_path, family):
    expected = embeddings(tiny(tmp_path, family, "ForMaskedLM"))
    assert_matches(remul.models.load(client, tmp_path).encode(TEXTS), expected)
    for dtype, cosine in (F16, 0.9999), (BF16, 0.999):
        found = remul.models.load(client, tmp_path, dtype=dtype).encode(TEXTS)
        assert least_cosine(found, expected) > cosine


@pytest.mark.parametrize(("family", "labels"), list(zip(FAMILIES, [3, 2, 1, 4], strict=True)))
def test_classifiers(client, tmp_path, family, labels):
    tiny(tmp_path, family, "ForSequenceClassification", shard="8KB", num_labels=labels)
    assert not (tmp_path / "model.safetensors").exists()
    model, texts = remul.models.load(client, tmp_path), [*TEXTS, *PAIRS]
    expected = logits(tmp_path, texts)
    assert_matches(model.score(texts), expected)
    assert_matches(model.score(TEXTS[0]), expected[0])
    assert_matches(model.score(PAIRS[-1]), expected[-1])
    assert model.labels == [f"LABEL_{index}" for index in range(labels)]
    with pytest.raises(TypeError, match="use score"):
        model.encode(TEXTS)


def test_the_folders_own_modules_and_options(client, tmp_path):
    modules = sentence_transformers.sentence_transformer.modules
    steps = [
        modules.Transformer(
            str(tiny(tmp_path / "plain", hidden_act="gelu_new")), max_seq_length=20
        ),
        *(modules.Pooling(24, ["lasttoken", "mean"]), modules.Dense(48, 9), modules.Dropout()),
        *(modules.LayerNorm(9), modules.Dense(9, 11, False, None), modules.Normalize()),
    ]
    prompts = {"query": "ask: ", "passage": "text: "}
    sentence_transformers.SentenceTransformer(
        modules=steps, device="cpu", prompts=prompts, default_prompt_name="passage"
    ).save(str(tmp_path / "whole"), create_model_card=False)
    model = remul.models.load(client, tmp_path / "whole")
    for options in (
        {},
        {"prompt_name": "query"},
        {"prompt": ""},
        {"truncate_dim": 5},
        {"truncate_dim": 5, "normalize_embeddings": True},
    ):
        assert_matches(model.encode(TEXTS, **options), embeddings(tmp_path / "whole", **options))


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_folder_as_old_releases_saved_it(client, tmp_path, family):
    path = tiny(tmp_path, family, "ForMaskedLM") / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for name, weight in weights.items()
    }
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    add_modules(tmp_path, Pooling={"word_embedding_dimension": 24, **flags})
    write(tmp_path / "sentence_bert_config.json", {"max_seq_length": 30, "do_lower_case": True})
    expected = embeddings(tmp_path)
    safetensors.numpy.save_file(renamed, path)
    tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    assert_matches(remul.models.load(client, tmp_path).encode(TEXTS), expected)


def test_forms_of_encode(client, daemon, tmp_path):
    model = remul.models.load(client, tiny(tmp_path))
    expected = embeddings(tmp_path)
    assert_matches(model.encode(TEXTS[0]), expected[0])
    assert_matches(model.encode(iter(TEXTS), batch_size=3), expected)
    assert_matches(model.encode(np.array(TEXTS)), expected)
    assert model.encode([]).shape == (0, 24)
    daemon.wait_for_replies()
    before = daemon.metric("remul_merge_size_count")
    assert_matches(model.encode(TEXTS * 30), np.tile(expected, (30, 1)))
    eventually(lambda: daemon.metric("remul_merge_size_count"), equals=before + 1)
    with pytest.raises(TypeError, match="text 1 is of type NoneType"):
        model.encode(["a", None])
    with pytest.raises(remul.InvalidArgument, match="text 0 has a lone surrogate"):
        model.encode("\ud800")
    with pytest.raises(remul.InvalidArgument, match=r"max_length is 73, but .* takes 3 to 72"):
        remul.models.load(client, tmp_path, max_length=73)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            {"model_type": "mpnet", "architectures": ["MPNetModel"]},
            "MPNetModel of model_type 'mpnet'",
        ),
        ({"architectures": ["BertForTokenClassification"]}, "'BertForTokenClassification'"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type 'relative_key'"),
        ({"is_decoder": True}, "is_decoder True"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"num_hidden_layers": 3}, "lacks the weight 'encoder.layer.2"),
        ({"intermediate_size": 38}, r"\(37, 24\), but the configuration implies \(38, 24\)"),
        ({"hidden_size": "24"}, "hidden_size is '24'"),
        (lambda f: add_modules(f, Pooling={"pooling_mode_max_tokens": True}), "pooling 'max'"),
        (lambda f: add_modules(f, Pooling={}, LSTM={}), "models.LSTM"),
        (lambda f: add_modules(f, Pooling={}, Dense={"use_residual": True}), "use_residual"),
        (lambda f: (f / "config.json").write_text("{"), "cannot read .*config.json"),
        (lambda f: (f / "tokenizer.json").write_text("{}"), "cannot read .*tokenizer.json"),
        (lambda f: (f / "model.safetensors").write_text("x"), "cannot read .*model.safetensors"),
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
        (shutil.rmtree, "there is no folder"),
    ],
)
def test_what_is_not_offered_is_refused_by_name(daemon, tmp_path, spoil, message):
    tiny(tmp_path)
    spoil(tmp_path) if callable(spoil) else edit(tmp_path / "config.json", **spoil)
    with daemon.connect() as client:
        with pytest.raises((remul.InvalidArgument, remul.NotFound), match=message):
            remul.models.load(client, tmp_path)
        assert client.programs() == client.list() == []


def test_many_workers_store_one_copy(start_daemon, lane, tmp_path):
    daemon = start_daemon()
    folders = [tiny(tmp_path / "a"), shutil.copytree(tmp_path / "a", tmp_path / "b")]

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        clients = [stack.enter_context(daemon.connect(lane)) for _ in range(6)]
        clients[0].matmul([[1.0]], [[1.0]])  # From here on, the device keeps some scratch memory.
        without = used_bytes(clients[0])
        models = list(pool.map(remul.models.load, clients, folders * 3))
        assert len({model.program.generation for model in models}) == 1
        (program,) = clients[0].programs()
        program.delete()
        eventually(lambda: used_bytes(clients[0]) <= without)


def test_a_worker_follows_new_weights_but_no_other_tokenizer(client, tmp_path):
    model = remul.models.load(client, tiny(tmp_path / "old"), name="encoder")
    again = remul.models.load(client, tmp_path / "old", name="encoder")
    assert again.program.generation == model.program.generation
    remul.models.load(client, tiny(tmp_path / "new", seed=1), name="encoder")
    assert_matches(model.encode(TEXTS), embeddings(tmp_path / "new"))
    remul.models.load(client, tiny(tmp_path / "other", "DistilBert"), name="encoder")
    for _ in range(2):
        with pytest.raises(remul.FailedPrecondition, match="'encoder' now holds"):
            model.encode(TEXTS)


def test_from_a_shell(daemon, client, tmp_path, capsys):
    def command(*words):
        status = remul.cli.main([*map(str, words), "--address", daemon.address])
        return status, "".join(capsys.readouterr())

    tiny(tmp_path)
    capsys.readouterr()
    assert command("put-model", tmp_path, "--name", "e", "--dtype", "float16") == (0, "e\n")
    stored = client.program("e").generation
    assert remul.models.load(client, tmp_path, name="e", dtype=F16).program.generation == stored
    assert command("ls")[1].splitlines()[1].split()[:2] == ["e", "program"]
    assert command("rm", "e") == (0, "")
    assert client.programs() == []
    assert command("put-model", tmp_path / "none") == (
        1,
        f"remul: there is no folder {tmp_path}/none\n",
    )


@pytest.fixture(scope="session")
def hub():
    extras.need_hub()


@pytest.mark.download
@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("name", [MINILM, "FacebookAI/roberta-base"])
def test_real_embedders(start_daemon, name):
    daemon, expected = start_daemon(), embeddings(name)
    for lane, dtype in ("local", F32), ("grpc", F16):
        with daemon.connect(lane) as client:
            found = remul.models.load(client, name, dtype=dtype).encode(TEXTS)
        print(
            dtype,
            np.abs(found - expected).max() / np.abs(expected).max(),
            least_cosine(found, expected),
        )
        if dtype == F32:
            assert_matches(found, expected)
        assert least_cosine(found, expected) >= 0.999


@pytest.mark.download
@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", PAIRS),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS),
    ],
    ids=["reranker", "sentiment"],
)
def test_real_classifiers(client, name, texts):
    found, expected = remul.models.load(client, name).score(texts), logits(name, texts)
    print(np.abs(found - expected).max() / np.abs(expected).max())
    assert_matches(found, expected)


@pytest.mark.download
@pytest.mark.usefixtures("hub")
def test_a_worker_imports_no_pytorch(daemon, client):
    script = f"""
        import sys, remul, remul.models
        assert remul.models.load(remul.connect(), "{MINILM}").encode("a text").shape == (384,)
        print(sorted({{"torch", "transformers"}} & sys.modules.keys()))
    """
    assert daemon.run_script(script) == "[]\n"
