"""Drawing the analyses of choices. Each takes an Axes and the table of the same name."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.figures.style import (
    BLACK,
    EVIDENCE,
    GREY,
    ORANGE,
    RED,
    SERIES,
    colour_for,
    common,
    looks,
    shades,
    whole_ticks,
    with_bars,
    with_interval,
)


def draw_evidence_at_decision(
    ax: Axes,
    table: pd.DataFrame,
    expected: pd.DataFrame | None = None,
    bound: pd.DataFrame | None = None,
    label: str = "decider",
    expected_label: str = "optimal policy",
    color: ColorType | None = None,
) -> None:
    """`expected` is from `expected_evidence_at_decision`, and `bound` from `optimal_bound`."""
    table = common(table)
    mean, sd = table["evidence_log10"], table["sd_log10"]
    band = table.assign(low=mean - sd, high=mean + sd)
    with_interval(
        ax, band, "samples", "evidence_log10", marker="o", label=f"{label}, mean ± SD", color=color
    )
    if expected is not None:
        line = {"color": ORANGE, "marker": "s", "mfc": "none", "label": expected_label}
        ax.plot(expected["samples"], expected["evidence_log10"], **line)  # type: ignore[arg-type]
    if bound is not None:
        draw_optimal_bound(ax, bound)
    ax.set(xlabel="samples taken", ylabel="evidence at decision (log₁₀)")
    ax.update_datalim([(0, 0)])
    whole_ticks(ax)


def draw_measure_and_bound(
    ax: Axes, evidence: pd.DataFrame, own: pd.DataFrame, optimal: pd.DataFrame
) -> None:
    """The tables of `evidence_at_decision`, `policy_bound` and `optimal_bound`."""
    evidence = common(evidence).sort_values("samples")
    ax.plot(evidence["samples"], evidence["evidence_log10"], "o-", label="evidence at the decision")
    with_bars(
        ax, own["step"], own, "bound_log10", label="the decider's bound", color=RED, marker="D"
    )
    draw_optimal_bound(ax, optimal)
    ax.set(xlabel="samples taken", ylabel=EVIDENCE)
    ax.update_datalim([(0, 0)])
    whole_ticks(ax)


def draw_optimal_bound(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    ax.plot(table["step"], table["bound_log10"], "--", color=color or BLACK, label="optimal bound")


def _label_bound_axes(ax: Axes) -> None:
    ax.set(xlabel="samples taken", ylabel="bound on evidence (log₁₀)")
    ax.update_datalim([(0, 0)])
    whole_ticks(ax)


def draw_bound_by_step(
    ax: Axes,
    table: pd.DataFrame,
    bound: pd.DataFrame | None = None,
    label: str = "decider",
    color: ColorType | None = None,
) -> None:
    """`bound` is from `optimal_bound`."""
    if bound is not None:
        draw_optimal_bound(ax, bound)
    with_bars(ax, table["step"], table, "bound_log10", label=label, color=color)
    if len(unknown := table["step"][table["bound_log10"].isna()]):
        # Above the axes, where it cannot be taken for a value.
        where = {"transform": ax.get_xaxis_transform(), "clip_on": False, "scaley": False}
        ax.plot(unknown, np.ones(len(unknown)), "x", color=GREY, label="not identified", **where)  # type: ignore[arg-type]
    _label_bound_axes(ax)


def _draw_both_optimal_bounds(ax: Axes, bound: pd.DataFrame) -> None:
    ax.plot(
        bound["step"], bound["upper_evidence_log10"], "--", color=BLACK, lw=1, label="optimal bound"
    )
    ax.plot(bound["step"], bound["lower_evidence_log10"], "--", color=BLACK, lw=1)


def draw_bounds_by_side(
    ax: Axes, table: pd.DataFrame, bound: pd.DataFrame | None = None, color: ColorType | None = None
) -> None:
    """`bound` is from `optimal_bound`."""
    ax.axhline(0, color=GREY, lw=0.8)
    if bound is not None:
        _draw_both_optimal_bounds(ax, bound)
    for (side, rows), look in zip(table.groupby("side"), looks(ax, color), strict=False):
        with_bars(ax, rows["step"], rows, "evidence_log10", label=f"chooses {side}", **look)
    ax.set(xlabel="samples taken", ylabel=EVIDENCE)
    whole_ticks(ax)


def draw_bound_by_seed(
    ax: Axes, table: pd.DataFrame, bound: pd.DataFrame | None = None, color: ColorType | None = None
) -> None:
    """`table` stacks several of `bound_by_step`, and tells them apart by a `seed` column."""
    if bound is not None:
        draw_optimal_bound(ax, bound)
    named = table["seed"].nunique() <= len(SERIES)
    each_look = (
        looks(ax, color)
        if named
        else itertools.repeat({"color": colour_for(ax, color), "alpha": 0.4})
    )
    for (seed, rows), look in zip(table.groupby("seed"), each_look, strict=False):
        label = f"seed {seed}" if named else "one seed"
        ax.plot(rows["step"], rows["bound_log10"], lw=0.8, ms=2.5, label=label, **look)
    _label_bound_axes(ax)


def draw_verdict(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    effects = list(table["change"].unique())
    ax.axhline(0, color=GREY, lw=0.8)
    measures, each_look = table.groupby("measure", sort=False), looks(ax, color)
    for index, (measure, rows) in enumerate(measures):
        position = rows["change"].map(effects.index) + 0.18 * (index - (len(measures) - 1) / 2)
        with_bars(ax, position, rows, "estimate", label=measure, ms=5, **next(each_look))
    ax.set_xticks(range(len(effects)), [name.replace("_", " ") for name in effects])
    ax.set(xlim=(-0.5, len(effects) - 0.5), ylabel="effect size (log₁₀)")


def draw_sampling_probability(
    ax: Axes, table: pd.DataFrame, color: ColorType | None = None, stages: tuple[str, ...] = ()
) -> None:
    """`stages` names the steps, if as many: panels whose steps differ can then share a legend."""
    steps = table.groupby("step")
    labels = stages if len(stages) == len(steps) else [f"after {step}" for step, _ in steps]
    for (_, rows), label, look in zip(steps, labels, looks(ax, color), strict=False):
        with_interval(ax, common(rows), "evidence_log10", "p_sample", label=label, **look)
    ax.set(xlabel=EVIDENCE, ylabel="chance of another sample", ylim=(-0.04, 1.04))


def draw_accuracy_by_evidence(
    ax: Axes, table: pd.DataFrame, label: str = "decider", color: ColorType | None = None
) -> None:
    table = common(table).sort_values("abs_evidence_log10")
    with_bars(ax, table["abs_evidence_log10"], table, "accuracy", label=label, color=color)
    ax.plot(table["abs_evidence_log10"], table["bayes"], "--", color=BLACK, label="Bayes' rule")
    ax.set(xlabel="strength of evidence at decision (log₁₀)", ylabel="accuracy")


def draw_psychometric(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    table = common(table)
    with_bars(ax, table["evidence_log10"], table, "p_choose_b", color=color)
    ax.set(xlabel="evidence at decision (log₁₀)", ylabel="chance of choosing B", ylim=(-0.04, 1.04))


def draw_decision_times(
    ax: Axes,
    table: pd.DataFrame,
    expected: pd.DataFrame | None = None,
    label: str = "decider",
    color: ColorType | None = None,
) -> None:
    """`expected` is from `expected_evidence_at_decision`."""
    table, color = table.sort_values("samples"), colour_for(ax, color)
    table = table[: max((table["share"][::-1].cumsum() > 0.002).sum(), 1)]
    edges = np.append(table["samples"], table["samples"].max() + 1) - 0.5
    ax.stairs(table["share"], edges, fill=True, color=color, alpha=0.6, label=label)
    ax.vlines(table["samples"], table["low"], table["high"], color=color, lw=1)
    if expected is not None:
        expected = expected[expected["share"][::-1].cumsum()[::-1] > 0.002]
        ax.plot(expected["samples"], expected["share"], ".", color=BLACK, label="optimal policy")
    ax.set(xlabel="samples taken", ylabel="share of trials")
    whole_ticks(ax)


def draw_stimulus_weights(
    ax: Axes,
    table: pd.DataFrame,
    optimal: pd.DataFrame | None = None,
    color: ColorType | None = None,
) -> None:
    """`optimal` is the same analysis of the optimal policy's trials."""
    ends = [table["true_log10"].min(), table["true_log10"].max()]
    ax.plot(ends, ends, "--", color=BLACK, label="equal to the true weight")
    if optimal is not None:
        where = optimal["true_log10"], optimal["weight_log10"]
        ax.plot(*where, "s", color=ORANGE, mfc="none", ms=5, label="fitted to the optimal policy")
    with_bars(ax, table["true_log10"], table, "weight_log10", label="fitted", color=color)
    ax.set(xlabel="true weight (log₁₀)", ylabel="weight in the choice (scaled)")


