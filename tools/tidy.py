"""Runs clang-tidy on the given C++ sources, in parallel.

Headers are checked through the sources that include them. A pass is remembered by the
project's text that it read, the flags and the configuration, so only what changed is checked again.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from check_includes import includes

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
PASSES = ROOT / "build/tidy-passes"
HEADER_ROOTS = (ROOT, ROOT / "common/include", ROOT / "client/cpp/include", BUILD / "generated")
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
            if "-include" in words:  # Its precompiled form is the compiler's own.
                del words[words.index("-include") : words.index("-include") + 2]
            words = [word for word in words if not word.startswith("-O")]
        flags[Path(entry["file"]).resolve()] = words
    return flags


def with_its_headers(source: Path) -> list[Path]:
    found = [source]
    for file in found:
        for _, name in includes(file):
            found += [
                path for top in HEADER_ROOTS if (path := top / name).is_file() and path not in found
            ]
    return found


def precompiled(source: Path) -> Path:
    return PASSES / ("tests.pch" if source.is_relative_to(ROOT / "tests") else "others.pch")


def precompile(output: Path) -> None:
    flags = ["-w", "-std=c++20", "-DNDEBUG", "-fPIC", "-pthread", "-fpch-instantiate-templates"]
    flags += [f"-I{top}" for top in HEADER_ROOTS]
    if output.stem == "tests":
        flags += ["-DGTEST_HAS_PTHREAD=1", "-include", "gmock/gmock.h"]
    header = ["-x", "c++-header", str(ROOT / "tools/precompiled/base.h")]
    subprocess.run([TIDY.replace("-tidy", "++"), *flags, *header, "-o", output], check=True)


def stamp_of(source: Path, flags: list[str], settings: bytes) -> Path:
    """Returns the file that exists once `source` has passed as it is now."""
    text = b"".join(file.read_bytes() for file in with_its_headers(source))
    key = hashlib.sha256(settings + shlex.join([str(source), *flags]).encode() + text)
    return PASSES / key.hexdigest()


def check(source: Path, flags: list[str], stamp: Path) -> bool:
    """Returns whether `source` passes, and prints its findings if not."""
    command = [TIDY, "--quiet", str(source), "--", *flags, "-Wno-unknown-warning-option"]
    if "-Winvalid-pch" in flags:
        command += ["-include-pch", str(precompiled(source))]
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
    stamps = {each: stamp_of(each, flags[each], settings) for each in sources if each in flags}
    due = [source for source, stamp in stamps.items() if not stamp.exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(precompile, {precompiled(source) for source in due}))
        passed = list(pool.map(lambda source: check(source, flags[source], stamps[source]), due))
    print(f"{len(stamps) - passed.count(False)} of {len(stamps)} sources pass")
    return 0 if all(passed) and not (has_cuda and unbuilt) else 1


if __name__ == "__main__":
    sys.exit(main())
