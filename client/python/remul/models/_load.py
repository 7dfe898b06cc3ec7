"""Finds a model's program on the server, or stores it, once for all workers."""

import os
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from remul._base.arrays import BF16, F16, F32, DType, Shape, element_type
from remul._base.deadline import Deadline, after, passed, remaining
from remul._name_lock import NameLock
from remul._request.options import checked_name, counted
from remul.client import Client
from remul.errors import DeadlineExceeded
from remul.models import _config
from remul.models._checkpoint import Checkpoint, digest
from remul.models._graph import Builder
from remul.models._model import Model
from remul.models._tokenizer import Tokenizer
from remul.models._weights import Weights
from remul.remote_program import RemoteProgram
from remul.tensor import RemoteTensor


def load(
    client: Client,
    model: str | os.PathLike[str],
    *,
    name: str | None = None,
    dtype: npt.DTypeLike = np.float32,
    max_length: int | None = None,
    revision: str | None = None,
    timeout: float | None = None,
) -> Model:
    """Returns a BERT, RoBERTa, XLM-R or DistilBERT embedder or classifier that runs on the server.

    The weights are sent only if the server lacks them. Any number of workers may call it at once.

    Args:
        model: A folder, or a name on the Hugging Face Hub.
        name: The program's name, which is swapped if it holds anything else. Default: the
            model's own, with "@" and a hash of weights, configuration and type.
        dtype: float32, float16 or bfloat16.
        max_length: The tokens that a text is cut to. Default: the model's own limit.
        revision: A branch, tag or commit on the hub.
        timeout: Seconds for the work with the server, after any download.

    Raises:
        remul.NotFound: There is no such model, or it lacks a file.
        remul.InvalidArgument: An architecture, a pooling or an option is not offered.
    """
    if not isinstance(client, Client):
        raise TypeError(
            f"client is of type {type(client).__name__}; give what remul.connect returns, or the "
            ".blocking of a client for asyncio"
        )
    element = element_type("dtype", dtype, (F32, F16, BF16))
    name = None if name is None else checked_name(name)
    length = None if max_length is None else counted("max_length", max_length, 31)
    checkpoint = Checkpoint.open(model, revision)
    config = _config.read(checkpoint)
    tokenizer = Tokenizer(config, length)
    builder = Builder(config, element)
    # Programs of one interface differ only in their weights, so a worker can follow a swap.
    interface = digest([tokenizer.digest, config.labels], [])
    content = digest([interface, builder.settings], builder.files)
    fingerprint, suffix = f"{interface}:{content}", f"@{content[:12]}"
    deadline = after(timeout)

    def find() -> RemoteProgram | None:
        for program in client.programs(name or "", timeout=remaining(deadline)):
            is_named = program.name.endswith(suffix) if name is None else program.name == name
            if is_named and program.fingerprint == fingerprint:
                return program
        return None

    lock = NameLock(client, f"loading{suffix}", deadline)
    while (program := find()) is None:
        if lock.try_acquire():
            try:
                stored_name = name or checkpoint.short_name + suffix
                program = find() or _store(
                    client, builder, stored_name, fingerprint, lock.renew, deadline
                )
            finally:
                lock.release()
            break
        if passed(deadline):
            raise DeadlineExceeded(f"the timeout passed while another worker stored {checkpoint}")
        lock.pause()
    return Model(config, tokenizer, program._restricted(f"{interface}:"))


def _store(
    client: Client,
    builder: Builder,
    name: str,
    fingerprint: str,
    renew_lock: Callable[[], None],
    deadline: Deadline,
) -> RemoteProgram:
    def upload(weights: Weights, key: str, shape: Shape, dtype: DType) -> RemoteTensor:
        """The worker holds one matrix at a time, and that once."""
        renew_lock()
        matrix = weights.read(key, shape, dtype, client.empty)
        return client.put(matrix, timeout=remaining(deadline))

    program = builder.build(upload)
    return client.put_program(program, name, fingerprint=fingerprint, timeout=remaining(deadline))
