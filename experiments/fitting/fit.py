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
from hetevidence_gym.experiments.fitting import arguments, careless, cautions, preparing
from hetevidence_gym.experiments.fitting import responses as further
from hetevidence_gym.experiments.fitting.active.fit import fit_active
from hetevidence_gym.experiments.fitting.active.result import ActiveFit
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.fitting.bound.shape import BoundShape
from hetevidence_gym.experiments.fitting.comparison import failed_models
from hetevidence_gym.experiments.fitting.fitted import with_and_without
from hetevidence_gym.experiments.fitting.intake import Intake, take_in
from hetevidence_gym.experiments.fitting.model_fit import EP, NUTS, SAMPLERS
from hetevidence_gym.experiments.fitting.plan import Plan
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL, PreparedData, usual_formulas
from hetevidence_gym.experiments.fitting.result import Fit
from hetevidence_gym.experiments.fitting.scores import scores_of
from hetevidence_gym.experiments.inference.nuts import require_nutpie
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.processes import MAX_WORKERS
from hetevidence_gym.experiments.reading.layouts import Options, Source
from hetevidence_gym.experiments.trials.dataset import Tasks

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
    taken = take_in(
        data,
        task,
        options,
        exclude=exclude,
        effects=asked_effects,
        pooled=flag("pooled", pooled),
        may_be_imposed=models is None,
    )
    dataset, checks, is_population = taken.dataset, taken.checks, taken.is_population
    holds_out = bool(grus) or not is_population if held_out is None else flag("held_out", held_out)
    formulas = taken.effects
    if effects != {} and OF_THE_LEVEL not in fixed:
        formulas = usual_formulas(dataset) | formulas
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
    preparing.require_known_parameters(prepared, chosen, taken.effects)
    notes = taken.notes + of_responses + of_terms + changes
    notes += preparing.about_the_tasks(dataset, taken.tasks, agent)
    notes += _about_pooling(prepared, taken)
    # The wide model keeps every flaw, but for what the user fixed or gave a prior.
    reading = BoundReader.of(
        prepared.data, checks, len(prepared.data), workers=workers, fixed=fixed, priors=priors
    )

    plan = Plan(prepared, of_all, chosen, grus, agent, holds_out, sampler, seed)
    with threadpool_limits(1), bar as on_progress:
        # With no bar to watch, the wide model waits until it is asked for.
        found = plan.run(reading if progress_bar else None, on_progress)
    fitted, records = found.groups[0], found.records

    doubts = cautions.about_failed_checks(records) + taken.doubts + of_careless
    doubts += found.misfit + cautions.about_subjects_peaks(records)
    score, by_subject, by_condition, disagreements = scores_of(dataset)
    notes += disagreements + cautions.about_the_data(dataset)
    notes += cautions.about_the_fit(fitted, records, found.subjects)
    own_fits = dict(zip(prepared.data.subjects[1], found.subjects, strict=True))
    for row in by_subject:
        row["best_model"], row["models"] = own_fits.get(row["subject"], (None, {}))
        row["flag"] = flags.get(row["subject"], "")
    result = Fit(
        **score,
        best_model=fitted.best,
        warnings=list(dict.fromkeys(doubts + notes)),
        task=taken.tasks,
        trials=taken.table,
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
            "set_aside": list(flags) if len(found.groups) > 1 else [],
            "responses": responses,
            "reading": _as_stored(options),
        },
        _groups=found.groups,
        participants=taken.participants,
        _shape=BoundShape(reading, prepared.data),
        _answers={"with_careless": with_and_without(found.groups)},
    )
    for trait in taken.traits[:_MOST_TRAITS_CORRELATED] if not failed_models(records) else ():
        with suppress(InputError):  # it is text, say, or the fit has no level that varies
            result.correlation(OF_THE_LEVEL, trait)
    return result


def _about_pooling(prepared: PreparedData, taken: Intake) -> list[str]:
    subject, names = prepared.data.subjects
    if taken.is_population or len(names) == 1:
        return []
    notes = cautions.about_pooling(np.bincount(subject).tolist())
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
