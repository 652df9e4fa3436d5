"""Supervised data: what an agent sees, with what the optimum would do and believe there."""

import io
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, path_value, whole
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.play import Wrappers, checked_wrappers, wrapped
from hetevidence_gym.experiments.core.replay import observations_in
from hetevidence_gym.experiments.core.scoring import action_values, solution_of
from hetevidence_gym.experiments.core.trials import as_any_trials, positions_within
from hetevidence_gym.files import require_unused, write_file
from hetevidence_gym.protocol import AnyTask, require_any_task

MAX_TRIALS, MAX_NUMBERS = 2_000_000, 500_000_000
FORMAT_VERSION = 1
_PILOT_TRIALS, _OTHER_NUMBERS = 1_000, 6
_TIE = 1e-9  # of the stake
Array = NDArray[Any]


@dataclass(frozen=True)
class Demonstrations:
    """Each array starts with the axes (episodes, steps). Past an episode's end it holds zeros.

    Attributes:
        mask: True at the steps that were played.
        actions: What was done.
        optimal_actions: The best action that the env's mask allows. Of several that tie, the first.
        action_values: The optimal expected return from here, for each action, until the trial ends.
        values: The best of those.
        beliefs: The chance of each target, or of each hidden state of an active task.
    """

    observations: Array
    mask: Array
    actions: Array
    optimal_actions: Array
    action_values: Array
    values: Array
    beliefs: Array

    def save(self, path: str | Path) -> None:
        """As a new `.npz` file, for `numpy.load`."""
        require_unused(path := path_value("path", path))
        arrays: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        np.savez_compressed(content := io.BytesIO(), format_version=FORMAT_VERSION, **arrays)
        write_file(path, content.getvalue())


def _require_few(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"trials: these would hold at least {numbers:,} numbers, and the limit is "
            f"{MAX_NUMBERS:,}. Make several smaller sets, with different seeds"
        )


def demonstrations(
    task: AnyTask,
    trials: int = 10_000,
    seed: int = 0,
    *,
    agent: Any = None,
    wrappers: Wrappers = (),
) -> Demonstrations:
    """Play trials, and label every step with the optimum's action, values and belief.

    Returns the `Demonstrations`, as in `demonstrations(Task(), 1_000).optimal_actions`.

    Args:
        agent: Who plays; by default, the optimum. Give your learner to get labels for the states
            that it visits itself.
        wrappers: What the observations pass through, as for `evaluate`.
    """
    trials = whole("trials", trials, 1, MAX_TRIALS)
    require_any_task(task)
    space = wrapped(HetEvidenceEnv(task=task), checked_wrappers(wrappers)).observation_space
    numbers_a_step = math.prod(space.shape or ()) + task.actions.count + _OTHER_NUMBERS
    # A few trials first, so that too many are refused before they are played.
    for count in sorted({min(trials, _PILOT_TRIALS), trials}):
        if agent is None:
            table = evaluate(solution_of(task).policy, task, count, seed).trials
        else:
            table = evaluate(agent, task, count, seed, wrappers=wrappers).trials
        played = as_any_trials(table, task)
        longest = int(np.bincount(played.episode, played.samples + 1).max())
        _require_few(-(-trials // task.trials_per_episode) * longest * numbers_a_step)
    episode = played.episode[played.decisions.trial]
    lengths = np.bincount(episode)
    observations, _ = observations_in(played, checked_wrappers(wrappers))
    by_action = action_values(played)
    best = by_action.max(axis=1)
    # A choice before `min_samples` acts as a sample, and so ties with one.
    is_best = by_action >= best[:, None] - _TIE * task.stake
    for rows, part in played.parts:
        allowed = part.task.tracker().open_actions(part.states)
        is_best[np.isin(played.decisions.trial, rows)] &= allowed
    by_decision = {
        "observations": observations,
        "mask": np.ones(len(episode), bool),
        "actions": played.decisions.action.astype(np.int64),
        "optimal_actions": is_best.argmax(axis=1),
        "action_values": by_action.astype(np.float32),
        "values": best.astype(np.float32),
        "beliefs": task.tracker().belief(played.states).astype(np.float32),
    }
    _require_few(len(lengths) * longest * sum(each[0].size for each in by_decision.values()))
    padded, step = {}, positions_within(lengths)
    for name, each in by_decision.items():
        padded[name] = np.zeros((len(lengths), lengths.max(), *each.shape[1:]), each.dtype)
        padded[name][episode, step] = each
    return Demonstrations(**padded)
