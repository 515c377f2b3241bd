"""Figures, one column wide. They draw the numbers that they are given, and compute no statistic of their own."""

import io
import math
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from harness.report.cells import compact, number
from harness.report.document import HeatMaps, Plot, Point
from harness.report.escape import one_line

WIDTH_IN, DPI, GREY = 3.3, 250, "#6b6b6b"
# Okabe and Ito's colours for colour-blind readers, with Tol's wine for their yellow, which is faint on white.
COLOURS = ["#000000", "#E69F00", "#CC79A7", "#009E73", "#D55E00", "#0072B2", "#56B4E9", "#882255"]
USUAL = {"transformer": 0, "residual": 0, "gmlp": 1, "resnet": 2, "denseformer": 3, "hc": 4, "mhc": 5}
MARKERS, DASHES = "os^Dv<>p", ["-", "--", ":", "-."]
STYLE = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper"),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 7.5),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 6.8),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth"), 0.5),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "axes.titlepad"), 2.5),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math"), False),
    "font.family": "DejaVu Sans",  # it comes with matplotlib, so every machine has it
    "image.cmap": "viridis",
    "grid.color": "#e8e8e8",
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    dash: str


def looks(archs: list[str]) -> dict[str, Look]:
    """The usual labels keep their colours in every report. Past eight, colours return with other dashes and markers."""
    slots: dict[str, int] = {}
    for arch in archs:
        if arch in USUAL and USUAL[arch] not in slots.values():
            slots[arch] = USUAL[arch]
    free = (slot for slot in range(len(archs) + len(COLOURS)) if slot not in slots.values())
    slots |= {arch: next(free) for arch in archs if arch not in slots}
    rounds = {arch: divmod(slots[arch], len(COLOURS)) for arch in archs}
    return {
        a: Look(COLOURS[i], MARKERS[(i + 3 * n) % len(MARKERS)], DASHES[n % len(DASHES)])
        for a, (n, i) in rounds.items()
    }


def draw(block: Plot | HeatMaps, archs: list[str]) -> tuple[bytes, bytes]:
    """The figure as PNG and as PDF."""
    with matplotlib.style.context(["default", STYLE]):
        figure = _plot(block, looks(archs)) if isinstance(block, Plot) else _heat_maps(block)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        figure.set_layout_engine("none")  # the PDF keeps this layout, and need not solve it again
        png, pdf = io.BytesIO(), io.BytesIO()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "PNG", dpi=(DPI, DPI))
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return png.getvalue(), pdf.getvalue()


