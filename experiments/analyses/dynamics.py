"""A network as a dynamical system: where its state is slow, and what moves it there.

The dynamics between stimuli are taken to be the cell's step *averaged over the stimuli*, each as
often as it is seen. That carries no evidence, and uses only inputs that the network meets. The
usual choice, no input, would not do: a blank only opens a trial or follows a deadline, so the
network reads it as a signal. Nor would the mean input, which is never shown.
"""

from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete
from scipy import linalg

from hetevidence_gym.actions import CHOOSE_A, CHOOSE_B
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.analyses.interventions import Turn
from hetevidence_gym.experiments.analyses.states import states_in
from hetevidence_gym.experiments.core.networks import normaliser_of, require_same_spaces
from hetevidence_gym.task import Task, require_task

_NUDGE = 0.01  # for central differences in single precision
_SEARCH_STEPS = 8
_MOST_STIMULI = 11
# The weight of staying near the states that trials visit, against that of being slow.
_TETHER = 0.15
_NEARLY_AS_SLOW = 0.75


class _Averaged:
    """`network` is an agent, or a function from (states, observations) to the next states."""

    def __init__(self, network: Any, task: Task) -> None:
        require_task(task)
        source = task.source
        table: Any = source.described()
        self.stimuli, chances = table.get("stimulus"), table["p_a"] + table["p_b"]
        if self.stimuli is None:
            some = slice(None, None, len(chances) // (_MOST_STIMULI - 1))
            unit = float(source.weight_log10(np.array(1.0))) or 1.0
            self.stimuli, chances = table["weight_log10"][some] / unit, chances[some]
        self.chances = chances / chances.sum()
        self._observations, self._step = source.observe(self.stimuli, True), network
        if not callable(network):
            from hetevidence_gym.agents import Cell

            self._step = Cell(network).step
            require_same_spaces(network, source.observation_space(), Discrete(task.actions.count))
            self._observations = normaliser_of(network, 0 * self._observations)(self._observations)

    def after_each(self, states: Floats) -> Floats:
        """(states, stimuli, units)."""
        count = len(self.chances)
        after = self._step(
            states.repeat(count, axis=0), np.tile(self._observations, (len(states), 1))
        )
        return np.asarray(after, float).reshape(len(states), count, -1)

    def __call__(self, states: Floats) -> Floats:
        return np.asarray(self.chances @ self.after_each(states))

    def jacobian(self, state: Floats) -> Floats:
        nudges = _NUDGE * np.eye(len(state))
        up, down = np.split(self(np.vstack([state + nudges, state - nudges])), 2)
        return np.asarray((up - down).T / (2 * _NUDGE))


def jacobians(network: Any, points: pd.DataFrame, task: Task) -> Floats:
    """Of the averaged step, at each row of `slow_points` or of a step table: (rows, next, now).

    For example, `jacobians(model, slow_points(model, steps, task), task)`.
    """
    step = _Averaged(network, task)
    return np.array([step.jacobian(state) for state in states_in(points, memory=True)])


def _slowest_near(step: _Averaged, start: Floats, readout: Floats) -> Floats:
    """Gauss-Newton on the speed, among the states that hold the same evidence."""
    state, free = start, linalg.null_space(readout[None])
    for _ in range(_SEARCH_STEPS * bool(free.size)):
        slopes = np.vstack([(step.jacobian(state) - np.eye(len(state))) @ free, _TETHER * free])
        misses = np.append(step(state[None])[0] - state, _TETHER * (state - start))
        move = free @ np.linalg.solve(slopes.T @ slopes, -slopes.T @ misses)
        tried = state + np.outer(0.5 ** np.arange(6), move)
        losses = ((step(tried) - tried) ** 2 + (_TETHER * (tried - start)) ** 2).sum(axis=1)
        if losses.min() > 0.99 * misses @ misses:
            break
        state = tried[losses.argmin()]
    return state


def _integrating(jacobian: Floats, along: Floats, readout: Floats) -> tuple[Floats, Floats]:
    """The parts of the evidence's direction, and of its read-out, that lie in the slow modes.

    A trained GRU has many eigenvalues near 1, so no single eigenvector is well defined. Where one
    mode stands alone, these are its right and left eigenvectors.
    """
    eigenvalues, modes = linalg.eig(jacobian)
    kept, sizes = abs(readout @ jacobian @ along / (readout @ along)), np.abs(eigenvalues)
    slow = sizes >= _NEARLY_AS_SLOW * min(kept, sizes.max(), 1)
    onto_slow = (modes[:, slow] @ linalg.pinv(modes)[slow]).real
    return onto_slow @ along / (readout @ onto_slow @ along), readout @ onto_slow


def _time_constant(kept: float) -> float:
    return -1 / np.log(max(kept, 1e-9)) if kept < 1 else np.inf


def slow_points(network: Any, steps: pd.DataFrame, task: Task, count: int = 9) -> pd.DataFrame:
    """The slowest state near those that trials visit, at each of `count` levels of evidence.

    docs/networks.md lists the columns.

    For example, `slow_points(model, replay(model, trials, task), task)`.

    Args:
        network: An agent, or a function from (states, observations) to the next states.
        steps: Its step table, from `replay`.
    """
    step, count = _Averaged(network, task), whole("count", count, 1, 1_000)
    states = states_in(steps, memory=True)
    states = states[used := ((steps["step"] >= 2) & task.shows_at(steps["step"] - 1)).to_numpy()]
    if len(states) < 50:
        raise InputError("slow_points needs at least 50 decisions after 2 or more samples")
    evidence, centred = steps["evidence_log10"].to_numpy()[used], states - states.mean(axis=0)
    # A ridge keeps the read-out off directions in which the state hardly varies.
    gram = centred.T @ centred
    readout = np.linalg.solve(gram + 1e-4 * gram.trace() * np.eye(len(gram)), centred.T @ evidence)
    held = centred @ readout + evidence.mean()
    along = centred.T @ held / (held.var() * len(held))
    some = states[:: len(states) // 50]
    usual_move = (
        np.linalg.norm(step.after_each(some) - some[:, None], axis=2).mean(axis=0) @ step.chances
    )

    rows: list[dict[str, Any]] = []
    lowest, highest = np.quantile(evidence, (0.1, 0.9))
    for level in np.linspace(lowest, highest, count) if count > 1 else [0.0]:
        near = np.argsort(np.abs(held - level))[: max(len(states) // 20, 20)]
        start = states[near].mean(axis=0)
        state = _slowest_near(step, start, readout)
        motion = step(state[None])[0] - state
        jacobian = step.jacobian(state)
        right, left = _integrating(jacobian, along, readout)
        kept = float(abs(left @ jacobian @ right))
        across = np.eye(len(state)) - np.outer(right, left)
        next_kept = np.abs(linalg.eigvals(across @ jacobian @ across)).max()
        vectors = {"r": right, "l": left}
        rows.append(
            {
                "point": len(rows) + 1,
                "evidence_log10": float(held[near].mean()),
                "relative_speed": np.linalg.norm(motion) / usual_move,
                "relative_distance": np.linalg.norm(states - state, axis=1).min() / usual_move,
                "drift_log10": float(readout @ motion),
                "eigenvalue": kept,
                "time_constant_samples": _time_constant(kept),
                "next_eigenvalue": next_kept,
                "next_time_constant_samples": _time_constant(next_kept),
                **dict(zip(steps.filter(regex=r"^[hc]\d+$"), state, strict=True)),
                **{f"{name}{k}": x for name, each in vectors.items() for k, x in enumerate(each)},
            }
        )
    return pd.DataFrame(rows)


def _along_the_slowest_mode(step: _Averaged, points: pd.DataFrame, moves: Floats) -> Floats:
    """For a step function, which has no policy. Only which end is B comes from the evidence."""
    found, towards_b = [], points.filter(regex=r"^r\d+$").to_numpy()
    for state, direction, own in zip(states_in(points, memory=True), towards_b, moves, strict=True):
        eigenvalues, left = linalg.eig(step.jacobian(state).T)
        slowest = left[:, np.abs(eigenvalues).argmax()].real
        found.append(own @ slowest * np.sign(slowest @ direction))
    return np.array(found)


def stimulus_moves(
    network: Any, points: pd.DataFrame, task: Task, turn: Turn | None = None
) -> pd.DataFrame:
    """How far each stimulus moves the policy's log odds of B against A, from the slow points.

    `policy_move_log10` is that move, less the mean over stimuli. A policy is sharper than a belief,
    so `move_log10` is scaled to vary as much as the true weights do. Its sign and its pattern are
    the network's own. Both are medians over the points; `low` and `high` are the least and the
    most. A step function has no policy, so its moves are taken along its slowest mode.

    For example, `stimulus_moves(model, slow_points(model, steps, task), task)`.

    Args:
        turn: Changes every move, for `with_controls`.
    """
    step = _Averaged(network, task)
    if not isinstance(points, pd.DataFrame) or "l0" not in points:
        raise InputError("points must be the table that slow_points gives")
    after = step.after_each(states_in(points, memory=True))  # (points, stimuli, units)
    mean = (step.chances @ after)[:, None]
    in_state = turn(after - mean) if turn else after - mean
    if callable(network):
        moves = _along_the_slowest_mode(step, points, in_state)
    else:
        from hetevidence_gym.agents import Cell

        chances = Cell(network).probabilities((mean + in_state).reshape(-1, after.shape[-1]))
        moves = np.log10(chances[:, CHOOSE_B] / chances[:, CHOOSE_A]).reshape(after.shape[:2])
    moves -= (moves @ step.chances)[:, None]
    true = task.source.weight_log10(step.stimuli)
    size, true_size = (
        np.sqrt(each**2 @ step.chances) for each in (moves, true - true @ step.chances)
    )
    low, middle, high = np.quantile(
        moves * true_size / np.maximum(size, 1e-12)[:, None], (0, 0.5, 1), axis=0
    )
    table = {"stimulus": step.stimuli, "true_log10": true, "move_log10": middle}
    raw = np.nan if callable(network) else np.median(moves, axis=0)
    return pd.DataFrame(table | {"low": low, "high": high, "policy_move_log10": raw})
