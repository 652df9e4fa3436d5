"""Drawing a fit to subjects, or a power analysis. Each takes an Axes and rows of a table."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.core.intervals import Z95, wilson
from hetevidence_gym.experiments.figures.style import (
    BLACK,
    GREY,
    colour_for,
    common,
    looks,
    series,
    whole_ticks,
    with_bars,
    with_interval,
)

_MOST_LEVEL_LABELS, _FEWEST_DECISIONS = 6, 10
_LINES = {"power": {"ls": "-"}, "false_alarms": {"ls": ":", "mfc": "none"}}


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


def draw_bounds_by_group(ax: Axes, table: pd.DataFrame) -> None:
    """One variable's rows of `Fit.bound_by_step`."""
    for index, (level, rows) in enumerate(table.groupby("level", sort=False)):
        label = level if table["level"].nunique() > 1 else None
        with_interval(ax, rows, "step", "estimate", label=label, **series(index))
    ax.set(xlabel="samples taken", ylabel="bound on evidence (log₁₀)")
    ax.update_datalim([(table["step"].min(), 0)])
    whole_ticks(ax)


def draw_predictions(ax: Axes, table: pd.DataFrame, column: str) -> None:
    """`column` is "share" or "evidence_log10"."""
    shown = table[table.iloc[::-1].groupby("model")["share"].cumsum()[table.index] >= 0.01]
    for index, (name, rows) in enumerate(shown.groupby("model", sort=False)):
        if name != "observed":
            rows = rows if column == "share" else rows[rows["share"] >= 0.005]
            ax.plot(
                rows["samples"],
                rows[column],
                label=f"the {name} model",
                color=series(index)["color"],
            )
            continue
        rows = rows if column == "share" else common(rows)
        low, high = (
            rows[column] - Z95 * rows["evidence_se"],
            rows[column] + Z95 * rows["evidence_se"],
        )
        if column == "share":
            low, high = wilson(rows["count"], rows["count"] / rows["share"])
        with_bars(
            ax,
            rows["samples"],
            rows.assign(low=low, high=high),
            column,
            color=BLACK,
            label="observed, 95%",
        )
    ax.set(
        xlabel="samples taken",
        ylabel="share of trials" if column == "share" else "evidence for the choice (log₁₀)",
    )
    whole_ticks(ax)


def draw_responses(ax: Axes, table: pd.DataFrame) -> None:
    is_rating = table["response"].iloc[0] == "confidence"
    ax.plot(table["value"], table["fitted"], label="fitted", mfc="none", **series(0))
    with_bars(ax, table["value"], table, "observed", color=BLACK, label="observed, 95%")
    ax.set(xlabel="confidence" if is_rating else "response time (s)", ylabel="share of trials")
    if is_rating:
        ax.set_xticks(table["value"])


def draw_subjects(ax: Axes, table: pd.DataFrame, y: str) -> None:
    """`y` is "regret" or "fitted_samples"."""
    for index, (flag, rows) in enumerate(table.groupby("flag")):
        ax.plot(rows["mean_samples"], rows[y], ls="", label=flag or "one subject", **series(index))
    if y != "regret":
        ax.axline((table["mean_samples"].min(),) * 2, slope=1, color=GREY, lw=0.8)
    ax.set(
        xlabel="mean samples",
        ylabel="regret a trial" if y == "regret" else "the model's mean samples",
    )


def draw_stopping(ax: Axes, table: pd.DataFrame) -> None:
    """One condition's rows of `Comparison.stopping`."""
    shown = table[table["decisions"] >= _FEWEST_DECISIONS]
    for index, (who, rows) in enumerate(shown.groupby("who", sort=False)):
        ax.plot(rows["evidence_log10"], rows["p_stop"], label=who, **series(index))
    ax.set(
        xlabel="evidence for the leading side (log₁₀)",
        ylabel="chance of stopping",
        ylim=(-0.03, 1.03),
    )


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
