"""What each subcommand does. A function has its subcommand's name."""

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict

from remul._base.deadline import after
from remul._cluster import names
from remul._request.options import checked_name
from remul.cli import exporting, files, usage
from remul.cli.terminal import memory_use, print_table, printable, progress_bar, size
from remul.client import Client, connect
from remul.credentials import Tls
from remul.errors import InvalidArgument, NotFound
from remul.report.page import render
from remul.report.results import load
from remul.v1.gemm_service_pb2 import GetServerInfoResponse

# Far more than a token and the blanks around it take.
_TOKEN_FILE_CHARACTERS = 1 << 16


def info(arguments: Namespace) -> None:
    with _connect(arguments) as client:
        daemons = client.daemons(timeout=arguments.timeout)
    if arguments.json:
        fields = {
            address: MessageToDict(server, preserving_proto_field_name=True)
            for address, server in daemons.items()
        }
        print(json.dumps(fields, indent=2))
        return
    for index, (address, server) in enumerate(daemons.items()):
        if index:
            print()
        print_table([("address", address), *_describe(server)])


def _describe(server: GetServerInfoResponse) -> list[tuple[str, str]]:
    limits = server.limits
    rows = [("version", server.version), ("tenant", server.tenant or "(none)")]
    for index, device in enumerate(server.devices):
        quota = device.quota_bytes if device.HasField("quota_bytes") else None
        memory = memory_use(device.used_bytes, device.memory_bytes, quota)
        rows.append(
            (f"device {index}", f"{device.kind}, {device.name}, {device.library}: {memory}")
        )
    return [
        *rows,
        ("pinned", f"{size(server.pinned_bytes)} of {size(limits.max_pinned_bytes)}"),
        ("queued", f"{size(server.queued_bytes)} of {size(limits.max_queued_bytes)}"),
    ]


def ls(arguments: Namespace) -> None:
    with _connect(arguments) as client:
        tensors = client.list(arguments.prefix, timeout=arguments.timeout)
        programs = client.programs(arguments.prefix, timeout=arguments.timeout)
        indexes = client.indexes(arguments.prefix, timeout=arguments.timeout)
    entries = [_entry(each, "program", each.nbytes) for each in programs]
    fields: dict[str, Any]
    for index in indexes:
        fields = {"dtype": str(index.dtype), "shape": index.shape, "metric": index.metric}
        entries.append(_entry(index, "index", index.nbytes) | fields)
    for tensor in tensors:
        listed = tensor._view()  # Its `shape` would ask the server again.
        nbytes = math.prod(listed.shape) * listed.dtype.itemsize
        fields = {"dtype": str(listed.dtype), "shape": listed.shape, "preloaded": tensor.preloaded}
        entries.append(_entry(tensor, "tensor", nbytes) | fields)
    entries.sort(key=lambda entry: entry["name"])
    if arguments.json:
        print(json.dumps(entries, indent=2))
    else:
        print_table([("NAME", "TYPE", "SHAPE", "SIZE", "DAEMON"), *map(_cells, entries)])


def _entry(named: Any, kind: str, nbytes: int) -> dict[str, Any]:
    return {
        "name": named.name,
        "kind": kind,
        "bytes": nbytes,
        "generation": named.generation,
        "daemon": named.address,
    }


def _cells(entry: dict[str, Any]) -> tuple[str, ...]:
    where = f"{entry['daemon'] or 'all'}{' (preloaded)' * entry.get('preloaded', False)}"
    what = entry["dtype" if entry["kind"] == "tensor" else "kind"]
    return entry["name"], what, str(entry.get("shape", "-")), size(entry["bytes"]), where


def top(arguments: Namespace) -> None:
    with _connect(arguments) as client:
        usage.watch(client, arguments)


def put(arguments: Namespace) -> None:
    source = files.Source.parse(arguments.file) or files.Source(Path(arguments.file))
    tensors = source.read() if arguments.name is None else {arguments.name: source.read_one()}
    with _connect(arguments) as client:
        for key, tensor in tensors.items():
            name = arguments.prefix + key
            with progress_bar(name) as progress:
                client.put(
                    tensor,
                    name,
                    ttl=arguments.ttl,
                    durable=not arguments.no_durable,
                    timeout=arguments.timeout,
                    progress=progress,
                )
            print(printable(name), flush=True)


