"""Shows results: on the terminal, and in the generated part of docs/performance.md."""

import json

BEGIN = "<!-- ./dev bench rewrites from here -->"
END = "<!-- to here -->"
VERDICTS = {True: "met", False: "MISSED", None: ""}


def write_whole(path, text):
    """Replaces a file, or leaves it as it was."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)


def save(path, results):
    write_whole(path, json.dumps({"rows": results}, indent=1) + "\n")


def load(path):
    return json.loads(path.read_bytes())["rows"]


def failed(result):
    return "error" in result["ours"] or "error" in result["theirs"]


def amount(figure, unit):
    if "error" in figure:
        return "failed"
    value = figure["value"]
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"


def terminal_line(result):
    sides = (result["ours"], result["theirs"])
    ours, theirs = (amount(figure, result["unit"]) for figure in sides)
    notes = " | ".join(filter(None, (side.get("error") or side["note"] for side in sides)))
    if failed(result):
        outcome = "FAILED"
    else:
        outcome = f"{result['score']:<14} {result['target']:<10} {VERDICTS[result['met']]:<6}"
    return f"{result['name']:<23} {ours:>15} {theirs:>15}  {outcome} {notes[:200]}".rstrip()


TERMINAL_HEADER = f"{'row':<23} {'remul':>15} {'baseline':>15}  {'result':<14} target"


def markdown(results):
    def setting(result):
        return f"{result['ours']['device']}; {result['host']}; {result['date']}"

    settings = list(dict.fromkeys(map(setting, results)))
    lines = ["| Work | remul | Baseline | Result | Target | Measured on |", "|---" * 6 + "|"]
    for result in results:
        ours, theirs = (amount(result[side], result["unit"]) for side in ("ours", "theirs"))
        verdict = {True: ", met", False: ", **MISSED**", None: "none"}[result["met"]]
        card = result["ours"]["device"].rpartition(" (")[0]
        cells = (
            *(result["work"], ours, f"{result['baseline']}: {theirs}", result["score"]),
            *(result["target"] + verdict, f"{card} ({settings.index(setting(result)) + 1})"),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return [*lines, "", *(f"{number}. {text}" for number, text in enumerate(settings, 1))]


def rewrite_docs(docs, measured, names):
    """Puts the rows that succeeded in place of their earlier results, in the order of `names`."""
    page, store = docs / "performance.md", docs / "performance.json"
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"{page} needs the lines {BEGIN} and {END}")

    earlier = load(store) if store.exists() else []
    latest = {result["name"]: result for result in [*earlier, *measured] if not failed(result)}
    results = [latest[name] for name in names if name in latest]
    lines = markdown(results)
    if absent := len(names) - len(results):
        lines += ["", f"Rows not measured: {absent} of {len(names)}."]

    from . import plot  # Matplotlib is slow to import, and only this step needs it.

    if plot.draw(docs / "performance.svg", results):
        lines += ["", "![Times of large products, and throughput of small ones](performance.svg)"]
    save(store, results)
    write_whole(page, "\n".join([before + BEGIN, "", *lines, "", END + after]))
