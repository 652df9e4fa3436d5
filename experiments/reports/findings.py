"""The report's opening sentences, computed from its tables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.analyses.effects import (
    APPARENT,
    BOUND,
    COLLAPSE,
    CONSTANT,
    EARLY,
    FOUND,
    NOT_IDENTIFIED,
    REVERSED,
    SMALLEST_EFFECT_LOG10,
)
from hetevidence_gym.experiments.reports.conditions import Condition


def span(values: Iterable[float], digits: int = 2) -> str:
    known = pd.Series(list(values), dtype=float).dropna().round(digits) + 0.0
    if known.empty:
        return "an unknown amount"
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in (known.min(), known.max())))


def listed(names: Iterable[object], most: int = 6) -> str:
    every = [str(name) for name in names]
    return "; ".join(every[:most]) + (
        f"; and {len(every) - most} more" if len(every) > most else ""
    )


def stacked(conditions: list[Condition], table: str) -> pd.DataFrame:
    tables = {each.name: each.tables[table] for each in conditions if table in each.tables}
    return pd.concat(tables, names=["condition", None]).reset_index(level=0).reset_index(drop=True)


def constant_bound_regrets(conditions: list[Condition]) -> pd.Series:
    references = stacked(conditions, "references").set_index("condition")
    return references["regret"][references["decider"] == "best constant bound"]


def score_findings(summary: pd.DataFrame, conditions: list[Condition]) -> list[str]:
    text = f"Regret (optimal minus achieved return a trial) is {span(summary['regret'], 4)}"
    if summary["greedy_regret"].notna().any():
        text += f" with sampled actions and {span(summary['greedy_regret'], 4)} with greedy ones"
    text += f", against an optimal return of {span(summary['optimal_value'], 3)}."
    if summary["accuracy"].notna().any():
        text += f" Accuracy is {span(summary['accuracy'], 3)}."
    text += f" A trial takes {span(summary['mean_samples'])} samples on average."
    constant = constant_bound_regrets(conditions)
    return [f"{text} The best constant bound would lose {span(constant, 4)}."]


def effect_findings(conditions: list[Condition]) -> list[str]:
    sizes, calls = stacked(conditions, "verdict"), stacked(conditions, "calls")
    wording = {
        EARLY: ("Early commitment", "from the start of the trial to its middle", "rises", "falls"),
        COLLAPSE: ("Collapse", "from the middle of the trial to its end", "falls", "rises"),
    }
    findings = []
    for effect, (title, when, moves, opposite) in wording.items():
        size = dict(list(sizes[sizes["effect"] == effect].groupby("measure")["size_log10"]))
        rows = calls[(calls["effect"] == effect) & (calls["measure"] == BOUND)]
        text = f"{title}. "
        if size[APPARENT].notna().any():
            text += (
                f"Measured as evidence at the decision, the {moves[:-1]} {when} is "
                f"{span(size[APPARENT])}; a constant bound alone predicts {span(size[CONSTANT])}. "
            )
        known = rows[rows["finding"] != NOT_IDENTIFIED]
        if known.empty:
            findings.append(f"{text}The bound itself is not identified at the steps needed.")
            continue
        text += f"In the bound itself it is {span(size[BOUND])}"
        text += f" (within {known['low'].min():.2f} to {known['high'].max():.2f} at 99%). "
        if not known["finding"].isin((FOUND, REVERSED)).any():
            runs = f" in any of the {len(known)} runs that show it" if len(rows) > 1 else ""
            text += f"No change in the bound is found{runs}."
        for finding, verb in ((FOUND, moves), (REVERSED, opposite)):
            if len(called := known[known["finding"] == finding]):
                names = listed(called["condition"].unique())
                where = f" in {len(called)} of {len(rows)} runs ({names})"
                text += f"The bound really {verb}, by {span(called['size_log10'].abs())}"
                text += f",{where}. " if len(rows) > 1 else ". "
        if unknown := len(rows) - len(known):
            text += f" It is not identified in {unknown} of the {len(rows)} runs."
        findings.append(" ".join(text.split()))
    return findings + _by_cost_and_deadline(conditions, sizes)


def _by_cost_and_deadline(conditions: list[Condition], sizes: pd.DataFrame) -> list[str]:
    """The study's claim, tested where conditions differ in cost and deadline alone."""
    tasks = pd.DataFrame([each.task.to_dict() | {"condition": each.name} for each in conditions])
    others = tasks.drop(columns=["cost", "deadline", "condition"]).astype(str)
    if len(others.drop_duplicates()) > 1 or tasks["cost"].dtype != float:
        return []
    table, findings = sizes.merge(tasks, on="condition"), []
    table["timed"] = table["deadline"].notna()
    if tasks["cost"].nunique() > 1:
        mean = table[table["effect"] == EARLY].groupby(["measure", "cost"])["size_log10"].mean()
        low, high = tasks["cost"].min(), tasks["cost"].max()
        findings.append(
            f"Does cost drive early commitment? From cost {low:g} to {high:g} the apparent effect "
            f"goes from {span([mean[APPARENT, low]])} to {span([mean[APPARENT, high]])}, and the "
            f"effect in the bound from {span([mean[BOUND, low]])} to {span([mean[BOUND, high]])}."
        )
    if table["timed"].nunique() > 1:
        mean = table[table["measure"] == BOUND].groupby(["effect", "timed"])["size_log10"].mean()
        findings.append(
            "Does the deadline drive the collapse? The mean collapse in the bound is "
            f"{span([mean[COLLAPSE, True]])} with a deadline and {span([mean[COLLAPSE, False]])} "
            "without one."
        )
    return findings


