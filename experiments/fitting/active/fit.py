"""`fit`, for an active task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, known_keys, whole
from hetevidence_gym.experiments.evaluation.causes import CAUSES, regret_by_trial_and_cause
from hetevidence_gym.experiments.fitting import cautions, estimates, preparing
from hetevidence_gym.experiments.fitting.active import checks
from hetevidence_gym.experiments.fitting.active.model import (
    EXTRA_COST,
    NAME,
    ActiveLikelihood,
    layout_of,
)
from hetevidence_gym.experiments.fitting.active.result import ActiveFit
from hetevidence_gym.experiments.fitting.draws import draw_table, draws_by_parameter
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.model_fit import posterior_of
from hetevidence_gym.experiments.fitting.prepared import MAX_SUBJECTS, PreparedData
from hetevidence_gym.experiments.fitting.scores import scores_of
from hetevidence_gym.experiments.inference.posterior import Posterior
from hetevidence_gym.experiments.processes import OnProgress
from hetevidence_gym.experiments.reading.layouts import TRAITS, Options, Source, read_trial_table
from hetevidence_gym.experiments.trials.dataset import Dataset, as_any_dataset

_EFFECT_COLUMNS = [
    "parameter",
    "term",
    "estimate",
    "low",
    "high",
    "scale",
    "p_above_0",
    "prior_share",
]
_VARIATION_COLUMNS = ["parameter", "term", "sd", "low", "high", "prior_share"]
_NOT_FOLLOWING = (
    "the choices do not follow the evidence, so nothing below should be read. Check the order of "
    "--choice-labels and --stimulus-names, and that the rows of each source's p are hidden states"
)


@dataclass(frozen=True)
class _Solved:
    problem: Layout
    posterior: Posterior
    likelihood: ActiveLikelihood


def fit_active(
    data: Source,
    task: ActiveTask | dict[str, ActiveTask],
    options: Options,
    *,
    effects: Mapping[str, Any] | None,
    fixed: Mapping[str, float],
    priors: Mapping[str, Any],
    exclude: Sequence[str],
    pooled: bool,
    sampler: str,
    seed: int,
    on_progress: OnProgress,
) -> ActiveFit:
    table, notes = _read(data, task, options)
    table, of_exclusions = preparing.without_excluded(table, exclude)
    subjects = whole("the number of subjects", table["subject"].nunique(), 1, MAX_SUBJECTS)
    population = subjects > 1 and not pooled
    formulas, of_formulas = preparing.plain_formulas(effects or {}, population)
    dataset = as_any_dataset(table, task)
    if effects != {} and len(dataset.parts) > 1 and EXTRA_COST not in fixed:
        formulas = {EXTRA_COST: "condition"} | formulas
    prepared = PreparedData(dataset, formulas, population, fixed=fixed, priors=priors)
    layout = layout_of(prepared)
    known_keys("parameter", fixed, [each.name for each in layout.declared])
    known_keys("fitted parameter", [*formulas, *priors], [f.parameter.name for f in layout.free])
    likelihood = ActiveLikelihood(layout)
    if not any(len(part.decisions.step) for part in likelihood.parts):
        raise InputError("the trials hold no decisions: none has a sample or a choice")
    with threadpool_limits(1):
        posterior = posterior_of(layout, likelihood, seed, on_progress, sampler)
        model_tables, draws = _tables_of(_Solved(layout, posterior, likelihood))
    predictions = checks.predictions(likelihood, posterior.points.means, list(dataset.parts))

    score, by_subject, by_condition, disagreements = scores_of(dataset)
    doubts = _about_failed_checks(posterior) + checks.misfit(predictions) + disagreements
    if not checks.choices_follow_evidence(dataset):
        doubts.insert(0, _NOT_FOLLOWING)
    notes = (
        of_exclusions + notes + of_formulas + [n for t in prepared.terms.values() for n in t.notes]
    )
    notes += _assumptions(prepared, score, model_tables["estimates"], subjects)
    lost = pd.DataFrame(dataset.gathered(_causes), columns=CAUSES)
    by_cause = lost.groupby(dataset.labels["subject"]).mean()
    return ActiveFit(
        **score,
        task=task,
        trials=table,
        warnings=list(dict.fromkeys(doubts + notes)),
        method={
            "population": population,
            "effects": formulas,
            "fixed": {name: float(value) for name, value in fixed.items()},
            "priors": {each.parameter.name: each.prior_summary for each in layout.free},
            "meanings": {each.name: each.meaning for each in layout.declared},
            "references": {k: v for t in prepared.terms.values() for k, v in t.references.items()},
            "sampler": sampler,
            "seed": seed,
            "doubts": doubts,
        },
        **model_tables,
        subjects=_without_empty_columns(by_subject).join(by_cause, on="subject"),
        conditions=_without_empty_columns(by_condition),
        regret_sources=_regret_sources(dataset, lost),
        predictions=predictions,
        _draws=draws,
    )


def _read(data: Source, task: Any, options: Options) -> tuple[pd.DataFrame, list[str]]:
    first, *others = [task] if isinstance(task, ActiveTask) else task.values()
    if any((t.actions, t.state_names) != (first.actions, first.state_names) for t in others):
        raise InputError(
            "the conditions must have the same names of choices, sources and hidden states; fit "
            "them one at a time with --where"
        )
    if options.choice_labels == Options.choice_labels:
        options = replace(options, choice_labels=first.actions.choices)
    table, notes = read_trial_table(data, task, options)
    table.attrs.pop(TRAITS, None)
    if "start_log10" in table or ("stopped" in table and (table["stopped"] == "imposed").any()):
        raise InputError("an active task has no head start, and no trials that are ended for it")
    return table, notes


def _causes(trials: Any) -> Any:
    return np.where(trials.unfinished[:, None], np.nan, regret_by_trial_and_cause(trials))


def _without_empty_columns(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _tables_of(solved: _Solved) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    draws, posterior, prepared = (
        draws_by_parameter(solved),
        solved.posterior,
        solved.problem.prepared,
    )
    names = prepared.data.subjects[1] if prepared.population else []
    own = estimates.of_subjects(solved) if prepared.population else []
    means = [{"parameter": name, **row} for name, row in estimates.means(solved, draws).items()]
    evidence = {key: getattr(posterior, key) for key in ("log_evidence", "log_evidence_se")}
    tables = {
        "models": pd.DataFrame([evidence | {"log_likelihood": posterior.log_likelihood}]),
        "estimates": pd.DataFrame(means),
        "effects": pd.DataFrame(estimates.effects(draws), columns=_EFFECT_COLUMNS),
        "variation": pd.DataFrame(estimates.variation(solved, draws), columns=_VARIATION_COLUMNS),
        "subject_estimates": pd.DataFrame(
            [
                {"subject": subject, "parameter": name, **row}
                for subject, rows in zip(names, own, strict=True)
                for name, row in rows.items()
            ],
            columns=["subject", *means[0]],
        ),
        "diagnostics": pd.DataFrame(c._asdict() | {"passed": c.passed} for c in posterior.checks),
        "draws": draw_table(draws),
    }
    for table in tables.values():
        table.insert(0, "model", NAME)
    return tables, tables.pop("draws")


def _regret_sources(data: Dataset, lost: pd.DataFrame) -> pd.DataFrame:
    """Each subject counts once, if there are several."""
    rows = []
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
    return pd.DataFrame(rows, columns=["condition", "cause", "regret", "low", "high"])


def _about_failed_checks(posterior: Posterior) -> list[str]:
    if not (failed := [each for each in posterior.checks if not each.passed]):
        return []
    found = "; ".join(f"{c.check}, {c.value:.2g} against a limit of {c.limit:g}" for c in failed)
    return [
        f"the fit failed its own checks, even with more work ({found}). Do not read its "
        "parameters. Fix one of them, or try --sampler nuts"
    ]


def _assumptions(
    prepared: PreparedData, score: dict[str, Any], means: pd.DataFrame, subjects: int
) -> list[str]:
    notes = []
    if any(task.assumed for task in prepared.data.tasks.values()):
        notes.append("no prior was given, so every hidden state is taken to be as likely")
    if score["timeouts"]:
        notes.append(
            f"{score['timeouts']:,} trials reached the deadline with no choice. Regret counts them "
            "as paying the least payoff, and the model scores only their samples"
        )
    if score["unfinished"]:
        notes.append(
            f"{score['unfinished']:,} trials end with no choice before the deadline, so regret "
            "and mean samples leave them out"
        )
    if len(prepared.data) < cautions.FEWEST_TRIALS:
        notes.append(f"with only {len(prepared.data)} trials in all, the fit means little")
    if subjects > 1 and not prepared.population:
        notes.append(
            "all trials are fitted as one subject's, so the intervals ignore how they differ"
        )
    unidentified = means["parameter"][
        ~means["identified"] & ~means["parameter"].isin(list(prepared.fixed))
    ]
    if len(unidentified):
        notes.append(f"the data say little about {cautions.in_words(list(unidentified))}")
    return notes
