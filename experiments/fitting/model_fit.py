"""One model's posterior."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from scipy.special import logsumexp

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.likelihood import DataLikelihood
from hetevidence_gym.experiments.fitting.prepared import ConditionTrials, PreparedData
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.inference.hierarchy import LogLikelihood
from hetevidence_gym.experiments.inference.infer import infer
from hetevidence_gym.experiments.inference.nuts import sampled
from hetevidence_gym.experiments.inference.posterior import Posterior, without_part
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress, share_out

EP, NUTS = SAMPLERS = "ep", "nuts"
_HELD_OUT_DRAWS = 16
_WORTH_PROCESSES = 5_000  # samples in the data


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


def fit_models(
    prepared: PreparedData,
    models: Sequence[Model],
    seed: int,
    on_progress: OnProgress,
    sampler: str,
) -> dict[str, ModelFit]:
    """Side by side, if there are cores for it and the data repay starting processes."""
    decisions = sum(int(part.seen.length.sum()) for part in prepared.parts)
    processes = min(prepared.workers, len(models)) if decisions > _WORTH_PROCESSES else 1
    own = prepared if processes == 1 else replace(prepared, workers=prepared.workers // processes)

    def solve(model: Model, hear: OnProgress) -> Posterior:
        return fit_model(own, model, seed, hear, sampler).posterior

    problems = [Problem(prepared, each) for each in models]
    found = share_out([partial(solve, each) for each in models], processes, on_progress)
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
