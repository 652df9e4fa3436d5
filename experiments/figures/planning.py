"""Drawing a power analysis."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.figures.style import GREY, looks, whole_ticks, with_bars

_LINES = {"power": {"ls": "-"}, "false_alarms": {"ls": ":", "mfc": "none"}}


def draw_power(
    ax: Axes, table: pd.DataFrame, level: float = 0.05, color: ColorType | None = None
) -> None:
    """`table` is `power.csv`."""
    ax.axhline(0.8, color=GREY, lw=0.8)
    ax.axhline(level, color=GREY, lw=0.8, ls="--", label="the level of false alarms")
    for (trials, rows), look in zip(table.groupby("trials"), looks(ax, color), strict=False):
        for name in filter(table.__contains__, _LINES):
            shown = rows.assign(low=rows[f"{name}_low"], high=rows[f"{name}_high"])
            label = f"{name.replace('_', ' ')}, {trials} trials"
            with_bars(ax, rows["subjects"], shown, name, label=label, ms=5, **_LINES[name], **look)
    ax.set(xlabel="subjects", ylabel="share of experiments with a call", ylim=(-0.03, 1.03))
    whole_ticks(ax)
