"""One look for every figure: the Okabe-Ito colours and viridis, which suit colour-blind readers."""

import io
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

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
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # a user's label may hold dollar signs
    "svg.hashsalt": "hetevidence",
    "svg.fonttype": "none",
}


def style() -> Any:
    return matplotlib.rc_context(_STYLE)


def series(index: int) -> dict[str, str]:
    """Colour and marker change together, so that neither has to be relied on."""
    return {"color": SERIES[index % len(SERIES)], "marker": MARKERS[index % len(MARKERS)]}


def with_interval(ax: Axes, table: pd.DataFrame, x: str, y: str, **line: Any) -> None:
    """A line, and its `low` to `high` as a band."""
    table = table.sort_values(x)
    line = {"color": BLUE} | line
    ax.plot(table[x], table[y], **line)
    ax.fill_between(table[x], table["low"], table["high"], color=line["color"], alpha=0.2, lw=0)


def with_bars(ax: Axes, x: Any, table: pd.DataFrame, y: str, **line: Any) -> None:
    """Points, and their `low` to `high` as bars."""
    line = {"color": BLUE, "marker": "o", "ls": ""} | line
    ax.plot(x, table[y], **line)
    ax.vlines(x, table["low"], table["high"], color=line["color"], lw=1)


def common(table: pd.DataFrame) -> pd.DataFrame:
    """Rows with so few cases that they would only draw noise are left to the CSV."""
    return table[table["count"] >= min(20, max(2, table["count"].sum() / 100))]


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def encoded(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    with style():
        figure.savefig(
            content, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {}
        )
    return content.getvalue()
