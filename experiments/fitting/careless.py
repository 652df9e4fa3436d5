"""Subjects whose choices have nothing to do with the evidence.

A model of a subject would give them a very high bound and many lapses, and they would drag the
population after them. The test uses no such model, so it is the same for all of them. It weighs
two logistic regressions on the lead, which is taken in units of its own root mean square:

- Of the choice. A careless subject's slope is 0, and any other's at least `_LEAST_SLOPE`.
- Of stopping, on the lead's size. This can only tip the balance, since a careful subject may stop
  at random, and a careless one after a set number of samples.
"""

import numpy as np
import pandas as pd
from scipy.special import log_expit, logsumexp

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.normative import Belief

_LEAST_SLOPE = 0.9  # about 70% of choices then take the side that the evidence favours
_SLOPES, _FLAT = np.geomspace(_LEAST_SLOPE, 20, 25), np.zeros(1)
_STOPPING_SLOPES = np.geomspace(0.4, 10, 25)
_INTERCEPTS = np.linspace(-12, 6, 145)
# The prior chance that when a subject stops has nothing to do with the evidence.
_IF_CARELESS, _IF_CAREFUL = 0.8, 0.05
_DECISIVE = np.log(20)
_LARGEST_LEAD = 3  # so that one lapse on overwhelming evidence counts little


def _in_own_units(lead: Floats) -> Floats:
    scaled = lead / (np.sqrt(np.mean(lead**2)) or 1)
    return np.asarray(scaled.clip(-_LARGEST_LEAD, _LARGEST_LEAD))


def _log_evidence(lead: Floats, happened: Floats, slopes: Floats, intercept_sd: float) -> float:
    (lead, sign), counts = np.unique([lead.round(1), 2 * happened - 1], axis=1, return_counts=True)
    logits = sign * (slopes[:, None, None] * lead + _INTERCEPTS[:, None])
    of_prior = -((_INTERCEPTS / intercept_sd) ** 2) / 2
    return float(logsumexp(log_expit(logits) @ counts + of_prior) - np.log(len(slopes)))


def _from_stopping(decisions: pd.DataFrame) -> float:
    """The log Bayes factor for carelessness."""
    free = decisions[decisions["free"]]
    if free.empty:
        return 0.0
    size, stops = _in_own_units(free["lead"].abs().to_numpy()), free["action"].to_numpy() != SAMPLE
    both = [_log_evidence(size, stops, slopes, 4) for slopes in (_FLAT, _STOPPING_SLOPES)]
    careless, careful = (logsumexp(both, b=[p, 1 - p]) for p in (_IF_CARELESS, _IF_CAREFUL))
    return float(careless - careful)


def _flag(decisions: pd.DataFrame) -> str:
    chosen = decisions[(decisions["action"] != SAMPLE) & (decisions["lead"].abs() > 1e-9)]
    if chosen.empty:
        return ""
    lead, for_b = _in_own_units(chosen["lead"].to_numpy()), chosen["action"].to_numpy()
    follows, ignores, opposes = (
        _log_evidence(lead, for_b, slopes, 1.5) for slopes in (_SLOPES, _FLAT, -_SLOPES)
    )
    share = (
        f"{np.mean((lead > 0) == for_b):.0%} of {len(lead):,} choices take the side that the "
        "evidence favours"
    )
    if opposes - max(follows, ignores) > _DECISIVE:
        return f"only {share}; were the keys the other way round?"
    from_choices = ignores - follows
    if from_choices > 0 and from_choices + _from_stopping(decisions) > _DECISIVE:
        return f"{share}, which is about chance"
    return ""


def flags(data: Dataset) -> dict[str, str]:
    """Why each subject who looks careless does."""
    (subject, names), tables = data.subjects, []
    for rows, trials in data.parts.values():
        made = trials.decisions
        lead = made.evidence_log10 - Belief(trials.task).indifference(made.step)
        columns = {"lead": lead, "action": made.action, "free": made.free}
        tables.append(pd.DataFrame(columns, subject[rows[made.trial]]))
    found = {names[index]: _flag(own) for index, own in pd.concat(tables).groupby(level=0)}
    return {name: reason for name, reason in found.items() if reason}
