"""Analyses that need only a trial table. Each returns a table with a 95% interval, low to high."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hetevidence_gym.actions import CHOOSE_B, NO_CHOICE, SAMPLE
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.core.dataset import by_condition
from hetevidence_gym.experiments.core.intervals import Z95, binned, means, proportions, wilson
from hetevidence_gym.experiments.core.kinds_of_trials import TrialTable, as_trials
from hetevidence_gym.experiments.core.scoring import action_gaps
from hetevidence_gym.experiments.core.trials import as_any_trials
from hetevidence_gym.normative import Belief
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.task import Task


def last_free_step(task: Task, steps: Ints) -> int:
    """The last at which a sample can still be had, unless hardly any of `steps` get that far."""
    late = max(int(np.quantile(steps, 0.98)), 2) if len(steps) else 2
    return late if task.deadline is None else max(min(task.deadline - 1, max(late, 9)), 0)


@by_condition
def evidence_at_decision(trials: TrialTable, task: Task) -> pd.DataFrame:
    """Mean and SD of the summed evidence for the chosen side, by samples taken.

    Like the bound, it is measured from where A and B pay the same. It uses correct trials, as
    the study does, and any whose target is unknown. This is not the bound: see `bound_by_step`.
    """
    trials = as_trials(trials, task)
    used = trials.correct | ((trials.target == NO_CHOICE) & (trials.choice != NO_CHOICE))
    lead = trials.final_evidence_log10 - Belief(task).indifference(trials.samples)
    for_choice = lead * (2 * trials.choice - 1)
    table = means({"samples": trials.samples[used]}, for_choice[used], "evidence_log10")
    return table.rename(columns={"sd": "sd_log10"})


@by_condition
def sampling_probability(
    trials: TrialTable, task: Task, steps: Sequence[int] | None = None
) -> pd.DataFrame:
    """P(sample) against summed evidence: by default at an early, a middle and a late step."""
    trials = as_trials(trials, task)
    decisions = trials.decisions
    if steps is None:
        last = last_free_step(task, trials.samples)
        steps = (min(2, last), min((2 + last) // 2, last), last)
    used = np.isin(decisions.step, steps) & ~trials.imposed[decisions.trial]
    evidence = binned(decisions.evidence_log10[used], task)
    keys = {"step": decisions.step[used], "evidence_log10": evidence}
    return proportions(keys, decisions.action[used] == SAMPLE, "p_sample")


@by_condition
def accuracy_by_evidence(trials: TrialTable, task: Task) -> pd.DataFrame:
    """Accuracy against |summed evidence| at the choice. `bayes` is an ideal observer's there."""
    trials = as_trials(trials, task)
    used = (trials.choice != NO_CHOICE) & (trials.target != NO_CHOICE)
    evidence = trials.final_evidence_log10[used]
    keys = {"abs_evidence_log10": binned(np.abs(evidence), task)}
    p_b = Belief(task).p_b(evidence, trials.samples[used])
    bayes = means(keys, np.maximum(p_b, 1 - p_b), "bayes")["bayes"]
    return proportions(keys, trials.correct[used], "accuracy").assign(bayes=bayes)


@by_condition
def psychometric(trials: TrialTable, task: Task) -> pd.DataFrame:
    """P(choose B) against the summed evidence at the choice."""
    trials = as_trials(trials, task)
    used = trials.choice != NO_CHOICE
    keys = {"evidence_log10": binned(trials.final_evidence_log10[used], task)}
    return proportions(keys, trials.choice[used] == CHOOSE_B, "p_choose_b")


@by_condition
def decision_times(trials: TrialTable, task: AnyTask) -> pd.DataFrame:
    """The share of trials that end after each number of samples, of those that end at all."""
    played = as_any_trials(trials, task)
    counts = np.bincount(played.samples[~played.unfinished], minlength=1)
    low, high = wilson(counts, total := max(counts.sum(), 1))
    table = {"samples": np.arange(len(counts)), "count": counts, "share": counts / total}
    return pd.DataFrame(table | {"low": low, "high": high})


@by_condition
def regret_map(trials: TrialTable, task: Task) -> pd.DataFrame:
    """The regret lost at each (step, summed evidence). The cells sum to the total."""
    trials, parts = as_trials(trials, task), []
    for chunk in trials.chunks():
        gaps, decisions = action_gaps(chunk), chunk.decisions
        cells = {"step": decisions.step, "evidence_log10": binned(decisions.evidence_log10, task)}
        sums = {"count": 1, "regret": gaps / len(trials), "square": gaps**2 / len(trials)}
        parts.append(pd.DataFrame(cells | sums).groupby(list(cells)).sum())
    table = pd.concat(parts).groupby(level=[0, 1]).sum().reset_index()
    variance = (table.pop("square") - table["regret"] ** 2).clip(lower=0)
    half = Z95 * np.sqrt(variance / len(trials))
    return table.assign(low=(table["regret"] - half).clip(lower=0), high=table["regret"] + half)
