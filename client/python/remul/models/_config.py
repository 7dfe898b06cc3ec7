"""What a checkpoint's configuration files say. All that is not offered is refused here."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from remul.errors import InvalidArgument
from remul.models._checkpoint import Checkpoint
from remul.program import Activation, Pooling


class Family(NamedTuple):
    """How an architecture names its classes, settings and weights."""

    class_prefix: str
    weight_prefix: str
    # The keys of config.json for width, layers, heads, inner width and activation.
    settings: tuple[str, str, str, str, str]
    layer: str
    # Within a layer: q, k, v, attention's projection and norm, the MLP's two and its norm.
    parts: tuple[str, ...]
    # A classifier's hidden layer, its activation, and the last layer.
    head: tuple[str, Activation, str]
    has_token_types: bool = True
    counts_from_padding: bool = False  # Positions begin after the padding token's id.


_BERT = Family(
    "Bert",
    "bert.",
    ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    "encoder.layer",
    (
        *("attention.self.query", "attention.self.key", "attention.self.value"),
        *("attention.output.dense", "attention.output.LayerNorm"),
        *("intermediate.dense", "output.dense", "output.LayerNorm"),
    ),
    ("pooler.dense", "tanh", "classifier"),
)
_ROBERTA = _BERT._replace(
    class_prefix="Roberta",
    weight_prefix="roberta.",
    head=("classifier.dense", "tanh", "classifier.out_proj"),
    counts_from_padding=True,
)
_FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(class_prefix="XLMRoberta"),
    "distilbert": Family(
        "DistilBert",
        "distilbert.",
        ("dim", "n_layers", "n_heads", "hidden_dim", "activation"),
        "transformer.layer",
        (
            *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            *("attention.out_lin", "sa_layer_norm"),
            *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
        ),
        ("pre_classifier", "relu", "classifier"),
        has_token_types=False,
    ),
}
_CLASSIFIER = "ForSequenceClassification"
_CLASS_SUFFIXES = "Model", "ForMaskedLM", "ForPreTraining", _CLASSIFIER

_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(["gelu", "gelu_python"], "gelu_erf"),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu"),
    **dict.fromkeys(["silu", "swish"], "silu"),
    **{"relu": "relu", "tanh": "tanh", "sigmoid": "sigmoid"},
}
_DENSE_ACTIVATIONS: dict[str, Activation | None] = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu_erf",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
}
_POOLINGS: dict[str, Pooling] = {"cls": "first", "mean": "mean", "lasttoken": "last"}
# Older files have a flag for each pooling, whose results are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

# Settings that would change the result, each with the values that do not.
_ENCODER_DEFAULTS: dict[str, list[Any]] = {
    "position_embedding_type": ["absolute"],
    "is_decoder": [False],
    "add_cross_attention": [False],
    "pruned_heads": [{}],
    "quantization_config": [],
    "auto_map": [{}],
}
_TRANSFORMER_DEFAULTS: dict[str, list[Any]] = {
    "transformer_task": ["feature-extraction", "sequence-classification"],
    "module_output_name": ["token_embeddings", "scores"],
    **{key: [] for key in ("query_length", "document_length", "query_expansion")},
    **{f"{key}_args": [{}] for key in ("model", "tokenizer", "config")},
    **{f"{key}_kwargs": [{}] for key in ("model", "processor", "processing", "config")},
}
_MODULE_DEFAULTS: dict[str, list[Any]] = {
    "module_input_name": ["sentence_embedding"],
    "module_output_name": ["sentence_embedding"],
    "use_residual": [False],
}


class Encoder(NamedTuple):
    """The transformer. No field depends on where its files lie."""

    family: Family
    width: int
    layers: int
    heads: int
    inner_width: int
    activation: Activation
    eps: float
    vocabulary: int
    positions: int
    token_types: int
    padding_id: int | None  # Set if positions count from it.


class Module(NamedTuple):
    """A step after pooling."""

    kind: str  # "Dense", "LayerNorm" or "Normalize".
    folder: Checkpoint
    width: int = 0  # Of a Dense's result.
    bias: bool = False
    activation: Activation | None = None


class Config(NamedTuple):
    folder: Checkpoint  # Of the transformer and its tokenizer.
    encoder: Encoder
    labels: list[str] | None  # Set for a classifier.
    poolings: list[Pooling]
    modules: list[Module]
    pools_prompt: bool
    max_length: int | None  # The folder's own, if it has one.
    lower_case: bool
    prompts: dict[str, str]
    default_prompt: str | None
    truncate_dim: int | None


class _Settings:
    """One JSON file."""

    def __init__(self, folder: Checkpoint, name: str, *, required: bool = True) -> None:
        self._where = f"{folder}/{name}"
        self._values: dict[str, Any] = folder.read_json(name, None if required else {})

    def get(self, key: str, default: Any = None) -> Any:
        value = self._values.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            raise InvalidArgument(f"{self._where}: {key} is {value!r}; give {least} or more")
        return value

    def optional_count(self, key: str) -> int | None:
        return None if self.get(key) is None else self.count(key)

    def check(self, what: str, value: Any, offered: Collection[Any]) -> None:
        if not any(value == each for each in offered):
            choices = f"; these are: {', '.join(map(repr, offered))}" if offered else ""
            raise InvalidArgument(f"{self._where}: {what} {value!r} is not offered{choices}")

    def choose(self, what: str, value: Any, choices: Mapping[str, Any]) -> Any:
        self.check(what, value, choices)
        return choices[value]

    def check_defaults(self, defaults: Mapping[str, list[Any]]) -> None:
        for key, offered in defaults.items():
            if self.get(key) is not None:
                self.check(key, self.get(key), offered)


def read(checkpoint: Checkpoint) -> Config:
    """Without a modules.json, an embedder takes the mean of its tokens."""
    listed = _listed_modules(checkpoint) or [("Transformer", checkpoint)]
    (_, folder), *later = listed
    settings = _Settings(folder, "config.json")
    encoder = _encoder(settings)
    prefix = encoder.family.class_prefix
    classes = settings.get("architectures") or [f"{prefix}Model"]
    if not later:
        settings.check("the architecture", classes[0], [prefix + s for s in _CLASS_SUFFIXES])
    classifies = not later and classes[0].endswith(_CLASSIFIER)

    names = [f"sentence_{kind}_config.json" for kind in _FAMILIES]
    transformer = _Settings(folder, next(filter(folder.find, names), names[0]), required=False)
    transformer.check_defaults(_TRANSFORMER_DEFAULTS)
    text = transformer.get("modality_config", {}).get("text", {})
    outputs = "last_hidden_state", "logits"
    transformer.check("the output", text.get("method_output_name", outputs[0]), outputs)

    pooling = _Settings(later[0][1], "config.json") if later else None
    whole = _Settings(checkpoint, "config_sentence_transformers.json", required=False)
    prompts = whole.get("prompts", {})
    default_name = whole.get("default_prompt_name")
    return Config(
        folder=folder,
        encoder=encoder,
        labels=_labels(settings) if classifies else None,
        poolings=["mean"] if pooling is None else _poolings(pooling),
        modules=[_module(*each) for each in later[1:] if each[0] != "Dropout"],
        pools_prompt=pooling is None or pooling.get("include_prompt", True),
        max_length=transformer.optional_count("max_seq_length"),
        lower_case=transformer.get("do_lower_case", False),
        prompts=prompts,
        default_prompt=default_name and whole.choose("default_prompt_name", default_name, prompts),
        truncate_dim=whole.optional_count("truncate_dim"),
    )


def _listed_modules(checkpoint: Checkpoint) -> list[tuple[str, Checkpoint]]:
    """Returns kinds and folders: a Transformer, then a Pooling, then any others."""
    modules = []
    for index, entry in enumerate(checkpoint.read_json("modules.json", [])):
        offered = [["Transformer"], ["Pooling"], ["Dense", "Normalize", "LayerNorm", "Dropout"]]
        kinds = offered[min(index, 2)]
        match entry:
            case {"type": str(name), "path": str(path)}:
                kind = name.rpartition(".")[2]
                if name.startswith("sentence_transformers.") and kind in kinds:
                    modules.append((kind, checkpoint.within(path)))
                    continue
        raise InvalidArgument(
            f"{checkpoint}/modules.json: {entry!r} is not offered; module {index} must be "
            f"sentence_transformers' {' or '.join(kinds)}"
        )
    return modules


def _encoder(settings: _Settings) -> Encoder:
    what = f"the architecture {', '.join(settings.get('architectures', ['']))} of model_type"
    family: Family = settings.choose(" ".join(what.split()), settings.get("model_type"), _FAMILIES)
    settings.check_defaults(_ENCODER_DEFAULTS)
    width, layers, heads, inner_width, activation = family.settings
    return Encoder(
        family=family,
        width=settings.count(width),
        layers=settings.count(layers, least=0),
        heads=settings.count(heads),
        inner_width=settings.count(inner_width),
        activation=settings.choose(activation, settings.get(activation, "gelu"), _ACTIVATIONS),
        # DistilBERT has no such setting.
        eps=settings.get("layer_norm_eps", 1e-12) if family.has_token_types else 1e-12,
        vocabulary=settings.count("vocab_size"),
        positions=settings.count("max_position_embeddings", 512),
        token_types=settings.count("type_vocab_size", 2) if family.has_token_types else 0,
        padding_id=settings.count("pad_token_id", 1, 0) if family.counts_from_padding else None,
    )


def _labels(settings: _Settings) -> list[str]:
    names = settings.get("id2label", {})
    count = len(names) or settings.count("num_labels", 2)
    return [names.get(str(index), f"LABEL_{index}") for index in range(count)]


def _poolings(settings: _Settings) -> list[Pooling]:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
    modes = settings.get("pooling_mode") or flagged or "mean"
    listed = [modes] if isinstance(modes, str) else modes
    return [settings.choose("the pooling", mode, _POOLINGS) for mode in listed]


def _module(kind: str, folder: Checkpoint) -> Module:
    settings = _Settings(folder, "config.json", required=kind == "Dense")
    settings.check_defaults(_MODULE_DEFAULTS)
    if kind != "Dense":
        return Module(kind, folder)
    function = settings.get("activation_function", "torch.nn.Tanh")
    name = function.rpartition(".")[2] if function.startswith("torch.") else function
    activation = settings.choose("activation_function", name, _DENSE_ACTIVATIONS)
    return Module(
        kind, folder, settings.count("out_features"), settings.get("bias", True), activation
    )
