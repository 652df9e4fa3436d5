"""Drawing scores on the suite."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.figures.style import GREY, series
from hetevidence_gym.suite import ABILITIES, LEVELS

_LOWEST = -0.25


def _draw_level(table: pd.DataFrame, level: str, ax: Axes) -> None:
    agents = list(table["agent"].unique())
    abilities = [each for each in ABILITIES if each in set(table["ability"])]
    for end in (0, 1):
        ax.axvline(end, color=GREY, lw=0.8)
    for place in range(0, len(abilities), 2):
        ax.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", lw=0)
    for index, agent in enumerate(agents):
        rows, look = table[(table["agent"] == agent) & (table["level"] == level)], series(index)
        offset = 0.7 * ((index + 0.5) / len(agents) - 0.5)
        places = [abilities.index(each) + offset for each in rows["ability"]]
        score, low, high = (
            rows[key].astype(float).clip(_LOWEST) for key in ("score", "low", "high")
        )
        ax.hlines(places, low, high, color=look["color"], lw=0.9)
        face = "white" if table["stored"][table["agent"] == agent].any() else look["color"]
        # matplotlib leaves a label out of the legend if it starts with an underscore
        ax.plot(score, places, ls="", ms=4.5, mfc=face, label=f" {agent}", clip_on=False, **look)
    ax.set_yticks(range(len(abilities)), abilities)
    ax.set(xlim=(_LOWEST, 1.05), ylim=(len(abilities) - 0.5, -0.5))
    ax.set_xlabel("score (0 never samples, 1 is optimal)")


def profile_figure(table: pd.DataFrame) -> Figure:
    """A score below the axis is drawn at its end."""
    levels = [level for level in LEVELS if level in set(table["level"])]
    return panel_grid({level: partial(_draw_level, table, level) for level in levels})
