"""Regret in an active task, split by what was done wrongly. The parts sum to the whole."""

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.evaluation.scoring import action_values
from hetevidence_gym.experiments.trials.active import ActiveTrials

CAUSES = "wrong source", "stopping too soon", "stopping too late", "wrong choice"


def regret_by_trial_and_cause(trials: ActiveTrials) -> pd.DataFrame:
    """Stopping is judged by the best choice against the best source, whichever was then taken."""
    parts = []
    for chunk in trials.chunks():
        values, decisions = action_values(chunk), chunk.decisions
        first_source = chunk.task.actions.first_source
        taken = values[np.arange(len(values)), decisions.action]
        choosing, looking = (
            values[:, :first_source].max(axis=1),
            values[:, first_source:].max(axis=1),
        )
        looked = decisions.action >= first_source
        lost = (
            np.where(looked, looking - taken, 0),
            np.where(looked, 0, np.maximum(looking - choosing, 0)),
            np.where(looked, np.maximum(choosing - looking, 0), 0),
            np.where(looked, 0, choosing - taken),
        )
        parts.append(np.column_stack([np.bincount(decisions.trial, e, len(chunk)) for e in lost]))
    return pd.DataFrame(np.concatenate(parts), columns=CAUSES)
