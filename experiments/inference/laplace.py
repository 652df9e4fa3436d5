"""One subject's posterior from its peak alone, by Laplace's method. It needs very many trials."""

from collections.abc import Sequence

import numpy as np

from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.climbing import Position, climbed
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.infer import LIMIT, STARTS
from hetevidence_gym.experiments.inference.posterior import Check, Posterior, draws_from
from hetevidence_gym.experiments.inference.sites import Gaussian, Sites, distance

_MOST_STEPS = 80


def around_the_peak(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    of_a_part: LogLikelihood,
    starts: Sequence[Start],
    rng: np.random.Generator,
    asked_for: Sequence[int] | None = None,
) -> Posterior | None:
    """None if the two `starts` lead to different peaks, so that `infer` is needed.

    Most steps of a climb are far from the peak, where a part of the trials shows the way as well.
    """
    no_sds = hierarchy.log_sd_mean
    rough = [
        climbed(hierarchy, of_a_part, hierarchy.design @ start.coefficients, no_sds, _MOST_STEPS)
        for start in starts
    ]
    one, other = (_centred_on(each, hierarchy) for each in rough)
    agreement = Check(STARTS, distance(one, other, asked_for), LIMIT)
    if not agreement.passed:
        return None
    higher = max(rough, key=lambda each: each.value.item())
    peak = climbed(hierarchy, log_likelihood, higher.point, no_sds, _MOST_STEPS)
    found = _centred_on(peak, hierarchy)
    drawn = draws_from(found, rng)
    return Posterior(
        drawn.coefficients,
        drawn.log_sds,
        drawn.points,
        found,
        log_evidence=drawn.log_integral + peak.value.item(),
        log_evidence_se=np.nan,
        log_likelihood=peak.value.item(),
        subject_evidence=drawn.log_integral + peak.value,
        checks=(agreement,),
    )


def _centred_on(peak: Position, hierarchy: Hierarchy) -> Gaussian:
    """Its own gradient would not do: where the likelihood is flat, it can point through a wall."""
    (design,), (point,) = hierarchy.design, peak.point
    prior_covariance = design * hierarchy.prior_sd**2 @ design.T
    balanced = np.linalg.solve(prior_covariance, point - design @ hierarchy.prior_mean)
    sites = Sites(peak.point, balanced[None], peak.information)
    return Gaussian(hierarchy, sites, hierarchy.log_sd_mean)
