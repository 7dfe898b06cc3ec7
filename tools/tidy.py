"""Runs clang-tidy on the given C++ sources, in parallel.

Headers are checked through the sources that include them. A pass is remembered by the
project's text that it read, the flags and the configuration, so only what changed is checked again.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from check_includes import includes

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
PASSES = ROOT / "build/tidy-passes"
HEADER_ROOTS = (ROOT, ROOT / "common/include", ROOT / "client/cpp/include", BUILD / "generated")
# From version 22 on it skips system headers, which makes it nearly three times as quick.
TIDY = os.environ["CLANG_TIDY"]
# The most sources in one run.
GROUP = 10
# A function, constant or type at the start of a line, unless it is a member or a test.
DEFINED = re.compile(
    r"^(?!namespace|template|TEST|INSTANTIATE)(?=\w)[^(={\n]*?"
    r"(?<![:\w])(\w+)(?:[(\[{]| [={:]| final)",
    re.MULTILINE,
)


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


def groups(sources: list[Path], flags: dict[Path, list[str]]) -> list[list[Path]]:
    """Returns the sources in groups that have equal flags and seem to define different names."""
    found: list[tuple[list[Path], set[str]]] = []
    for source in sorted(sources):
        names = set(DEFINED.findall(source.read_text()))
        for group, taken in found:
            if flags[group[0]] == flags[source] and len(group) < GROUP and not names & taken:
                group.append(source)
                taken |= names
                break
        else:
            found.append(([source], names))
    return sorted((group for group, _ in found), key=len, reverse=True)


def check(group: list[Path], flags: list[str]) -> list[Path]:
    """Returns those that pass, and prints the findings of the others.

    Most of a run's time goes to headers, so the sources are first tried as one text. That may
    fail where each would pass, so only a source that fails alone counts as failed.
    """
    with tempfile.NamedTemporaryFile("w", suffix=".cc", dir=PASSES) as joined:
        joined.write("".join(source.read_text() for source in group))
        joined.flush()
        file = joined.name if group[1:] else group[0]
        command = [TIDY, "--quiet", str(file), "--", *flags, "-Wno-unknown-warning-option"]
        if "-Winvalid-pch" in flags:
            command += ["-include-pch", str(precompiled(group[0]))]
        run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode == 0:
        return group
    if not group[1:]:
        print(run.stdout or run.stderr, flush=True)
        return []
    half = len(group) // 2
    return check(group[:half], flags) + check(group[half:], flags)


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
        for passed in pool.map(lambda group: check(group, flags[group[0]]), groups(due, flags)):
            for source in passed:
                stamps[source].touch()
    passes = sum(stamp.exists() for stamp in stamps.values())
    print(f"{passes} of {len(stamps)} sources pass")
    return 0 if passes == len(stamps) and not (has_cuda and unbuilt) else 1


if __name__ == "__main__":
    sys.exit(main())
