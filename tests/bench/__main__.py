"""Measures remul beside its baselines, and rewrites the results in docs/performance.md."""

import argparse
import contextlib
import datetime
import signal
import sys
import time
from pathlib import Path

from remuld import ROOT

from . import host, report
from .rows import ROWS
from .worker import Worker


def select(text):
    """Returns the rows whose names begin with one of the comma-separated words."""
    prefixes = tuple(text.lower().replace(",", " ").split())
    for prefix in prefixes or (text or ",",):
        if not any(row.name.startswith(prefix) for row in ROWS):
            raise argparse.ArgumentTypeError(f"no row's name begins with {prefix!r}; see --list")
    return [row for row in ROWS if row.name.startswith(prefixes)]


def parse_arguments():
    parser = argparse.ArgumentParser("./dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--only", type=select, default=ROWS, metavar="NAME,...", help="rows whose names begin so")
    add("--list", action="store_true", help="name the rows, and measure nothing")
    add("--json", type=Path, default=ROOT / "build/bench.json", metavar="FILE", help="the results")
    add("--no-docs", action="store_true", help="leave docs/ as it is")
    add("--render", type=Path, metavar="FILE", help="rewrite docs/ from saved results instead")
    add("--timeout", type=float, default=90, metavar="SECONDS", help="for one figure; default 90")
    return parser.parse_args()


def measure(rows, path, timeout):
    """Returns the rows' results, having shown and saved each as it came."""
    host.use_one_gpu()
    setting = {"host": host.describe(), "date": datetime.date.today().isoformat()}
    results = []
    path.parent.mkdir(parents=True, exist_ok=True)
    report.save(path, results)
    with contextlib.closing(Worker(timeout)) as worker:
        for row in rows:
            start = time.monotonic()
            ours, theirs = worker.measure(row.ours), worker.measure(row.theirs)
            result = {"name": row.name, "work": row.work, "baseline": row.baseline, **setting}
            result |= {"unit": row.unit, "ours": ours, "theirs": theirs}
            if not report.failed(result):
                result |= row.target.judge(ours["value"], theirs["value"])
            results.append(result)
            report.save(path, results)
            took = time.monotonic() - start
            print(f"[{took:3.0f} s] {report.terminal_line(result)}", file=sys.stderr, flush=True)
    return results


def main():
    arguments = parse_arguments()
    if arguments.list:
        for row in arguments.only:
            print(f"{row.name:<23} {row.work}; against: {row.baseline}")
        return 0

    skipped = []
    if arguments.render:
        try:
            results = report.load(arguments.render)
        except (OSError, ValueError, KeyError, TypeError) as error:
            return f"{arguments.render} is not a file of results from --json: {error!r}"
    else:
        # Unwinds, so that the daemon and the baselines end too.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        skipped = [row for row in arguments.only if row.needs_gpu and not host.HAS_GPU]
        rows = [row for row in arguments.only if row not in skipped]
        results = measure(rows, arguments.json, arguments.timeout)

    print("", report.TERMINAL_HEADER, *map(report.terminal_line, results), sep="\n", flush=True)
    if skipped:
        print("Skipped, as there is no GPU:", ", ".join(row.name for row in skipped))
    if results and not arguments.no_docs:
        report.rewrite_docs(ROOT / "docs", results, [row.name for row in ROWS])
    return 1 if any(map(report.failed, results)) else 0


if __name__ == "__main__":
    sys.exit(main())
