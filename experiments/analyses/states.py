"""Inside a network. `replay` makes the step table, and the other analyses read it.

docs/networks.md lists its columns. A step table that you build yourself works too.
"""

from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import CHOOSE_A, CHOOSE_B
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.intervals import binned, means
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.task import Task, require_task

_BOOTSTRAPS = 200


def trial_numbers(steps: pd.DataFrame) -> Ints:
    """From 0, and different for trials that share a label across subjects."""
    keys = [name for name in ("subject", "trial") if name in steps]
    return np.asarray(steps.groupby(keys, sort=False, dropna=False).ngroup())


def states_in(steps: pd.DataFrame, memory: bool = False) -> Floats:
    """`memory` adds an LSTM's c."""
    if not isinstance(steps, pd.DataFrame):
        raise InputError("steps must be a step table, such as replay gives")
    states = steps.filter(regex=r"^[hc]\d+$" if memory else r"^h\d+$").to_numpy(float, copy=True)
    if not states.size:
        raise InputError("the step table has no hidden states, in columns h0, h1, ...")
    return np.asarray(states)


def checked_steps(steps: pd.DataFrame, *task: Task) -> pd.DataFrame:
    if not isinstance(steps, pd.DataFrame) or "step" not in steps:
        raise InputError("steps must be a step table, such as replay gives")
    for each in task:
        require_task(each)
    return steps


def _held(steps: pd.DataFrame, task: Any) -> dict[str, Floats]:
    """What the ideal observer holds, in bins: its sum if it keeps one, or else its confidence."""
    if "evidence_log10" not in checked_steps(steps):
        best = steps.filter(regex="^belief_").max(axis=1).to_numpy()
        return {"confidence": np.round(best * 20) / 20}
    evidence = steps["evidence_log10"].to_numpy()
    own = getattr(task, "trial", task)
    return {
        "evidence_log10": binned(evidence, own) if hasattr(own, "source") else evidence.round(1)
    }


def principal_components(steps: pd.DataFrame, task: AnyTask) -> pd.DataFrame:
    """The mean of the first three components at each step and summed evidence, or confidence."""
    states = states_in(steps)
    states -= states.mean(axis=0)
    variances, axes = np.linalg.eigh(states.T @ states)
    keys = {"step": steps["step"], **_held(steps, task)}
    tables = []
    for component in range(1, min(3, len(variances)) + 1):
        axis = axes[:, -component] * np.sign(axes[np.abs(axes[:, -component]).argmax(), -component])
        share = variances[-component] / (variances.sum() or np.nan)
        table = means(keys, states @ axis, "score")
        tables.append(table.assign(component=component, variance_explained=share))
    return pd.concat(tables, ignore_index=True)


def linear_readout(steps: pd.DataFrame) -> pd.DataFrame:
    """R² of log odds, or each belief, and of time, fitted on odd trials and scored on even ones."""
    states = np.column_stack([states_in(steps), np.ones(len(steps))])
    trial = trial_numbers(steps)
    held = trial % 2 == 1
    gram = states[~held].T @ states[~held] + 1e-6 * np.eye(states.shape[1])
    test_trial, rng = trial[held] // 2, np.random.default_rng(0)
    count = int(test_trial.max(initial=0)) + 1
    # Whole trials are resampled, since the steps of one are not independent. Row 0 is the data.
    resamples = np.vstack([np.ones(count), rng.poisson(1.0, (_BOOTSTRAPS, count))])
    rows = []
    beliefs = {f"P({name[7:]})": name for name in steps.filter(regex="^belief_")}
    known = {"log odds": "log10_odds"} if "log10_odds" in steps else beliefs
    for name, column in (known | {"elapsed time": "step"}).items():
        truth = steps[column].to_numpy(float)
        error = truth - states @ np.linalg.solve(gram, states[~held].T @ truth[~held])
        terms = (np.ones(len(truth)), truth, truth**2, error**2)
        n, total, squares, errors = (
            resamples @ np.bincount(test_trial, term[held], count) for term in terms
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            r2 = 1 - errors / (squares - total**2 / n)
        r2[~np.isfinite(r2)] = np.nan
        low, high = np.percentile(r2[1:], (2.5, 97.5))
        rows.append({"quantity": name, "r2": r2[0], "low": low, "high": high})
    return pd.DataFrame(rows)


def critic_values(steps: pd.DataFrame, task: Any) -> pd.DataFrame:
    """The critic against the optimal value, by summed evidence or else by confidence."""
    if "optimal_value" not in checked_steps(steps):  # a table that was built by hand
        require_task(task)
        where = steps["evidence_log10"].to_numpy(), steps["step"].to_numpy()
        steps = steps.assign(optimal_value=solution_of(task).values(*where))
    steps = steps[task.shows_at(steps["step"])]
    keys = _held(steps, task)
    true = means(keys, steps["optimal_value"].to_numpy(), "optimal")
    return means(keys, steps["value"].to_numpy(), "value").assign(optimal_value=true["optimal"])


def aligned_to_decision(steps: pd.DataFrame, before: int = 5) -> pd.DataFrame:
    """Returns activity for the chosen side over the last samples, as in recordings from area LIP.

    Activity is the state along the line between the mean states at choices of A and of B, which odd
    trials give. It is 0 midway, and 1 at the chosen side's mean. The rows are of the even trials
    with two samples or more, in up to three groups by their length. If activity converges to a
    threshold, the groups meet at `sample` 0, and `sd` is least there. Use the `steps` of
    `evaluate(..., record=True)`, since a noisy network's replayed states did not cause its choices.
    """
    states, trial = states_in(checked_steps(steps)), trial_numbers(steps)
    last = steps.groupby(trial)[["step", "action"]].transform("last")
    length, side = last["step"].to_numpy(), last["action"].to_numpy()
    sample = steps["step"].to_numpy() - length
    ends = [(sample == 0) & (side == each) & (trial % 2 == 0) for each in (CHOOSE_A, CHOOSE_B)]
    used = (trial % 2 == 1) & (side <= CHOOSE_B) & (length >= 2) & (sample >= -before)
    if not (used.any() and all(map(np.any, ends))):
        return pd.DataFrame(columns=["trials", "sample", "count", "activity", "sd", "low", "high"])
    a, b = (states[each].mean(axis=0) for each in ends)
    towards_b = 2 * (states[used] - (a + b) / 2) @ (b - a) / (np.square(b - a).sum() or np.nan)
    edges = np.quantile(length[used & (sample == 0)], (1 / 3, 2 / 3))
    group = np.array(["short", "middling", "long"])[np.searchsorted(edges, length[used])]
    keys = {"trials": group, "sample": sample[used]}
    return means(keys, towards_b * (2 * side[used] - 1), "activity")


def learning_curve(updates: pd.DataFrame, points: int = 50) -> pd.DataFrame:
    """Mean return in equal shares of training, from the rows of `learning_curve.csv`."""
    share = np.ceil(np.arange(1, len(updates) + 1) / max(len(updates), 1) * points) / points
    table = means({"share_of_training": share}, updates["mean_return"].to_numpy(), "mean_return")
    return table.assign(episodes=updates.groupby(share)["episodes"].mean().to_numpy())
