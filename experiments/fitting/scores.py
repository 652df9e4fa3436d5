"""A data set against the optimum: all of it, each subject, and each condition."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.assumptions import ReturnCheck
from hetevidence_gym.experiments.evaluation.scoring import TIMED, Tally, trial_regrets
from hetevidence_gym.experiments.trials.base import BaseTrials
from hetevidence_gym.experiments.trials.dataset import Dataset

_OF_FINISHED_TRIALS = ("regret", "regret_se", "mean_samples", *TIMED)


def score_of(parts: Sequence[tuple[BaseTrials, Floats]]) -> dict[str, Any]:
    """From trials and their regrets. One with no answer is not a quick and faultless decision.

    So regret, samples and rates leave those out, and are None if no trial is left.
    """
    whole, finished = Tally(), Tally()
    for trials, regrets in parts:
        whole.add(trials, regrets)
        if not trials.unfinished.all():
            finished.add(trials.finished(), regrets[~trials.unfinished])
    own = asdict(finished.score()) if finished.trials else {}
    return asdict(whole.score()) | {name: own.get(name) for name in _OF_FINISHED_TRIALS}


def scores_of(
    data: Dataset,
) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]], list[str]]:
    """Of all trials, of each subject and of each condition, and any doubts about regret."""
    subject, names = data.subjects
    of_subjects: list[list[tuple[BaseTrials, Floats]]] = [[] for _ in names]
    of_conditions, doubts = {}, []
    for name, (rows, trials) in data.parts.items():
        regrets = trial_regrets(trials)
        of_conditions[name] = trials, regrets
        if doubt := ReturnCheck(trials.task).add(trials, regrets).disagreement():
            doubts.append(f"in the condition {name}, {doubt}" if len(data.parts) > 1 else doubt)
        for index, own in pd.Series(rows).groupby(subject[rows]).indices.items():
            of_subjects[index].append((trials.select(own), regrets[own]))
    by_condition = [{"condition": name, **score_of([each])} for name, each in of_conditions.items()]
    for name in (each["condition"] for each in by_condition if each["regret"] is None):
        raise InputError(
            f"no trial{f' in the condition {name}' * (len(by_condition) > 1)} has a choice. Are "
            "the choices in another column? Otherwise leave these trials out with --where"
        )
    by_subject = [
        {"subject": name} | {k: v for k, v in score_of(parts).items() if k != "optimal_value"}
        for name, parts in zip(names, of_subjects, strict=True)
    ]
    return score_of(list(of_conditions.values())), by_subject, by_condition, doubts
