"""Shows results: on the terminal, and in the generated parts of the README and docs.

A result holds one row's figures. What they are called, and their targets, comes from the Row.
"""

import json
import re

from .figures import Kind, advantage

# A generated part of a page, whose name is that of a group of rows.
PART = re.compile(
    r"(<!-- \./dev bench writes (\w+) from here -->\n).*?(<!-- to here -->)", re.DOTALL
)
# Figures that differ by less than this factor are level.
LEVEL = 1.03
# How many of the sweep's worst shapes are listed, and of those that tuning helps most.
LISTED = {"sweep-worst": slice(10), "tuned": slice(-1, -6, -1)}


def write_whole(path, text):
    """Replaces a file, or leaves it as it was."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)


def save(path, results):
    write_whole(path, json.dumps({"rows": results}, indent=1) + "\n")


def load(path):
    results = json.loads(path.read_bytes())["rows"]
    for result in results:
        failed(result)  # Raises if it is something else.
    return results


def failed(result):
    return any("error" in figure for figure in (result["ours"], *result["baselines"].values()))


def amount(value, unit):
    unit = unit.removesuffix("s") if value == 1 and unit in ("calls", "round trips") else unit
    return f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"


def outcome(row, baseline, ours, theirs):
    """Says how remul stands. A loss to another way of doing the work is in bold."""
    if baseline.kind is Kind.REFERENCE:
        return f"{ours / theirs:.2f}x" if min(ours, theirs) > 0 else ""
    factor = advantage(row.unit, ours, theirs)
    better, worse = ("less", "more") if row.unit == "MiB" else ("faster", "slower")
    if factor >= LEVEL:
        return f"{factor:.{2 if factor < 10 else 0}f}x {better}"
    if 1 / factor >= LEVEL:
        return f"**{1 / factor:.{2 if factor > 0.1 else 0}f}x {worse}**"
    return "level"


def verdict(baseline, ours, theirs):
    if baseline.target is None:
        return ""
    return (
        f"{baseline.target.text}: {'met' if baseline.target.holds(ours, theirs) else '**MISSED**'}"
    )


def comparisons(row, result):
    """Yields each baseline that the result has, with the text of its figure, outcome and target."""
    for baseline in row.baselines:
        if "value" in result["ours"] and "value" in result["baselines"].get(baseline.title, {}):
            values = result["ours"]["value"], result["baselines"][baseline.title]["value"]
            title = baseline.title + " (ordinary)" * (baseline.kind is Kind.ORDINARY)
            figure = f"{title}: {amount(values[1], row.unit)}"
            yield baseline, figure, outcome(row, baseline, *values), verdict(baseline, *values)


def terminal_lines(row, result):
    def shown(figure):
        if "error" in figure:
            return f"FAILED: {figure['error'].splitlines()[0][:200]}"
        return amount(figure["value"], row.unit) + f" ({figure['note']})" * bool(figure["note"])

    judged = {baseline.title: cells[1:] for baseline, *cells in comparisons(row, result)}
    yield f"{row.name}: {shown(result['ours'])}"
    for title, figure in result["baselines"].items():
        cells = filter(None, (f"{title}: {shown(figure)}", *judged.get(title, ())))
        yield "    " + "; ".join(cells).replace("**", "")
    for cells in listed_shapes(row.name, result):
        yield "    " + "; ".join(cells)


def listed_shapes(name, result):
    for family, shape, ours, theirs in result["ours"].get("shapes", [])[LISTED.get(name, slice(0))]:
        yield shape, family, amount(ours, "us"), amount(theirs, "us"), f"{theirs / ours:.2f}x"


def table(header, lines):
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


def group_table(rows, results):
    def lines(row):
        if row.name not in results:
            yield row.work, "not measured", "", "", ""
            return
        first = row.work, amount(results[row.name]["ours"]["value"], row.unit)
        for _, *cells in comparisons(row, results[row.name]):
            yield *first, *cells
            first = "", ""

    header = "Work", "remul", "Baseline", "remul is", "Target"
    tables = [table(header, (line for row in rows for line in lines(row)))]
    for row in rows:
        if row.name in results and (shapes := [*listed_shapes(row.name, results[row.name])]):
            header = "Shape", "Family", "remul", row.baselines[0].title, "remul's speed"
            tables.append(table(header, shapes))
    if any(row.name == "sweep-worst" and row.name in results for row in rows):
        tables.append("![remul's speed over PyTorch's, for each shape of the sweep](sweep.svg)")
    return "\n\n".join(tables)


def strongest(row, result):
    """The other way of doing the work that did best, or None if the careful one is not measured."""
    figures = result["baselines"]
    rivals = [each for each in row.baselines if each.kind is not Kind.REFERENCE]
    if not rivals or rivals[0].title not in figures:
        return None
    measured = (each for each in rivals if each.title in figures)
    return min(measured, key=lambda each: advantage(row.unit, 1, figures[each.title]["value"]))


def headline_table(rows, remote, results):
    def line(row, result):
        rival = strongest(row, result)
        [cells] = (cells[:2] for baseline, *cells in comparisons(row, result) if baseline is rival)
        where = "remote" if row in remote else "local"
        return row.work, where, card(result), amount(result["ours"]["value"], row.unit), *cells

    rows = [row for row in rows if row.name in results and strongest(row, results[row.name])]
    shown = [results[row.name] for row in rows]
    header = "Work", "Caller", "Card", "remul", "The best without remul", "remul is"
    return table(header, map(line, rows, shown))


def card(result):
    return result["device"].removeprefix("NVIDIA ").split()[0]


def machines(results):
    """Lists where the rows were measured. The setting that has the most names none of them."""
    rows = {}
    for name, result in results.items():
        setting = "; ".join(filter(None, (result["device"], result["host"], result["date"])))
        rows.setdefault(setting, []).append(name)
    lines = []
    for setting in sorted(rows, key=lambda setting: -len(rows[setting])):
        names = ", ".join(f"`{name}`" for name in rows[setting]) if lines else "Unless named below"
        lines.append(f"- {names}: {setting}")
    return "\n".join(lines)


def filled(page, parts):
    """Returns the page's text with each of `parts` between its two marks."""
    text = page.read_text()
    if missing := parts.keys() - {match[2] for match in PART.finditer(text)}:
        raise ValueError(f"{page} lacks the marks for: {', '.join(sorted(missing))}")
    return PART.sub(lambda match: f"{match[1]}\n{parts[match[2]]}\n\n{match[3]}", text)


