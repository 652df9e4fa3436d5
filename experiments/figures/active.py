"""Drawing the analyses of an active task."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.figures.style import (
    BLACK,
    BLUE,
    GREY,
    common,
    series,
    whole_ticks,
    with_bars,
    with_interval,
)
from hetevidence_gym.normative.active.regions import CORNERS


def _on_the_triangle(table: pd.DataFrame) -> Floats:
    return np.asarray(table.filter(regex="^belief_").to_numpy() @ CORNERS).T


def draw_stopping_regions(ax: Axes, table: pd.DataFrame, stops: pd.DataFrame | None = None) -> None:
    """`stops` is from `stops_by_belief`. Those of the table's step are drawn over the regions."""
    x, y = _on_the_triangle(table)
    for index, (choice, rows) in enumerate(table.groupby("choice")):
        region = np.where(table["choice"] == choice, -table["gain"], -table["gain"].abs().max())
        colour = to_rgba(series(index)["color"], 0.35)
        if rows["stops"].any():
            ax.tricontourf(x, y, region, [-1e-12, np.inf], colors=[colour])
            ax.fill([], [], color=colour, lw=0, label=f"the optimum chooses {choice}")
    ax.fill(*CORNERS.T, fill=False, color=GREY, lw=0.8)
    names = [name.removeprefix("belief_") for name in table.filter(regex="^belief_")]
    for name, corner, rise in zip(names, CORNERS, (-11, -11, 5), strict=True):
        ax.annotate(name, corner, (0, rise), textcoords="offset points", ha="center")
    if stops is not None:
        stops = stops[stops["step"] == table["step"].iloc[0]]
        sizes = 6 + 50 * np.sqrt(stops["count"] / stops["count"].max())
        shades = [(1 - share,) * 3 for share in stops["p_stop"]]
        x, y = _on_the_triangle(stops)
        ax.scatter(x, y, sizes, shades or None, edgecolors=BLACK, lw=0.5)
        for shade, label in ((BLACK, "always stopped here"), ("white", "always sampled on")):
            ax.scatter([], [], 25, shade, edgecolors=BLACK, lw=0.5, label=label)
    ax.set(aspect="equal", xlim=(-0.06, 1.06), ylim=(-0.1, 0.98))
    ax.set_axis_off()


def draw_source_use(ax: Axes, table: pd.DataFrame) -> None:
    """Each cell is a bar, divided among the sources by their shares."""
    order, table = table["source"].unique(), table[table["count"] >= 5]
    cells = table.pivot(index=["step", "confidence"], columns="source", values="share")
    steps, heights = (cells.index.get_level_values(level).to_numpy(float) for level in (0, 1))
    left = steps - 0.45
    for index, source in enumerate(each for each in order if each in cells):
        widths, colour = 0.9 * cells[source].to_numpy(), series(index)["color"]
        ax.barh(heights, widths, 0.045, left, color=colour, label=source)
        left = left + widths
    ax.set(xlabel="samples taken", ylabel="confidence")
    whole_ticks(ax)


def draw_sure_option_use(
    ax: Axes, table: pd.DataFrame, optimal: pd.DataFrame | None = None
) -> None:
    levels = sorted(table["difficulty"].unique())
    for index, level in enumerate(levels):
        label = "decider" if len(levels) == 1 else f"difficulty {level or 'unknown'}"
        own, look = common(table[table["difficulty"] == level]), series(index)
        with_interval(ax, own, "samples", "share", label=label, **look)
        if optimal is not None and level:
            best = common(optimal[optimal["difficulty"] == level]).sort_values("samples")
            ax.plot(best["samples"], best["share"], "x:", color=look["color"], lw=0.9, ms=5)
    if optimal is not None:
        ax.plot([], [], "x:", color=BLACK, lw=0.9, ms=5, label="optimal policy")
    ax.set(xlabel="samples taken", ylabel="share choosing the sure option", ylim=(-0.04, 1.04))
    whole_ticks(ax)


def draw_looks_by_rank(ax: Axes, table: pd.DataFrame, optimal: pd.DataFrame | None = None) -> None:
    ax.bar(table["rank"], table["share"], 0.6, color=BLUE, alpha=0.6, label="decider")
    with_bars(ax, table["rank"], table, "share", color=BLUE, marker="")
    if optimal is not None:
        ax.plot(optimal["rank"], optimal["share"], "o", color=BLACK, label="optimal policy")
    if len(table):
        ax.axhline(1 / len(table), color=GREY, ls=":", label="looking at random")
    ax.set(xlabel="the item's rank, by expected pay", ylabel="share of looks", xticks=table["rank"])


def draw_regret_by_cause(ax: Axes, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    ax.bar(places, table["regret"], 0.6, color=BLUE, alpha=0.6)
    with_bars(ax, places, table, "regret", color=BLUE, marker="")
    ax.set_xticks(places, table["cause"].str.removeprefix("stopping ").str.replace(" ", "\n"))
    ax.set(ylabel="regret a trial")
