"""How many cores this process can keep busy, in a container too."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Returns the cores that it may run on, or its cgroups' quota if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *quotas()])


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yields the quota, in whole cores, of each cgroup (v1 or v2) or ancestor that has one."""
    for folder in _folders(root):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            text = " ".join(_read(folder / name) for name in files)
            # "max" and -1 stand for no limit.
            if match := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", text):
                yield -(-int(match[1]) // int(match[2]))


def _folders(root: Path) -> Iterator[Path]:
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$",
        _read(root / "proc/self/mountinfo"),
        re.MULTILINE,
    )
    cgroups = re.findall(r"^\d+:(.*?):(.*)$", _read(root / "proc/self/cgroup"), re.MULTILINE)
    for controllers, cgroup in cgroups:
        for top, point, kind, options in mounts:
            has_cpu = "cpu" in controllers.split(",") and "cpu" in options.split(",")
            if not (has_cpu if kind == "cgroup" else not controllers):
                continue
            path, shown = PurePosixPath(cgroup), _unescape(top)
            if path.is_relative_to(shown) and ".." not in (inner := path.relative_to(shown)).parts:
                for folder in inner, *inner.parents:
                    yield root / _unescape(point).lstrip("/") / folder


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
