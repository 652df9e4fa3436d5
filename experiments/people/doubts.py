"""Signs that the trials are not what the task says, looked for before anything is fitted."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hetevidence_gym.actions import NO_CHOICE, SAMPLE
from hetevidence_gym.describing import value_text
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.core.trials import positions_within
from hetevidence_gym.normative import Belief
from hetevidence_gym.normative.optimum import TIE

_CLEAR = 3.3  # standard errors
_FEWEST_TRIALS = 40
_LAGS = range(9)
# With this many comparable decisions, a correlation of 0.1 with the evidence would have shown.
_DECISIONS_THAT_WOULD_SHOW = 1_100
_NOTABLE_DISTANCE = 0.1  # between two distributions: the share that would have to move
_FOLLOWING_SDS = 3


@dataclass(frozen=True)
class Checks:
    warnings: list[str]
    choices_follow_evidence: bool
    stops_follow_evidence: bool | None  # None if there are too few decisions to say


def check(data: Dataset) -> Checks:
    lead = data.gathered(lambda t: t.final_evidence_log10 - Belief(t.task).indifference(t.samples))
    choice, target = data.gathered(lambda t: t.choice), data.gathered(lambda t: t.target)
    of_choices = _choices(lead, choice, target)
    notes = [of_choices] if of_choices else _reversed_subjects(data, lead, choice)
    if not of_choices and _agreement(lead, target)[1] < -_CLEAR:
        notes.append(
            "the target is usually the side that the evidence speaks against, although the choices "
            "follow the evidence. Accuracy is then wrong; check how the target column is coded"
        )
    for name, (_, trials) in data.parts.items():
        if problem := _stimuli(trials):
            where = f" in the condition {name}" if len(data.parts) > 1 else ""
            notes.append(
                f"the stimuli{where} are implausible under the task: {problem}. Check --evidence, "
                "--difficulty and the order of --stimulus-names"
            )
    return Checks(notes, not of_choices, _stops_follow_evidence(data))


def _agreement(lead: Floats, side: Floats) -> tuple[float, float]:
    """The share of sides that the evidence favours, and the z score of their correlation."""
    known = (side != NO_CHOICE) & (np.abs(lead) > 1e-9)
    favoured, side = lead[known] > 0, side[known]
    if len(side) < 2 or not favoured.std() or not side.std():
        return float(np.mean(favoured == side)) if len(side) else np.nan, 0.0
    return float(np.mean(favoured == side)), float(
        np.corrcoef(favoured, side)[0, 1] * len(side) ** 0.5
    )


def _choices(lead: Floats, choice: Floats, target: Floats) -> str | None:
    share, z = _agreement(lead, choice)
    answered = choice[(choice != NO_CHOICE) & (np.abs(lead) > 1e-9)]
    if z < -_CLEAR:
        targets_too = _agreement(lead, target)[1] < -_CLEAR
        cause = (
            "The targets oppose it too, so the stimuli are probably in the opposite order, or A "
            "and B are swapped: see --stimulus-names and --choice-labels"
            if targets_too
            else "The labels for A and B are probably swapped, or the stimuli are in the opposite "
            "order: see --choice-labels and --stimulus-names"
        )
        return (
            f"choices oppose the evidence: only {share:.0%} take the side that it favours. {cause}"
        )
    one_sided = min(np.mean(lead > 0), np.mean(lead < 0)) < 0.05 and share > 0.5
    weak = z < 2 or (z < 0.1 * len(answered) ** 0.5)
    if len(answered) < _FEWEST_TRIALS or not weak or one_sided:
        return None
    text = f"choices ignore the evidence: {share:.0%} take the side that it favours. "
    if (commoner := max(answered.mean(), 1 - answered.mean())) > 0.62:
        return (
            f"{text}As {commoner:.0%} have the same label, the column probably says right or "
            "wrong, and not which side was chosen"
        )
    return f"{text}The stimuli may be in another order, or from other trials: see --stimulus-names"


def _reversed_subjects(data: Dataset, lead: Floats, choice: Floats) -> list[str]:
    groups = data.labels.groupby("subject", sort=False).indices.items()
    names = [name for name, rows in groups if _agreement(lead[rows], choice[rows])[1] < -_CLEAR]
    note = (
        f"choices oppose the evidence for {len(names)} of the subjects ({', '.join(names[:5])}). "
        "Were their keys the other way round?"
    )
    return [note] if names else []


def _stimuli(trials: Trials) -> str | None:
    """Stopping does not change how often each stimulus is seen, given the target and difficulty."""
    task, position = trials.task, positions_within(trials.samples)
    strength = float(task.strength_at(0))
    used = task.shows_at(position) & (task.strength_at(position) == strength)
    target = np.repeat(trials.target, trials.samples)
    if not task.source.is_sum:  # the target at the end need not be the one that made a sample
        target = np.full_like(target, NO_CHOICE)
    alike = task.source.independent and task.difficulty is None and task.prior_b == 0.5
    if not alike or (target == NO_CHOICE).any():
        used &= position == 0
    if used.sum() < _FEWEST_TRIALS:
        return None
    weights, by_hidden = task.source.outcomes(task.signed_scales * strength)
    by_target = (task.hidden_priors[:, None] * by_hidden).reshape(-1, 2, len(weights)).sum(axis=0)
    expected = np.vstack([by_target / by_target.sum(axis=1, keepdims=True), by_target.sum(axis=0)])
    kind = trials.stimuli[used].astype(np.intp)
    if task.source.stimulus_count is None:
        edges = (weights[1:] + weights[:-1]) / 2
        ranks = np.minimum((expected[2].cumsum() * 8).astype(np.intp), 7)
        kind = ranks[np.searchsorted(edges, task.source.weight_log10(trials.stimuli[used]))]
        expected = np.array([np.bincount(ranks, each, 8) for each in expected])
    seen = np.zeros_like(expected)
    np.add.at(seen, (target[used], kind), 1)  # an unknown target is -1, the last row
    expected *= seen.sum(axis=1, keepdims=True)
    possible = expected > 0
    misses = (seen - expected)[possible] ** 2 / expected[possible]
    surprise = chdtrc(len(misses), misses.sum())
    distance = np.abs(seen - expected).sum() / 2 / seen.sum()
    if surprise > 1e-5 or distance < _NOTABLE_DISTANCE:
        return None
    return f"{distance:.0%} of the samples would have to differ to match its frequencies"


def _stops_follow_evidence(data: Dataset) -> bool | None:
    """At one step, does a subject stop more where the evidence is, or lately was, stronger?"""
    covariance, variance, compared = np.zeros(len(_LAGS)), np.zeros(len(_LAGS)), 0
    for rows, trials in data.parts.values():
        decisions = trials.decisions
        free = np.flatnonzero(decisions.free)
        if not len(free):
            continue
        step = decisions.step[free]
        size = np.abs(decisions.evidence_log10 - Belief(trials.task).indifference(decisions.step))
        stratum, _ = pd.factorize(
            data.subjects[0][rows][decisions.trial[free]] * (step.max() + 1) + step
        )
        count = np.bincount(stratum)
        stop = decisions.action[free] != SAMPLE
        stop = stop - (np.bincount(stratum, stop) / count)[stratum]
        compared += int((count - 1)[np.bincount(stratum, step) > 0].sum())
        for lag in _LAGS:
            earlier = size[free - np.minimum(lag, step)].round(7)
            earlier = earlier - (np.bincount(stratum, earlier) / count)[stratum]
            covariance[lag] += stop @ earlier
            spreads = np.bincount(stratum, stop**2) * np.bincount(stratum, earlier**2)
            variance[lag] += (spreads / np.maximum(count - 1, 1)).sum()
    if (covariance > _CLEAR * np.sqrt(variance + 1e-9)).any():
        return True
    return False if compared >= _DECISIONS_THAT_WOULD_SHOW else None


def as_imposed(data: Dataset) -> Dataset:
    parts = {
        name: (rows, replace(trials, ended_by_experimenter=np.ones(len(trials), bool)))
        for name, (rows, trials) in data.parts.items()
    }
    return Dataset(data.labels.assign(stopped="imposed"), parts)


def check_active(data: Dataset) -> Checks:
    doubt = (
        "the choices do not follow the evidence. Check the order of --choice-labels and "
        "--stimulus-names, and that the rows of each source's p are hidden states"
    )
    follow = choices_follow_evidence(data)
    return Checks([] if follow else [doubt], follow, None)


def choices_follow_evidence(data: Dataset) -> bool:
    """Whether the samples raised the expected pay of what was chosen, as they would not by chance.

    It is true too where there are too few choices after a sample to tell.
    """
    gains = []
    trials: Any
    for _, trials in data.parts.values():
        task, rows = trials.task, np.flatnonzero(trials.choice != NO_CHOICE)
        moves = (task.beliefs(trials.final_counts[rows]) - task.hidden_priors) @ task.pay
        chosen = moves[np.arange(len(rows)), trials.choice[rows]]
        gains.append((chosen - moves.mean(axis=1)) / task.stake)
    gain = np.concatenate(gains)
    gain = gain[np.abs(gain) > TIE]
    return len(gain) < 50 or bool(gain.sum() > _FOLLOWING_SDS * np.linalg.norm(gain))


def about_the_cost(data: Dataset) -> list[str]:
    notes = []
    chose = (trials for _, trials in data.parts.values() if not trials.imposed.all())
    if assumed := [trials.task for trials in chose if "cost" in trials.task.assumed]:
        notes.append(
            f"no cost was given, so regret assumes {value_text(assumed[0].cost)} a sample against "
            f"a reward of {value_text(assumed[0].reward)}. Whether the subjects stop too soon or "
            "too late depends on it"
        )
    return notes