def _plot(plot: Plot, look: dict[str, Look]) -> Figure:
    panels = defaultdict(list)
    for point in plot.points:
        panels[point.panel].append(point)
    by_arch = all(point.x == point.arch for point in plot.points if point.mark != "guide")
    legend = [] if by_arch else _legend(plot, look)
    longest = max((len(label) for _, label in legend), default=0)
    legend_columns = max(1, min(4, 50 // (longest + 6)))
    legend_in = 0.135 * sum(1 + label.count("\n") for _, label in legend[::legend_columns])
    columns = 2 if not plot.x_label and len(panels) > 1 else 1
    rows = math.ceil(len(panels) / columns)
    height_in = 0.6 + 0.19 * len(plot.points) if by_arch else 2.1 if rows == 1 else 0.4 + 1.25 * rows
    figure = Figure((WIDTH_IN, height_in + legend_in), DPI, layout="constrained")
    grid = figure.subplots(rows, columns, sharex=bool(plot.x_label), sharey=plot.share_y, squeeze=False).ravel()
    if by_arch:
        _intervals(grid[0], plot, look)
        return figure
    for index, (axes, (panel, points)) in enumerate(zip(grid, panels.items(), strict=False)):
        _panel(axes, plot, points, look)
        if plot.x_label and plot.y_label:
            axes.set_title(panel)
        axes.set_xlabel((plot.x_label if index == len(panels) - 1 else "") if plot.x_label else panel)
        axes.set_ylabel(textwrap.fill(plot.y_label or panel, 22 if rows > 1 else 36) if index % columns == 0 else "")
        axes.grid(axis="y")
    for axes, (panel, points) in zip(grid, panels.items(), strict=False):
        _ticks(axes, plot, points, plot.y_log or panel in plot.log_panels, 3 if columns > 1 else 7)
    for axes in grid[len(panels) :]:
        axes.remove()
    options: dict[str, Any] = {"frameon": False, "columnspacing": 1, "handlelength": 1.8, "labelspacing": 0.3}
    drawn = figure.legend(
        [h for h, _ in legend], ["x"] * len(legend), loc="outside lower center", ncols=legend_columns, **options
    )
    for text, (_, label) in zip(drawn.get_texts(), legend, strict=True):
        text.set_text(label)  # given to the legend directly, a label that starts with _ would be dropped
    return figure


def _legend(plot: Plot, look: dict[str, Look]) -> list[tuple[Line2D, str]]:
    marks = {point.mark for point in plot.points}
    present = {point.arch for point in plot.points if point.mark not in ("guide", "front")}
    entries = []
    for arch, style in look.items():
        if arch in present or plot.notes.get(arch):
            marker = style.marker if plot.markers or "dot" in marks else ""
            handle = Line2D([], [], color=style.colour, marker=marker, ms=3, ls=style.dash if "line" in marks else "")
            label = arch + (f" ({plot.notes[arch]})" if plot.notes.get(arch) else "")
            entries.append((handle, textwrap.fill(one_line(label), 50, max_lines=3)))
    for name in dict.fromkeys(p.arch for p in plot.points if p.mark in ("guide", "front") and p.x is not None):
        entries.append((Line2D([], [], color=GREY, lw=0.7, ls=":"), name))
    return entries


def _panel(axes: Axes, plot: Plot, points: list[Point], look: dict[str, Look]) -> None:
    places = list(dict.fromkeys(point.x for point in plot.points if isinstance(point.x, str)))
    series = defaultdict(list)
    for point in points:
        series[point.mark, point.arch, point.seed].append(point)
    for (mark, arch, _), members in series.items():
        if mark == "guide" and members[0].x is None:
            axes.axhline(members[0].y, color=GREY, lw=0.6, ls=(0, (4, 2)), zorder=1.8)
            backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.4}
            anchor = {"xycoords": axes.get_yaxis_transform(), "xytext": (0, 2), "textcoords": "offset points"}
            axes.annotate(arch, (0.99, members[0].y), ha="right", color="#444444", size=6.2, bbox=backing, **anchor)
            continue
        placed = sorted(
            ((places.index(p.x) if isinstance(p.x, str) else p.x or 0, p) for p in members), key=lambda q: q[0]
        )
        x, y = [x for x, _ in placed], [point.y for _, point in placed]
        if mark in ("guide", "front"):
            axes.plot(x, y, color=GREY, lw=0.7, ls=":", drawstyle="steps-post" if mark == "front" else "default")
            continue
        style = look[arch]
        kinds: dict[str, dict[str, Any]] = {
            "line": {
                "lw": 1.1,
                "ls": style.dash,
                "marker": style.marker if plot.markers or len(x) == 1 else "",
                "ms": 3,
            },
            "seed": {"alpha": 0.4, "zorder": 1.9}
            | ({"ls": "", "marker": ".", "ms": 3} if plot.markers else {"lw": 0.45}),
            "dot": {"ls": "", "marker": style.marker, "ms": 3.5},
            "diverged": {"ls": "", "marker": "x", "ms": 6, "mew": 1.2, "zorder": 4},
        }
        axes.plot(x, y, color=style.colour, **{"mew": 0} | kinds[mark])
        if bars := [(x, point.low, point.high) for x, point in placed if point.low is not None]:
            axes.vlines(*zip(*bars, strict=True), color=style.colour, lw=0.7, alpha=0.7)
    if places:
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, places)) > 36 else {}
        axes.set_xticks(range(len(places)), [one_line(place)[:24] for place in places], **slanted)


def _intervals(axes: Axes, plot: Plot, look: dict[str, Look]) -> None:
    """One architecture to a line, with its interval lying along it."""
    dots = [point for point in plot.points if point.mark == "dot"]
    for line, point in enumerate(dots):
        style = look[point.arch]
        axes.plot(point.y, line, color=style.colour, marker=style.marker, ms=3.5)
        if point.low is not None and point.high is not None:
            axes.plot([point.low, point.high], [line, line], color=style.colour, lw=1)
    for point in plot.points:
        if point.mark == "guide":
            axes.axvline(point.y, color=GREY, lw=0.6, ls=(0, (4, 2)))
    names = [one_line(p.arch)[:24] + (f"\n({plot.notes[p.arch][:32]})" if plot.notes.get(p.arch) else "") for p in dots]
    axes.set_yticks(range(len(dots)), names)
    axes.set(ylim=(len(dots) - 0.5, -0.5), xlabel=plot.y_label, xscale="log" if plot.y_log else "linear")
    _label(axes.xaxis, plot.y_log, 4)


