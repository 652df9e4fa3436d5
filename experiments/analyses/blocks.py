"""Learning across the trials of a block. Each takes a trial table and its `BlockTask`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.intervals import clustered_means, means
from hetevidence_gym.experiments.core.kinds_of_trials import BlockTrials, as_block_trials
from hetevidence_gym.experiments.core.scoring import solution_of, trial_regrets

_PRIOR_BIN_LOG10 = 0.2


def ideal_learning(task: BlockTask) -> pd.DataFrame:
    """The ideal learner's return at each position, and its gain over ignoring past trials."""
    ideal = solution_of(task)
    values = ideal.values_by_position
    gain = values - ideal.value_ignoring_the_past
    return pd.DataFrame({"position": np.arange(task.trials) + 1, "value": values, "gain": gain})


def regret_by_position(trials: pd.DataFrame | BlockTrials, task: BlockTask) -> pd.DataFrame:
    """Against the ideal learner, in the first trial of a block, the second, and so on."""
    played = as_block_trials(trials, task)
    return means({"position": played.position + 1}, trial_regrets(played), "regret")


def _trials_since_a_switch(played: BlockTrials) -> Ints:
    """0 in the first trial under a new prior, and -1 until a block's first switch."""
    index = np.arange(len(played))
    switched = (played.prior_b != np.roll(played.prior_b, 1)) & (played.position > 0)
    latest = np.maximum.accumulate(np.where(switched, index, -1))
    return np.where(latest > index - played.position, index - latest, -1)


def regret_since_switch(trials: pd.DataFrame | BlockTrials, task: BlockTask) -> pd.DataFrame:
    """Regret and accuracy by the trials since the hidden prior last moved, from 0.

    The ideal learner is not told of a switch either, so its regret stays 0 as its accuracy dips.
    """
    played = as_block_trials(trials, task)
    if np.isnan(played.prior_b).any():
        raise InputError("regret_since_switch needs each trial's hidden prior, in a column prior_b")
    since = _trials_since_a_switch(played)
    keys, block = {"trials_since_switch": since[since >= 0]}, played.episode[since >= 0]
    table = clustered_means(keys, trial_regrets(played)[since >= 0], "regret", block)
    accuracy = means(keys, played.correct[since >= 0].astype(float), "accuracy")
    return table.assign(accuracy=accuracy["accuracy"])


def _binned_prior(prior_b: Floats) -> Floats:
    odds = np.log10(prior_b / (1 - prior_b))
    return np.asarray(((odds / _PRIOR_BIN_LOG10).round() * _PRIOR_BIN_LOG10).round(9) + 0.0)


def choices_by_prior(trials: pd.DataFrame | BlockTrials, task: BlockTask) -> pd.DataFrame:
    """Samples taken, and the share of B, by the ideal learner's prior log odds in that trial."""
    played = as_block_trials(trials, task)
    keys = {"prior_log10": _binned_prior(played.ideal_prior_b)}
    table = clustered_means(keys, played.samples, "samples", played.episode)
    return table.assign(p_b=means(keys, 1.0 * (played.choice == 1), "p_b")["p_b"])


def starting_points(steps: pd.DataFrame) -> pd.DataFrame:
    """A network's lean before a trial's first sample, by the ideal learner's prior log odds.

    The lean is log10 of the policy's odds of B against A. Nothing is fitted to the prior. `low` and
    `high` hold the middle 95% of the trials.
    """
    if not isinstance(steps, pd.DataFrame) or "ideal_prior_b" not in steps:
        raise InputError("steps must be the step table that replay gives for blocks")
    first = steps[steps["step"] == 0]
    if first["p_b"].isna().any():
        raise InputError("starting_points needs a network, whose policy can be read")
    lean = np.log10(first["p_b"] / first["p_a"])
    bins = lean.groupby(_binned_prior(first["ideal_prior_b"]))
    table = bins.agg(count="size", lean_log10="mean")
    table = table.assign(low=bins.quantile(0.025), high=bins.quantile(0.975))
    return table.rename_axis("prior_log10").reset_index()


def wiped_between_trials(agent: Any) -> Callable[..., Floats]:
    """For `evaluate(intervene=...)`: every trial starts from the state that opens a block.

    For example, `evaluate(model, task, intervene=wiped_between_trials(model))`.
    """
    from hetevidence_gym.agents import Cell

    cell = Cell(agent)
    opening = cell.step(
        np.zeros((1, cell.state_size)), np.zeros((1, *agent.observation_space.shape))
    )
    return lambda states, step: np.where(step[:, None] == 0, opening, states)
