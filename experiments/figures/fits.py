"""Drawing a fit to subjects. Each takes an Axes and rows of the `Fit` table of the same name."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.figures.style import BLACK, GREY, colour_for, series, with_bars

_MOST_LEVEL_LABELS = 6


def _parameter(table: pd.DataFrame) -> str:
    """Its name carries its unit, as in `bound_log10`."""
    return ", ".join(table["parameter"].unique())


def draw_effects(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """One model's terms on one parameter. The intercept is left out."""
    table = table[table["term"] != "Intercept"]
    ax.axhline(0, color=GREY, lw=0.8)
    with_bars(ax, np.arange(len(table)), table, "estimate", color=colour_for(ax, color), ms=5)
    labels = table["words"] if "words" in table else table["term"]
    ax.set_xticks(range(len(table)), [fill(each, 10, break_long_words=False) for each in labels])
    if len(table) > _MOST_LEVEL_LABELS:
        ax.set_xticks(range(len(table)), labels, rotation=90, fontsize="xx-small")
    kind = "log ratio" if (table["scale"] == "log").any() else "difference"
    ax.set(xlim=(-0.5, len(table) - 0.5), ylabel=f"{kind} in {_parameter(table)}")


def draw_subject_estimates(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """One model's estimates of one parameter, from the lowest subject to the highest."""
    table = table.sort_values("estimate")
    with_bars(ax, np.arange(len(table)) + 1, table, "estimate", color=colour_for(ax, color), ms=2.5)
    ax.set(xlabel="subjects, in order", ylabel=_parameter(table), xticks=[])
    # An interval that is open on one side would flatten all the others.
    reach = 1.5 * (table["high"] - table["low"]).median() + np.ptp(table["estimate"]) / 10
    low, high = ax.get_ylim()
    if reach > 0:
        low = max(low, table["estimate"].min() - reach)
        ax.set_ylim(low, min(high, table["estimate"].max() + reach))


def draw_model_frequencies(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """`table` is `Fit.models` of a population."""
    table = table.dropna(subset="frequency")
    position = np.arange(len(table))
    ax.bar(position, table["frequency"], color=colour_for(ax, color), label="share of subjects")
    ax.plot(
        position,
        table["protected_exceedance"],
        "D",
        color=BLACK,
        label="chance that it is the commonest",
    )
    ax.set_xticks(position, table["model"])
    ax.set(ylim=(-0.03, 1.05), ylabel="share, or chance")


def draw_regret_sources(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """The mean as a bar, and each subject as a dot."""
    shares = table.drop(columns=["subject", "total"])
    position = np.arange(shares.shape[1])
    ax.axhline(0, color=GREY, lw=0.8)
    ax.bar(position, shares.mean(), color=colour_for(ax, color), alpha=0.6, label="mean")
    if len(shares) > 1:
        spread = position + np.linspace(-0.3, 0.3, len(shares))[:, None]
        ax.plot(
            spread.ravel(), shares.to_numpy().ravel(), ".", color=BLACK, ms=2, label="one subject"
        )
    ax.set_xticks(position, [name.replace(" ", "\n") for name in shares])
    ax.set(ylabel="regret a trial")


def draw_against_optimum(ax: Axes, table: pd.DataFrame) -> None:
    """A row a subject and one with no subject, the optimum: `mean_samples` and `regret`."""
    optimum = table["subject"].isna()
    ax.plot(
        *table.loc[~optimum, ["mean_samples", "regret"]].T.to_numpy(),
        ls="",
        label="one subject",
        **series(0),
    )
    ax.plot(
        *table.loc[optimum, ["mean_samples", "regret"]].T.to_numpy(),
        "*",
        ms=12,
        color=BLACK,
        label="optimal policy",
    )
    ax.set(xlabel="mean samples", ylabel="regret a trial")
