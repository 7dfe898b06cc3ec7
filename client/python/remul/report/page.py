"""The page around the chart. It needs no script and no other file."""

import html
from collections.abc import Callable, Sequence

from remul.report.chart import colour, draw, duration, figure
from remul.report.results import Results, Run

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.05rem; margin: 2rem 0 0 } p { margin: .25rem 0 }
ul { list-style: none; padding: 0; display: flex; flex-wrap: wrap; gap: .25rem 1.5rem }
i { display: inline-block; width: .75em; height: .75em; margin-right: .4em; border-radius: 50% }
text { fill: CanvasText; font-size: 13px; text-anchor: middle } text.end { text-anchor: end }
.grid { stroke: #8884 }
polyline, circle { stroke: currentColor; stroke-width: 2; fill: none }
polyline.p99 { stroke-dasharray: 5 5; stroke-width: 1.5 }
circle.p50 { fill: currentColor } circle.p99 { fill: Canvas }
.scroll { overflow-x: auto } svg { display: block; min-width: 45rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { font-size: .9rem; padding: .3rem .45rem; text-align: right; white-space: nowrap }
tr { border-bottom: 1px solid #8884 } tr > :first-child { text-align: left; padding-left: 0 }
.bad { background: #e5393533 } p.bad { padding: .5rem .75rem; font-weight: 600 }
"""

_COLUMNS: dict[str, Callable[[Run], str]] = {
    "Load": lambda run: run.label,
    "Calls/s": lambda run: figure(run.calls_per_s),
    "p50": lambda run: duration(run.p50),
    "p99": lambda run: duration(run.p99),
    "p99.9": lambda run: duration(run.p999),
    "TFLOP/s": lambda run: figure(run.tflops),
    "GB/s": lambda run: figure(run.gb_per_s),
    "Merged": lambda run: figure(run.mean_merged),
    "Queue": lambda run: duration(run.queue),
    "Run": lambda run: duration(run.run),
    "Rest": lambda run: duration(run.rest),
    "Missed": lambda run: figure(run.missed),
    "Refused": lambda run: figure(run.refused),
    "Errors": lambda run: figure(run.errors),
    "Wrong": lambda run: f"{figure(run.wrong)} of {figure(run.checked)}",
}


def render(files: Sequence[Results]) -> str:
    runs = [run for results in files for run in results.runs]
    faults = {
        "Wrong results": sum(run.wrong for run in runs),
        "Failed calls": sum(run.errors for run in runs),
        "Refused calls": sum(run.refused for run in runs),
    }
    warning = " ".join(f"{what}: {figure(count)}." for what, count in faults.items() if count)
    names = [
        f'<i style="background:{colour(index)}"></i>{html.escape(results.name)}'
        for index, results in enumerate(files)
    ]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>remul: latency against throughput</title>
<style>{_STYLE}</style>
<h1>Latency against throughput</h1>
{f'<p class="bad">{warning}</p>' if warning else ""}
<p>Solid lines are medians and dashed ones 99th percentiles. Both axes are logarithmic.</p>
<ul>{"".join(f"<li>{name}</li>" for name in names)}</ul>
<div class="scroll">{draw(files)}</div>
<p>Queue, Run and Rest split the mean latency: waiting on the server, running there, and the client
with its transport. Merged is how many calls ran as one.</p>
{"".join(map(_section, names, files))}
</html>
"""


def _section(heading: str, results: Results) -> str:
    head = "".join(f"<th>{title}</th>" for title in _COLUMNS)
    return (
        f"<h2>{heading}</h2>\n<p>{html.escape(results.description)}</p>\n"
        f'<div class="scroll"><table>\n<tr>{head}</tr>\n'
        f"{''.join(map(_row, results.runs))}</table></div>\n"
    )


def _row(run: Run) -> str:
    cells = "".join(f"<td>{cell(run)}</td>" for cell in _COLUMNS.values())
    start = '<tr class="bad">' if run.wrong or run.errors or run.refused else "<tr>"
    return f"{start}{cells}</tr>\n"
