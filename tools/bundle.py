"""Packs build/remul-bundle.tar.gz, which runs on another x86-64 Linux host with CUDA.

A gzip file may be a series of members. Each file is compressed as one and kept, so that
packing again compresses only what has changed.
"""

import gzip
import hashlib
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
CACHE = ROOT / "build/bundle-cache"
BUNDLE = ROOT / "build/remul-bundle.tar.gz"
LIMIT = 50 << 20

# Git pathspecs.
SOURCES = (
    *("dev", "README.md", "pyproject.toml", "tools/setup.sh", "tools/steps.sh", "tools/test.sh"),
    *("tools/demo.sh", "client/python", "client/load", "examples", "tests", "docs", "docker"),
    *(":!tests/tools", ":!tests/release", ":!*.cc", ":!*.h", ":!*CMakeLists.txt"),
)
# glibc must match the host's loader, and CUDA is too large to carry.
FROM_HOST = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|resolv|util)\.so|ld-linux|libcu(da|blas))")

# A row of 768 f32 values, and a little for its token.
GPT2_ROW_BYTES = 3100
# Rows go by this many, so that a small change in the programs keeps the saved matrix.
GPT2_ROW_STEP = 256
# Of the 3072 hidden units of its first MLP block. Each has two rows, and the input has 32.
GPT2_UNITS = 256
GPT2_BLOCK_BYTES = (2 * GPT2_UNITS + 40) * GPT2_ROW_BYTES


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def member(name: str, data: bytes, mode: int = 0o644, mtime: int = 0) -> bytes:
    """Returns one file of the archive, compressed."""
    header = tarfile.TarInfo(f"remul-bundle/{name}")
    header.size, header.mode, header.mtime = len(data), mode, mtime
    return gzip.compress(header.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE), 6)


def packed(name: str, file: Path) -> Path:
    """Returns the cached member for `file`, which is stripped if it is a program or library."""
    stat = file.stat()
    key = hashlib.sha256(f"{name} {stat.st_ctime_ns} {stat.st_size}".encode()).hexdigest()
    cached = CACHE / f"{key}.gz"
    if not cached.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            if name.startswith(("bin/", "lib/")):
                output_of("strip", "--strip-unneeded", "-o", stripped := Path(scratch, "elf"), file)
                file = stripped
            partial = Path(scratch, "member")
            partial.write_bytes(member(name, file.read_bytes(), stat.st_mode, int(stat.st_mtime)))
            partial.rename(cached)
    return cached


def contents() -> dict[str, Path]:
    """Returns the files to pack, by their names in the bundle."""
    programs = (file for file in BUILD.glob("bin/*") if not file.name.startswith("released_"))
    built = [*programs, *BUILD.glob("lib/*.so")]
    files = {str(file.relative_to(BUILD)): file for file in built}
    for name, path in re.findall(r"^\s+(\S+) => (/\S+)", output_of("ldd", *built), re.MULTILINE):
        if not FROM_HOST.match(name):
            files.setdefault(f"lib/{name}", Path(path))
    listed = output_of("git", "ls-files", "-zco", "--exclude-standard", "--", *SOURCES)
    return files | {name: ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()}


def gpt2_data(rows: int) -> Path:
    """Returns one file with what both examples need of GPT-2, and that many embeddings."""
    saved = CACHE / f"gpt2-{rows}-{GPT2_UNITS}.npz"
    if not saved.exists():
        partial, arrays = CACHE / "partial.npz", {}
        for example, size in (
            ("examples/nearest_tokens.py", f"--rows={rows}"),
            ("examples/mlp_block.py", f"--units={GPT2_UNITS}"),
        ):
            output_of(sys.executable, example, "--save", partial, size)
            with np.load(partial) as data:
                arrays.update(data)
        np.savez_compressed(partial, **arrays)
        partial.rename(saved)
    return saved


def main() -> None:
    if not (BUILD / "lib/libremul_cuda.so").exists():
        sys.exit("dev: a bundle is for a GPU host, but this build has no CUDA; install the toolkit")
    CACHE.mkdir(exist_ok=True)
    files = contents()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        members = list(pool.map(packed, files, files.values()))

    size = sum(file.stat().st_size for file in members)
    rows = (LIMIT - size - GPT2_BLOCK_BYTES) // GPT2_ROW_BYTES // GPT2_ROW_STEP * GPT2_ROW_STEP
    if rows <= 0:
        sys.exit(f"dev: {size / 2**20:.1f} MiB of programs leave no room within {LIMIT >> 20} MiB")
    weights = gpt2_data(rows)
    members.append(packed("data/gpt2.npz", weights))
    for stale in set(CACHE.glob("*.*")) - {weights, *members}:
        stale.unlink()

    commit = output_of("git", "describe", "--always", "--dirty")
    end = member("BUNDLE", commit.encode()) + gzip.compress(bytes(2 * tarfile.BLOCKSIZE))
    archive = b"".join(file.read_bytes() for file in members) + end
    if len(archive) >= LIMIT:
        sys.exit(f"dev: the bundle has {len(archive)} bytes, over its limit of {LIMIT >> 20} MiB")
    BUNDLE.write_bytes(archive)
    print(
        f"{BUNDLE.relative_to(ROOT)}: {len(archive) / 2**20:.1f} MiB, with {rows} of GPT-2's "
        f"embeddings and {GPT2_UNITS} hidden units of one MLP block"
    )


if __name__ == "__main__":
    main()
