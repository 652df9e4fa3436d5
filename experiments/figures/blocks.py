"""Drawing the analyses of blocks."""

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.experiments.figures.style import (
    BLACK,
    GREY,
    common,
    series,
    whole_ticks,
    with_interval,
)

_PRIOR = "ideal prior for B (log₁₀ odds)"


def draw_regret_by_position(
    ax: Axes, table: pd.DataFrame, ideal: pd.DataFrame | None = None
) -> None:
    """`ideal` is from `ideal_learning`."""
    ax.axhline(0, color=GREY, lw=0.8)
    with_interval(ax, table, "position", "regret", label="agent", **series(0))
    if ideal is not None:
        ax.plot(ideal["position"], ideal["gain"], "--", color=BLACK, label="ignoring past trials")
    ax.set(xlabel="trial in the block", ylabel="regret a trial")
    whole_ticks(ax)


def draw_regret_since_switch(ax: Axes, table: pd.DataFrame) -> None:
    ax.axhline(0, color=GREY, lw=0.8)
    with_interval(ax, common(table), "trials_since_switch", "regret", **series(0))
    ax.set(xlabel="trials since a switch", ylabel="regret a trial")
    whole_ticks(ax)


def draw_choices_by_prior(ax: Axes, table: pd.DataFrame, ideal: pd.DataFrame | None = None) -> None:
    """`ideal` is the same analysis of the ideal learner's trials."""
    with_interval(ax, common(table), "prior_log10", "samples", label="agent", **series(0))
    if ideal is not None:
        ideal = common(ideal)
        ax.plot(ideal["prior_log10"], ideal["samples"], "--", color=BLACK, label="ideal learner")
    ax.set(xlabel=_PRIOR, ylabel="samples taken")


def draw_starting_points(
    ax: Axes, table: pd.DataFrame, untrained: pd.DataFrame | None = None
) -> None:
    with_interval(ax, common(table), "prior_log10", "lean_log10", label="trained", **series(0))
    if untrained is not None:
        rows = common(untrained)
        with_interval(ax, rows, "prior_log10", "lean_log10", label="untrained", **series(1))
    ax.set(xlabel=_PRIOR, ylabel="policy's lean to B (log₁₀ odds)")
