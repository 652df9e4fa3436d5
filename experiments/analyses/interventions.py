"""Changing a network's state, and reading what it then does: pushes, controls and lesions."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import ortho_group

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.checks import InputError, is_list, whole
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.states import checked_steps, states_in, trial_numbers
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.intervals import Z95, clustered_mean
from hetevidence_gym.experiments.core.networks import is_our_network
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task

Turn = Callable[[Floats], Floats]
EVIDENCE_PUSH_LOG10, TIME_PUSH_STEPS = 0.4, 4.0
CONTROLS = {"evidence": "random", "time": "random, as long as time"}
_PUSHES = np.linspace(-1, 1, 5)
_COLUMNS = ["axis", "push", "change_in_p_stop", "low", "high"]
_LEAD_KNOTS, _STEP_KNOTS = 17, 5
_RANDOM_DIRECTIONS, _STATES_TURNED = 20, 1_000


def random_turns(
    states: Floats, rng: np.random.Generator, count: int, as_states_vary: bool = True
) -> list[Turn]:
    """Functions that point moves elsewhere. Each keeps its length, and equal ones stay equal.

    Most directions are ones in which the state never moves, so that nothing reads them. With
    `as_states_vary`, directions are drawn from the covariance of `states`: a harder control.
    """
    units = states.shape[1]
    stretch = np.eye(units)
    if as_states_vary and count:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
        stretch = (axes * np.sqrt(variances.clip(0))).T
    return [partial(_turned, _rotation(units, rng) @ stretch) for _ in range(count)]


def _rotation(units: int, rng: np.random.Generator) -> Floats:
    if units == 1:
        return rng.choice([-1.0, 1], (1, 1))
    return np.asarray(ortho_group.rvs(units, random_state=rng))


def _turned(matrix: Floats, moves: Floats) -> Floats:
    turned = moves @ matrix
    wanted, found = (np.sqrt(np.vecdot(each, each))[..., None] for each in (moves, turned))
    return np.asarray(turned * (wanted / np.maximum(found, 1e-30)))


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

    For example, `causal_push(model, replay(model, trials, task), task)`.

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


def unit_lesions(
    agent: Any,
    steps: pd.DataFrame,
    task: Task,
    units: Sequence[int | Sequence[int]] | None = None,
    trials: int = 2_000,
    seed: int = 0,
) -> pd.DataFrame:
    """The regret with each unit held at its mean in `steps`, and how much that adds.

    Held at 0, a unit would also shift whatever reads it, though it carried no information.

    For example, `unit_lesions(model, replay(model, trials, task), task)`.

    Args:
        units: Which to hold, one lesion an entry; a list holds several at once. By default each.
    """
    from hetevidence_gym.agents.surgery import with_units_held

    if not is_our_network(agent):
        raise InputError(f"unit_lesions needs a RecurrentA2C, got {agent!r}")
    levels = states_in(steps).mean(axis=0)
    listed: Any = range(len(levels)) if units is None else units
    intact, rows = evaluate(agent, task, whole("trials", trials, 2, 10**7), seed), []
    for entry in listed:
        held = [
            whole("each of units", k, 0, len(levels) - 1)
            for k in (entry if is_list(entry) else [entry])
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the agent")  # unfinished trials get a column
            score = evaluate(with_units_held(agent, held, levels[held]), task, trials, seed)
        added = score.regret - intact.regret
        half = Z95 * np.hypot(score.regret_se or 0, intact.regret_se or 0)
        rows.append(
            {"units": " ".join(map(str, held)), "regret": score.regret, "added_regret": added}
            | {"low": added - half, "high": added + half, "unfinished": score.unfinished}
        )
    return pd.DataFrame(rows)