def _ticks(axes: Axes, plot: Plot, points: list[Point], y_log: bool, most_x: int) -> None:
    y_log = y_log and all(point.y > 0 and (point.low is None or point.low > 0) for point in points)
    axes.set(xscale="log" if plot.x_log else axes.get_xscale(), yscale="log" if y_log else "linear")
    low, high = axes.get_ylim()
    if y_log and high / low < 1.02:  # a flat line would otherwise be blown up into its rounding noise
        axes.set_ylim(low / 1.1, high * 1.1)
    elif y_log and any(point.mark == "guide" and point.x is None for point in points):
        top = max(point.y for point in points if point.mark == "guide") * (high / low) ** 0.12  # room for its name
        axes.set_ylim(low, max(high, top))
    _label(axes.yaxis, y_log, 5)
    places = sorted({point.x for point in points if isinstance(point.x, int | float)})
    if places:
        _label(axes.xaxis, plot.x_log, most_x)
        if plot.markers and len(places) <= 8:
            axes.set_xticks(places)


def _label(axis: Any, log: bool, most: int) -> None:
    """Plain numbers at ticks, a few of them, however narrow or wide the range."""
    low, high = sorted(axis.get_view_interval())
    if log and high / low > 8:
        sparse = high / low > 10 ** (most / 3.2)
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if sparse else (1, 3), numticks=most + 2))
    else:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=2))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: _tick(float(f"{value:.4g}") if log or abs(value) > 1e-12 else 0))


def _tick(value: float) -> str:
    if value == 0 or 1e-4 <= abs(value) < 1e4:
        return f"{value:g}".replace("-", "\N{MINUS SIGN}")
    text = compact(value) if 1 < abs(value) < 1e18 else number(value)
    digits, mark, rest = text.partition("e") if "e" in text else (text[:-1], "", text[-1])
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + mark + rest


def _heat_maps(maps: HeatMaps) -> Figure:
    columns = min(maps.per_row, len(maps.matrices))
    rows = math.ceil(len(maps.matrices) / columns)
    titles = [
        "\n".join(textwrap.fill(one_line(part), 54 // columns, max_lines=2) for part in t.split("\n", 1))
        for t in maps.matrices
    ]
    title_in = 0.11 * max(title.count("\n") + 1 for title in titles)
    figure = Figure((WIDTH_IN, rows * (min(WIDTH_IN / columns, 2.4) + title_in + 0.1)), DPI, layout="constrained")
    colours = sns.color_palette("vlag", as_cmap=True).with_extremes(bad=GREY)
    for index, (title, values) in enumerate(zip(titles, maps.matrices.values(), strict=True)):
        axes, matrix = figure.add_subplot(rows, columns, index + 1), np.array(values, dtype=float)
        known = matrix[np.isfinite(matrix)] if np.isfinite(matrix).any() else np.zeros(1)
        limit = float(np.abs(known).max()) or 1.0
        axes.imshow(matrix, cmap=colours, vmin=-limit, vmax=limit, interpolation="none")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, size=6.5)
        axes.set_xlabel(f"{number(known.min(), 2)} to {number(known.max(), 2)}", size=6.2, labelpad=2)
        sns.despine(ax=axes, top=False, right=False)
        for (i, j), value in np.ndenumerate(matrix if max(matrix.shape) <= 4 else []):
            if np.isfinite(value):
                text = (
                    f"{value:.2f}"
                    if limit < 10
                    else f"{value:.0f}"
                    if limit < 1000
                    else _tick(float(f"{value:.1e}") if abs(value) >= 1e4 else round(value))
                )
                colour = "white" if abs(value) > 0.6 * limit else "black"
                axes.text(j, i, text, ha="center", va="center", size=5.2, color=colour, in_layout=False)
    return figure
