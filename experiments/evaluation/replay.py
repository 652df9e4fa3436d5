"""Showing a network the stimuli of any trials."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.evaluation.seeing import normaliser_of, require_same_observations
from hetevidence_gym.experiments.trials.table import TrialTable, as_trials
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task

if TYPE_CHECKING:
    from hetevidence_gym.agents import RecurrentA2C


def replay(
    agent: "RecurrentA2C", trials: TrialTable, task: Task, hidden: bool = True
) -> pd.DataFrame:
    """Show a network the stimuli of these trials, whoever played them, and record each step."""
    from hetevidence_gym.agents.probes import advance, read_heads

    table, trials = trials, as_trials(trials, task)
    if not hasattr(getattr(agent, "policy", None), "recur"):
        raise InputError(f"agent must be a network with a GruPolicy, got {agent!r}")
    require_same_observations(agent, task.source.observation_space())
    normalised = normaliser_of(agent, np.zeros(task.source.observation_space().shape))
    agent.policy.set_training_mode(False)
    labels = {"trial": np.arange(len(trials)) + 1}
    if isinstance(table, pd.DataFrame):
        labels |= {name: table[name].to_numpy() for name in ("trial", "subject") if name in table}
    decisions, units = trials.decisions, agent.policy.gru.hidden_size
    stimuli = np.append(trials.stimuli, 0)
    outputs = np.empty((len(decisions.step), 4))
    kept = np.empty((len(decisions.step), units if hidden else 0), np.float32)
    state = np.zeros((len(trials), units), np.float32)
    order = np.argsort(decisions.step, kind="stable")
    for step, rows in enumerate(np.split(order, np.bincount(decisions.step).cumsum()[:-1])):
        trial = decisions.trial[rows]
        shown = np.full(len(rows), step > 0 and task.shows_at(step - 1))
        observations = task.source.observe(stimuli[trials.starts[trial] + step - 1], shown)
        latest, state[trial] = advance(agent.policy, state[trial], normalised(observations))
        outputs[rows, :3], outputs[rows, 3] = read_heads(agent.policy, latest)
        kept[rows] = latest[:, : kept.shape[1]]
    columns = {
        "trial": labels["trial"][decisions.trial],
        "step": decisions.step,
        "evidence_log10": decisions.evidence_log10,
        "log10_odds": Belief(task).log10_odds(decisions.evidence_log10, decisions.step),
        "action": decisions.action,
        **dict(zip(("p_a", "p_b", "p_sample"), outputs.T, strict=False)),
        "value": outputs[:, 3] * getattr(agent, "reward_scale", 1.0),
    }
    if "subject" in labels and len(set(labels["subject"])) > 1:
        columns["subject"] = labels["subject"][decisions.trial]
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(kept).add_prefix("h")], axis=1)
