"""Showing any decider the stimuli of any trials, and recording what is inside it."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, seed_value
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.core.kinds_of_trials import TrialTable
from hetevidence_gym.experiments.core.networks import normaliser_of, require_same_spaces
from hetevidence_gym.experiments.core.play import Wrappers, checked_wrappers, seeded, wrapped
from hetevidence_gym.experiments.core.steps import NO_STATE, arrays_in, state_names, step_table
from hetevidence_gym.experiments.core.trials import BaseTrials, as_any_trials
from hetevidence_gym.protocol import AnyTask, Dynamics, Transition

Array = NDArray[Any]
# A batch is never so small that its axis could be taken for that of a state's layers.
_FEWEST_ROWS, _MOST_ROWS = 17, 1_024


class _Recorded(Dynamics):
    """Plays these trials again, whatever it is told to do. `hidden` is the number of the visit."""

    def __init__(self, trials: BaseTrials) -> None:
        super().__init__(trials.task)
        self._trials, self._visits, self._seen = trials, trials.visits, trials._observations()
        self._rewards = trials.by_visit(-trials.costs, trials.pay)
        self._stimuli = trials.by_visit(trials.stimuli, 0)
        self._is_sample = trials.by_visit(np.ones(len(trials.stimuli), bool), False)
        self.next_start = 0

    def start(self, rng: np.random.Generator, count: int | None = None) -> int:
        return self.next_start

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        shown, later = self._is_sample[hidden], self._visits.step[hidden + 1]
        own = self._stimuli[hidden], shown, self._rewards[hidden]
        return Transition(*own, not shown, False, later, hidden + 1)

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Array:
        return self._seen[hidden].copy()

    def target(self, hidden: Any) -> Any:
        return self._trials.target[self._visits.trial[hidden]]


def observations_in(trials: BaseTrials, wrappers: Wrappers) -> tuple[Array, gym.Space]:
    """One for each of `trials.decisions`."""
    if trials.head_start.any():
        raise InputError("these trials have a start_log10, which an agent has no way of seeing")
    if not wrappers:
        return trials.observations, trials.task.observation_space()
    inner, visits, seen = HetEvidenceEnv(trials.task), trials.visits, []
    inner.dynamics = recorded = _Recorded(trials)
    env, opens = wrapped(inner, wrappers), (visits.step == 0) & (trials.position[visits.trial] == 0)
    for visit in np.flatnonzero(visits.acted).tolist():
        recorded.next_start = visit
        shown = env.reset() if opens[visit] else env.step(int(visits.action[visit - 1]))
        seen.append(np.array(shown[0]))
    if seen[0].dtype == object:
        raise InputError("wrappers: replay needs observations that are arrays")
    return np.array(seen), env.observation_space


class _AnyDecider:
    """Only its state can be seen."""

    _state: Any

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.names: list[str] = []
        self._axes: dict[int, int] = {}

    def read(self, observations: Array, first: bool) -> tuple[Array, Array]:
        """The action probabilities and the value, and the state."""
        rows = len(observations)
        _, self._state = self._agent.predict(
            observations, state=None if first else self._state, episode_start=np.full(rows, first)
        )
        state = np.hstack([np.empty((rows, 0)), *arrays_in(self._state, rows, self._axes)])
        self.names = state_names(max(state.shape[1], len(self.names)))
        return np.full((rows, 1), np.nan), state


class _Network:
    _state: Array

    def __init__(self, agent: Any) -> None:
        from hetevidence_gym.agents import Cell

        self._agent, self._cell = agent, Cell(agent, noisy=True)
        self.names = state_names(self._cell.state_size, self._cell.units)

    def read(self, observations: Array, first: bool) -> tuple[Array, Array]:
        cell = self._cell
        before = np.zeros((len(observations), cell.state_size)) if first else self._state
        output, self._state = cell.step_with_output(before, observations)
        values = (
            cell.values(output)
            if self._agent.policy.shared_lstm
            else self._critic(observations, first)
        )
        values = values * getattr(self._agent, "reward_scale", 1.0)
        outputs = cell.probabilities(output), values + getattr(self._agent, "reward_offset", 0.0)
        return np.column_stack(outputs), np.hstack([output, self._state[:, cell.units :]])

    def _critic(self, observations: Array, first: bool) -> Array:
        """One with a memory of its own."""
        import torch
        from sb3_contrib.common.recurrent.type_aliases import RNNStates

        policy, rows = self._agent.policy, len(observations)
        if first:
            zeros = torch.zeros(1, rows, self._cell.units, device=policy.device)
            self._both = RNNStates((zeros, zeros), (zeros, zeros))
        with torch.no_grad():
            seen = torch.as_tensor(observations, device=policy.device)
            _, values, _, self._both = policy(seen, self._both, self._both.pi[0].new_zeros(rows))
        return values[:, 0].cpu().numpy()


def replay(
    agent: Any,
    trials: TrialTable,
    task: AnyTask,
    hidden: bool = True,
    *,
    wrappers: Wrappers = (),
    seed: int = 0,
) -> pd.DataFrame:
    """Show a decider the stimuli of these trials, whoever played them, and record each step.

    Returns a row a decision, as in `replay(model, result.trials, task)`. docs/networks.md lists the
    columns. A noisy network draws its noise again; `evaluate(..., record=True)` keeps the states
    that caused its own choices.

    Args:
        agent: A `RecurrentA2C`, a `RecurrentPPO`, or anything whose `predict` returns its state.
        hidden: Whether to keep the state.
        wrappers: What the agent was trained behind, as for `evaluate`.
        seed: Fixes any noise in the agent.
    """
    table, played = trials, as_any_trials(trials, task)
    if not hasattr(agent, "predict"):
        raise InputError(f"agent must be a network, or have a predict method; got {agent!r}")
    observations, space = observations_in(played, checked_wrappers(wrappers))
    require_same_spaces(agent, space, gym.spaces.Discrete(task.actions.count))
    observations = normaliser_of(agent, observations[:1])(observations)
    cell = getattr(getattr(agent, "policy", None), "lstm_actor", None)
    reader = _Network(agent) if getattr(cell, "num_layers", 0) == 1 else _AnyDecider(agent)

    decisions = played.decisions
    counts = np.bincount(played.episode[decisions.trial])
    starts, order = counts.cumsum() - counts, np.argsort(-counts, kind="stable")
    outputs = np.empty((len(decisions.step), task.actions.count + 1))
    pieces: list[tuple[Array, Array]] = []  # rows, and their states
    with seeded(agent, seed_value(seed)):
        for first in range(0, np.count_nonzero(counts), _MOST_ROWS):
            batch = order[first : first + _MOST_ROWS]
            batch = np.resize(batch[counts[batch] > 0], max(len(batch), _FEWEST_ROWS))
            for step in range(counts[batch[0]]):
                running, rows = (
                    step < counts[batch],
                    starts[batch] + np.minimum(step, counts[batch] - 1),
                )
                found, state = reader.read(observations[rows], step == 0)
                outputs[rows[running]] = found[running]
                if hidden:
                    pieces.append((rows[running], state[running].astype(np.float32)))
    # A state may grow, as a transformer's does. What it did not yet hold is NaN.
    kept = np.full((len(outputs), len(reader.names) * hidden), np.nan, np.float32)
    while pieces:
        rows, state = pieces.pop()
        kept[rows, : state.shape[1]] = state
    if not reader.names and np.isnan(outputs).all():
        raise InputError(NO_STATE)
    labels = {"trial": np.arange(len(played)) + 1}
    if isinstance(table, pd.DataFrame):
        labels |= {name: table[name].to_numpy() for name in ("trial", "subject") if name in table}
    return step_table(
        played, labels, outputs, pd.DataFrame(kept, columns=reader.names[: kept.shape[1]])
    )
