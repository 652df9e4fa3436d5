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
from hetevidence_gym.experiments.core.dataset import as_any_dataset
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.observers.accumulators import Leaky, LeakyWithOwnWeights
from hetevidence_gym.experiments.observers.builtin import ACCUMULATOR_ONLY, MODELS
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.people.fitting import responses
from hetevidence_gym.experiments.people.fitting.active import ActiveProblem
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.formulas import is_plain
from hetevidence_gym.experiments.people.fitting.options import accumulators_of, checked_priors
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.experiments.people.fitting.posterior import MOST_POINTS, Fitted
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.experiments.people.mcmc.hierarchy import Check, Posterior
from hetevidence_gym.files import Files
from hetevidence_gym.formats import Record

ARRAYS, RECIPE, TRIALS = "posterior.safetensors", "posterior.json", "trials.parquet"
_BUILT_IN = MODELS | {ACCUMULATOR_ONLY.name: ACCUMULATOR_ONLY}
_ARRAYS = "numbers", "points", "numbers_of_points"
_SWITCHES = "population", "time_from_data", "may_be_careless", "shares_randomness"


def _is_built_in(model: Model) -> bool:
    usual = _BUILT_IN.get(model.name)
    if usual is None or model.stages or type(model.stopping) is not type(usual.stopping):
        return False
    same_sum = type(model.accumulator) in (type(usual.accumulator), LeakyWithOwnWeights)
    return same_sum and vars(model.stopping) == vars(usual.stopping)


def _described_prior(prior: Any) -> dict[str, Any]:
    names = [*(prior.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, prior.args, strict=False)) | prior.kwds
    return {"distribution": prior.dist.name} | {name: float(each) for name, each in given.items()}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return list(json.loads(table.to_json(orient="records", double_precision=15)))


def _check_sum(fitted: Fitted) -> float:
    """It changes if the model, or what a point means, does."""
    return float(fitted.log_likelihood(fitted.problem.prepared.data).sum())


def posterior_files(fits: Sequence[Fitted], trials: pd.DataFrame) -> Files:
    arrays: dict[str, Floats] = {}
    recipes = []
    for index, fitted in enumerate(fits):
        problem, prepared, posterior = fitted.problem, fitted.problem.prepared, fitted.posterior
        arrays |= {f"{index}/{k}": np.ascontiguousarray(getattr(posterior, k)) for k in _ARRAYS}
        recipe = {
            "name": problem.name,
            "subjects": prepared.data.subjects[1],
            "formulas": dict(prepared.formulas),
            **{name: getattr(prepared, name) for name in _SWITCHES},
            "fixed": {name: float(value) for name, value in prepared.fixed.items()},
            "priors": {name: _described_prior(each) for name, each in prepared.priors.items()},
            "responses": [responses.described(each) for each in prepared.responses],
            "checks": posterior.checks,
            "check_sum": _check_sum(fitted),
        }
        if isinstance(problem, Problem):
            recipe["built_in"], recipe["without"] = (
                _is_built_in(problem.model),
                list(problem.model.without),
            )
            recipe["stimulus_weights"] = isinstance(problem.model.accumulator, LeakyWithOwnWeights)
        recipes.append(recipe)
    recipe_file = json.dumps({"fits": recipes}, indent=2).encode()
    return {
        ARRAYS: safetensors.numpy.save(arrays),
        RECIPE: recipe_file,
        TRIALS: trials.to_parquet(),
    }


