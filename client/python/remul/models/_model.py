"""A loaded model: a tokenizer here, and a program on the server."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from remul._base.arrays import F32, Array
from remul._base.deadline import after, remaining
from remul._request.options import counted
from remul.errors import DeadlineExceeded, InvalidArgument
from remul.models._config import Config
from remul.models._tokenizer import Text, Tokenizer
from remul.remote_program import RemoteProgram

# So many texts of 8192 tokens would still fit a call.
_BATCH_SIZE = 2048


class Model:
    """A sentence embedder or a sequence classifier, from `load`. Threads may share it.

    Attributes:
        program: What runs on the server.
        labels: A classifier's names for its logits. None for an embedder.
        max_length: The tokens that a text is cut to, special ones included.
    """

    def __init__(self, config: Config, tokenizer: Tokenizer, program: RemoteProgram) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._inputs = {each.name for each in program._info.inputs}
        (output,) = program._info.outputs
        self._output, self._width = output.name, output.width
        self.program = program
        self.labels = config.labels
        self.max_length = tokenizer.max_length

    def encode(
        self,
        sentences: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        batch_size: int = _BATCH_SIZE,
        timeout: float | None = None,
    ) -> Array:
        """Returns a float32 vector for each text, or one vector for a single str.

        Args:
            prompt: Goes before each text. `prompt_name` chooses one of the model's own.
            normalize_embeddings: Scales each vector to length 1, even if the model does not.
            truncate_dim: Keeps only so many of each vector's numbers.
            batch_size: The most texts in one call.
            timeout: Seconds for all of the calls.
        """
        if self.labels is not None:
            raise TypeError(f"{self._config.folder} is a sequence classifier; use score")
        prefix = self._prompt(prompt_name) if prompt is None else prompt
        if prefix and not self._config.pools_prompt:
            raise InvalidArgument("include_prompt false, which this model sets, is not offered")
        if truncate_dim is not None and not counted("truncate_dim", truncate_dim, 31):
            raise InvalidArgument("truncate_dim is 0; give 1 or more")
        given = [sentences] if isinstance(sentences, str) else sentences
        texts = [prefix + _checked(index, text) for index, text in enumerate(given)]
        vectors = self._run([*texts], batch_size, timeout)
        if (width := truncate_dim or self._config.truncate_dim) is not None:
            vectors = vectors[:, :width].copy()
        if normalize_embeddings:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        result: Array = vectors[0] if isinstance(sentences, str) else vectors
        return result

    def score(
        self,
        texts: Text | Iterable[Text | list[str]],
        *,
        batch_size: int = _BATCH_SIZE,
        timeout: float | None = None,
    ) -> Array:
        """Returns the float32 logits of each text or pair of texts: `(texts, labels)`.

        A model with one label, such as a reranker, gives `(texts,)`. A single str, or a tuple of
        two, gives no axis of texts. The options are those of `encode`.
        """
        if self.labels is None:
            raise TypeError(f"{self._config.folder} is an embedder; use encode")
        is_pair = isinstance(texts, tuple) and len(texts) == 2 and isinstance(texts[0], str)
        single = is_pair or isinstance(texts, str)
        given = enumerate([texts] if single else texts)
        logits = self._run([_checked_pair(*each) for each in given], batch_size, timeout)
        if len(self.labels) == 1:
            logits = logits[:, 0]
        result: Array = logits[0] if single else logits
        return result

    def __repr__(self) -> str:
        return f"Model({str(self._config.folder)!r}, program={self.program.name!r})"

    def _prompt(self, name: str | None) -> str:
        if name is None:
            return self._config.default_prompt or ""
        # Every model has these two, if only empty.
        prompts = {"query": "", "document": ""} | self._config.prompts
        if name not in prompts:
            raise InvalidArgument(f"prompt_name is {name!r}, but the model has {list(prompts)}")
        return prompts[name] or ""

    def _run(self, texts: list[Text], batch_size: int, timeout: float | None) -> Array:
        if not counted("batch_size", batch_size, 31):
            raise InvalidArgument("batch_size is 0; give 1 or more")
        deadline = after(timeout)
        results = []
        for start in range(0, len(texts), batch_size):
            inputs, lengths = self._tokenizer(texts[start : start + batch_size], self._inputs)
            if (left := remaining(deadline)) == 0:
                raise DeadlineExceeded(f"the timeout passed after {start} of {len(texts)} texts")
            results.append(self.program(inputs, lengths=lengths, timeout=left)[self._output])
        if len(results) == 1:
            return results[0]
        return np.concatenate(results) if results else np.empty((0, self._width), F32)


def _checked(index: int, text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(f"text {index} is of type {type(text).__name__}; give a str")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgument(f"text {index} has a lone surrogate at {error.start}") from None
    return text


def _checked_pair(index: int, text: Any) -> Text:
    if not isinstance(text, tuple | list | np.ndarray):
        return _checked(index, text)
    if len(text) != 2:
        raise InvalidArgument(f"text {index} has {len(text)} parts; give a str or a pair")
    return _checked(index, text[0]), _checked(index, text[1])
