"""`fit`: a lab's trials against models of the subject, the optimum and, if given, a network."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym import __version__, progress
from hetevidence_gym.checks import InputError, flag, seed_value, whole
from hetevidence_gym.experiments.core.processes import MAX_WORKERS, OnProgress
from hetevidence_gym.experiments.core.scoring import TIMED
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.people.describe import scores_of
from hetevidence_gym.experiments.people.doubts import about_the_cost
from hetevidence_gym.experiments.people.fitting import responses as further
from hetevidence_gym.experiments.people.fitting.active import EXTRA_COST, NAME, ActiveProblem
from hetevidence_gym.experiments.people.fitting.assembly import Results
from hetevidence_gym.experiments.people.fitting.cautions import (
    about_failed_checks,
    about_pooling,
    about_the_data,
    about_the_design,
    about_the_prior,
    about_the_size,
)
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.people.fitting.likelihood import CARELESS_SHARE
from hetevidence_gym.experiments.people.fitting.options import (
    about_the_tasks,
    checked_agent,
    checked_mapping,
    checked_models,
    checked_priors,
    grus_apart,
    models_for,
    refuse_for_active,
    require_known_parameters,
)
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.result import Fit
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.experiments.people.loading import Intake, checked_tasks, take_in
from hetevidence_gym.experiments.people.mcmc.frames import CHAINS
from hetevidence_gym.experiments.people.reading.layouts import Options, Source

_MOST_TRAITS_CORRELATED = 12  # unasked


def fit(
    data: Source,
    task: Any = None,
    *,
    columns: Mapping[str, str] | None = None,
    stimulus_names: Sequence[object] | None = None,
    source_names: Sequence[object] | None = None,
    choice_labels: Sequence[object] = ("A", "B"),
    sheet: str | None = None,
    agent: Any = None,
    seed: int = 0,
    models: Sequence[str | Model] | None = None,
    flaws: bool | Sequence[str] = True,
    stimulus_weights: bool = False,
    effects: Mapping[str, str] | None = None,
    pooled: bool = False,
    held_out: bool | None = None,
    stopped: str | None = None,
    where: Mapping[str, object] | None = None,
    missing: Sequence[object] = (),
    cumulative: bool = False,
    encoding: str | None = None,
    sample_seconds: float | None = None,
    workers: int = 1,
    progress_bar: bool = False,
    fixed: Mapping[str, float] | None = None,
    priors: Mapping[str, Any] | None = None,
    participants: str | Path | pd.DataFrame | None = None,
    exclude: Sequence[str] = (),
    keep_careless: bool = False,
    responses: Sequence[str] = (),
) -> Fit:
    """Find how much evidence subjects wait for, allowing for noise, forgetting and other flaws.

    A subject adds up its samples, imperfectly, and stops when the sum passes its *bound*. Subjects
    are drawn from a population. The posterior is sampled by MCMC until it passes its checks.

    Returns a `Fit`, whose every table is a summary of the same draws:

        result = fit("trials.csv", Task(cost=0.02, deadline=10), effects={"bound_log10": "group"})
        result.estimates  # each parameter, with a 95% interval
        result.effects  # how the groups differ
        result.bound  # whether the bound moves within a trial

    Args:
        data: A DataFrame, or a CSV, TSV, xlsx, JSON or Parquet file, as in docs/files.md; a list or
            a folder of such files; or the folder of an experiment that ran in the browser.
        task: A Task, or a dict of them by the names in the `condition` column. An experiment's
            folder knows its own. Active tasks have a model of their own; see docs/active.md.
        columns: Your name for each column that differs, as in {"choice": "response"}.
        stimulus_names: Your names for stimuli 0, 1, ... in order.
        source_names: Your names for an active task's sources, in its order.
        choice_labels: Your labels for A and B, in the choice and target columns.
        sheet: Which sheet of a workbook to read.
        agent: A `RecurrentA2C` or its folder, to replay on the same sequences.
        seed: Fixes the draws, and the predictions.
        models: Names in `observers.MODELS`, or your own. By default, only "changing".
            "gru", or "gru-1" to "gru-8" by its units, adds a small network as a yardstick.
        flaws: A list names the flaws to allow for, and leaves out the rest. False leaves out all.
        stimulus_weights: Fit a weight for each stimulus, not one power for all.
        effects: A formula for any parameter, as in {"bound_log10": "condition + group"}. By default
            the bound may differ by condition; {} forbids that.
        pooled: Fit all trials as one subject's, and each subject alone, not as a population.
        held_out: Whether to score models on held-out trials. It always is if there are several.
        stopped: "free" or "imposed", for trials that have no `stopped` column.
        where: Keep only the rows with these values, as in {"task": "beads"}.
        missing: Further codes for no choice or no stimulus.
        cumulative: The stimuli are running totals.
        encoding: Of a text file, if it is not UTF-8.
        sample_seconds: How long a sample lasts, so that `rt` can stand in for `samples`.
        workers: Cores to use. The result does not depend on it.
        fixed: Values for parameters that are then not fitted, as in {"lapse": 0.02}.
        priors: For a typical subject's value of any parameter, a frozen SciPy distribution.
        participants: A file or DataFrame with a row a subject. Its columns can be used in effects.
        exclude: Subjects to leave out of everything.
        keep_careless: Take every subject for careful, however it answers.
        responses: Further columns to explain: "confidence" and, in a paced task, "rt".
    """
    seed, workers = seed_value(seed), whole("workers", workers, 1, MAX_WORKERS)
    asked_effects = checked_mapping("effects", effects, "formulas")
    fixed = checked_mapping("fixed", fixed, "values")
    priors = checked_priors(priors)
    responses = further.checked_responses(responses)
    options = Options(
        columns,
        stimulus_names,
        choice_labels,
        sheet,
        where,
        missing,
        cumulative,
        encoding,
        sample_seconds,
        stopped,
        participants,
        responses,
        source_names,
    )
    tasks, active = checked_tasks(data, task)
    if active:
        refuse_for_active(
            agent=agent is not None,
            models=models is not None and list(models) != [NAME],
            flaws=flaws is not True,
            stimulus_weights=stimulus_weights,
            stopped=stopped == "imposed",
            cumulative=cumulative,
            responses=responses,
        )
    grus, models = grus_apart(None if active else models)
    chosen, agent = checked_models(models), checked_agent(agent)
    if responses and (grus or agent is not None):
        raise InputError(
            "a network gives no confidence or rt, so it cannot be scored with responses"
        )
    taken = take_in(
        data,
        tasks,
        options,
        exclude=exclude,
        effects=asked_effects,
        pooled=flag("pooled", pooled),
        may_be_imposed=models is None,
        is_active=active,
    )
    formulas, level = taken.effects, EXTRA_COST if active else OF_THE_LEVEL
    if effects != {} and level not in fixed and len(taken.dataset.parts) > 1:
        formulas = {level: "condition"} | formulas
    stages, notes = further.stages_for(responses, taken.dataset, sample_seconds)
    # If the choices as a whole ignore the evidence, the fault is in the file and not in anyone.
    mixes = not flag("keep_careless", keep_careless) and taken.checks.choices_follow_evidence
    prepared = PreparedData(
        taken.dataset,
        formulas,
        taken.is_population,
        workers,
        flaws is not False,
        fixed,
        priors,
        stages,
        mixes,
    )
    problems: list[Layout] = [ActiveProblem(prepared)] if active else []
    if not active:
        own_weights = flag("stimulus_weights", stimulus_weights)
        chosen, changes = models_for(prepared, chosen, models is not None, flaws, own_weights)
        problems, notes = [Problem(prepared, each) for each in chosen], notes + changes
    require_known_parameters(prepared, problems, taken.effects)
    has_rivals = len(problems) > 1 or bool(grus) or agent is not None
    if has_rivals and held_out is False:
        notes.append("models are compared on held-out trials, so that cannot be turned off")
    notes += [note for terms in prepared.terms.values() for note in terms.notes]
    notes += about_the_tasks(taken.dataset, taken.tasks, agent)

    with progress.progress_bar("fitting", shown=progress_bar) as on_progress:
        shares = _shares_of(on_progress, len(problems) + len(grus) + int(pooled))
        results = Results(
            [Fitted.of(each, seed, next(shares)) for each in problems], seed, notes=notes
        )
        results.add_models(has_rivals or flag("held_out", held_out or False))
        results.add_bound(
            taken.checks.choices_follow_evidence and bool(taken.checks.stops_follow_evidence)
        )
        if agent is not None:
            results.add_network(agent)
        for name in grus:
            results.add_yardstick(name, next(shares))
        if prepared.subject_count < len(taken.dataset.subjects[1]):
            results.add_each_alone(next(shares))
    method = {
        "choice_labels": [str(each) for each in choice_labels],
        "excluded": list(dict.fromkeys(map(str, exclude))),
        "responses": responses,
        "reading": _as_stored(options),
    }
    return _as_fit(results, taken, method | _method(results, taken))


def _shares_of(on_progress: OnProgress, count: int) -> Iterator[OnProgress]:
    for index in range(count):
        yield lambda done, index=index: on_progress((index + done) / count)  # type: ignore[misc]


def _method(results: Results, taken: Intake) -> dict[str, Any]:
    prepared, best, problems = (
        results.prepared,
        results.best,
        [each.problem for each in results.fits],
    )
    inference = (
        f"The posterior was sampled by Metropolis within Gibbs, with {CHAINS} chains of "
        f"{best.posterior.rounds:,} rounds and the seed {results.seed}, in hetevidence-gym "
        f"{__version__}. R-hat and the effective number of draws follow Vehtari et al. (2021)."
    )
    if prepared.subject_count > 1 and prepared.may_be_careless:
        inference += f" Each subject had a prior chance of {CARELESS_SHARE:g} of being careless."
    if len(problems) > 1:
        inference += " Models were compared by leave-one-out (Vehtari et al. 2017)."
    return {
        "models": {
            each.name: {
                "description": each.description,
                "priors": {free.parameter.name: free.prior_summary for free in each.free},
                "level": each.level and each.level.parameter.name,
            }
            for each in problems
        },
        "meanings": {
            p.name: p.meaning for each in (*problems, best.problem) for p in each.declared
        },
        "flaws": list(dict.fromkeys(p.flaw for p, _ in best.problem.fitted.values() if p.flaw)),
        "population": prepared.population,
        "effects": dict(prepared.formulas),
        "references": {k: v for t in prepared.terms.values() for k, v in t.references.items()},
        "fixed": {name: float(value) for name, value in prepared.fixed.items()},
        "own_sequences": isinstance(best.problem, Problem) and all(best.planned),
        "data_in_doubt": not taken.checks.choices_follow_evidence,
        "seed": results.seed,
        "chains": CHAINS,
        "inference": inference,
    }


def _as_fit(results: Results, taken: Intake, method: dict[str, Any]) -> Fit:
    best, data = results.best, taken.dataset
    score, by_subject, by_condition, disagreements = scores_of(data)
    predicted, misfit = best.problem.predictions(best, results.seed)
    subjects = _without_empty_rates(by_subject).join(predicted.pop("subjects"), on="subject")
    subjects["subject"] = subjects["subject"].astype("str")
    may_be = best.problem.prepared.subject_count > 1 and best.problem.prepared.may_be_careless
    subjects["p_careless"] = best.p_careless if may_be else np.nan
    subjects["flag"] = np.where(subjects["p_careless"] > 0.5, "probably answered at random", "")
    tables = (
        results.tables()
        | predicted
        | {"subjects": subjects, "conditions": _without_empty_rates(by_condition)}
    )
    if taken.participants is not None:
        tables["participants"] = taken.participants
    warnings = about_failed_checks(results.rows["diagnostics"]) + taken.doubts + misfit
    warnings += results.warnings + about_the_cost(data) + about_the_size(best)
    notes = taken.notes + results.notes + _about_pooling(results.prepared, taken) + disagreements
    notes += about_the_data(data) + about_the_design(best)
    notes += about_the_prior(best, results.rows["estimates"])
    result = Fit(
        **score,
        best_model=best.problem.name,
        warnings=list(dict.fromkeys(warnings)),
        notes=list(dict.fromkeys(notes)),
        task=taken.tasks,
        trials=taken.table,
        method=method,
        tables=tables,
        _fitted=[each.thinned() for each in results.fits],
    )
    for trait in taken.traits[:_MOST_TRAITS_CORRELATED] if best.posterior.passed else ():
        with suppress(InputError):  # it is text, say, or the fit has no level that varies
            result.correlation(OF_THE_LEVEL, trait)
    return result


def _without_empty_rates(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).astype(
        dict.fromkeys(("accuracy", "regret", "regret_se", "mean_samples"), float)
    )
    return table.drop(columns=[name for name in TIMED if table[name].isna().all()])


def _about_pooling(prepared: PreparedData, taken: Intake) -> list[str]:
    subject, names = prepared.data.subjects
    if taken.is_population or len(names) == 1:
        return []
    notes = about_pooling(np.bincount(subject).tolist())
    if taken.effects:
        notes.append(
            "the effects are those of the pooled fit. In a subject's own fit, only the bound may "
            "differ, and only by condition"
        )
    return notes


def _as_stored(options: Options) -> dict[str, Any]:
    """How to read another file of the same kind."""
    own = asdict(replace(options, participants=None))
    return dict(json.loads(json.dumps(own, default=lambda each: np.asarray(each).tolist())))
