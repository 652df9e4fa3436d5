"""Fitting several models to one study, so that none is left on a poor peak."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting import population, search
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.problem import Optimum, Problem, Study
from hetevidence_gym.experiments.observers.builtin import MODELS
from hetevidence_gym.experiments.observers.model import FLAWS, Model, flaw_of
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress

_PILOT_TRIALS = 3_000
_LAGS_TRIED = (0, 1, 2, 4, 6)
# With a shorter mean lag, subjects' own would pile up at 0.
_LAG_THAT_MAY_DIFFER = 0.5
_LAG, _BIAS = ("lag_samples", INTERCEPT), ("bias_log10", INTERCEPT)


def without(model: Model, *flaws: str) -> Model:
    return replace(model, without=(*model.without, *flaws))


def _pilot(study: Study) -> Any:
    """Most of a search's steps can be taken on part of a large study."""
    count = len(study.data)
    if count < 2 * _PILOT_TRIALS:
        return None
    return np.random.default_rng(0).permutation(count) < _PILOT_TRIALS


def first_guess(study: Study, model: Model) -> Optimum:
    """A pooled fit of `model`. The likelihood has a peak for each lag, so several are tried."""
    if study.subject_count > 1:
        study = Study(study.data, study.formulas, False, study.threads, study.time_from_data)
    quick, used = Problem(study, without(model, "noise", "varying bound")), _pilot(study)
    usual = np.median(study.data.gathered(lambda trials: trials.samples))
    lags = [lag for lag in _LAGS_TRIED if lag < usual and "lag" not in model.without] or [0]
    starts = [quick.start({_LAG: lag + 0.1 * bool(lag), _BIAS: 0.01}) for lag in lags]
    tried = [search.maximise(quick, start, used, tolerance=0.3) for start in starts]
    best, whole = max(tried, key=lambda each: each.log_likelihood), Problem(study, model)
    return search.maximise(whole, whole.start(best.known), used, tolerance=0.1)


def improve(
    problem: Problem,
    earlier: Optimum,
    start: Floats | None = None,
    used: Any = None,
    slack: float = 1,
) -> Optimum:
    """The optimum nearest to an `earlier` one, perhaps of another model."""
    start = problem.start(earlier.known) if start is None else start
    if len(problem.random):
        if earlier.population is None:  # a pooled fit's extremes are its way of mixing subjects
            start = problem.start(
                dict(zip((c.key for c in problem.coefficients), start, strict=True))
                | {
                    (p.name, INTERCEPT): p.to_scale(p.start)
                    for p in problem.parameters
                    if p.name in ("softness_log10", "bound_sd_log10")
                }
            )
        return population.maximise_population(
            problem, start, earlier, used, slack * population.TOLERANCE
        )
    if used is None and (pilot := _pilot(problem.study)) is not None and not earlier.by_trial.all():
        start = search.maximise(problem, start, pilot, tolerance=0.1).point
    return search.maximise(problem, start, used, slack * search.TOLERANCE)


def problem_after(
    guess: Optimum, study: Study, model: Model, pinned: Collection[str] = ()
) -> Problem:
    shared = ["lag_samples"] * (guess.mean("lag_samples") < _LAG_THAT_MAY_DIFFER)
    return Problem(study, model, pinned, shared)


def _height(problem: Problem, point: Floats) -> float:
    return float(problem.evaluate(point, scores=False)[0].sum())


def _on_the_better_side(optimum: Optimum) -> Optimum:
    """|lead + bias| has a kink at a bias of 0, which can part two peaks."""
    problem, bias = optimum.problem, optimum.mean("bias_log10")
    if optimum.population is not None or _BIAS not in optimum.known:
        return optimum
    across = problem.start(optimum.known | {_BIAS: -np.copysign(max(abs(bias), 0.005), bias)})
    if _height(problem, across) <= _height(problem, problem.start(optimum.known | {_BIAS: 0.0})):
        return optimum
    return max(optimum, improve(problem, optimum, across), key=lambda each: each.log_likelihood)


