"""Draws docs/performance.svg: remul against the best other way, for every row that has one."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

AHEAD, BEHIND, RULE = "#1f6fb2", "#c8401e", "#555555"


def draw(path, factors):
    """`factors` says, by a row's name, how many times better remul did."""
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "remul", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(8, 1 + 0.19 * len(factors)), layout="constrained")
        axes = figure.subplots()
        colors = [AHEAD if factor >= 1 else BEHIND for factor in factors.values()]
        lengths = [factor - 1 for factor in factors.values()]
        bars = axes.barh([*factors], lengths, left=1, color=colors)
        axes.bar_label(bars, [f"{factor:.2f}" for factor in factors.values()], padding=3)
        axes.axvline(1, color=RULE, linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.use_sticky_edges = False
        axes.margins(x=0.1, y=0.01)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("remul's speed, or its saving of memory, over the best without it")
        figure.savefig(path, metadata={"Date": None})
