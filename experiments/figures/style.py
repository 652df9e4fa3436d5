"""One look for every figure: the Okabe-Ito colours and viridis, which suit colour-blind readers."""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator, NullFormatter
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
BLACK, GREY = "#000000", "#767676"
SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
EVIDENCE = "summed evidence (log₁₀)"

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=SERIES),
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.labelpad": 2,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 2.5,
    "text.parse_math": False,  # a user's label may hold dollar signs
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "hetevidence",
    "svg.fonttype": "none",
}

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def style() -> Any:
    return matplotlib.rc_context(_STYLE)


def series(index: int) -> dict[str, Any]:
    """Colour and marker change together, so that neither has to be relied on."""
    return {"color": SERIES[index % len(SERIES)], "marker": MARKERS[index % len(MARKERS)]}


def colour_for(ax: Axes, color: ColorType | None) -> Any:
    """`color` or, if that is None, the next in the Axes' own cycle."""
    if color is not None:
        return color
    (probe,) = ax.plot([], [])
    probe.remove()
    return probe.get_color()


def looks(ax: Axes, color: ColorType | None) -> Iterator[dict[str, Any]]:
    """For one series after another: the Axes' colours in turn, or `color` for all."""
    return ({"color": colour_for(ax, color), "marker": each} for each in itertools.cycle(MARKERS))


def shades(color: ColorType | None, otherwise: str) -> Any:
    return otherwise if color is None else LinearSegmentedColormap.from_list("", ["#eeeeee", color])


@contextmanager
def _within_reason(ax: Axes, x: ArrayLike, table: pd.DataFrame, y: str) -> Iterator[None]:
    """One huge interval runs off the axes, and does not squash the rest."""
    before = ax.dataLim.frozen()
    yield
    ax.dataLim.set(before)
    value, low, high = (table[name].to_numpy(float) for name in (y, "low", "high"))
    if (known := np.isfinite(value + low + high)).any():
        usual = np.quantile((high - low)[known], 0.25, method="lower")
        room = max(np.ptp(value[known]), 3 * usual, np.abs(value[known]).max() / 2)
        for ends in (np.maximum(low, value - room), np.minimum(high, value + room)):
            ax.update_datalim(np.column_stack([np.asarray(x, float), ends])[known])
    # None leaves it until the figure is drawn. Done now, it would visit every axes in the grid.
    ax.autoscale(None)  # type: ignore[arg-type]


def with_interval(ax: Axes, table: pd.DataFrame, x: str, y: str, **line: Any) -> None:
    """A line, and its `low` to `high` as a band."""
    table, line["color"] = table.sort_values(x), colour_for(ax, line.get("color"))
    ax.plot(table[x], table[y], **line)
    with _within_reason(ax, table[x], table, y):
        ax.fill_between(table[x], table["low"], table["high"], color=line["color"], alpha=0.2, lw=0)


def with_bars(ax: Axes, x: ArrayLike, table: pd.DataFrame, y: str, **line: Any) -> None:
    """Points, and their `low` to `high` as bars."""
    line = {"marker": "o", "ls": ""} | line | {"color": colour_for(ax, line.get("color"))}
    ax.plot(x, table[y], **line)
    with _within_reason(ax, x, table, y):
        alpha = 1 if len(table) < 40 else 0.25  # bars that touch would hide their points
        ax.vlines(x, table["low"], table["high"], color=line["color"], lw=1, alpha=alpha)


def common(table: pd.DataFrame) -> pd.DataFrame:
    """Rows with so few cases that they would only draw noise are left to the CSV."""
    return table[table["count"] >= min(20, max(2, table["count"].sum() / 100))]


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def plain_log_ticks(axis: Axis, labels: Formatter | str) -> None:
    """The usual labels are math text, which this style would print as its source."""
    axis.set_major_formatter(labels)
    # Labels between powers of ten collide in a small panel, so two powers are kept in view instead.
    axis.set_minor_formatter(NullFormatter())
    top = 10 ** np.floor(np.log10(max(axis.get_view_interval())))
    axis.set_data_interval(top / 10, top)
    axis.axes.autoscale_view()


def encoded(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    with style():
        figure.savefig(content, format=kind, dpi=200, metadata=_UNDATED.get(kind))
    return content.getvalue()
