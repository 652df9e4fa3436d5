"""Bellman's equation for an active task, with b the belief and V the next step's value:

    Q(choice) = b . payoffs[:, choice]
    Q(source) = -cost + sum over its stimuli of P(stimulus | b) V(the state that it leads to)
    V = max Q, or temperature x log sum exp(Q / temperature)

A source that is used up is worth minus infinity. While samples are given, every action is worth the
mean of the open sources.

The last axis of every array is a batch of deciders, each with its own costs and temperature.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.evidence import Bools, Floats


class Layer(NamedTuple):
    """What the equation needs to know of some states of one step."""

    step: int
    choice_values: Floats
    transitions: sparse.csr_array | None  # None at the deadline
    is_open: Bools


def backed_up(
    task: ActiveTask, states: Any, later: Floats | None, extra_cost: Floats, temperature: Any
) -> tuple[Floats, Floats]:
    """Returns Q, (states, actions, batch), and V, (states, batch).

    Args:
        states: A `Layer`, or anything with its fields.
        later: V at the next step.
        extra_cost: (batch,), on top of each source's own.
    """
    count, choices = states.choice_values.shape
    values = np.empty((count, task.actions.count, len(extra_cost)))
    values[:, :choices], looks = states.choice_values[:, :, None], values[:, choices:]
    if states.transitions is None:
        looks[:] = task.timeout_pay
        return values, state_values(values, temperature)
    costs = task.costs[states.step, :, None] + extra_cost
    np.subtract((states.transitions @ later).reshape(looks.shape), costs, out=looks)
    if states.step < task.given:
        drawn = looks.mean(axis=1, where=states.is_open[..., None])
        values[:] = drawn[:, None]
        return values, drawn
    looks[~states.is_open] = -np.inf
    return values, state_values(values, temperature)


def state_values(values: Floats, temperature: Any) -> Floats:
    """Over the second axis. The temperatures are all 0, or all above it."""
    best = values.max(axis=1)
    if not np.any(temperature):
        return np.asarray(best)
    odds = np.exp((values - best[:, None]) / temperature)
    return np.asarray(best + temperature * np.log(odds.sum(axis=1)))
