"""Drawing the task and its optimum. Each takes an Axes and the table of the same name."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.figures.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    RED,
    shades,
    whole_ticks,
)

_SHAPES = {
    "rises": (RED, "^"),
    "flat": (GREEN, "s"),
    "falls": (BLUE, "v"),
    "rises, then falls": (PURPLE, "D"),
    "never samples": (GREY, "x"),
}


def draw_stimulus_table(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    table, discrete = table.sort_values("weight_log10"), "stimulus" in table
    for column, colour, marker in (("p_a", BLUE, "o"), ("p_b", RED, "s")):
        label = f"when the target is {column[-1].upper()}"
        look = {"marker": marker, "ls": ":", "ms": 6} if discrete else {}
        ax.plot(table["weight_log10"], table[column], color=color or colour, label=label, **look)  # type: ignore[arg-type]
    ax.set(xlabel="weight of a sample for B (log₁₀)", ylabel="chance" if discrete else "density")


def draw_study_thresholds(
    ax: Axes, table: pd.DataFrame, varied: str, axis: str, color: ColorType | None = None
) -> None:
    """`varied` is "cost" or "urgency", and `axis` is "sweep" or "elapsed"."""
    curves = table[(table["varied"] == varied) & (table["axis"] == axis)].groupby("value")
    colours = colormaps.get_cmap(shades(color, "viridis"))(np.linspace(0.1, 0.9, len(curves)))
    for colour, (value, rows) in zip(colours, curves, strict=True):
        ax.plot(rows["index"], rows["upper_belief"], color=colour, label=f"{varied} {value}")
    xlabel = "sweep of value iteration" if axis == "sweep" else "samples taken"
    ax.set(xlabel=xlabel, ylabel="threshold on the chance of B", ylim=(0.48, 1))
    whole_ticks(ax)


def draw_bound_shape_map(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """One cost's rows. A marker's area grows with the change over ten samples."""
    for shape, (colour, marker) in _SHAPES.items():
        if len(rows := table[table["shape"] == shape]):
            size = 18 + 110 * rows["change_log10"].abs().clip(upper=1)
            ax.scatter(
                rows["easier"],
                rows["harder"],
                size,
                color=color or colour,
                marker=marker,
                label=shape,
            )
    ax.set(xlabel="scale of the easier trials", ylabel="scale of the harder trials")
    ax.margins(0.08)
