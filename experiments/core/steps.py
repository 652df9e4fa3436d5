"""The step table: a row a decision, with what the ideal observer and the decider held then."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetevidence_gym.actions import Actions
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.scoring import action_values
from hetevidence_gym.experiments.core.trials import BaseTrials

Array = NDArray[Any]
NO_STATE = "this agent's predict returns no state, so there is nothing to record"


def state_names(size: int, units: int | None = None) -> list[str]:
    """An LSTM's state is h and then c, of so many `units` each."""
    units = units or size
    return [f"{'hc'[index // units]}{index % units}" for index in range(size)]


def _output_names(actions: Actions) -> list[str]:
    sources = [f"sample_{name}" for name in actions.sources]
    names = [*actions.choices, *(sources if len(sources) > 1 else ["sample"])]
    return [*(f"p_{name.lower()}" for name in names), "value"]


def arrays_in(state: Any, rows: int, axes: dict[int, int]) -> list[Array]:
    """Whatever in a decider's state has a row a trial, each as (rows, numbers).

    `axes` remembers the trials' axis by the number of axes, since one that grows can be as long.
    """
    if isinstance(state, dict) or is_dataclass(state):
        state = list((state if isinstance(state, dict) else vars(state)).values())
    if isinstance(state, list | tuple):
        return [array for each in state for array in arrays_in(each, rows, axes)]
    array = np.asarray(state.detach().cpu() if hasattr(state, "detach") else state)
    if rows not in array.shape or array.dtype.kind not in "biuf":
        return []
    if array.ndim not in axes or array.shape[axes[array.ndim]] != rows:
        axes[array.ndim] = array.shape.index(rows)
    return [np.moveaxis(array, axes[array.ndim], 0).reshape(rows, -1)]


def step_table(
    trials: BaseTrials, labels: Mapping[str, Array], outputs: Array, states: pd.DataFrame
) -> pd.DataFrame:
    """`labels` have an entry a trial. `outputs` are each action's chance, and then the value."""
    task, decisions = trials.task, trials.decisions
    columns = {
        "trial": labels["trial"][decisions.trial],
        "step": decisions.step,
        **task.tracker().known(trials.states),
        "action": decisions.action,
        **dict(zip(_output_names(task.actions), outputs.T, strict=True)),
    }
    with suppress(InputError):  # a task may have no optimum, or be too large to solve
        columns["optimal_value"] = action_values(trials).max(axis=1)
    if "subject" in labels and len(set(labels["subject"])) > 1:
        columns["subject"] = labels["subject"][decisions.trial]
    return pd.concat([pd.DataFrame(columns), states], axis=1)
