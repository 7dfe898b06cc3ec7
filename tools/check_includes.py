"""Checks the include rules of docs/architecture.md on C++ files, named from the project's root."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of server/ includes only itself and those before it.
LAYERS = (
    "core",
    "disk",
    "backend",
    "program",
    "store",
    "job",
    "executor",
    "scheduler",
    "service",
    "transport",
    "daemon",
)

# The same for the folders of client/cpp/. Above them are the public headers and their sources.
CLIENT_LAYERS = (
    "base",
    "request",
    "transport",
    "transport/grpc",
    "transport/local",
    "session",
    "cluster",
)

# The public headers that those folders may include, by the first that may. The others, and the
# public classes themselves, are for the top alone.
CLIENT_HEADERS = {
    "base": ("array", "connect_options", "dtype", "geometry", "index_info", "program_info", "view"),
    "request": ("call", "index_call", "matmul", "operand", "program_call", "top_k"),
}
PUBLIC_CLASS = re.compile(r"\b(Client|RemoteIndex|RemoteProgram|RemoteTensor)\b")

# What a top folder may include of the others. Tests may include anything.
VISIBLE = {"common": (), "server": ("common",), "client": ("common",), "examples": ()}

GRPC = r"grpc(pp|\+\+)?/|.*\.grpc\.pb\.h"

# A library, its headers, and the only folders of server/ that may include them.
CONFINED = (
    ("CUDA", r"cuda[_./]|cublas|(cub|thrust)/|(driver|library)_types\.h", ("backend/cuda",)),
    ("gRPC", GRPC, ("transport/grpc",)),
    ("SQLite", r"sqlite3\.h", ("disk",)),
    ("Prometheus", r"prometheus/", ("daemon",)),
    ("protobuf", r"google/protobuf/|.*\.pb\.h", ("service", "transport", "daemon")),
)

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')


def includes(file: Path) -> Iterator[tuple[int, str]]:
    """Yields the line number and the header of each #include."""
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def with_those_behind(root: Path, header: str) -> list[str]:
    """Returns `header` and what it brings in through common/, which would else be a way round."""
    found = [header]
    for name in found:
        if name.startswith("common/") and (root / name).is_file():
            found += [inner for _, inner in includes(root / name) if inner not in found]
    return found


def client_layer(file: str) -> str | None:
    """Returns the folder of client/cpp/ that holds `file`, unless that is public or elsewhere."""
    match = re.fullmatch(r"client/cpp/(?!include/)(.+)/[^/]+", file)
    return match[1] if match else None


def broken_client_rules(layer: str, header: str) -> Iterator[str]:
    """Yields each rule that a file of client/cpp/`layer` breaks by including `header`."""
    if layer not in CLIENT_LAYERS:
        yield f"client/cpp/{layer} is not one of the layers: {', '.join(CLIENT_LAYERS)}"
        return
    below = CLIENT_LAYERS[: CLIENT_LAYERS.index(layer) + 1]
    if header.startswith("client/cpp/") and client_layer(header) not in below:
        yield f"client/cpp/{layer}/ may not include a later layer"
    public = re.fullmatch(r"remul/(\w+)\.h", header)
    if public and not any(public[1] in CLIENT_HEADERS.get(each, ()) for each in below):
        yield f"client/cpp/{layer}/ may not include this public header"
    if layer != "transport/grpc" and re.match(GRPC, header):
        yield "gRPC headers belong in client/cpp/transport/grpc/"


def public_classes(root: Path, file: str) -> Iterator[str]:
    """Yields a line for each use of a public class in a lower layer of the client."""
    if client_layer(file):
        for number, line in enumerate((root / file).read_text().splitlines(), 1):
            if match := PUBLIC_CLASS.search(line.partition("//")[0]):
                yield f"{file}:{number}: {match[1]}: lower layers take a StoredRef or a Session"


def broken_rules(root: Path, file: str, header: str) -> Iterator[str]:
    """Yields each rule that `file` breaks by including `header`."""
    here, there = file.split("/"), header.split("/")
    if ".." in there:
        yield "name headers from the project's root"
    if here[0] not in VISIBLE:
        return
    if there[0] in {*VISIBLE, "tests"} - {here[0], *VISIBLE[here[0]]}:
        yield f"{here[0]}/ includes nothing from {there[0]}/"
    public = "include" in here
    if public and there[0] in VISIBLE:
        yield "a public header includes only public headers"

    if here[0] == "server":
        if here[1] not in LAYERS:
            yield f"server/{here[1]} is not one of the layers: {', '.join(LAYERS)}"
        elif there[0] == "server" and there[1] not in LAYERS[: LAYERS.index(here[1]) + 1]:
            yield f"server/{here[1]}/ may not include the later layer server/{there[1]}/"

    if layer := client_layer(file):
        yield from broken_client_rules(layer, header)

    reached = with_those_behind(root, header)
    for library, pattern, folders in CONFINED:
        homes = tuple(f"server/{folder}/" for folder in folders)
        if file.startswith(homes) or not any(re.match(pattern, name) for name in reached):
            continue
        if public:
            yield f"a public header shows nothing of {library}"
        elif here[0] == "server" or library == "CUDA":
            yield f"{library} headers belong in {', '.join(homes)}"


def violations(root: Path, files: list[str]) -> list[str]:
    """Returns one line for each broken rule."""
    return [
        f"{file}:{number}: {header}: {rule}"
        for file in files
        for number, header in includes(root / file)
        for rule in broken_rules(root, file, header)
    ] + [line for file in files for line in public_classes(root, file)]


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path.cwd(), sys.argv[1:])) or 0)
