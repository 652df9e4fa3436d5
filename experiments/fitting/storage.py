"""A fit's posteriors as arrays and a recipe, from which the same fits are put together again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting import arguments, responses
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.formulas import is_plain
from hetevidence_gym.experiments.fitting.model_fit import ModelFit
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.inference.posterior import Check, Points, Posterior
from hetevidence_gym.experiments.inference.sites import Gaussian, Sites
from hetevidence_gym.experiments.observers.accumulators import Leaky, LeakyWithOwnWeights
from hetevidence_gym.experiments.observers.builtin import ACCUMULATOR_ONLY, MODELS
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.trials.dataset import as_dataset
from hetevidence_gym.files import Files

ARRAYS, RECIPE, TRIALS = "posterior.safetensors", "posterior.json", "trials.parquet"
_BUILT_IN = MODELS | {ACCUMULATOR_ONLY.name: ACCUMULATOR_ONLY}
_SCALARS = ("log_evidence", "log_evidence_se", "log_likelihood", "chains")


def _is_built_in(model: Model) -> bool:
    usual = _BUILT_IN.get(model.name)
    if usual is None or model.stages or type(model.stopping) is not type(usual.stopping):
        return False
    same_sum = type(model.accumulator) in (type(usual.accumulator), LeakyWithOwnWeights)
    return same_sum and vars(model.stopping) == vars(usual.stopping)


def _check_sum(fit: ModelFit) -> float:
    """It changes if the model, or what a point means, does."""
    return float(fit.likelihood.values(fit.posterior.points.means[None]).sum())


def _arrays(posterior: Posterior) -> dict[str, Floats]:
    peak = posterior.gaussian
    return {
        "coefficients": posterior.coefficients,
        "log_sds": posterior.log_sds,
        "point_means": posterior.points.means,
        "point_covariances": posterior.points.covariances,
        "subject_evidence": posterior.subject_evidence,
        "site_centres": peak.given_sites.centre,
        "site_gradients": peak.given_sites.gradient,
        "site_curvatures": peak.given_sites.curvature,
        "peak_log_sds": peak.log_sds,
        "prior_mean": peak.hierarchy.prior_mean,
        "prior_sd": peak.hierarchy.prior_sd,
    }


def _posterior(problem: Problem, own: Mapping[str, Floats], facts: Mapping[str, Any]) -> Posterior:
    hierarchy = replace(problem.hierarchy, prior_mean=own["prior_mean"], prior_sd=own["prior_sd"])
    sites = Sites(own["site_centres"], own["site_gradients"], own["site_curvatures"])
    return Posterior(
        own["coefficients"],
        own["log_sds"],
        Points(own["point_means"], own["point_covariances"]),
        Gaussian(hierarchy, sites, own["peak_log_sds"]),
        subject_evidence=own["subject_evidence"],
        checks=tuple(Check(*each) for each in facts["checks"]),
        **{name: facts[name] for name in _SCALARS},
    )


def _described_prior(prior: Any) -> dict[str, Any]:
    names = [*(prior.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, prior.args, strict=False)) | prior.kwds
    return {"distribution": prior.dist.name} | {name: float(each) for name, each in given.items()}


def posterior_files(groups: Sequence[Fitted], trials: pd.DataFrame) -> Files:
    """`groups` are the fits to the usual subjects and, if some were set aside, to all."""
    arrays, recipes = {}, []
    for group, fitted in enumerate(groups):
        prepared, models = fitted.prepared, {}
        for index, (name, fit) in enumerate(fitted.fits.items()):
            model, posterior = fit.problem.model, fit.posterior
            for key, array in _arrays(posterior).items():
                arrays[f"{group}/{index}/{key}"] = np.ascontiguousarray(array)
            models[name] = {key: getattr(posterior, key) for key in _SCALARS} | {
                "built_in": _is_built_in(model),
                "stimulus_weights": isinstance(model.accumulator, LeakyWithOwnWeights),
                "without": list(model.without),
                "checks": posterior.checks,
                "check_sum": _check_sum(fit),
            }
        recipes.append(
            {
                "subjects": prepared.data.subjects[1],
                "formulas": dict(prepared.formulas),
                "population": prepared.population,
                "time_from_data": prepared.time_from_data,
                "fixed": {name: float(value) for name, value in prepared.fixed.items()},
                "priors": {name: _described_prior(each) for name, each in prepared.priors.items()},
                "responses": [responses.described(each) for each in prepared.responses],
                "seed": fitted.seed,
                "models": models,
            }
        )
    return {
        ARRAYS: safetensors.numpy.save(arrays),
        RECIPE: json.dumps(recipes, indent=2).encode(),
        TRIALS: trials.to_parquet(),
    }


def _prepared(
    recipe: Mapping[str, Any], trials: pd.DataFrame, tasks: Any, trusted: bool
) -> PreparedData:
    for formula in recipe["formulas"].values():
        if not (trusted or is_plain(formula)):
            raise InputError(
                f"its formula {formula!r} could run any Python; if you trust it, load with "
                "trusted=True"
            )
    return PreparedData(
        as_dataset(trials[trials["subject"].isin(recipe["subjects"])], tasks),
        recipe["formulas"],
        recipe["population"],
        time_from_data=recipe["time_from_data"],
        fixed=recipe["fixed"],
        priors=arguments.checked_priors(recipe["priors"]),
        responses=[responses.from_description(each) for each in recipe["responses"]],
    )


def _model(
    name: str, facts: Mapping[str, Any], own: Mapping[str, Model], prepared: PreparedData
) -> Model:
    model = _BUILT_IN[name] if facts["built_in"] else own[name]
    if prepared.data.gathered(lambda trials: trials.imposed).all():
        model = arguments.accumulators_of([model])[-1]
    if facts["stimulus_weights"] and type(model.accumulator) is Leaky:
        model = replace(model, accumulator=LeakyWithOwnWeights())
    return replace(model, without=tuple(facts["without"]))


def restored(
    result: Result, trials: pd.DataFrame, own_models: Sequence[Model], trusted: bool
) -> list[Fitted]:
    """A model that was the user's own code is left out, unless it is among `own_models`."""
    arrays = safetensors.numpy.load((result.folder / ARRAYS).read_bytes())
    own, groups = {each.name: each for each in own_models}, []
    for group, recipe in enumerate(json.loads((result.folder / RECIPE).read_bytes())):
        prepared, fits = _prepared(recipe, trials, result.tasks, trusted), {}
        for index, (name, facts) in enumerate(recipe["models"].items()):
            if not facts["built_in"] and name not in own:
                continue
            problem, prefix = (
                Problem(prepared, _model(name, facts, own, prepared)),
                f"{group}/{index}/",
            )
            mine = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            shape = (*mine["point_means"].shape, len(mine["prior_mean"]))
            if problem.hierarchy.design.shape == shape:
                fits[name] = ModelFit(problem, _posterior(problem, mine, facts))
            if name not in fits or not np.isclose(_check_sum(fits[name]), facts["check_sum"], 1e-4):
                raise InputError(f"the model {name} is not the one that was fitted under that name")
        groups.append(Fitted(prepared, fits, recipe["seed"]))
    return groups
