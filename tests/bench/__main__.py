"""Measures remul beside its baselines, and rewrites the results in the README and docs/."""

import argparse
import contextlib
import dataclasses
import datetime
import signal
import sys
import time
from pathlib import Path

from remuld import ROOT

from . import against, host, report
from .programs import measure
from .rows import GROUPS, HEADLINES, ROWS
from .worker import Failure, Worker


def release_folder(text):
    for part in ("bin/remuld", "bin/remul-load", "bin/bench_stream", "client/python/remul"):
        if not Path(text, part).exists():
            raise argparse.ArgumentTypeError(f"{text} has no {part}; unpack a bundle there")
    return Path(text).resolve()


def parse_arguments():
    parser = argparse.ArgumentParser("./dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--only", metavar="NAME,...", help="rows whose names begin so")
    add("--list", action="store_true", help="name the rows, and measure nothing")
    add("--json", type=Path, default=ROOT / "build/bench.json", metavar="FILE", help="the results")
    add("--no-docs", action="store_true", help="leave the README and docs/ as they are")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for one step; default 120")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--render", type=Path, nargs="+", metavar="FILE", help="take saved results instead")
    instead("--against", type=release_folder, metavar="DIR", help="compare with another bundle")
    arguments = parser.parse_args()

    rows = against.PAIRS if arguments.against else ROWS
    if arguments.only is not None:
        prefixes = tuple(arguments.only.lower().replace(",", " ").split())
        for prefix in prefixes or (arguments.only or ",",):
            if not any(row.name.startswith(prefix) for row in rows):
                parser.error(f"no row's name begins with {prefix!r}; see --list")
        rows = [row for row in rows if row.name.startswith(prefixes)]
    return arguments, rows


def measure_rows(rows, timeout):
    """Yields each row's result as it comes."""
    setting = {"host": host.describe(), "date": datetime.date.today().isoformat()}
    outcomes = {}

    def figure(side):
        """Returns the fields of its Figure, or else `error`; and the daemon's device."""
        if (whole := side[None]) not in outcomes:
            try:
                outcomes[whole] = worker.call(measure, side.function, side.arguments)
            except Failure as failure:
                outcomes[whole] = failure
        if isinstance(outcomes[whole], Failure):
            return {"error": str(outcomes[whole])}, ""
        figures, device = outcomes[whole]
        return dataclasses.asdict(figures if side.key is None else figures[side.key]), device

    with contextlib.closing(Worker(timeout)) as worker:
        for row in rows:
            ours, device = figure(row.ours)
            baselines = {baseline.title: figure(baseline.side)[0] for baseline in row.baselines}
            result = {"name": row.name, "unit": row.unit, "device": device, **setting}
            yield result | {"ours": ours, "baselines": baselines}


def show(result):
    return "\n".join(
        report.terminal_lines(next(r for r in ROWS if r.name == result["name"]), result)
    )


def collect(results, show, path):
    """Returns the results, having shown and saved each as it came."""
    path.parent.mkdir(parents=True, exist_ok=True)
    collected, start = [], time.monotonic()
    report.save(path, collected)
    with contextlib.closing(results):
        for result in results:
            collected.append(result)
            report.save(path, collected)
            print(f"[{time.monotonic() - start:3.0f} s] {show(result)}", flush=True)
    return collected


def main():
    arguments, rows = parse_arguments()
    if arguments.list:
        for row in rows:
            print(f"{row.name:<28} {getattr(row, 'work', '')}".rstrip())
        return 0

    if arguments.render:
        results = []
        for path in arguments.render:
            try:
                results += report.load(path)
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                return f"{path} is not a file of results from --json: {error!r}"
        results = [each for each in results if each["name"] in {row.name for row in rows}]
        print(*map(show, results), sep="\n")
    else:
        # Unwinds, so that the daemon and the baselines end too.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        host.use_one_gpu()
        if skipped := [row for row in rows if row.needs_gpu and not host.HAS_GPU]:
            print("Skipped, as there is no GPU:", ", ".join(row.name for row in skipped))
        rows = [row for row in rows if row not in skipped]
        if arguments.against:
            compared = against.measure(rows, arguments.against, arguments.timeout)
            results = collect(compared, against.terminal_line, arguments.json)
            return 0 if all(map(against.passed, results)) else 1
        results = collect(measure_rows(rows, arguments.timeout), show, arguments.json)

    if results and not arguments.no_docs:
        report.rewrite_docs(ROOT, results, GROUPS, HEADLINES)
    return 1 if any(map(report.failed, results)) else 0


if __name__ == "__main__":
    sys.exit(main())
