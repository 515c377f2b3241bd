"""Figures, one column wide. They draw the numbers that they are given, and compute no statistic of their own."""

import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from harness.report.document import HeatMaps, Mark, Plot
from harness.report.escape import Formula, one_line
from harness.report.guide_labels import label_guides
from harness.report.heat_maps import heat_maps
from harness.report.style import DPI, GREY, PAGE_IN, STYLE, WIDTH_IN, Look, looks, set_name, set_ticks, short, spaced

LEVEL: dict[str, Any] = {"color": GREY, "lw": 0.6, "ls": (0, (4, 2)), "zorder": 1.8}
GUIDE: dict[str, Any] = {"color": GREY, "lw": 0.7, "ls": ":"}
LINE_CHARACTERS = 58  # of the legend's type, across the figure
LARGEST = 1e80  # an unconstrained gain can pass this, where the arithmetic of a log axis overflows
DODGE = 0.022  # of a panel's width, between the intervals that stand at one place


def draw(block: Plot | HeatMaps, archs: list[str], names: Mapping[str, str]) -> tuple[bytes, bytes]:
    """The figure as PNG and as PDF."""
    if isinstance(block, Plot):
        block = replace(block, marks=[_in_range(mark) for mark in block.marks])
        archs = list(dict.fromkeys([*archs, *(m.arch for m in block.marks if m.kind not in ("guide", "front"))]))
    look = looks(archs, names)
    with matplotlib.style.context(["default", STYLE]):
        if isinstance(block, HeatMaps):
            figure = heat_maps(block)
        elif block.abreast:
            figure = _abreast(block, look)
        elif all(mark.x == mark.arch for mark in block.marks if mark.kind != "guide"):
            figure = _intervals(block, look)
        else:
            figure = _panels(block, look)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        figure.set_layout_engine("none")  # the PDF keeps this layout, and need not solve it again
        png, pdf = io.BytesIO(), io.BytesIO()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # An octree makes the smaller file and keeps a line's hue, but would band a map's shades.
        method = Image.Quantize.MEDIANCUT if isinstance(block, HeatMaps) else Image.Quantize.FASTOCTREE
        image.quantize(256, method, dither=Image.Dither.NONE).save(png, "PNG", dpi=(DPI, DPI), optimize=True)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return png.getvalue(), pdf.getvalue()


def _in_range(mark: Mark) -> Mark:
    def clip(value: float) -> float:
        return value and math.copysign(min(max(abs(value), 1 / LARGEST), LARGEST), value)

    return mark._replace(y=clip(mark.y), low=mark.low and clip(mark.low), high=mark.high and clip(mark.high))


def _panels(plot: Plot, look: dict[str, Look]) -> Figure:
    """Panels over one x axis are stacked; panels that each have their own stand two abreast."""
    panels = defaultdict(list)
    for mark in plot.marks:
        panels[mark.panel].append(mark)
    columns = 2 if not plot.x_label and len(panels) > 1 else 1
    rows = math.ceil(len(panels) / columns)
    figure = Figure((WIDTH_IN, 2.1 if rows == 1 else 0.4 + 1.25 * rows), DPI, layout="constrained")
    grid = figure.subplots(rows, columns, sharex=bool(plot.x_label), sharey=plot.share_y, squeeze=False).ravel()
    for axes in grid[len(panels) :]:
        axes.remove()
    filled = list(zip(grid, panels, panels.values(), strict=False))
    for index, (axes, panel, marks) in enumerate(filled):
        _marks(axes, plot, marks, look)
        axes.set_title(panel if plot.x_label and plot.y_label else "")
        axes.set_xlabel(one_line(plot.x_label or panel), visible=not plot.x_label or index == len(panels) - 1)
        axes.set_ylabel(textwrap.fill(plot.y_label or panel, 22 if rows > 1 else 36), visible=index % columns == 0)
        axes.grid(axis="y")
    for axes, panel, marks in filled:
        sharing = plot.marks if plot.share_y else marks
        positive = all(mark.y > 0 and (mark.low is None or mark.low > 0) for mark in sharing)
        axes.set_yscale("log" if positive and (plot.y_log or panel in plot.log_panels) else "linear")
        if plot.x_log:
            axes.set_xscale("log")
    unnamed = [name for axes, _, marks in filled for name in label_guides(axes, marks)]
    for axes, _, marks in filled:
        set_ticks(axes.yaxis, 5)
        places = sorted({mark.x for mark in marks if isinstance(mark.x, int | float)})
        if places:
            set_ticks(axes.xaxis, 3 if columns > 1 else 4 if plot.x_log else 7)
            if all(isinstance(place, int) for place in places) and places[-1] - places[0] < 8 and not plot.x_log:
                axes.set_xticks(places)
            if plot.markers and len(places) <= 7:
                places = spaced(places, 0.12 * columns, log=plot.x_log)
                axes.set_xticks(places, [short(place, 3 if isinstance(place, float) else 5) for place in places])
    _legend(figure, plot, look, unnamed)
    return figure


