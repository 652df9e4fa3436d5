"""A subject who pays no attention: stops with some constant chance, and picks at random.

Any other model would give such a subject a very high bound and many lapses, and the population
would be dragged after it. So in a population each subject is careless with the chance `SHARE`.
"""

import numpy as np
from scipy.special import betaln, gammaln

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.observers.stages import Confidence, ResponseTime
from hetevidence_gym.experiments.trials.base import BaseTrials

SHARE = 0.05


def _counts(trials: BaseTrials) -> Floats:
    """A row a trial: stops and samples where it was free, and then where the deadline had come."""
    task, made = trials.task, trials.decisions
    stops, is_open = made.action < task.actions.first_source, task.shows_at(made.step)
    is_own = (made.step >= task.min_samples) & ~trials.imposed[made.trial]
    kinds = [is_own & (is_open == a) & (stops == b) for a in (True, False) for b in (True, False)]
    sources = task.tracker().open_actions(trials.states)[:, task.actions.first_source :].sum(axis=1)
    of_picks = -np.log(np.where(stops, len(task.actions.choices), np.maximum(sources, 1)))
    columns = *kinds, of_picks * (stops | is_own)
    return np.column_stack([np.bincount(made.trial, each, len(trials)) for each in columns])


def log_likelihood_if_careless(prepared: PreparedData, scores_overruns: bool) -> Floats:
    """Of each subject, over uniform priors on its own chances."""
    subject, data = prepared.subject, prepared.data
    stops, samples, in_time, overruns, found = (
        np.bincount(subject, each) for each in data.gathered(_counts).T
    )
    found += betaln(1 + stops, 1 + samples) + scores_overruns * betaln(1 + in_time, 1 + overruns)
    for stage in prepared.responses:
        given = ~np.isnan(observed := stage.observed(data.labels))
        if isinstance(stage, Confidence):
            counts = np.zeros((len(found), levels := len(stage.levels)))
            np.add.at(counts, (subject[given], observed[given].astype(np.intp)), 1)
            found += gammaln(1 + counts).sum(axis=1) + gammaln(levels)
            found -= gammaln(levels + counts.sum(axis=1))
        elif isinstance(stage, ResponseTime):
            is_free = data.gathered(lambda t: t.task.shows_at(t.samples) & ~t.imposed)
            found -= np.log(stage.sample_seconds) * np.bincount(subject, given & is_free)
    return np.asarray(found)
