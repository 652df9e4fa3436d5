"""Tables from the solver alone. They are exact, so they have no intervals."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.normative import (
    ConvergenceError,
    Rule,
    Sprt,
    best_constant_bound,
    best_fixed_samples,
    solve,
)
from hetevidence_gym.task import Task, require_task

_STUDY_COSTS = (0.005, 0.01, 0.02, 0.05, 0.1)
_STUDY_URGENCIES = (0.001, 0.002, 0.005, 0.008, 0.01)
_RARE = 1e-6
_FLAT_LOG10 = 0.025


def optimal_bound(task: Task, last_step: int) -> pd.DataFrame:
    """`bound_log10` is half the width of the sampling region, in summed evidence."""
    bounds = solution_of(task).bounds(last_step)
    table: dict[str, Any] = {"step": np.arange(last_step + 1)}
    for name in ("evidence_log10", "log10_odds", "belief"):
        table[f"lower_{name}"], table[f"upper_{name}"] = getattr(bounds, name).T
    return pd.DataFrame(table | {"bound_log10": np.diff(bounds.evidence_log10)[:, 0] / 2})


def expected_evidence_at_decision(rule: Rule | None) -> pd.DataFrame:
    """What `evidence_at_decision` and `decision_times` would show with endless trials of `rule`.

    For example, `expected_evidence_at_decision(fit_constant_bound(trials, task))`.
    """
    columns = ["samples", "share", "evidence_log10", "sd_log10"]
    with suppress(ConvergenceError):
        if rule is not None:
            exact = rule.behaviour
            hidden = np.where(exact.correct_times > _RARE, 0, np.nan)
            values = (
                np.arange(len(hidden)),
                exact.decision_times,
                exact.evidence_mean_log10 + hidden,
                exact.evidence_sd_log10 + hidden,
            )
            table = pd.DataFrame(dict(zip(columns, values, strict=True)))
            return table.loc[: np.flatnonzero(exact.decision_times > _RARE)[-1]]
    return pd.DataFrame(columns=columns, dtype=float)


def reference_table(task: Task) -> pd.DataFrame:
    """The exact behaviour of each reference decider that has one on this task."""
    optimum, constant = solution_of(task), best_constant_bound(task)
    fixed, sprt, temperature = best_fixed_samples(task), Sprt(task), 0.001 * task.stake
    rules: dict[str, Callable[[], tuple[Rule, str]]] = {
        "optimal": lambda: (optimum.policy, ""),
        "soft-optimal": lambda: (solve(task, temperature).policy, f"temperature {temperature:g}"),
        "best constant bound": lambda: (constant, f"bound {constant.bound_log10[0]:.3g}"),
        "best fixed samples": lambda: (
            fixed,
            "1 sample" if fixed.samples == 1 else f"{fixed.samples} samples",
        ),
        "SPRT": lambda: (sprt, f"nominal errors {sprt.alpha:g}"),
    }
    rows = []
    for name, make in rules.items():
        # Free samples have no soft optimum, and an SPRT on pure noise never ends.
        with suppress(InputError):
            rule, setting = make()
            exact = rule.behaviour
            rows.append(
                {
                    "decider": name,
                    "setting": setting,
                    "regret": optimum.regret_of(rule),
                    **({} if exact.rate is None else {"rate": exact.rate}),
                    "accuracy": exact.accuracy,
                    "p_b_given_a": exact.p_b_given_a,
                    "p_a_given_b": exact.p_a_given_b,
                    "mean_samples": exact.mean_samples,
                    "nominal_mean_samples": sprt.nominal_mean_samples if rule is sprt else None,
                }
            )
    return pd.DataFrame(rows).astype({"nominal_mean_samples": float})


def study_thresholds(steps: int = 30) -> pd.DataFrame:
    """The upper threshold on belief for the study's Gaussians, by sweep and in elapsed time.

    Sweep k of value iteration is the threshold with k + 1 samples left, charged cost + urgency x k.
    That is the first step of a task with that deadline whose costs run backwards.
    """
    varied = [("cost", cost, Task(cost=cost)) for cost in _STUDY_COSTS]
    varied += [("urgency", urgency, Task(urgency=urgency)) for urgency in _STUDY_URGENCIES]
    tables, index = [], np.arange(steps)
    for name, value, shapes in varied:
        task = replace(shapes, evidence="gaussian")
        backwards = Task(
            evidence="gaussian", deadline=steps, cost=task.cost_at(index)[::-1].tolist()
        )
        beliefs = {
            "sweep": solve(backwards).bounds(steps - 1).belief[::-1, 1],
            "elapsed": solve(task).bounds(steps - 1).belief[:, 1],
        }
        for axis, belief in beliefs.items():
            columns = {"varied": name, "value": value, "axis": axis, "index": index}
            tables.append(pd.DataFrame(columns | {"upper_belief": belief}))
    table = pd.concat(tables, ignore_index=True)
    return table[(table["axis"] == "elapsed") | (table["index"] > 0)]  # sweeps count from 1


def bound_shape_map(
    difficulties: Sequence[float] = (0, 0.25, 0.5, 0.75, 1, 1.5, 2),
    costs: Sequence[float] = (0.005, 0.01, 0.02),
) -> pd.DataFrame:
    """How the optimal bound on the shapes moves over ten samples, for each pair of difficulties.

    `shape` is "rises", "falls", "rises, then falls", "flat" (within 0.025) or "never samples".
    """
    rows = []
    for cost, pair in itertools.product(
        costs, itertools.combinations_with_replacement(difficulties, 2)
    ):
        solution = solve(Task(cost=cost, difficulty=pair))
        bounds = solution.bounds(10)
        bound = bounds.evidence_log10[:, 1]
        rise, fall = bound.max() - bound[0], bound.max() - bound[-1]
        moves = [word for word, size in (("rises", rise), ("falls", fall)) if size > _FLAT_LOG10]
        rows.append(
            {
                "cost": cost,
                "harder": min(pair),
                "easier": max(pair),
                "shape": "never samples" if bound[0] == 0 else ", then ".join(moves) or "flat",
                "first_bound_log10": bound[0],
                "change_log10": bound[-1] - bound[0],
                "change_in_log10_odds": bounds.log10_odds[-1, 1] - bounds.log10_odds[0, 1],
            }
        )
    return pd.DataFrame(rows)


def stimulus_table(task: Task) -> pd.DataFrame:
    """Each stimulus's weight and chance under A and B; for Gaussians, the density of the weight."""
    require_task(task)
    return pd.DataFrame(task.source.described())
