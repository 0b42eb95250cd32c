"""Draws a chart. Layout is by arithmetic, since Matplotlib's own draws everything twice."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pipeline.report.charts import Axis, Chart, Panel, Series, Style
from pipeline.report.wording import printable

_GREY = "#555555"
_LOOK: dict[str, Any] = {
    "font.size": 8,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": _GREY,
    "axes.xmargin": 0.04,
    "grid.color": "#E9E9E9",
    "grid.linewidth": 0.6,
    **{f"{axis}tick.labelcolor": _GREY for axis in "xy"},
    **{f"{axis}tick.labelsize": 7.5 for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "rnnstudy",  # the same chart gives the same file
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_METADATA: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2))]
_MOST_VECTOR_MARKERS = 400
_LONGEST_NAME = 60

# In inches.
_WIDTH = 10.0
_PLOT_HEIGHT, _ROW_HEIGHT, _LINE, _LETTER = 2.1, 0.21, 0.19, 0.07
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.68, 0.14, 0.34, 0.48
_STRIP = 1.045  # where diverged trials lie, in heights of the panel


def draw(chart: Chart, formats: Sequence[str]) -> dict[str, bytes]:
    """The chart as a file in each format. A user's own Matplotlib settings have no effect."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has more fonts
        figure, files = _figure(chart), {}
        for form in formats:
            metadata = _METADATA.get(form)
            figure.savefig(content := io.BytesIO(), format=form, dpi=160, metadata=metadata)
            files[form] = content.getvalue()
        return files


def _short(text: str, letters: int = _LONGEST_NAME) -> str:
    text = printable(text)
    if len(text) <= letters:
        return text
    return f"{text[: letters // 2]}…{text[1 - letters // 2 :]}"  # a sweep point comes last


def _figure(chart: Chart) -> Figure:
    count = len(chart.panels)
    columns = {4: 2, 7: 4, 8: 4}.get(count, min(count, 3))
    rows = math.ceil(count / columns)
    width = _WIDTH if columns > 1 else 0.48 * _WIDTH
    left, plot_height = _LEFT, _PLOT_HEIGHT
    if chart.kind == "differences":  # a row for each name
        names = (chart.panels[0].y.ticks or {}).values()
        left = max(left, 0.25 + _LETTER * max(len(_short(name)) for name in names))
        width, plot_height = max(width, left + 3.6), _ROW_HEIGHT * (len(names) + 1)
    labels = [_short(label, 2 * _LONGEST_NAME) for label, _ in chart.legend]
    per_line = max(1, int((width - 0.3) / (0.5 + _LETTER * max(map(len, labels), default=0))))
    legend_lines = math.ceil(len(labels) / per_line)
    head = _LINE * (1.3 + legend_lines)
    strip = 0.14 * any(s.kind == "diverged" for panel in chart.panels for s in panel.series)
    cell_width, cell_height = width / columns, _ABOVE + strip + plot_height + _BELOW
    height = head + rows * cell_height

    figure = Figure((width, height))
    inches = figure.dpi_scale_trans
    figure.text(0.1, height - 0.19, _short(chart.title), size=9.5, weight="bold", transform=inches)
    if chart.note:
        figure.text(
            width - _RIGHT, height - 0.19, chart.note, color=_GREY, ha="right", transform=inches
        )
    if labels:
        _legend(figure, chart, labels, math.ceil(len(labels) / legend_lines), height - 0.3)
    for place, panel in enumerate(chart.panels):
        row, column = divmod(place, columns)
        x, y = column * cell_width + left, (rows - 1 - row) * cell_height + _BELOW
        plot_width = cell_width - left - _RIGHT
        axes = figure.add_axes((x / width, y / height, plot_width / width, plot_height / height))
        _panel(axes, panel)
        axes.xaxis.set_label_coords(0.5, -0.24 / plot_height)
        axes.yaxis.set_label_coords(-0.47 / plot_width, 0.5)
        axes.set_title(_short(panel.title), y=1 + strip / plot_height)
    return figure


def _legend(figure: Figure, chart: Chart, labels: list[str], columns: int, top: float) -> None:
    kinds = {series.kind for panel in chart.panels for series in panel.series}
    marked = bool(kinds - {"curve", "steps"})
    lined = bool(kinds & {"curve", "steps", "estimates", "level"})
    unlined: dict[str, Any] = {} if lined else {"ls": ""}
    handles = [
        Line2D([], [], **_pen(style) | unlined, marker=style.marker * marked)
        for _, style in chart.legend
    ]
    figure.legend(
        handles,
        labels,
        ncols=columns,
        loc="upper left",
        bbox_to_anchor=(0.1, top),
        bbox_transform=figure.dpi_scale_trans,
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=2.2 if lined else 0.8,
        handletextpad=0.5,
    )