def put_model(arguments: Namespace) -> None:
    from remul import models  # It needs an extra, which the other commands do not.

    options = {key: vars(arguments)[key] for key in ("name", "dtype", "revision", "timeout")}
    with _connect(arguments) as client:
        print(printable(models.load(client, arguments.model, **options).program.name))


def get(arguments: Namespace) -> None:
    files.check_output(arguments.output)
    with _connect(arguments) as client, progress_bar(arguments.name) as progress:
        stored = client.get(arguments.name, timeout=arguments.timeout)
        tensor = stored.numpy(timeout=arguments.timeout, progress=progress)
    files.write(arguments.output, arguments.name, tensor)


def export(arguments: Namespace) -> None:
    if arguments.output.suffix.lower() != ".safetensors":
        raise InvalidArgument(f"the output {arguments.output} must end in .safetensors")
    files.check_output(arguments.output)
    with _connect(arguments) as client:
        tensors = exporting.hold(client, arguments.prefix, arguments.timeout)
        with progress_bar(arguments.output.name) as progress:
            exporting.write(arguments.output, tensors, arguments.timeout, progress)


def rm(arguments: Namespace) -> None:
    with _connect(arguments) as client:
        # A slip in one name deletes none. A lone one may be in the data folder, and not served.
        for name in map(checked_name, arguments.names):
            try:
                found = names.find(client._endpoints, name, after(arguments.timeout), None)
            except NotFound:
                if len(arguments.names) > 1:
                    raise
                continue
            if names.is_preloaded(found.info):
                raise InvalidArgument(f"{name!r} is preloaded, so it cannot be deleted")
        for name in dict.fromkeys(arguments.names):
            client.delete(name, timeout=arguments.timeout)


def matmul(arguments: Namespace) -> None:
    def operand(client: Client, text: str) -> Any:
        if not text.startswith("@") and (source := files.Source.parse(text)):
            return source.read_one()
        try:
            return client.get(text.removeprefix("@"), timeout=arguments.timeout)
        except NotFound as error:
            raise NotFound(f"{error}; a file must end in .npy, .npz or .safetensors") from None

    files.check_output(arguments.output)
    with _connect(arguments) as client, progress_bar("matmul") as progress:
        product = client.matmul(
            operand(client, arguments.a),
            operand(client, arguments.b),
            alpha=arguments.alpha,
            out_dtype=arguments.out_dtype,
            precision=arguments.precision,
            timeout=arguments.timeout,
            progress=progress,
        )
    files.write(arguments.output, arguments.output.stem, np.asarray(product))


def report(arguments: Namespace) -> None:
    output: Path = arguments.output
    if output.exists() and any(output.samefile(path) for path in arguments.results):
        raise FileExistsError(f"{output} is one of the inputs; give -o another path")
    page = render([load(path) for path in arguments.results])
    with files.replacing(output) as draft:
        draft.write_bytes(page.encode(errors="replace"))


def _connect(arguments: Namespace) -> Client:
    tls = Tls(
        ca=arguments.tls_ca,
        cert=arguments.tls_cert,
        key=arguments.tls_key,
        server_name=arguments.tls_server_name,
    )
    patience: dict[str, Any] = {} if arguments.timeout is None else {"timeout": arguments.timeout}
    return connect(
        arguments.address,
        transport=arguments.transport,
        socket=arguments.socket,
        token=None if arguments.token_file is None else _read_token(arguments.token_file),
        tls=tls if arguments.tls or tls != Tls() else None,
        **patience,
    )


def _read_token(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        words = file.read(_TOKEN_FILE_CHARACTERS).split()
    if len(words) != 1 or not words[0].isascii():
        raise InvalidArgument(f"{path} must hold one token and nothing else, in ASCII or UTF-8")
    return words[0]
