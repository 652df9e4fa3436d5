"""Moving a network's state as more evidence or more time would, and reading its policy again."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.directions import Turn, random_turns
from hetevidence_gym.experiments.analyses.intervals import clustered_mean
from hetevidence_gym.experiments.analyses.states import checked_steps, states_in, trial_numbers
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task

EVIDENCE_PUSH_LOG10, TIME_PUSH_STEPS = 0.4, 4.0
CONTROLS = {"evidence": "random", "time": "random, as long as time"}
_PUSHES = np.linspace(-1, 1, 5)
_COLUMNS = ["axis", "push", "change_in_p_stop", "low", "high"]
_LEAD_KNOTS, _STEP_KNOTS = 17, 5
_RANDOM_DIRECTIONS, _STATES_TURNED = 20, 1_000


def _between(values: Floats, knots: Floats) -> tuple[Ints, Floats]:
    """(values, 2): the knots on either side of each value, and their shares in it."""
    position = np.interp(values, knots, np.arange(len(knots)))
    below = np.minimum(position.astype(np.intp), len(knots) - 2)
    beyond = position - below
    return np.column_stack([below, below + 1]), np.column_stack([1 - beyond, beyond])


class UsualState:
    """The mean state at each lead and step: a surface that is linear between knots on both."""

    def __init__(self, states: Floats, lead: Floats, step: Floats) -> None:
        self._knots = [
            np.linspace(values.min(), max(values.max(), values.min() + 1e-6), count)
            for values, count in ((lead, _LEAD_KNOTS), (step, _STEP_KNOTS))
        ]
        # A light penalty on bends carries the surface across corners that no trial visits.
        along_lead, along_step = np.eye(_LEAD_KNOTS), np.eye(_STEP_KNOTS)
        bends = np.vstack(
            [
                np.kron(np.diff(along_lead, 2, axis=0), along_step),
                np.kron(along_lead, np.diff(along_step, 2, axis=0)),
            ]
        )
        design = self._design(lead, step)
        self._heights = np.linalg.lstsq(design.T @ design + bends.T @ bends, design.T @ states)[0]

    def _design(self, lead: Floats, step: Floats) -> sparse.csr_array:
        """(states, knots): the share that each state takes from the four knots around it."""
        (by_lead, of_lead), (by_step, of_step) = map(_between, (lead, step), self._knots)
        columns = by_lead[:, :, None] * _STEP_KNOTS + by_step[:, None, :]
        shares = of_lead[:, :, None] * of_step[:, None, :]
        entries = shares.ravel(), columns.ravel(), 4 * np.arange(len(lead) + 1)
        return sparse.csr_array(entries, shape=(len(lead), _LEAD_KNOTS * _STEP_KNOTS))

    def __call__(self, lead: Floats, step: Floats) -> Floats:
        """Beyond what trials reached, it stays at the edge."""
        return np.asarray(self._design(lead, step) @ self._heights)


def causal_push(
    agent: Any, steps: pd.DataFrame, task: Task, turn: Turn | None = None
) -> pd.DataFrame:
    """Push each state along an axis, and measure the change in P(stop) at that step.

    A state is moved by as much as the usual state differs with more evidence, or more time. A
    `push` of 1 is 0.4 log10 units towards the side that leads, or 4 samples later, but never past
    what trials reached. Each axis has a control: the same moves, turned in 20 random directions
    that all trials share. Its `low` and `high` hold the middle 95% of those.

    Args:
        turn: Changes every move, for `with_controls`. There are then no random rows.
    """
    from hetevidence_gym.agents import Cell

    read = Cell(agent).probabilities
    last = last_free_step(task, checked_steps(steps, task)["step"].to_numpy())
    steps = steps[steps["step"].between(2, last)]
    if len(steps) < 10:
        return pd.DataFrame(columns=_COLUMNS)
    states = np.ascontiguousarray(states_in(steps))
    step, trial = steps["step"].to_numpy(float), trial_numbers(steps)
    lead = steps["evidence_log10"].to_numpy() - Belief(task).indifference(steps["step"].to_numpy())
    usual, side = UsualState(states, lead, step), np.sign(lead.round(9))
    here, before, rng = usual(lead, step), read(states)[:, SAMPLE], np.random.default_rng(0)
    turns = random_turns(states, rng, 0 if turn else _RANDOM_DIRECTIONS)
    some = rng.permutation(len(states))[:_STATES_TURNED]

    def change_by(moves: Floats, of: Ints | slice = slice(None)) -> Floats:
        if not moves.any():
            return np.zeros(len(moves))
        return np.asarray(before[of] - read(states[of] + moves)[:, SAMPLE])

    rows, controls = [], []
    for axis, control in CONTROLS.items():
        for push in _PUSHES:
            if axis == "evidence":
                moves = usual(lead + push * EVIDENCE_PUSH_LOG10 * side, step) - here
            else:
                moves = usual(lead, step + push * TIME_PUSH_STEPS) - here
            change = change_by(turn(moves) if turn else moves)
            rows.append((axis, push, *clustered_mean(change, trial)))
            if turns:
                of_some = moves[some]
                changes = [change_by(each(of_some), some).mean() for each in turns]
                low, high = np.quantile(changes, (0.025, 0.975))
                controls.append((control, push, np.mean(changes), low, high))
    return pd.DataFrame(rows + controls, columns=_COLUMNS)