def optimum_findings(conditions: list[Condition]) -> list[str]:
    """Where the optimal bound rises, and whether the decider's follows it at the same steps."""
    findings = []
    for each in conditions:
        optimal = each.tables["optimal_bound"].set_index("step")["bound_log10"]
        rise = (optimal - optimal.cummin()).max()
        if rise < SMALLEST_EFFECT_LOG10:
            continue
        text = f"In “{each.name}” the optimal bound rises, by {rise:.2f}."
        own = each.tables["bound_by_step"].set_index("step")["bound_log10"].dropna()
        if len(own := own[own.index <= optimal.round(6).idxmax()]) > 1:
            first, last = own.index[0], own.index[-1]
            text += (
                f" From {first} to {last} samples it moves by "
                f"{optimal[last] - optimal[first]:+.2f}, and the decider's by "
                f"{own[last] - own[first]:+.2f}."
            )
        findings.append(text)
    where = "in any of these conditions" if len(conditions) > 1 else "on this task"
    return findings[:12] or [f"The optimal bound does not rise {where}."]


def network_findings(conditions: list[Condition]) -> list[str]:
    if not any("linear_readout" in each.tables for each in conditions):
        return []
    r2 = dict(list(stacked(conditions, "linear_readout").groupby(["quantity", "network"])["r2"]))
    parts = [
        f"{quantity} with R² {span(r2[quantity, 'trained'])} (untrained: "
        f"{span(r2[quantity, 'untrained'])})"
        for quantity in ("log odds", "elapsed time")
    ]
    text = f"The hidden state gives {' and '.join(parts)}."
    if any("causal_push" in each.tables for each in conditions):
        pushes = stacked(conditions, "causal_push")
        change = dict(
            list(pushes[np.isclose(pushes["push"], 1)].groupby("axis")["change_in_p_stop"])
        )
        text += (
            " Pushing it 0.4 log₁₀ units along the evidence axis changes P(stop) by "
            f"{span(change['evidence'])}, 4 samples along the time axis by "
            f"{span(change['time'])}, and a random push by {span(change['random'])}."
        )
    return [text]
