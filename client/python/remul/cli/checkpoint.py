"""Finds the shards of a checkpoint, by the rules of remuld's --preload."""

import json
import re
from pathlib import Path

_SHARD_NUMBER = re.compile(r"(.*)\d{5}(-of-(\d{5}).*)")


def shards(path: Path) -> dict[Path, set[str]]:
    """Returns the files of a folder or an index, each with the tensors that it must have."""
    if not path.is_dir():
        return _listed(path)
    names = sorted(each.name for each in path.iterdir() if not each.name.startswith("."))
    files = [name for name in names if name.lower().endswith(".safetensors")]
    indexes = [name for name in names if name.lower().endswith(".safetensors.index.json")]
    if "model.safetensors" in files:
        return {path / "model.safetensors": set()}
    if "model.safetensors.index.json" in indexes:
        return _listed(path / "model.safetensors.index.json")
    if len(indexes) > 1:
        raise ValueError(f"name one of the folder's indexes: {', '.join(indexes)}")
    if indexes:
        return _listed(path / indexes[0])
    if not files:
        raise ValueError("the folder has no .safetensors file")
    # Without an index, only names such as model-00001-of-00003 tell of a gap.
    for parts in filter(None, map(_SHARD_NUMBER.fullmatch, files)):
        first = f"{parts[1]}00000{parts[2]}" not in files
        for number in range(first, first + int(parts[3])):
            if (name := f"{parts[1]}{number:05}{parts[2]}") not in files:
                raise ValueError(f"the folder lacks {name}")
    return {path / name: set() for name in files}


def _listed(index: Path) -> dict[Path, set[str]]:
    match json.loads(index.read_bytes()):
        case {"weight_map": dict(places)} if places:
            files: dict[Path, set[str]] = {}
            for tensor, name in places.items():
                file = Path(name if isinstance(name, str) else "")
                if not file.name or file.is_absolute() or ".." in file.parts:
                    raise ValueError(f"the index does not put {tensor!r} in a file of its folder")
                files.setdefault(index.parent / file, set()).add(tensor)
            return dict(sorted(files.items()))
    raise ValueError(f"{index.name} has no weight_map from tensors to their files")
