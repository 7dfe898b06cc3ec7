"""The `remul` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from remul.errors import Error
from remul.report.page import render
from remul.report.results import load


def _report(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output
    if output.exists() and any(output.samefile(path) for path in arguments.results):
        raise FileExistsError(f"{output} is one of the inputs; give -o another path")
    output.write_bytes(render([load(path) for path in arguments.results]).encode(errors="replace"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="remul", description="Tools for remul, a GEMM server.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "draw latency against throughput, from remul-load's JSON, as one HTML page"
    report = commands.add_parser("report", help=about, description=about)
    report.add_argument("results", nargs="+", type=Path, metavar="RESULTS.json")
    report.add_argument("-o", "--output", required=True, type=Path, metavar="PAGE.html")
    report.set_defaults(run=_report)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (Error, OSError) as error:
        print(f"remul: {error}", file=sys.stderr)
        return 1
    return 0
