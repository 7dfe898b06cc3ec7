"""Text models of the BERT family, run as programs. A worker needs no PyTorch.

encoder = remul.models.load(client, "sentence-transformers/all-MiniLM-L6-v2")
vectors = encoder.encode(["a text", "another"])
"""

import importlib.util

if not all(map(importlib.util.find_spec, ("huggingface_hub", "tokenizers"))):
    raise ModuleNotFoundError("remul.models needs an extra: pip install 'remul[models]'")

from remul.models._load import load
from remul.models._model import Model

__all__ = ["Model", "load"]
