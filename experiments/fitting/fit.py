"""`fit`: a lab's trials against models of the subject, the optimum and, if given, a network."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym import progress
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, flag, one_of, seed_value, whole
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.fitting import arguments, careless, cautions, predictive, preparing
from hetevidence_gym.experiments.fitting import responses as further
from hetevidence_gym.experiments.fitting.active.fit import fit_active
from hetevidence_gym.experiments.fitting.active.result import ActiveFit
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.fitting.bound.shape import BoundShape
from hetevidence_gym.experiments.fitting.checks import as_imposed, check
from hetevidence_gym.experiments.fitting.comparison import NETWORK, failed_models
from hetevidence_gym.experiments.fitting.fitted import Fitted, with_and_without
from hetevidence_gym.experiments.fitting.history import with_history
from hetevidence_gym.experiments.fitting.model_fit import EP, NUTS, SAMPLERS
from hetevidence_gym.experiments.fitting.prepared import MAX_SUBJECTS, OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.fitting.replayed_network import as_subject
from hetevidence_gym.experiments.fitting.result import Fit
from hetevidence_gym.experiments.fitting.scores import scores_of
from hetevidence_gym.experiments.inference.nuts import require_nutpie
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.processes import MAX_WORKERS, OnProgress
from hetevidence_gym.experiments.reading.layouts import TRAITS, Options, Source
from hetevidence_gym.experiments.trials.dataset import Dataset, Tasks, as_dataset

_FOLDS, _SUBJECT_FOLDS = 5, 2
_MOST_TRAITS_CORRELATED = 12  # unasked


@overload
def fit(data: Source, task: ActiveTask, **options: Any) -> ActiveFit: ...
@overload
def fit(data: Source, task: Tasks | None = None, **options: Any) -> Fit: ...
def fit(  # type: ignore[misc]
    data: Source,
    task: Tasks | ActiveTask | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    stimulus_names: Sequence[object] | None = None,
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
    sampler: str = EP,
    participants: str | Path | pd.DataFrame | None = None,
    exclude: Sequence[str] = (),
    keep_careless: bool = False,
    responses: Sequence[str] = (),
) -> Fit | ActiveFit:
    """Fit models of when and how subjects stop. docs/fitting.md has examples.

    Args:
        data: A DataFrame, or a CSV, TSV, xlsx or Parquet file, in any layout of docs/files.md; a
            list or a folder of such files; or the folder of an experiment that ran in the browser.
        task: A Task, or a dict of them by the names in the `condition` column. An experiment's
            folder knows its own. Active tasks give an `ActiveFit`; see docs/active.md.
        columns: Your name for each column that differs, as in {"choice": "response"}.
        stimulus_names: Your names for stimuli 0, 1, ... in order.
        choice_labels: Your labels for A and B, in the choice and target columns.
        sheet: Which sheet of a workbook to read.
        agent: A `RecurrentA2C` or its folder, to replay on the same sequences.
        seed: Fixes the draws, which trials are held out together, and the predictions.
        models: Names in `observers.MODELS`, or your own. By default, the five stopping models.
            "gru", or "gru-1" to "gru-8" by its units, adds a small network as a yardstick.
        flaws: A list names the flaws to allow for, and leaves out the rest. False leaves out all.
        stimulus_weights: Fit a weight for each stimulus, not one power for all.
        effects: A formula for any parameter, as in {"bound_log10": "condition + group"}. By default
            the bound may differ by condition; {} forbids that.
        pooled: Fit all trials as one subject's, and each subject alone, not as a population.
        held_out: Whether to score models on held-out trials. By default, unless it is a population.
        stopped: "free" or "imposed", for trials that have no `stopped` column.
        where: Keep only the rows with these values, as in {"task": "beads"}.
        missing: Further codes for no choice or no stimulus.
        cumulative: The stimuli are running totals.
        encoding: Of a text file, if it is not UTF-8.
        sample_seconds: How long a sample lasts, so that `rt` can stand in for `samples`.
        workers: Cores to use. The result does not depend on it.
        fixed: Values for parameters that are then not fitted, as in {"lapse": 0.02}.
        priors: For a typical subject's value of any parameter, a frozen SciPy distribution.
        sampler: "nuts" draws by MCMC, which is exact and takes hours. It needs the extra `nuts`.
        participants: A file or DataFrame with a row a subject. Its columns can be used in effects.
        exclude: Subjects to leave out of everything.
        keep_careless: Fit the models to subjects who look careless too.
        responses: Further columns to explain: "confidence" and, in a paced task, "rt".
    """
    seed, workers = seed_value(seed), whole("workers", workers, 1, MAX_WORKERS)
    asked_effects = arguments.checked_mapping("effects", effects, "formulas")
    fixed = arguments.checked_mapping("fixed", fixed, "values")
    priors = arguments.checked_priors(priors)
    if one_of("sampler", sampler, SAMPLERS) == NUTS:
        require_nutpie()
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
    )
    bar = progress.progress_bar("fitting", shown=progress_bar)
    if (active := arguments.active_tasks(task)) is not None:
        arguments.refuse_for_active(
            agent=agent is not None,
            models=models is not None and list(models) != ["soft-optimal"],
            flaws=flaws is not True,
            stimulus_weights=stimulus_weights,
            held_out=held_out,
            stopped=stopped == "imposed",
            cumulative=cumulative,
            responses=responses,
        )
        with bar as on_progress:
            return fit_active(
                data,
                active,
                options,
                effects=None if effects is None else asked_effects,
                fixed=fixed,
                priors=priors,
                exclude=exclude,
                pooled=flag("pooled", pooled),
                sampler=sampler,
                seed=seed,
                on_progress=on_progress,
            )
    grus, models = arguments.grus_apart(models, held_out)
    chosen, agent = arguments.checked_models(models), arguments.checked_agent(agent)
    if responses and (grus or agent is not None):
        raise InputError(
            "a network gives no confidence or rt, so it cannot be scored with responses"
        )
    tasks, table, notes, paid = arguments.read_data(data, task, options)
    traits = table.attrs.pop(TRAITS, [])
    table, of_exclusions = preparing.without_excluded(table, exclude)
    subjects = whole("the number of subjects", table["subject"].nunique(), 1, MAX_SUBJECTS)
    is_population = subjects > 1 and not flag("pooled", pooled)
    holds_out = bool(grus) or not is_population if held_out is None else flag("held_out", held_out)
    asked_effects, of_formulas = preparing.plain_formulas(asked_effects, is_population)
    table, of_history = with_history(table, asked_effects.values())
    dataset = as_dataset(table, tasks)
    if not any(len(trials.decisions.step) for _, trials in dataset.parts.values()):
        raise InputError("the trials hold no decisions: none has a sample or a choice")

    checks = check(dataset)
    doubts = list(checks.warnings)
    if checks.stops_follow_evidence is False and "stopped" not in table and models is None:
        dataset = as_imposed(dataset)
        table = table.assign(stopped="imposed")
        doubts.append(preparing.TAKEN_AS_IMPOSED)
    formulas = asked_effects
    if effects != {} and len(dataset.parts) > 1 and OF_THE_LEVEL not in fixed:
        formulas = {OF_THE_LEVEL: "condition"} | asked_effects
    stages, of_responses = further.stages_for(responses, dataset, sample_seconds)
    of_all = PreparedData(
        dataset, formulas, is_population, workers, flaws is not False, fixed, priors, stages
    )
    of_terms = [note for terms in of_all.terms.values() for note in terms.notes]
    # If the choices as a whole ignore the evidence, the fault is in the file and not in anyone.
    flags = careless.flags(dataset) if checks.choices_follow_evidence else {}
    keep = flag("keep_careless", keep_careless)
    prepared, of_careless = preparing.without_the_careless(of_all, list(flags), keep)
    chosen, changes = preparing.models_for(
        prepared, chosen, models is not None, flaws, flag("stimulus_weights", stimulus_weights)
    )
    preparing.require_known_parameters(prepared, chosen, asked_effects)
    doubts += of_careless
    notes = of_exclusions + notes + of_formulas + of_history + of_responses + of_terms + changes
    notes += preparing.about_the_tasks(dataset, tasks, agent)
    # The wide model keeps every flaw, but for what the user fixed or gave a prior.
    reading = BoundReader.of(
        prepared.data, checks, len(prepared.data), workers=workers, fixed=fixed, priors=priors
    )

    rng = np.random.default_rng(seed)
    with threadpool_limits(1), bar as on_progress:

        def stage(start: float, end: float) -> OnProgress:
            return lambda done: on_progress((start + (end - start) * done) / 100)

        fitted = Fitted.of(prepared, chosen, seed, stage(0, 60), sampler)
        best = fitted.fits[fitted.best].problem.model
        groups = [fitted]
        if prepared is not of_all:
            groups.append(Fitted.of(of_all, [best], seed, stage(60, 65)))
        if progress_bar:  # otherwise this waits until it is asked for
            reading.fitted(on_progress=stage(65, 75))
        fold = _folds(prepared.data, _FOLDS, rng)
        if holds_out:
            fitted.hold_out(fold, stage(75, 80))
        records = fitted.models(agent, fold)
        if agent is not None and not dataset.gathered(lambda trials: trials.imposed).all():
            records[NETWORK]["as_subject"] = as_subject(agent, prepared, best, seed)
        for name in grus if fold.any() else ():
            records[name] = fitted.yardstick(name, fold, stage(80, 85))
        if is_population:
            own: list[Any] = fitted.subjects()
        elif subjects == 1:
            own = [(fitted.best, records) if len(dataset) >= cautions.FEWEST_TRIALS else (None, {})]
        else:
            own = _each_alone(prepared, chosen, agent, holds_out, seed, rng, stage(85, 100))
            notes += cautions.about_pooling(np.bincount(prepared.data.subjects[0]).tolist())
            if asked_effects:
                notes.append(
                    "the effects are those of the pooled fit. In a subject's own fit, only the "
                    "bound may differ, and only by condition"
                )
        seen = predictive.observed(prepared.data, stages)
        doubts += predictive.misfit(seen, fitted.predicted(fitted.best), fitted.best)
    doubts = cautions.about_failed_checks(records) + doubts + cautions.about_subjects_peaks(records)
    score, by_subject, by_condition, disagreements = scores_of(dataset)
    notes += disagreements + cautions.about_the_data(dataset)
    notes += cautions.about_the_fit(fitted, records, own)
    own_fits = dict(zip(prepared.data.subjects[1], own, strict=True))
    for row in by_subject:
        row["best_model"], row["models"] = own_fits.get(row["subject"], (None, {}))
        row["flag"] = flags.get(row["subject"], "")
    result = Fit(
        **score,
        best_model=fitted.best,
        warnings=list(dict.fromkeys(doubts + notes)),
        task=tasks,
        trials=table,
        _models=records,
        _subjects=by_subject,
        _flaws=fitted.flaws(),
        _conditions=by_condition,
        method={
            "population": is_population,
            "flaws": fitted.flaws_allowed,
            "effects": formulas,
            "late_step": max(part.context.late_step for part in prepared.parts),
            "own_sequences": fitted.has_own_sequences,
            "data_in_doubt": not checks.choices_follow_evidence,
            "doubts": doubts,
            "seed": seed,
            "sampler": sampler,
            "fixed": {name: float(value) for name, value in fixed.items()},
            "references": {k: v for t in prepared.terms.values() for k, v in t.references.items()},
            "choice_labels": [str(each) for each in choice_labels],
            "excluded": list(dict.fromkeys(map(str, exclude))),
            "set_aside": list(flags) if len(groups) > 1 else [],
            "responses": responses,
            "reading": _as_stored(options),
        },
        _groups=groups,
        participants=paid,
        _shape=BoundShape(reading, prepared.data),
        _answers={"with_careless": with_and_without(groups)},
    )
    for trait in traits[:_MOST_TRAITS_CORRELATED] if not failed_models(records) else ():
        with suppress(InputError):  # it is text, say, or the fit has no level that varies
            result.correlation(OF_THE_LEVEL, trait)
    return result


def _as_stored(options: Options) -> dict[str, Any]:
    """How to read another file of the same kind."""
    own = asdict(replace(options, participants=None))
    return dict(json.loads(json.dumps(own, default=lambda each: np.asarray(each).tolist())))


def _folds(data: Dataset, count: int, rng: np.random.Generator) -> Ints:
    """Each subject's trials are spread evenly over the folds."""
    fold = np.empty(len(data), np.intp)
    fold[np.lexsort((rng.permutation(len(data)), data.subjects[0]))] = np.arange(len(data)) % count
    return fold


def _each_alone(
    prepared: PreparedData,
    models: list[Model],
    agent: Any,
    holds_out: bool,
    seed: int,
    rng: np.random.Generator,
    on_progress: OnProgress,
) -> list[tuple[str | None, dict[str, Any]]]:
    subject, names = prepared.data.subjects
    found: list[tuple[str | None, dict[str, Any]]] = []
    for index in range(len(names)):
        on_progress(index / len(names))
        if len(rows := np.flatnonzero(subject == index)) < cautions.FEWEST_TRIALS:
            found.append((None, {}))
            continue
        data = prepared.data.select(rows)
        formulas = {OF_THE_LEVEL: "condition"} if prepared.formulas and len(data.parts) > 1 else {}
        own = replace(prepared, data=data, formulas=formulas)
        fitted, fold = Fitted.of(own, models, seed), _folds(data, _SUBJECT_FOLDS, rng)
        if holds_out:
            fitted.hold_out(fold)
        found.append((fitted.best, fitted.models(agent, fold)))
    return found
