"""Bellman's equation for an active task, with b the belief and V the next step's value:

    Q(choice) = b . payoffs[:, choice]
    Q(source) = -cost + sum over its stimuli of P(stimulus | b) V(the state that it leads to)
    V = max Q, or temperature x log sum exp(Q / temperature)

The last axis of every array is a batch of deciders, each with its own costs and temperature.
"""

from typing import Any

import numpy as np
from scipy import sparse

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.evidence import Floats


def action_values(
    task: ActiveTask,
    choice_values: Floats,
    transitions: sparse.csr_array | None,
    later: Floats | None,
    costs: Floats,
) -> Floats:
    """(states, actions, batch), from `later` (next states, batch) and `costs` (sources, batch)."""
    states, choices = choice_values.shape
    values = np.empty((states, task.actions.count, costs.shape[1]))
    values[:, :choices] = choice_values[:, :, None]
    if transitions is None:
        values[:, choices:] = task.timeout_pay
    else:
        values[:, choices:] = (transitions @ later).reshape(states, *costs.shape) - costs
    return values


def state_values(values: Floats, temperature: Any) -> Floats:
    """Over the second axis. The temperatures are all 0, or all above it."""
    best = values.max(axis=1)
    if not np.any(temperature):
        return np.asarray(best)
    odds = np.exp((values - best[:, None]) / temperature)
    return np.asarray(best + temperature * np.log(odds.sum(axis=1)))
