"""The trials of any kind of task."""

from typing import Any, TypeAlias

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.experiments.trials.active import ActiveTrials, as_active_trials
from hetevidence_gym.experiments.trials.blocks import BlockTrials, as_block_trials
from hetevidence_gym.experiments.trials.table import Trials, as_trials
from hetevidence_gym.tasks import AnyTask

AnyTrials: TypeAlias = Trials | ActiveTrials | BlockTrials


def trials_of(task: AnyTask, *arrays: Any, position: Any = None, prior_b: Any = None) -> AnyTrials:
    """From each trial's target, choice and samples, and all their stimuli end to end."""
    target, choice, samples, stimuli = arrays
    if isinstance(task, BlockTask):
        return BlockTrials(task, target, choice, samples, stimuli, position, prior_b)
    if isinstance(task, ActiveTask):
        return ActiveTrials(task, target, choice, samples, stimuli)
    return Trials(task, target, choice, samples, stimuli)


def as_any_trials(table: Any, task: AnyTask) -> AnyTrials:
    if isinstance(task, BlockTask):
        return as_block_trials(table, task)
    if isinstance(task, ActiveTask):
        return as_active_trials(table, task)
    return as_trials(table, task)
