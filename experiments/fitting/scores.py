"""A data set against the optimum: all of it, each subject, and each condition."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from hetevidence_gym.experiments.evaluation.assumptions import ReturnCheck
from hetevidence_gym.experiments.evaluation.scoring import Tally, trial_regrets
from hetevidence_gym.experiments.trials.dataset import Dataset


def scores_of(
    data: Dataset,
) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]], list[str]]:
    """Of all trials, of each subject and of each condition, and any doubts about regret."""
    subject, names = data.subjects
    total, of_subjects, of_conditions, doubts = Tally(), [Tally() for _ in names], [], []
    for name, (rows, trials) in data.parts.items():
        regrets = trial_regrets(trials)
        total.add(trials, regrets)
        of_conditions.append({"condition": name, **asdict(Tally().add(trials, regrets).score())})
        if doubt := ReturnCheck(trials.task).add(trials, regrets).disagreement():
            doubts.append(f"in the condition {name}, {doubt}" if len(data.parts) > 1 else doubt)
        for index, own in pd.Series(rows).groupby(subject[rows]).indices.items():
            of_subjects[index].add(trials.select(own), regrets[own])
    by_subject = [
        {"subject": name} | {k: v for k, v in asdict(tally.score()).items() if k != "optimal_value"}
        for name, tally in zip(names, of_subjects, strict=True)
    ]
    return asdict(total.score()), by_subject, of_conditions, doubts