def is_nested(simple: Problem, larger: Problem) -> bool:
    names = {each.name for each in simple.parameters}
    extra = [each for each in larger.parameters if each.name not in names]
    same_parts = all(
        type(getattr(simple.model, part)) is type(getattr(larger.model, part))
        for part in ("stopping", "accumulator")
    )
    covered = len(larger.parameters) == len(names) + len(extra)
    return (
        covered and (same_parts or bool(extra)) and all(each.absent is not None for each in extra)
    )


def _at_least(optimum: Optimum, other: Optimum) -> Optimum:
    """`optimum`, or a better one that starts from `other`'s values."""
    problem = optimum.problem
    start = problem.start(other.known, absent=True)
    if optimum.population is None:
        if _height(problem, start) <= optimum.log_likelihood + 1e-9:
            return optimum
        return _on_the_better_side(improve(problem, other, start))
    same = population.maximise_population(problem, start, other, as_it_is=True)
    return max(optimum, same, key=lambda each: each.log_likelihood)


def fit_models(
    study: Study, models: Sequence[Model], on_progress: OnProgress = ignore_progress
) -> dict[str, Optimum]:
    """No model ends below one that is nested in it."""
    first = models[0]
    if first.stopping.level is not None:
        first = replace(first, stopping=MODELS["constant"].stopping)
    guess = first_guess(study, first)
    fits: dict[str, Optimum] = {}
    for model in models:
        on_progress((len(fits) + 1) / (len(models) + 1))
        problem = problem_after(guess, study, model)
        nested = [each for each in fits.values() if is_nested(each.problem, problem)]
        earlier = max(nested, key=lambda each: each.log_likelihood, default=None)
        if earlier is None:
            alike = (
                type(model.accumulator) is type(first.accumulator)
                and model.without == first.without
            )
            earlier = next(iter(fits.values()), guess) if alike else first_guess(study, model)
        fits[model.name] = _on_the_better_side(improve(problem, earlier))
    by_size = sorted(fits, key=lambda name: len(fits[name].point))
    pairs = [
        p for p in itertools.combinations(by_size, 2) if is_nested(*(fits[n].problem for n in p))
    ]
    for simple, larger in reversed(pairs):  # a larger model may have found a better peak for both
        fits[simple] = _at_least(fits[simple], fits[larger])
    for simple, larger in pairs:
        if fits[larger].log_likelihood < fits[simple].log_likelihood:
            fits[larger] = _at_least(fits[larger], fits[simple])
    return fits


def held_out(optimum: Optimum, fold: Ints) -> Floats:
    """Each trial's log likelihood when its fold is left out of the fit."""
    problem, result = optimum.problem, np.zeros(len(fold))
    # One lapse's worth, or a single held-out lapse would count as impossible.
    rarest = min(1 / (problem.study.data.gathered(lambda trials: trials.samples + 1).sum()), 0.1)
    lapse = ("lapse", INTERCEPT)
    for group in np.unique(fold):
        rest = improve(problem, optimum, used=fold != group, slack=10)
        point = problem.start(rest.known | {lapse: max(rest.mean("lapse"), rarest)})
        result += problem.evaluate(point, rest.departures, fold == group, scores=False)[0]
    return result


def flaw_gains(optimum: Optimum) -> dict[str, float]:
    """For each flaw that the model has, how much worse its BIC is without it."""
    problem, gains = optimum.problem, {}
    present = {flaw_of(each.name) for each in problem.parameters}
    for flaw in (each for each in FLAWS if each in present):
        simpler = replace(problem, model=without(problem.model, flaw))
        lacking = improve(simpler, optimum, slack=10)
        extra = optimum.parameter_count - lacking.parameter_count
        lost = max(optimum.log_likelihood - lacking.log_likelihood, 0)
        gains[flaw] = float(2 * lost - extra * np.log(len(problem.study.data)))
    return gains
