"""What a reader of a fit should be told, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hetevidence_gym.describing import in_words
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.labels import some_of
from hetevidence_gym.experiments.observers.parameter import CONFOUND, DETAIL
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.experiments.people.fitting.parameters import (
    MOST_CONFOUND_TERMS,
    confound_terms,
)
from hetevidence_gym.experiments.people.fitting.posterior import Fitted

FEWEST_TRIALS = 100  # for a fit of one subject's trials alone
_FEWEST_SUBJECTS = 6
_FAR_IN_THE_PRIOR = 3  # prior SDs
_MOSTLY_PRIOR = 0.5  # the share of the prior's variance that is left


def about_the_data(data: Dataset) -> list[str]:
    notes, tasks = [], data.tasks.values()
    if any("prior" in task.assumed for task in tasks):
        notes.append("no prior was given, so every hidden state is taken to be as likely")
    if any(task.timing for task in tasks):
        notes.append(
            "rates count the seconds that the task's timing gives, not response times; and each "
            "condition is taken to have its own rate, as when conditions come in blocks"
        )
    if any(getattr(task, "hazard", 0) for task in tasks):
        notes.append(
            "the models let old evidence fade as an ideal observer of this hazard does. A leak "
            "above 0 is more forgetting than that, and below 0 less"
        )
    if data.gathered(lambda trials: trials.head_start).any():
        notes.append(
            "the models, regret and the optimal value allow for each trial's start_log10. The "
            "optimum's accuracy, samples and curves in the report are those of a trial without one"
        )
    if unfinished := int(data.gathered(lambda trials: trials.unfinished).sum()):
        notes.append(
            f"{unfinished:,} trials have no choice and did not reach a timeout deadline. Their "
            "samples are modelled, and what came next is taken as unobserved. Regret and mean "
            "samples leave them out"
        )
        subject, names = data.subjects
        answered = np.bincount(subject, data.gathered(lambda trials: ~trials.unfinished))
        if silent := [name for name, count in zip(names, answered, strict=True) if not count]:
            notes.append(f"these subjects never answered, and have no score: {some_of(silent)}")
    if timeouts := int(data.gathered(lambda trials: trials.timed_out).sum()):
        notes.append(
            f"{timeouts:,} trials reached the deadline with no choice, and count as errors"
        )
    if imposed := int(data.gathered(lambda trials: trials.imposed).sum()):
        notes.append(
            f"in {imposed:,} of the {len(data):,} trials the stop was imposed. They inform the "
            "weights, leak and noise, and say nothing of when to stop; their regret counts only "
            "the side chosen"
        )
    return notes


def about_pooling(trial_counts: list[int]) -> list[str]:
    notes = [
        "pooling subjects whose bounds differ can mimic a rising bound, because the hasty ones "
        "drop out first; pooled intervals also treat all trials as independent"
    ]
    if (few := sum(count < FEWEST_TRIALS for count in trial_counts)) == len(trial_counts):
        notes.append(
            f"with at most {max(trial_counts)} trials a subject, only the pooled fits mean "
            f"anything; a subject's own fit needs {FEWEST_TRIALS}"
        )
    elif few:
        notes.append(
            f"{few} subjects have under {FEWEST_TRIALS} trials, and count in the pooled fits only"
        )
    return notes


def about_failed_checks(diagnostics: Sequence[Mapping[str, Any]]) -> list[str]:
    return [
        f"the fit of {row['model']} failed its own checks, so nothing is called from it. For "
        f"{row['of']}, the check “{row['check']}” gives {row['value']:.3g} against a limit of "
        f"{row['limit']:g}. Fix that parameter, allow for fewer flaws, or exclude those subjects"
        for row in {
            each["model"]: each for each in diagnostics[::-1] if not each["passed"]
        }.values()
    ]


def about_the_size(fitted: Fitted) -> list[str]:
    prepared = fitted.problem.prepared
    if len(prepared.data) < FEWEST_TRIALS:
        return [f"with only {len(prepared.data)} trials in all, the fit means little"]
    note = (
        f"{prepared.subject_count} subjects say little about a population, so its intervals are "
        "wide and lean on the prior for how much subjects differ"
    )
    return [note] * (1 < prepared.subject_count < _FEWEST_SUBJECTS)


def about_the_prior(fitted: Fitted, estimates: Sequence[Mapping[str, Any]]) -> list[str]:
    layout, hierarchy, unknown, surprising = fitted.problem, fitted.problem.hierarchy, [], []
    distances = (
        np.abs(fitted.posterior.numbers.mean(axis=1) - hierarchy.prior_mean) / hierarchy.prior_sd
    )
    for row in estimates:
        if row["model"] != layout.name or row["parameter"] not in layout.fitted:
            continue
        parameter, free = layout.fitted[row["parameter"]]
        if parameter.role != DETAIL and row["prior_share"] >= _MOSTLY_PRIOR:
            unknown.append(parameter.meaning)
        is_small = (
            parameter.absent is not None
            and abs(row["estimate"] - parameter.absent) < parameter.negligible
        )
        if distances[free.coefficients.start] > _FAR_IN_THE_PRIOR and not is_small:
            surprising.append(parameter.meaning)
    notes = [f"the data say little about {in_words(unknown)}"] * bool(unknown)
    return notes + [
        f"the prior made the value found for {in_words(surprising)} very unlikely, and may "
        "still be holding it back. Give a wider prior to see"
    ] * bool(surprising)


def about_the_design(fitted: Fitted) -> list[str]:
    prepared, notes = fitted.problem.prepared, []
    free = (each.parameter for each in fitted.problem.free)
    confounds = [p.meaning for p in free if p.role == CONFOUND and p.name not in prepared.formulas]
    terms = list(prepared.terms[OF_THE_LEVEL].columns) if OF_THE_LEVEL in prepared.terms else []
    if confounds and terms and confound_terms(prepared):
        notes.append(
            f"{in_words(confounds)} may also differ by {prepared.formulas[OF_THE_LEVEL]}, so that "
            "such a difference is not taken for one in the bound"
        )
    elif confounds and terms:
        notes.append(
            f"the bound's formula has over {MOST_CONFOUND_TERMS} terms, so they act on the bound "
            f"alone. A difference in {in_words(confounds)} could be taken for one in it"
        )
    if len(prepared.data.parts) > 1 and not any(
        "condition" in f.casefold() for f in prepared.formulas.values()
    ):
        notes.append(
            "the bound is the same in all conditions; if it is not, that can mimic a rising bound"
        )
    return notes