def _panel(axes: Axes, panel: Panel) -> None:
    axes.set_xscale("log" if panel.x.log else "linear")
    axes.set_yscale("log" if panel.y.log else "linear")
    crowded = sum(len(s.x) for s in panel.series if s.kind != "curve") > _MOST_VECTOR_MARKERS
    for series in panel.series:
        _series(axes, series, panel.y.limits, crowded)
    if panel.image is not None and panel.x.limits and panel.y.limits:
        axes.grid(False)
        axes.imshow(
            panel.image,
            LinearSegmentedColormap.from_list("ink", ["white", panel.ink]),
            extent=(*panel.x.limits, *panel.y.limits),
            vmin=0,
            vmax=1,
            origin="lower",
            aspect="auto",
            interpolation="none",
        )
    for name, axis in (("x", panel.x), ("y", panel.y)):
        if axis.limits:
            axes.set(**{f"{name}lim": axis.limits})
        _ticks(getattr(axes, f"{name}axis"), axis)
    names = (panel.x.ticks or {}).values()
    if sum(map(len, names)) > 32 and max(map(len, names)) > 6:
        axes.tick_params("x", labelrotation=20, labelsize=6.5, labelrotation_mode="xtick")
        axes.set_xlabel("")  # the names take its place


def _pen(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "ls": _DASHES[style.dash % len(_DASHES)]}


def _series(axes: Axes, series: Series, limits: tuple[float, float] | None, crowded: bool) -> None:
    style, x, y = series.style, np.asarray(series.x, float), np.asarray(series.y, float)
    pen = _pen(style)
    dots: dict[str, Any] = pen | {
        "ls": "",
        "marker": style.marker,
        "clip_on": False,
        "rasterized": crowded,
    }
    dots |= {"ms": 2.6 if crowded else 4.2, "mew": 0.5 if crowded else 0.8}
    spread = None if series.low is None or series.high is None else (series.low, series.high)
    match series.kind:
        case "curve":
            axes.plot(x, y, marker="o" * (len(x) == 1), **pen)
            if spread:
                axes.fill_between(x, *spread, color=style.colour, alpha=0.16, lw=0)
        case "steps":
            axes.plot(x, y, drawstyle="steps-post", marker="o", ms=3, markevery=[-1], **pen)
        case "estimates":
            axes.plot(x, y, marker=style.marker, clip_on=False, **pen)
            if spread:
                axes.vlines(x, *spread, color=style.colour, lw=1)
        case "intervals":
            dots["ms"] = 5.5
            axes.plot(x, y, **dots)
            if spread:
                axes.hlines(y, *spread, color=style.colour, lw=1.8)
            else:
                axes.axvline(0, color=_GREY, lw=0.7, zorder=1)
        case "level":
            axes.axhline(y[0], **pen)
        case "diverged":
            dots |= {"marker": "x", "mew": 1.1, "transform": axes.get_xaxis_transform()}
            axes.plot(x, np.full(len(x), _STRIP), **dots)
        case "winners":
            dots |= {"marker": "o", "ms": 9.5, "mfc": "none", "zorder": 3}
            axes.plot(x, y, **dots)
        case _:
            dots |= {"mfc": "none", "alpha": 0.6} if series.kind == "pruned" else {"alpha": 0.85}
            axes.plot(x, np.clip(y, *limits) if limits else y, **dots)


def _ticks(line: Any, axis: Axis) -> None:
    line.set_label_text(_short(axis.label))
    line.set_minor_locator(ticker.NullLocator())
    if axis.ticks is not None:
        letters = _LONGEST_NAME if line.axis_name == "y" else 22
        line.set_major_locator(ticker.FixedLocator(list(axis.ticks)))
        line.set_major_formatter(
            ticker.FixedFormatter([_short(name, letters) for name in axis.ticks.values()])
        )
        return
    line.set_major_formatter(ticker.PercentFormatter(1) if axis.percent else _number)
    low, high = line.get_view_interval()
    if axis.log and high > 8 * low:
        between = (1,) if high > 200 * low else (1, 3) if high > 30 * low else (1, 2, 5)
        line.set_major_locator(ticker.LogLocator(subs=between, numticks=7))
    else:
        line.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.whole))


def _number(value: float, _: int | None = None) -> str:
    size = abs(value)
    if size and not 1e-3 * 0.999 <= size < 1e9:
        digits, exponent = f"{value:.2e}".split("e")
        text = f"{float(digits):g}e{int(exponent)}"
    elif size >= 1e4:
        text = f"{value / 1e6:g}M" if size >= 1e6 else f"{value / 1e3:g}k"
    else:
        text = f"{value:g}"
    return text.replace("-", "\N{MINUS SIGN}")
