"""Runs clang-tidy on the given C++ sources, in parallel.

Headers are checked through the sources that include them. A pass is remembered by the
preprocessed text, the flags and the configuration, so only what changed is checked again.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
PASSES = ROOT / "build/tidy-passes"
# From version 22 on it skips system headers, which makes it nearly three times as quick.
TIDY = os.environ["CLANG_TIDY"]


def compile_flags() -> dict[Path, list[str]]:
    """Returns the flags that parse each source of the build as C++."""
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        if entry["file"].endswith(".cu"):
            toolkit = Path(compiler).resolve().parents[1] / "include"
            words = [word for word in words if word.startswith(("-I", "-D", "-std="))]
            words += ["-x", "c++", "-isystem", str(toolkit)]
        else:
            words = words[: words.index("-o")]
        flags[Path(entry["file"]).resolve()] = words
    return flags


def check(source: Path, flags: list[str], settings: bytes) -> bool:
    """Returns whether `source` passes, and prints its findings if not."""
    text = subprocess.run(["c++", "-E", "-C", "-dD", *flags, source], capture_output=True).stdout
    key = hashlib.sha256(settings + shlex.join([str(source), *flags]).encode() + text)
    stamp = PASSES / key.hexdigest()
    if stamp.exists():
        return True
    command = [TIDY, "--quiet", str(source), "--", *flags, "-Wno-unknown-warning-option"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode == 0:
        stamp.touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def main() -> int:
    flags = compile_flags()
    has_cuda = any(source.suffix == ".cu" for source in flags)
    sources = [Path(name).resolve() for name in sys.argv[1:] if not name.endswith(".h")]
    unbuilt = [source for source in sources if source not in flags]
    for source in unbuilt:
        why = "no target builds it" if has_cuda else "skipped, as this build has no CUDA"
        print(f"{source.relative_to(ROOT)}: {why}")

    PASSES.mkdir(exist_ok=True)
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    built = [source for source in sources if source in flags]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda source: check(source, flags[source], settings), built))
    print(f"{sum(passed)} of {len(passed)} sources pass")
    return 0 if all(passed) and not (has_cuda and unbuilt) else 1


if __name__ == "__main__":
    sys.exit(main())
