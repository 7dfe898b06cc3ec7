"""From texts to a program's inputs, as the checkpoint's own tokenizer class would make them."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors

from remul._base.arrays import I32, Array
from remul.errors import InvalidArgument, NotFound
from remul.models._checkpoint import Checkpoint, digest, reading
from remul.models._config import Config

Text = str | tuple[str, str]

_WORD_PIECE_CLASSES = "BertTokenizer", "DistilBertTokenizer"
_BYTE_PAIR_CLASS = "RobertaTokenizer"
_FILES = "tokenizer.json", "vocab.txt", "vocab.json", "merges.txt"
_BERT_TOKENS = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"cls": "<s>", "sep": "</s>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}
_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
# The library's results take about 200 bytes for each token, so few are held at once.
_TEXTS_AT_ONCE = 64


class Tokenizer:
    """Thread-safe."""

    def __init__(self, config: Config, max_length: int | None) -> None:
        folder, encoder = config.folder, config.encoder
        settings = folder.read_json("special_tokens_map.json", {})
        settings |= folder.read_json("tokenizer_config.json", {})
        default_class = f"{encoder.family.class_prefix}Tokenizer"
        self._tokenizer = _open(folder, settings, settings.get("tokenizer_class") or default_class)
        if config.lower_case:
            steps = normalizers.Lowercase(), self._tokenizer.normalizer
            self._tokenizer.normalizer = normalizers.Sequence([s for s in steps if s is not None])
        self._padding_id = encoder.padding_id
        self._has_types = "token_type_ids" in settings.get("model_input_names", ["token_type_ids"])

        most = encoder.positions - (0 if encoder.padding_id is None else encoder.padding_id + 1)
        least = self._tokenizer.num_special_tokens_to_add(config.labels is not None) + 1
        if max_length is None:
            max_length = int(
                min(config.max_length or settings.get("model_max_length") or most, most)
            )
        if not least <= max_length <= most:
            raise InvalidArgument(
                f"max_length is {max_length}, but {folder} takes {least} to {most}"
            )
        self.max_length = max_length
        self._tokenizer.no_padding()
        side = settings.get("truncation_side", "right")
        self._tokenizer.enable_truncation(max_length, direction=side)

        # Equal for checkpoints that give the same ids to the same tokens.
        self.digest = digest(
            [config.lower_case, settings.get("do_lower_case"), encoder.padding_id],
            filter(None, map(folder.find, _FILES)),
        )

    def __call__(
        self, texts: Sequence[Text], names: Collection[str]
    ) -> tuple[dict[str, Array], list[int]]:
        """Returns the inputs that a program `names`, and the length of each text."""
        ids: list[Array] = []
        types: list[Array] = []
        lengths: list[int] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = self._tokenizer.encode_batch_fast(texts[start : start + _TEXTS_AT_ONCE])
            lengths += map(len, encodings)
            ids.append(_joined([each.ids for each in encodings]))
            if "types" in names:
                types.append(_joined([each.type_ids for each in encodings]) * self._has_types)
        inputs = {"ids": np.concatenate(ids)}
        if types:
            inputs["types"] = np.concatenate(types)
        if self._padding_id is not None:
            inputs["positions"] = _positions(inputs["ids"], lengths, self._padding_id)
        return inputs, lengths


def _joined(lists: list[list[int]]) -> Array:
    return np.fromiter(itertools.chain.from_iterable(lists), I32)


def _positions(ids: Array, lengths: list[int], padding_id: int) -> Array:
    """Numbers each text's tokens from `padding_id + 1` on. A padding token has its own id."""
    counted = ids != padding_id
    totals = np.cumsum(counted, dtype=I32)
    starts = np.cumsum(lengths) - lengths
    before = np.repeat(totals[starts] - counted[starts], lengths)
    positions: Array = (totals - before) * counted + padding_id
    return positions


def _open(folder: Checkpoint, settings: dict[str, Any], class_name: str) -> Any:
    """Where tokenizer_config.json and tokenizer.json differ, the class follows the first."""
    class_name = class_name.removesuffix("Fast")
    if path := folder.find("tokenizer.json"):
        with reading(path):
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
    elif class_name in (*_WORD_PIECE_CLASSES, _BYTE_PAIR_CLASS):
        tokenizer = _from_vocabulary(folder, settings, class_name != _BYTE_PAIR_CLASS)
    else:
        raise NotFound(
            f"{folder} has no tokenizer.json, without which {class_name} is not offered; load the "
            "tokenizer with transformers and save it again"
        )
    if class_name in _WORD_PIECE_CLASSES:
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
    elif class_name == _BYTE_PAIR_CLASS:
        prefix_space = settings.get("add_prefix_space", False)
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    tokenizer.encode_special_tokens = settings.get("split_special_tokens", False)
    return tokenizer


def _from_vocabulary(folder: Checkpoint, settings: dict[str, Any], word_pieces: bool) -> Any:
    special = {
        role: _token(settings.get(f"{role}_token") or default, special=True)
        for role, default in (_BERT_TOKENS if word_pieces else _ROBERTA_TOKENS).items()
    }
    names = ["vocab.txt"] if word_pieces else ["vocab.json", "merges.txt"]
    paths = [folder.need(name) for name in names]
    with reading(paths[0]):
        if word_pieces:
            model = models.WordPiece.from_file(str(paths[0]), unk_token=special["unk"].content)
            tokenizer = tokenizers.Tokenizer(model)
            tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        else:
            tokenizer = tokenizers.Tokenizer(models.BPE.from_file(*map(str, paths)))
        added = {n: text for text, n in folder.read_json("added_tokens.json", {}).items()}
        added |= {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
        tokenizer.add_tokens([_token(added[n], special=False) for n in sorted(added)])
        known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        tokenizer.add_tokens([token for token in special.values() if token.content not in known])
        ends = special["sep"].content, special["cls"].content
        processor = processors.BertProcessing if word_pieces else processors.RobertaProcessing
        tokenizer.post_processor = processor(*((end, tokenizer.token_to_id(end)) for end in ends))
    return tokenizer


def _token(entry: str | dict[str, Any], *, special: bool) -> Any:
    fields = {"content": entry} if isinstance(entry, str) else entry
    flags = {"special": special} | {flag: fields[flag] for flag in _TOKEN_FLAGS if flag in fields}
    return tokenizers.AddedToken(fields["content"], **flags)