def pages(root, results, groups, headlines):
    """Returns the text that the README and the page of figures should have, by their paths."""
    rows = {row.name: row for group in groups.values() for row in group}
    tables = {name: group_table(group, results) for name, group in groups.items()}
    front = headline_table([rows[name] for name in headlines], groups.get("remote", ()), results)
    parts = {
        root / "docs/performance.md": tables | {"machines": machines(results)},
        root / "README.md": {"headlines": front},
    }
    return {page: filled(page, parts[page]) for page in parts}


def factors(rows, results):
    for row in rows:
        ours, baselines = results[row.name]["ours"], results[row.name]["baselines"]
        if rival := strongest(row, results[row.name]):
            yield row.name, advantage(row.unit, ours["value"], baselines[rival.title]["value"])


def headline_factors(rows, remote, results):
    """As `factors`, but by labels that say what is compared."""
    for row in rows:
        for _, factor in factors([row], results):
            work = row.work.replace("`", "") + ", remote" * (row in remote)
            yield f"{work}\nagainst {strongest(row, results[row.name]).title}", factor


def rewrite_docs(root, measured, groups, headlines):
    """Puts the rows that succeeded in place of their earlier results."""
    from . import plot  # Matplotlib is slow to import, and only this step needs it.

    store = root / "docs/performance.json"
    earlier = load(store) if store.exists() else []
    latest = {result["name"]: result for result in [*earlier, *measured] if not failed(result)}
    rows = [row for group in groups.values() for row in group if row.name in latest]
    results = {row.name: latest[row.name] for row in rows}
    for page, text in pages(root, results, groups, headlines).items():
        write_whole(page, text)
    plot.draw(root / "docs/performance.svg", dict(factors(rows, results)))
    front = [row for name in headlines for row in rows if row.name == name]
    labelled = dict(headline_factors(front, groups.get("remote", ()), results))
    plot.draw(root / "docs/headlines.svg", labelled, line_inches=0.3)
    if "sweep-worst" in results:
        plot.draw_sweep(root / "docs/sweep.svg", results["sweep-worst"]["ours"]["shapes"])
    save(store, list(results.values()))
