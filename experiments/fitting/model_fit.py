"""One model's posterior."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.likelihood import DataLikelihood
from hetevidence_gym.experiments.fitting.prepared import ConditionTrials, PreparedData
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.inference.hierarchy import LogLikelihood
from hetevidence_gym.experiments.inference.infer import infer
from hetevidence_gym.experiments.inference.laplace import around_the_peak
from hetevidence_gym.experiments.inference.nuts import sampled
from hetevidence_gym.experiments.inference.posterior import Posterior, without_part
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress, share_out

EP, NUTS = SAMPLERS = "ep", "nuts"
_HELD_OUT_DRAWS = 16
_WORTH_PROCESSES = 5_000  # samples in the data
_ENOUGH_FOR_LAPLACE, _DECISIONS_FOR_A_ROUGH_CLIMB = 30_000, 2_500


class Solved(Protocol):
    """All that estimates are read from."""

    @property
    def problem(self) -> Layout: ...
    @property
    def posterior(self) -> Posterior: ...
    @property
    def likelihood(self) -> LogLikelihood: ...


@dataclass(frozen=True, eq=False)
class ModelFit:
    problem: Problem
    posterior: Posterior

    @cached_property
    def likelihood(self) -> DataLikelihood:
        return DataLikelihood(self.problem)

    @property
    def parameter_count(self) -> int:
        return self.posterior.coefficients.shape[1] + self.posterior.log_sds.shape[1]

    @property
    def diagnostics(self) -> list[dict[str, Any]]:
        return [
            {"model": self.problem.model.name, **each._asdict(), "passed": each.passed}
            for each in self.posterior.checks
        ]

    def values_in(self, part: ConditionTrials, points: Floats) -> dict[str, Floats]:
        """An entry for each cell, draw after draw. `points` is (draws, subjects, dimensions)."""
        own = points[:, self.problem.prepared.subject[part.example]].reshape(-1, points.shape[2])
        return self.problem.values(own, np.tile(part.example, len(points)))

    def held_out(self, fold: Ints, rng: np.random.Generator) -> Floats:
        """Each trial's log chance under the posterior with its fold taken out."""
        found = np.zeros(len(fold))
        for group in np.unique(fold):
            of_fold = DataLikelihood(self.problem, fold == group)
            rest = without_part(self.posterior, of_fold, float(np.mean(fold == group)))
            by_draw = of_fold.by_trial(rest.draw(_HELD_OUT_DRAWS, rng))
            found += logsumexp(by_draw, axis=0) - np.log(_HELD_OUT_DRAWS)
        return found


def fit_model(
    prepared: PreparedData,
    model: Model,
    seed: int = 0,
    on_progress: OnProgress = ignore_progress,
    sampler: str = EP,
    roles: Collection[str] | None = None,
) -> ModelFit:
    """If `roles` are given, the fit's checks are about the parameters that have them."""
    problem = Problem(prepared, model)
    likelihood = DataLikelihood(problem)
    return ModelFit(problem, posterior_of(problem, likelihood, seed, on_progress, sampler, roles))


def fit_at_the_peak(
    prepared: PreparedData, model: Model, roles: Collection[str]
) -> ModelFit | None:
    """Several times quicker than `fit_model`. None if the data or the peak do not allow it."""
    decisions = prepared.sample_count + len(prepared.data)
    if prepared.subject_count > 1 or decisions < _ENOUGH_FOR_LAPLACE:
        return None
    problem = Problem(prepared, model)
    some = np.arange(len(prepared.data)) % (decisions // _DECISIONS_FOR_A_ROUGH_CLIMB) == 0
    likelihoods = DataLikelihood(problem), DataLikelihood(problem, some)
    rng, asked_for = np.random.default_rng(0), problem.coefficients_of(roles)
    try:
        posterior = around_the_peak(problem.hierarchy, *likelihoods, problem.starts, rng, asked_for)
    except np.linalg.LinAlgError:
        return None
    return None if posterior is None else ModelFit(problem, posterior)


def fit_models(
    prepared: PreparedData,
    models: Sequence[Model],
    seed: int,
    on_progress: OnProgress,
    sampler: str,
) -> dict[str, ModelFit]:
    """Side by side, if there are cores for it and the data repay starting processes."""
    processes = (
        min(prepared.workers, len(models)) if prepared.sample_count > _WORTH_PROCESSES else 1
    )
    threads, problems = prepared.workers // processes, [Problem(prepared, each) for each in models]

    def solve(problem: Problem, hear: OnProgress) -> Posterior:
        with threadpool_limits(1):
            likelihood = DataLikelihood(problem, threads=threads)
            return posterior_of(problem, likelihood, seed, hear, sampler)

    found = share_out([partial(solve, each) for each in problems], processes, on_progress)
    return {
        each.name: ModelFit(each, posterior)
        for each, posterior in zip(problems, found, strict=True)
    }


def posterior_of(
    problem: Layout,
    likelihood: LogLikelihood,
    seed: int,
    on_progress: OnProgress,
    sampler: str,
    roles: Collection[str] | None = None,
) -> Posterior:
    """Each model has random numbers of its own, so no other model can change its fit."""
    rng = np.random.default_rng([seed, zlib.crc32(problem.name.encode())])
    asked_for = None if roles is None else problem.coefficients_of(roles)
    try:
        posterior = infer(
            problem.hierarchy, likelihood, problem.starts, rng, on_progress, asked_for
        )
    except np.linalg.LinAlgError as error:
        raise FloatingPointError(
            f"the fit of {problem.name} broke down ({error}). Some trial may be all but impossible "
            "under it; allow for lapses, or for fewer other flaws"
        ) from None
    if sampler == NUTS:
        posterior = sampled(problem.hierarchy, likelihood, posterior, rng, on_progress)
    on_progress(1)
    return posterior
