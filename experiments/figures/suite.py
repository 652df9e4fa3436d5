"""Drawing scores on the suite. A score below the axis is drawn at its end."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.figures.style import BLACK, GREY, series, with_bars
from hetevidence_gym.suite import ABILITIES

_LOWEST = -0.25


def _looks(agents: list[str]) -> dict[str, dict[str, Any]]:
    """The first agent is black, the foil is dashed, and the stored baselines are thin."""
    looks, others = {}, (each for each in agents[1:] if each != "foil (stored)")
    for index, agent in enumerate(others):
        is_stored = agent.endswith("(stored)")
        looks[agent] = series(index) | ({"lw": 0.7, "mfc": "white"} if is_stored else {"lw": 1.6})
    first = {"color": BLACK, "marker": "o", "lw": 1.6, "zorder": 3}
    return {agents[0]: first} | looks | {"foil (stored)": {"color": GREY, "ls": "--", "marker": ""}}


def _draw_ability(table: pd.DataFrame, x: str, looks: dict[str, Any], ax: Axes) -> None:
    ability = ABILITIES[table["ability"].iloc[0]]
    ax.axhline(0, color=GREY, lw=0.5)
    for agent, look in looks.items():
        rows = table[table["agent"] == agent]
        rows = rows.assign(**rows.filter(["score", "low", "high"]).astype(float).clip(_LOWEST))
        # matplotlib leaves a label out of the legend if it starts with an underscore
        line = {"ls": "-", "ms": 3, "label": f" {agent}", "clip_on": False} | look
        if "low" in rows and not agent.endswith("(stored)"):
            with_bars(ax, rows[x], rows, "score", **line)
        elif len(rows):
            ax.plot(rows[x], rows["score"], **line)
    ax.set(ylim=(_LOWEST, 1.05), ylabel="score", xlabel="millions of steps")
    if x == "size":
        ax.set(xscale="log", xlabel=ability.size_is)
        ax.set_xticks(ability.sizes, list(map(str, ability.sizes)))
        ax.minorticks_off()


def _by_ability(table: pd.DataFrame, x: str) -> Figure:
    if table.empty:
        raise InputError("none of these scores is on an env that has a size")
    looks, groups = _looks(list(table["agent"].unique())), table.groupby("ability", sort=False)
    panels = {str(name): partial(_draw_ability, own, x, looks) for name, own in groups}
    return panel_grid(panels, columns=3)


def score_by_size(table: pd.DataFrame) -> Figure:
    """From rows with `agent`, `ability`, `size` and `score`, and perhaps `low` and `high`."""
    return _by_ability(table, "size")


def score_by_steps(table: pd.DataFrame) -> Figure:
    """The same, with `steps` in place of `size`."""
    return _by_ability(table.assign(steps=table["steps"] / 1e6), "steps")
