"""The files of a model, in a folder or on the Hugging Face Hub."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from remul.errors import InvalidArgument, NotFound

# Fetched at first. Weights follow only once the model is known to be supported.
_SMALL_FILES = ["*.json", "*vocab.txt", "*merges.txt"]


class Checkpoint(NamedTuple):
    """A model's folder, or one within it."""

    root: Path
    hub_name: str | None
    subfolder: PurePosixPath = PurePosixPath()

    @classmethod
    def open(cls, model: str | os.PathLike[str], revision: str | None) -> "Checkpoint":
        folder = Path(model).expanduser()
        if folder.is_dir():
            if revision is not None:
                raise InvalidArgument(f"{model} is a folder, so it has no revision {revision!r}")
            return cls(folder.resolve(), None)
        if folder.exists():
            raise InvalidArgument(f"{model} is a file; give the model's folder")
        if not isinstance(model, str) or model.startswith((".", "/", "~")):
            raise NotFound(f"there is no folder {model}")
        import huggingface_hub  # It takes 15 MiB, which a folder does without.

        try:
            root = huggingface_hub.snapshot_download(
                model, revision=revision, allow_patterns=_SMALL_FILES
            )
        except Exception as error:  # The errors of its HTTP library pass through it.
            cause = " ".join(str(error).split())
            raise NotFound(
                f"{model!r} is no folder, and the hub does not give it: {cause}"
            ) from None
        return cls(Path(root), model)

    @property
    def short_name(self) -> str:
        return PurePosixPath(self.hub_name).name if self.hub_name else self.root.name

    def __str__(self) -> str:
        return str(PurePosixPath(self.hub_name or self.root, self.subfolder))

    def within(self, subfolder: str) -> "Checkpoint":
        return self._replace(subfolder=self._relative(subfolder))

    def find(self, name: str) -> Path | None:
        """Returns the path of a file, which it downloads if need be, or None if there is none."""
        relative = self._relative(name)
        path = self.root / relative
        if not path.is_file() and self.hub_name and name.endswith(".safetensors"):
            import huggingface_hub

            with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
                # A snapshot's folder is named after its commit.
                huggingface_hub.hf_hub_download(
                    self.hub_name, str(relative), revision=self.root.name
                )
        return path if path.is_file() else None

    def need(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise NotFound(f"{self} has no {name}")
        return path

    def read_json(self, name: str, default: Any = None) -> Any:
        """Returns `default` for a file that is missing. Without one, it must hold an object."""
        path = self.need(name) if default is None else self.find(name)
        if path is None:
            return default
        with reading(path):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict if default is None else type(default)):
                raise ValueError(f"it holds a {type(content).__name__}")
        return content

    def _relative(self, name: str) -> PurePosixPath:
        path = self.subfolder / name
        if path.is_absolute() or ".." in path.parts:
            raise InvalidArgument(f"{self} refers to {name!r}, which is outside it")
        return path


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever its parser raises."""
    try:
        yield
    except Exception as error:  # tokenizers and safetensors raise no narrower class.
        raise InvalidArgument(f"cannot read {path}: {error}") from None


def digest(settings: object, files: Iterable[Path]) -> str:
    """Returns a hash of settings that JSON can hold, and of the files' contents."""
    total = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]
