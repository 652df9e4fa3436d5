"""What a reader of a fit should be told, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments.fitting.comparison import failed_models, gaps
from hetevidence_gym.experiments.fitting.estimates import MOSTLY_PRIOR
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.layout import MOST_CONFOUND_TERMS, confound_terms
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL
from hetevidence_gym.experiments.inference.infer import RIDGE
from hetevidence_gym.experiments.observers.parameter import CONFOUND, DETAIL
from hetevidence_gym.experiments.reading.participants import some_of
from hetevidence_gym.experiments.trials.dataset import Dataset

FEWEST_TRIALS = 100  # for a fit of one subject's trials alone
_FEWEST_SUBJECTS = 6
_FAR_IN_THE_PRIOR = 3  # prior SDs
_ERROR_FROM_PEAKS = 5.0  # of a log evidence


def in_words(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def about_the_data(data: Dataset) -> list[str]:
    notes = []
    chose = (trials for _, trials in data.parts.values() if not trials.imposed.all())
    if assumed := [trials.task for trials in chose if "cost" in trials.task.assumed]:
        notes.append(
            f"no cost was given, so regret assumes {value_text(assumed[0].cost)} a sample against "
            f"a reward of {value_text(assumed[0].reward)}. Whether the subjects stop too soon or "
            "too late depends on it"
        )
    tasks = data.tasks.values()
    if any(task.timing for task in tasks):
        notes.append(
            "rates count the seconds that the task's timing gives, not response times; and each "
            "condition is taken to have its own rate, as when conditions come in blocks"
        )
    if any(task.hazard for task in tasks):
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


def about_failed_checks(models: Mapping[str, Any]) -> list[str]:
    if not (failed := failed_models(models)):
        return []
    rows = (row for name in failed for row in models[name]["diagnostics"] if not row["passed"])
    found = "; ".join(
        f"{row['model']}: {row['check']}, {row['value']:.2g} against a limit of {row['limit']:g}"
        for row in rows
    )
    return [
        f"the fit of {in_words(failed)} failed its own checks, even with more work ({found}). No "
        "model is named best, and nothing is called from such a fit. Allow for fewer flaws, leave "
        "that model out, or try --sampler nuts"
    ]


def about_subjects_peaks(models: Mapping[str, Any]) -> list[str]:
    """Sampling alone leaves an error of about 1. One far larger comes from subjects' peaks."""
    errors = {name: each.get("log_evidence_se", 0) for name, each in models.items()}
    return [
        f"in the {name} model some subjects can be explained in several ways, and the two searches "
        f"did not meet the same ones. Its log evidence is unsure by about {error:,.0f}, and its "
        "estimates may change with the seed by more than their intervals say"
        for name, error in errors.items()
        if error > _ERROR_FROM_PEAKS
    ]


def about_a_ridge(name: str, diagnostics: Sequence[Mapping[str, Any]]) -> list[str]:
    if not any(row["check"] == RIDGE for row in diagnostics):
        return []
    return [
        f"in the {name} model some parameters can stand in for each other, and its two searches "
        "settled on different mixes that fit about equally well. The intervals span both, so read "
        "them and not the estimates alone"
    ]


def about_the_fit(
    fitted: Fitted, models: Mapping[str, Any], subjects: Sequence[tuple[Any, Mapping[str, Any]]]
) -> list[str]:
    prepared, best, notes = fitted.prepared, fitted.best, []
    if len(prepared.data) < FEWEST_TRIALS:
        notes.append(f"with only {len(prepared.data)} trials in all, the fits mean little")
    if 1 < prepared.subject_count < _FEWEST_SUBJECTS:
        notes.append(
            f"{prepared.subject_count} subjects say little about a population, so its intervals "
            "are wide and lean on the prior for how much subjects differ"
        )
    if close := [gap.model for gap in gaps(models, best) if not gap.is_decisive]:
        notes.append(
            f"the data cannot tell {best} from {in_words(close)}: the gap in log evidence is too "
            "small"
        )
    notes += about_a_ridge(best, models[best]["diagnostics"])
    notes += _about_the_prior(fitted, models[best]["estimates"])
    return notes + _about_the_design(fitted) + _about_one_sided_subjects(fitted, subjects)


def _about_the_prior(fitted: Fitted, found: Mapping[str, Any]) -> list[str]:
    fit, unidentified, of_prior, surprising = fitted.fits[fitted.best], [], [], []
    hierarchy, centre = fit.problem.hierarchy, fit.posterior.coefficients.mean(axis=0)
    for free in fit.problem.free:
        parameter, row, mean = free.parameter, found[free.parameter.name], free.coefficients.start
        if parameter.role == DETAIL:
            continue
        if row["prior_share"] >= MOSTLY_PRIOR:
            of_prior.append(parameter.meaning)
        elif not row["identified"]:
            unidentified.append(parameter.meaning)
        far = (
            abs(centre[mean] - hierarchy.prior_mean[mean])
            > _FAR_IN_THE_PRIOR * hierarchy.prior_sd[mean]
        )
        is_absent = (
            parameter.absent is not None
            and abs(row["estimate"] - parameter.absent) < parameter.negligible
        )
        if far and not is_absent:
            surprising.append(parameter.meaning)
    opening, notes = f"in the {fitted.best} model", []
    if unidentified:
        notes.append(
            f"{opening} the data cannot identify {in_words(unidentified)}: the interval is too "
            "wide to use"
        )
    if of_prior:
        notes.append(
            f"{opening} the data cannot identify {in_words(of_prior)}: they add little to the prior"
        )
    if surprising:
        notes.append(
            f"{opening} the prior made the value found for {in_words(surprising)} very unlikely, "
            "and may still be holding it back. Give a wider prior to see"
        )
    return notes


def _about_the_design(fitted: Fitted) -> list[str]:
    prepared, notes = fitted.prepared, []
    confounds = [
        each.parameter.meaning
        for each in fitted.fits[fitted.best].problem.free
        if each.parameter.role == CONFOUND and each.parameter.name not in prepared.formulas
    ]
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
    if len(prepared.data.parts) > 1 and not any("condition" in term.casefold() for term in terms):
        notes.append(
            "the bound is the same in all conditions; if it is not, that can mimic a rising bound"
        )
    return notes


def _about_one_sided_subjects(
    fitted: Fitted, subjects: Sequence[tuple[Any, Mapping[str, Any]]]
) -> list[str]:
    level = fitted.fits[fitted.best].problem.level
    if level is None or fitted.prepared.subject_count == 1:
        return []
    parameter = level.parameter
    names = [
        name
        for name, (_, own) in zip(fitted.prepared.data.subjects[1], subjects, strict=True)
        if own[fitted.best]["estimates"][parameter.name]["high"] == parameter.high
    ]
    if not names:
        return []
    return [
        f"for {len(names)} of the subjects ({', '.join(names[:5])}{', ...' if names[5:] else ''}) "
        f"the trials give only a lower limit on {parameter.meaning}, so their own estimates of it "
        "are not identified"
    ]


def yardstick_finding(gain: Mapping[str, Any]) -> str:
    plain = "Yes" if gain["low"] > 0 else "None is found"
    return (
        f"Do the models miss something? {plain}: on held-out trials, a small network fitted to the "
        f"actions has a log likelihood {gain['gain']:+,.0f} ({gain['low']:,.0f} to "
        f"{gain['high']:,.0f}) from that of {gain['over']}, the best of them."
    )
