"""Draws remul against the best other way: for every row that has one, and for the sweep."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from .shapes import FAMILIES

AHEAD, BEHIND, RULE = "#1f6fb2", "#c8401e", "#555555"
# The same results give the same file.
STYLE = {"svg.hashsalt": "remul", "svg.fonttype": "none", "font.size": 9}


def draw(path, factors, line_inches=0.19):
    """`factors` says, by a row's name, how many times better remul did."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 1 + line_inches * len(factors)), layout="constrained")
        axes = figure.subplots()
        colors = [AHEAD if factor >= 1 else BEHIND for factor in factors.values()]
        lengths = [factor - 1 for factor in factors.values()]
        bars = axes.barh([*factors], lengths, left=1, color=colors)
        axes.bar_label(bars, [f"{factor:.2f}" for factor in factors.values()], padding=3)
        axes.use_sticky_edges = False
        axes.margins(x=0.1, y=0.01)
        finish(axes, "remul's speed, or its saving of memory, over the best without it", path)


def draw_sweep(path, shapes):
    """A line of dots for each family. `shapes` is that of a SweepFigure."""
    with matplotlib.rc_context(STYLE):
        axes = Figure(figsize=(8, 3.5), layout="constrained").subplots()
        shapes = sorted(shapes, key=lambda shape: [*FAMILIES].index(shape[0]))
        factors = [theirs / ours for _, _, ours, theirs in shapes]
        colors = [AHEAD if factor >= 1 else BEHIND for factor in factors]
        axes.scatter(factors, [shape[0] for shape in shapes], c=colors, s=18, alpha=0.6)
        finish(axes, "remul's speed over PyTorch's", path)


def finish(axes, label, path):
    axes.axvline(1, color=RULE, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(label)
    axes.figure.savefig(path, metadata={"Date": None})
