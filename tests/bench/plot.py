"""Draws docs/performance.svg."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

MET, MISSED, BASELINE = "#1f6fb2", "#c8401e", "#555555"


def cards(results):
    return ", ".join(sorted({result["ours"]["device"].rpartition(" (")[0] for result in results}))


def draw_squares(axes, results):
    bars = axes.barh(
        [f"{result['work']} / {result['baseline']}" for result in results],
        [result["theirs"]["value"] / result["ours"]["value"] for result in results],
        color=[MET if result["met"] else MISSED for result in results],
    )
    labels = [
        f"{bar.get_width():.2f}x" + ("" if result["met"] else f", missed {result['target']}")
        for bar, result in zip(bars, results, strict=True)
    ]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, color=BASELINE, linestyle="--", linewidth=1)
    axes.margins(x=0.3, y=0.02)
    axes.invert_yaxis()
    axes.set(xlabel="times as fast as the baseline", title=f"Large products, {cards(results)}")


def draw_sweeps(axes, results):
    for number, result in enumerate(results):
        counts, rates, latencies = zip(*result["ours"]["sweep"], strict=True)
        axes.plot(counts, rates, marker="o", label=result["work"].partition("from ")[2])
        if number == 0:
            axes.set_xscale("log", base=2)
            axes.set_xticks(
                counts, [f"{c}\n{us:.0f} us" for c, us in zip(counts, latencies, strict=True)]
            )
    bare = results[0]
    axes.axhline(bare["theirs"]["value"], color=BASELINE, linestyle="--", label=bare["baseline"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.set_ylim(bottom=0)
    axes.set_xlabel("calls in flight, and median latency on the first curve")
    axes.set(ylabel="calls a second", title=f"Small products, {cards(results)}")
    axes.legend(frameon=False)


def draw(path, results):
    """Returns whether there was anything to draw."""
    squares = [result for result in results if result["name"].startswith("square-")]
    sweeps = [result for result in results if result["ours"]["sweep"]]
    panels = [panel for panel in ((draw_squares, squares), (draw_sweeps, sweeps)) if panel[1]]
    if not panels:
        return False
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "remul", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(9, 4 * len(panels)), layout="constrained")
        parts = figure.subfigures(len(panels), squeeze=False).flat
        for part, (draw_panel, shown) in zip(parts, panels, strict=True):
            axes = part.subplots()
            axes.spines[["top", "right"]].set_visible(False)
            draw_panel(axes, shown)
        figure.savefig(path, metadata={"Date": None})
    return True