def _abreast(plot: Plot, look: dict[str, Look]) -> Figure:
    """Panels in a row, on one y axis and each with its own log x axis. Intervals stand a little apart."""
    count = len(plot.abreast)
    figure = Figure((PAGE_IN if count > 1 else WIDTH_IN, 2.3), DPI, layout="constrained")
    grid = figure.subplots(1, count, sharey=True, squeeze=False).ravel()
    archs = list(dict.fromkeys(mark.arch for mark in plot.marks if mark.kind != "guide"))
    shift = {arch: (index - (len(archs) - 1) / 2) * min(DODGE, 0.15 / len(archs)) for index, arch in enumerate(archs)}
    for axes, (panel, x_label) in zip(grid, plot.abreast.items(), strict=True):
        marks = [mark for mark in plot.marks if mark.panel == panel]
        places = sorted({float(mark.x) for mark in marks if mark.x is not None})
        reach = places[-1] / places[0] if len(places) > 1 else 2
        _marks(axes, plot, [m._replace(x=m.x and float(m.x) * reach ** shift[m.arch]) for m in marks], look)
        axes.set(title=panel, xlabel=x_label, xscale="log", yscale="log" if plot.y_log else "linear")
        axes.set_xlim(places[0] / reach**0.12, places[-1] * reach**0.12)
        axes.grid(axis="y")
        set_ticks(axes.xaxis, 4)
        if all(b / a > reach ** (0.075 * max(count, 2)) for a, b in pairwise(places)):
            axes.set_xticks(places, [short(place, 3) for place in places])
    set_ticks(grid[0].yaxis, 6)
    grid[0].set_ylabel(textwrap.fill(plot.y_label, 34))
    _legend(figure, plot, look, list(dict.fromkeys(mark.arch for mark in plot.marks if mark.x is None)))
    return figure


def _marks(axes: Axes, plot: Plot, marks: list[Mark], look: dict[str, Look]) -> None:
    names = list(dict.fromkeys(mark.x for mark in plot.marks if isinstance(mark.x, str)))
    placed = [p._replace(x=names.index(p.x)) if isinstance(p.x, str) else p for p in marks if p.x is not None]
    if seeds := [mark for mark in placed if mark.kind == "seed"]:
        data = {field: [getattr(mark, field) for mark in seeds] for field in ("x", "y", "arch", "seed")}
        palette = {arch: style.colour for arch, style in look.items()}
        common = {"x": "x", "y": "y", "hue": "arch", "palette": palette, "alpha": 0.45, "legend": False, "ax": axes}
        if plot.markers:
            sns.scatterplot(data, s=4, linewidth=0, **common)
        else:
            sns.lineplot(data, units="seed", estimator=None, linewidth=0.45, **common)
    series = defaultdict(list)
    for mark in sorted(placed, key=lambda mark: mark.x or 0):
        series[mark.kind, mark.arch].append(mark)
    order = {arch: index for index, arch in enumerate(look)}
    for (kind, arch), members in sorted(series.items(), key=lambda item: order.get(item[0][1], -1)):
        x, y = np.array([mark.x for mark in members]), [mark.y for mark in members]
        if kind in ("guide", "front"):
            axes.plot(x, y, drawstyle="steps-post" if kind == "front" else "default", **GUIDE)
        elif kind == "diverged":
            axes.plot(x, y, "x", color=look[arch].colour, ms=6, mew=1.2, zorder=4)
        elif kind != "seed":
            axes.plot(x, y, **_pen(look[arch], kind == "line", kind == "dot" or plot.markers or len(x) == 1))
        if bars := [(mark.x, mark.low, mark.high) for mark in members if mark.low is not None]:
            axes.vlines(*np.array(bars).T, color=look[arch].colour, lw=0.7, alpha=0.6)
    for mark in marks:
        if mark.x is None:
            axes.axhline(mark.y, **LEVEL)
            axes.update_datalim([(0, mark.y)], updatex=False)
    if names:
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 36 else {}
        axes.set_xticks(range(len(names)), [one_line(name)[:24] for name in names], **slanted)


