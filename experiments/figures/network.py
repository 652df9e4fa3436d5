"""Drawing the analyses of a network. Each takes an Axes and the table of the same name."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from hetevidence_gym.experiments.figures.style import (
    BLACK,
    EVIDENCE,
    GREY,
    common,
    looks,
    plain_log_ticks,
    shades,
    whole_ticks,
    with_bars,
    with_interval,
)

_PUSHED = {
    "evidence": "evidence axis",
    "time": "time axis",
    "random": "random, as long as evidence",
}
_HELD = {"evidence_log10": EVIDENCE, "confidence": "chance of the likeliest state"}


def _held_in(table: pd.DataFrame) -> str:
    return next(name for name in _HELD if name in table)


def draw_principal_components(
    ax: Axes, table: pd.DataFrame, colour: str = "evidence_log10", color: ColorType | None = None
) -> Any:
    """`colour` is "evidence_log10" or "step". Returns the artist for a colour bar."""
    table = table[(table["count"] >= 3) & (table["component"] <= 2)]
    colour = "step" if colour == "step" else _held_in(table)
    scores = table.pivot(index=["step", _held_in(table)], columns="component", values="score")
    scores = scores.reindex(columns=[1, 2]).reset_index()
    label = "_samples taken" if colour == "step" else f"_{_HELD[colour]}"
    points = ax.scatter(
        scores[1],
        scores[2],
        c=scores[colour],
        s=9,
        lw=0,
        cmap=shades(color, "viridis"),
        label=label,
    )
    shares = table.groupby("component")["variance_explained"].first().reindex([1, 2], fill_value=0)
    ax.set(xlabel=f"PC 1 ({shares[1]:.0%}; PC 2 has {shares[2]:.0%})", ylabel="PC 2")
    return points


def draw_linear_readout(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """An optional `network` column sets several networks side by side."""
    quantities = list(table["quantity"].unique())
    networks = table.groupby("network", sort=False) if "network" in table else [("network", table)]
    each_look = looks(ax, color)
    for index, (network, rows) in enumerate(networks):
        position = rows["quantity"].map(quantities.index) + 0.2 * index - 0.1
        with_bars(ax, position, rows, "r2", label=network, ms=5, **next(each_look))
    ax.set_xticks(range(len(quantities)), quantities)
    ax.set(xlim=(-0.5, len(quantities) - 0.5), ylabel="held-out R²", ylim=(0, 1.05))


def draw_critic_values(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    held = _held_in(table)
    table = common(table).sort_values(held)
    with_interval(ax, table, held, "value", label="critic", color=color)
    ax.plot(table[held], table["optimal_value"], "--", color=BLACK, label="optimal value")
    ax.set(xlabel=_HELD[held], ylabel="expected return from here")


def draw_aligned_to_decision(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    table = table.assign(low=table["activity"] - table["sd"], high=table["activity"] + table["sd"])
    for name, look in zip(("short", "middling", "long"), looks(ax, color), strict=False):
        if len(rows := table[table["trials"] == name]):
            with_interval(ax, rows, "sample", "activity", label=f"{name} trials", **look)
    ax.set(xlabel="samples before the choice", ylabel="activity for the chosen side")
    whole_ticks(ax)


def draw_causal_push(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    ax.axhline(0, color=GREY, lw=0.8)
    for (axis, rows), look in zip(
        table.groupby("axis", sort=False), looks(ax, color), strict=False
    ):
        with_interval(ax, rows, "push", "change_in_p_stop", label=_PUSHED.get(axis, axis), **look)
    ax.set(xlabel="push (1 = 0.4 log₁₀ or 4 samples)", ylabel="change in P(stop)")


def draw_learning_curve(
    ax: Axes,
    table: pd.DataFrame,
    optimal_value: float | None = None,
    color: ColorType | None = None,
) -> None:
    millions = table.assign(episodes=table["episodes"] / 1e6)
    with_interval(ax, millions, "episodes", "mean_return", label="training return", color=color)
    if optimal_value is not None:
        ax.axhline(optimal_value, ls="--", color=BLACK, label="optimal value")
    ax.set(xlabel="episodes (millions)", ylabel="mean return")


def draw_slow_points(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    ax.axhline(1, color=GREY, lw=0.8)
    names = {
        "eigenvalue": "share kept in a step",
        "next_eigenvalue": "largest other eigenvalue",
        "relative_speed": "relative speed",
    }
    for (column, label), look in zip(names.items(), looks(ax, color), strict=False):
        ax.plot(table["evidence_log10"], table[column], label=label, **look)
    ax.set(xlabel="evidence held (log₁₀)", ylabel="share, or eigenvalue")
    ax.update_datalim([(0, 0)])


def draw_stimulus_moves(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    ends = [table["true_log10"].min(), table["true_log10"].max()]
    ax.plot(ends, ends, "--", color=BLACK, label="equal to the true weight")
    with_bars(ax, table["true_log10"], table, "move_log10", label="measured", color=color)
    ax.set(xlabel="true weight (log₁₀)", ylabel="move of the policy, scaled")


def draw_unit_lesions(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    table = table.sort_values("added_regret", ascending=False)
    ax.axhline(0, color=GREY, lw=0.8)
    with_bars(ax, range(1, len(table) + 1), table, "added_regret", color=color, ms=2.5)
    ax.set(xlabel="units, most harmful first", ylabel="added regret a trial")


def draw_checkpoint_regret(ax: Axes, table: pd.DataFrame, color: ColorType | None = None) -> None:
    """`table` is `checkpoints.csv`."""
    table = table.drop_duplicates("checkpoint")
    ax.loglog(table["episodes"], table["regret"], "o-", color=color)
    ax.set(xlabel="episodes trained", ylabel="regret a trial")
    plain_log_ticks(ax.xaxis, EngFormatter(sep=""))
    plain_log_ticks(ax.yaxis, "{x:g}")


def draw_checkpoint_bounds(
    ax: Axes, table: pd.DataFrame, bound: pd.DataFrame | None = None, color: ColorType | None = None
) -> None:
    """`table` is `checkpoints.csv`, and `bound` is from `optimal_bound`."""
    last = int(table["step"].max())
    stages = {"middle of the trial": (last + 1) // 2, "end of the trial": last}
    for (label, step), look in zip(stages.items(), looks(ax, color), strict=False):
        with_interval(
            ax, table[table["step"] == step], "episodes", "bound_log10", label=label, **look
        )
        for optimal in () if bound is None else bound["bound_log10"][bound["step"] == step]:
            ax.axhline(optimal, ls="--", lw=1, color=look["color"], label=f"optimal, {label}")
    # A log axis needs a range, even if no bound was identified.
    ax.update_datalim(table[["episodes", "step"]].to_numpy(float), updatey=False)
    ax.set(xlabel="episodes trained", ylabel="bound on evidence (log₁₀)", xscale="log")
    plain_log_ticks(ax.xaxis, EngFormatter(sep=""))
