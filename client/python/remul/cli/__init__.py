"""The `remul` command: its arguments, and how it ends."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from remul._request.types import COMPLEX, FLOATS
from remul.cli import commands
from remul.cli.terminal import printable, warn
from remul.errors import Error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}; see {self.prog} --help\n")


def _interval(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0.01 <= float(text) <= 86400:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0.01 to 86400")


def _connection_options() -> _Parser:
    parser = _Parser(add_help=False)
    add = parser.add_argument_group("connection").add_argument
    add("--address", metavar="HOST:PORT,...", help="default: $REMUL_ADDRESS, else localhost:7365")
    add("--transport", choices=["auto", "grpc", "local"], default="auto")
    add("--socket", metavar="PATH", help="the local lane's, if not what the server reports")
    add("--token-file", type=Path, metavar="FILE", help="holds the token; default: $REMUL_TOKEN")
    add("--tls", action="store_true", help="use TLS, as each --tls- option implies")
    add("--tls-ca", metavar="PEM", help="default: $REMUL_TLS_CA, else the system's roots")
    add("--tls-cert", metavar="PEM", help="default: $REMUL_TLS_CERT")
    add("--tls-key", metavar="PEM", help="default: $REMUL_TLS_KEY")
    add("--tls-server-name", metavar="NAME", help="default: the address's host")
    add("--timeout", type=float, metavar="SECONDS", help="for connecting, and for each call")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="remul", description="Tools for remul, a GEMM server.")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    connection = _connection_options()

    def command(
        run: Callable[[argparse.Namespace], None], about: str, *parents: _Parser
    ) -> Callable[..., argparse.Action]:
        name = run.__name__.replace("_", "-")
        made = choices.add_parser(name, help=about, description=about, parents=parents)
        made.set_defaults(run=run)
        return made.add_argument

    result = ".npy or .safetensors"
    add = command(commands.info, "describe each daemon", connection)
    add("--json", action="store_true", help="print every field, as JSON")

    add = command(commands.ls, "list the named tensors, programs and indexes", connection)
    add("prefix", nargs="?", default="", metavar="PREFIX")
    add("--json", action="store_true", help="print a list, as JSON")

    add = command(commands.top, "show who uses each daemon's memory and time", connection)
    add("--once", action="store_true", help="print one sample, and end")
    add("--json", action="store_true", help="print each sample as a line of JSON")
    add("--interval", type=_interval, default=2.0, metavar="SECONDS", help="default: 2")

    add = command(
        commands.put, "store the tensors of a file or a checkpoint under names", connection
    )
    add(
        "file",
        metavar="FILE[:KEY]",
        help=".npy, .npz, .safetensors, or a checkpoint's folder or index",
    )
    add("name", nargs="?", metavar="NAME", help="default: the key, or an .npy file's stem")
    add("--prefix", default="", help="goes before each name")
    add("--ttl", type=float, metavar="SECONDS", help="after which the names are deleted")
    add("--no-durable", action="store_true", help="keep them out of the daemon's data folder")

    add = command(commands.put_model, "store a text model as a program", connection)
    add("model", metavar="MODEL", help="a folder, or a name on the Hugging Face Hub")
    add("--name", help="default: the model's own, with @ and a hash")
    add("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    add("--revision", help="a branch, tag or commit on the hub")

    add = command(commands.get, "fetch a named tensor into a file", connection)
    add("name", metavar="NAME")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=result)

    add = command(commands.export, "fetch all tensors with a prefix into one file", connection)
    add("prefix", metavar="PREFIX", help='"" is every name')
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=".safetensors")

    add = command(commands.rm, "delete names", connection)
    add("names", nargs="+", metavar="NAME")

    add = command(commands.matmul, "write alpha * A @ B to a file", connection)
    add("a", metavar="A", help="FILE, FILE:KEY, or a stored NAME; @NAME is never a file")
    add("b", metavar="B", help="likewise")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=result)
    add("--alpha", type=float, default=1.0)
    add("--precision", choices=["full", "tf32", "emulated"], default="full")
    add("--out-dtype", choices=[*map(str, FLOATS + COMPLEX), "int8", "int32"])

    about = "draw latency against throughput, from remul-load's JSON, as one HTML page"
    add = command(commands.report, about)
    add("results", nargs="+", type=Path, metavar="RESULTS.json")
    add("-o", "--output", required=True, type=Path, metavar="PAGE.html")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its own log would repeat our errors.
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, and Python's last flush must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        warn("interrupted")
        return 130
    except (Error, ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        warn(str(error) or type(error).__name__)
        return 1
    return 0
