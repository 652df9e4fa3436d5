"""Do the subjects follow the evidence, and does the fitted model do what they do?"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.causes import CAUSES, regret_by_trial_and_cause
from hetevidence_gym.experiments.fitting.checks import Checks
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.normative.optimum import TIE

_MISFIT_SDS, _MISFIT_SHARE = 4, 0.03
_FOLLOWING_SDS = 3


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


def _events(task: Any, decisions: Any) -> dict[str, tuple[Any, Any]]:
    """For each: the decisions at which it could happen, and the actions that it means there."""
    actions = task.actions
    every, is_open = np.arange(actions.count), task.shows_at(decisions.step)
    events = {
        f"stops after {step}": (decisions.step == step, every < actions.first_source)
        for step in np.unique(decisions.step[is_open]).tolist()
    }
    for action, name in enumerate(actions.choices):
        events[f"chooses {name}"] = np.ones(len(is_open), bool), every == action
    if len(actions.sources) > 1:
        for action, name in enumerate(actions.sources, actions.first_source):
            events[f"samples {name}"] = is_open, every == action
        events["stays with a source"] = (
            is_open & (decisions.step > 0),
            every == decisions.previous[:, None],
        )
    return events


def rates(task: Any, decisions: Any, chances: Floats) -> pd.DataFrame:
    """How often each event happened, and how often it should have in the very same states."""
    taken, rows = np.eye(chances.shape[1])[decisions.action], []
    for event, (where, means) in _events(task, decisions).items():
        if where.any():
            observed, expected = ((each * means).sum(axis=1)[where] for each in (taken, chances))
            sd = np.sqrt(max((expected * (1 - expected)).sum(), 0) + 1)  # the 1 is for rare events
            rows.append(
                (
                    event,
                    where.sum(),
                    observed.mean(),
                    expected.mean(),
                    (observed - expected).sum() / sd,
                )
            )
    return pd.DataFrame(rows, columns=["event", "count", "observed", "fitted", "z"])


def regret_by_cause(data: Dataset) -> dict[str, pd.DataFrame]:
    """Of each subject; and in each condition, where each of several subjects counts once."""

    def causes(trials: Any) -> Any:
        return np.where(trials.unfinished[:, None], np.nan, regret_by_trial_and_cause(trials))

    lost, rows = pd.DataFrame(data.gathered(causes), columns=CAUSES), []
    for condition, (own, _) in data.parts.items():
        units = lost.iloc[own].dropna()
        subject = data.labels["subject"][units.index]
        if subject.nunique() > 1:
            units = units.groupby(subject).mean()
        half = stdtrit(len(units) - 1, 0.975) * units.sem()
        for cause, mean in units.mean().items():
            rows.append(
                (condition, cause, mean, np.maximum(mean - half[cause], 0), mean + half[cause])
            )
    by_condition = pd.DataFrame(rows, columns=["condition", "cause", "regret", "low", "high"])
    return {"regret_sources": by_condition, "subjects": lost.groupby(data.labels["subject"]).mean()}


def misfit(table: pd.DataFrame) -> list[str]:
    gaps = (table["observed"] - table["fitted"]).abs()
    missed = table[(table["z"].abs() > _MISFIT_SDS) & (gaps > _MISFIT_SHARE)]
    if missed.empty:
        return []
    worst = missed.loc[missed["z"].abs().idxmax()]
    where = f" in {worst['condition']}" if table["condition"].nunique() > 1 else ""
    return [
        f"the soft-optimal model does not describe these subjects: {len(missed)} of {len(table)} "
        f"rates are off, most of all '{worst['event']}'{where}, at {worst['observed']:.0%} of "
        f"decisions against a fitted {worst['fitted']:.0%}. Do not read its parameters as theirs. "
        "Regret does not depend on the model"
    ]
