"""The same posterior by the No-U-Turn sampler, through nutpie. It is exact, and slow."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import SHARED, Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.posterior import Check, Points, Posterior

R_HAT, FEW_DRAWS, DIVERGENCES = "R-hat", "1 / effective draws", "share of divergences"
TUNING, DRAWS, CHAINS = 500, 1_500, 2


def require_nutpie() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
            import nutpie
            import nutpie.compiled_pyfunc
    except ImportError:
        raise InputError('the nuts sampler needs: pip install "hetevidence-gym[nuts]"') from None
    return nutpie


class _Coordinates:
    """One vector: the coefficients, the log SDs, then each subject's departures.

    A departure that the data pin down is sampled as the point itself, and one that they leave open
    in units of its SD. In between, this avoids the funnel that either choice alone would make.
    """

    def __init__(self, hierarchy: Hierarchy, near: Posterior) -> None:
        self.hierarchy, self.own = hierarchy, hierarchy.sd_index != SHARED
        self.ends = np.cumsum([len(hierarchy.prior_mean), len(hierarchy.log_sd_mean)])
        self.size = int(self.ends[-1] + hierarchy.shape[0] * self.own.sum())
        sds = hierarchy.sds(near.gaussian.log_sds)
        precision = np.maximum(np.einsum("sdd->sd", near.gaussian.sites.curvature), 0) * sds**2
        self.pinned, self.near = precision / (1 + precision), near

    def split(self, vector: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The coefficients, the log SDs, z, and the factor from a coordinate to its z."""
        coefficients, log_sds, rest = np.split(vector, self.ends)
        departures = np.zeros(self.hierarchy.shape)
        departures[:, self.own] = rest.reshape(len(departures), -1)
        factor = np.exp(-self.pinned * (self.hierarchy.has_sd @ log_sds)) * self.own
        z = (departures - self.pinned * (self.hierarchy.design @ coefficients)) * factor
        return coefficients, log_sds, z, factor

    def log_density(self, vector: Floats, log_likelihood: LogLikelihood) -> tuple[float, Floats]:
        hierarchy, (coefficients, log_sds, z, factor) = self.hierarchy, self.split(vector)
        if np.abs(log_sds - hierarchy.log_sd_mean).max(initial=0) > 20:
            return -np.inf, np.zeros(self.size)
        value, (by_coefficients, by_log_sds, by_z) = hierarchy.log_density(
            log_likelihood, coefficients, log_sds, z
        )
        by_coefficients -= np.einsum("sd,sdb->b", by_z * factor * self.pinned, hierarchy.design)
        by_log_sds -= (self.pinned * (by_z * z + 1)).sum(axis=0) @ hierarchy.has_sd
        gradient = [by_coefficients, by_log_sds, (by_z * factor)[:, self.own].ravel()]
        return value + np.log(factor[:, self.own]).sum(), np.concatenate(gradient)

    def start(self, seed: int) -> Floats:
        rng, hierarchy, near = np.random.default_rng(seed), self.hierarchy, self.near
        draw = rng.integers(len(near.coefficients))
        coefficients, log_sds = near.coefficients[draw], near.log_sds[draw]
        centres, sds = hierarchy.design @ coefficients, np.exp(hierarchy.has_sd @ log_sds)
        departures = (near.points.means - centres) * sds ** (
            self.pinned - 1
        ) + self.pinned * centres
        return np.concatenate([coefficients, log_sds, departures[:, self.own].ravel()])

    def point(self, vector: Floats) -> Floats:
        coefficients, log_sds, z, _ = self.split(vector)
        return np.asarray(self.hierarchy.design @ coefficients + self.hierarchy.sds(log_sds) * z)


def sampled(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    near: Posterior,
    rng: np.random.Generator,
    on_progress: Callable[[float], object],
) -> Posterior:
    """`near` says where to start, and keeps its evidence, which NUTS does not give."""
    from arviz_stats.base.array import array_stats

    nutpie, coordinates = require_nutpie(), _Coordinates(hierarchy, near)
    kept = 0

    def keep(vector: Floats) -> dict[str, Floats]:
        nonlocal kept
        kept += 1
        on_progress(kept / (CHAINS * (TUNING + DRAWS)))
        return {"vector": vector.copy()}

    model = nutpie.compiled_pyfunc.from_pyfunc(
        coordinates.size,
        lambda: lambda vector: coordinates.log_density(vector, log_likelihood),
        lambda *_: keep,
        [np.dtype(float)],
        [(coordinates.size,)],
        ["vector"],
        make_initial_point_fn=coordinates.start,
    )
    trace = nutpie.sample(
        model,
        draws=DRAWS,
        tune=TUNING,
        chains=CHAINS,
        cores=1,
        seed=int(rng.integers(2**31)),
        progress_bar=False,
        target_accept=0.9,
    )
    by_chain = np.asarray(trace.posterior["vector"])
    vectors, (first, second) = by_chain.reshape(-1, coordinates.size), coordinates.ends
    points = np.array([coordinates.point(each) for each in vectors])
    moved = (points - points.mean(axis=0)).swapaxes(0, 1)
    population = by_chain[..., :second].transpose(2, 0, 1)
    return replace(
        near,
        coefficients=vectors[:, :first],
        log_sds=vectors[:, first:second],
        points=Points(points.mean(axis=0), moved.mT @ moved / len(points)),
        chains=CHAINS,
        checks=(
            Check(R_HAT, float(array_stats.rhat(population).max()), 1.05),
            Check(FEW_DRAWS, float(1 / array_stats.ess(population).min()), 0.01),
            Check(DIVERGENCES, float(trace.sample_stats["diverging"].mean()), 0.02),
        ),
    )