def _from_version_3(
    groups: list[Record], old: Mapping[str, Floats]
) -> tuple[list[Record], dict[str, Floats]]:
    """It had a Gaussian for each subject, and a second group of fits if any were set aside."""
    recipes: list[Record] = []
    arrays: dict[str, Floats] = {}
    rng = np.random.default_rng(0)
    for group, recipe in enumerate(groups):
        for index, (name, facts) in enumerate(recipe["models"].items()):
            own = {
                key.rpartition("/")[2]: x
                for key, x in old.items()
                if key.startswith(f"{group}/{index}/")
            }
            numbers = np.hstack([own["coefficients"], own["log_sds"]]).T
            variances, axes = np.linalg.eigh(own["point_covariances"])
            scores = rng.standard_normal((*variances.shape, MOST_POINTS // 2))
            moves = axes @ (np.sqrt(variances.clip(0))[..., None] * scores)
            points = own["point_means"][..., None] + np.concatenate([moves, -moves], axis=-1)
            usual = np.tile(numbers.mean(axis=1, keepdims=True), MOST_POINTS)
            arrays |= {
                f"{len(recipes)}/{k}": x
                for k, x in zip(_ARRAYS, (numbers, points, usual), strict=True)
            }
            switches = {"shares_randomness": False, "may_be_careless": False}
            recipes.append(recipe | facts | switches | {"name": name, "checks": []})
    return recipes, arrays


def trials_of(result: Result) -> pd.DataFrame:
    """With their types, if those were kept."""
    if TRIALS in result.record["sha256"]:
        return pd.read_parquet(result.folder / TRIALS)
    return result.trial_table()


def _prepared(recipe: Record, trials: pd.DataFrame, tasks: Any, trusted: bool) -> PreparedData:
    for formula in recipe["formulas"].values():
        if not (trusted or is_plain(formula)):
            raise InputError(
                f"its formula {formula!r} could run any Python; if you trust it, load with "
                "trusted=True"
            )
    return PreparedData(
        as_any_dataset(trials[trials["subject"].isin(recipe["subjects"])], tasks),
        recipe["formulas"],
        **{name: recipe[name] for name in _SWITCHES},
        fixed=recipe["fixed"],
        priors=checked_priors(recipe["priors"]),
        responses=[responses.from_description(each) for each in recipe["responses"]],
    )


def _problem(recipe: Record, own: Mapping[str, Model], prepared: PreparedData) -> Layout | None:
    if "built_in" not in recipe:
        return ActiveProblem(prepared)
    if (model := (_BUILT_IN if recipe["built_in"] else own).get(recipe["name"])) is None:
        return None
    if prepared.data.gathered(lambda trials: trials.imposed).all():
        model = accumulators_of([model])[-1]
    if recipe["stimulus_weights"] and type(model.accumulator) is Leaky:
        model = replace(model, accumulator=LeakyWithOwnWeights())
    return Problem(prepared, replace(model, without=tuple(recipe["without"])))


def restored(result: Result, own_models: Sequence[Model], trusted: bool) -> list[Fitted]:
    """A model that was the user's own code is left out, unless it is among `own_models`."""
    if ARRAYS not in result.record["sha256"]:
        return []
    arrays = safetensors.numpy.load((result.folder / ARRAYS).read_bytes())
    described = json.loads((result.folder / RECIPE).read_bytes())
    recipes, arrays = (
        _from_version_3(described, arrays)
        if isinstance(described, list)
        else (described["fits"], arrays)
    )
    own, trials, fits = {each.name: each for each in own_models}, trials_of(result), []
    for index, recipe in enumerate(recipes):
        problem = _problem(recipe, own, _prepared(recipe, trials, result.tasks, trusted))
        if problem is None:
            continue
        numbers, points, of_points = (arrays[f"{index}/{key}"] for key in _ARRAYS)
        checks = tuple(Check(*each) for each in recipe["checks"])
        fits.append(Fitted(problem, Posterior(numbers, points, of_points, checks)))
        shape = problem.hierarchy.design.shape[1], len(problem.hierarchy.prior_mean)
        if shape != (points.shape[1], len(numbers)) or not np.isclose(
            _check_sum(fits[-1]), recipe["check_sum"], 5e-3
        ):
            raise InputError(
                f"the model {recipe['name']} is not the one that was fitted under that name"
            )
    return fits