def draw_position_weights(
    ax: Axes,
    table: pd.DataFrame,
    optimal: pd.DataFrame | None = None,
    color: ColorType | None = None,
) -> None:
    """`optimal` is the same analysis of the optimal policy's trials."""
    for _, rows in () if optimal is None else optimal.groupby("samples"):
        ax.plot(
            rows["position"],
            rows["relative_weight"],
            ":",
            color=BLACK,
            label="optimal policy",
            zorder=3,
        )
    for (samples, rows), look in zip(table.groupby("samples"), looks(ax, color), strict=False):
        label = f"trials of {samples} samples"
        with_interval(ax, rows, "position", "relative_weight", label=label, **look)
    ax.set(xlabel="position in the trial", ylabel="weight (mean 1)")
    ax.update_datalim([(1, 0)])
    whole_ticks(ax)


def draw_regret_map(
    ax: Axes, table: pd.DataFrame, bound: pd.DataFrame | None = None, color: ColorType | None = None
) -> Any:
    """Returns the artist for a colour bar. `bound` is from `optimal_bound`."""
    if bound is not None:
        table = table[table["step"] <= bound["step"].max()]
        _draw_both_optimal_bounds(ax, bound)
    table = table[table["regret"] > 0].sort_values("regret")
    cells = ax.scatter(
        table["step"],
        table["evidence_log10"],
        c=1e3 * table["regret"],
        s=16,
        marker="s",
        lw=0,
        cmap=shades(color, "magma_r"),
        vmin=0,
        label="_regret per 1,000 trials",
    )
    ax.set(xlabel="samples taken", ylabel=EVIDENCE)
    whole_ticks(ax)
    return cells