def _pen(look: Look, line: bool, marker: bool) -> dict[str, Any]:
    shape = {"ls": look.dash if line else "", "marker": look.marker if marker else ""}
    return {"color": look.colour, "lw": 1.1, "ms": 3.6, "mew": 0, **shape}


def _legend(figure: Figure, plot: Plot, look: dict[str, Look], levels: list[str]) -> None:
    """Below the panels, which keep their size."""
    kinds, present = {m.kind for m in plot.marks}, {m.arch for m in plot.marks if m.kind != "guide"}
    handles, labels = [], []
    for arch, style in look.items():
        if arch in present or plot.notes.get(arch):
            handles.append(
                Line2D([], [], **_pen(style, kinds != {"dot"} and "front" not in kinds, plot.markers or "dot" in kinds))
            )
            label = one_line(style.name + (f" ({plot.notes[arch]})" if plot.notes.get(arch) else ""))
            label = textwrap.fill(label, 24 if len(look) > 4 else 50, max_lines=4, break_on_hyphens=False)
            labels.append(style.name if isinstance(style.name, Formula) and label == style.name else label)
    for name in dict.fromkeys(p.arch for p in plot.marks if p.kind in ("guide", "front") and p.x is not None):
        handles.append(Line2D([], [], **GUIDE))
        labels.append(one_line(name))
    handles += [Line2D([], [], **LEVEL) for _ in levels]
    labels += levels

    def split(columns: int) -> list[list[str]]:
        return [
            [line for label in part for line in label.split("\n")] for part in np.array_split(np.array(labels), columns)
        ]

    spans = figure.get_figwidth() / WIDTH_IN
    tried = range(min(round(4 * spans), len(labels)), 0, -1)
    fitting = (n for n in tried if sum(6 + max(map(len, c)) for c in split(n)) <= LINE_CHARACTERS * spans)
    columns = next(fitting, 1)
    figure.set_figheight(figure.get_figheight() + 0.125 * max(map(len, split(columns))))
    legend = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        set_name(text, label)  # given to the legend directly, a label that starts with _ would be dropped


def _intervals(plot: Plot, look: dict[str, Look]) -> Figure:
    """One architecture to a line, with its interval lying along it."""
    dots = [mark for mark in plot.marks if mark.kind == "dot"]
    notes = [plot.notes.get(mark.arch, "") for mark in dots]
    figure = Figure((WIDTH_IN, 0.6 + (0.27 if any(notes) else 0.17) * len(dots)), DPI, layout="constrained")
    axes = figure.subplots()
    for line, mark in enumerate(dots):
        axes.plot(mark.y, line, **_pen(look[mark.arch], line=False, marker=True))
        if mark.low is not None and mark.high is not None:
            axes.hlines(line, mark.low, mark.high, color=look[mark.arch].colour, lw=1)
    for mark in plot.marks:
        if mark.kind == "guide":
            axes.axvline(mark.y, **LEVEL)
    axes.set_yticks([])
    for line, (mark, note) in enumerate(zip(dots, notes, strict=True)):
        name = look[mark.arch].name
        edge = axes.get_yaxis_transform()
        text = axes.annotate("", (0, line), (-4, 0), edge, "offset points", size=6.8, ha="right", va="center")
        plain = one_line(name)[:24] + (note and f"\n({note[:30]})")
        set_name(text, name if isinstance(name, Formula) and not note else plain)
    axes.set(ylim=(len(dots) - 0.5, -0.5), xlabel=textwrap.fill(plot.y_label, 44))
    axes.set_xscale("log" if plot.y_log and all(mark.y > 0 for mark in dots) else "linear")
    set_ticks(axes.xaxis, 6)
    return figure
