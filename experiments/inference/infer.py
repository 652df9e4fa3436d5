"""Two chains from distant starts, run for longer and longer until they agree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.chain import Chain, Window
from hetevidence_gym.experiments.inference.evidence import Corrections
from hetevidence_gym.experiments.inference.hierarchy import SHARED, Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.peaks import Landscape
from hetevidence_gym.experiments.inference.posterior import Check, Posterior, draws_from, joined
from hetevidence_gym.experiments.inference.sites import Gaussian, distance

STARTS, DRIFT, PEAKS = "starts agree", "no drift", "peaks"
PARETO_K, SD_WEIGHTS = "weights of subjects", "weights of SDs"
# In posterior SDs. The answer is the mean of two chains, so its error is about half their distance.
_AIM, _LIMIT = 0.4, 1.0
# One subject's noise is nearly all in flaws that are absent, which nobody reads closely.
_AIM_FOR_ONE = 0.7
_CHECKS_IN_A_DOUBLING = 5  # of the work
_PARETO_LIMIT, _MOST_WASTED = 0.7, 0.95
_DECISIVE = 4.0  # a gap in log evidence, beyond three of its errors, that marks a lower peak
_PATIENCE = 0.25  # the share of the most work after which chains that rest apart are joined


class Effort(NamedTuple):
    """It follows from the size of the data alone, so the seed cannot change what is estimated."""

    draws_a_round: int
    usual_draws: int  # in one chain: up to here, it goes on until it meets the aim
    most_draws: int  # and up to here, until it passes its checks
    evidence_draws: int

    @classmethod
    def for_cost(cls, cost: int) -> "Effort":
        """`cost` is about the number of decisions in the data."""
        if cost > 100_000:
            return cls(4, 100, 600, 32)
        if cost > 20_000:
            return cls(4, 200, 800, 96)
        if cost > 2_000:
            return cls(4, 300, 1_000, 160)
        return cls(8, 800, 3_000, 256)


def infer(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    starts: Sequence[Start],
    rng: np.random.Generator,
    on_progress: Callable[[float], object] = lambda _: None,
) -> Posterior:
    """There are two `starts`, far apart."""
    effort, spent = Effort.for_cost(log_likelihood.cost), 0
    draws, aim = effort.draws_a_round, _AIM if hierarchy.shape[0] > 1 else _AIM_FOR_ONE

    def count_round() -> None:
        nonlocal spent
        spent += draws // 2
        on_progress(spent / (spent + effort.usual_draws / 2))

    chains = [Chain(hierarchy, log_likelihood, start, rng.spawn(1)[0]) for start in starts]
    rounds = max(-(-hierarchy.shape[1] // draws), 3)
    ends = [chain.run(rounds + 1, draws, count_round).near for chain in chains]
    # At first a chain may only be slower, so it has to be far behind to be given up.
    behind = 5 * _DECISIVE + hierarchy.shape[0] / 2
    if distance(*ends) > 2 * _LIMIT:
        _leave_lower_peaks(chains, [Corrections(e, log_likelihood, 8, rng) for e in ends], behind)

    if len(hierarchy.log_sd_mean):
        # A centre lies below its own peak by about half the dimensions, which is no reason to move.
        margin = _DECISIVE + hierarchy.shape[1] / 2
        for chain in chains:
            landscape = Landscape(chain.gaussian, log_likelihood)
            chain.centre = landscape.higher_centres(chain.centre, margin, rng)

    windows, checked_peaks_at = [Window() for _ in chains], 0
    missed = np.zeros(hierarchy.shape[0])  # by one chain, of each subject's log evidence
    while True:
        length = max(rounds, spent // (draws * _CHECKS_IN_A_DOUBLING))
        for chain, window in zip(chains, windows, strict=True):
            window.extend(chain, length, draws, count_round)
        halves = [window.halves() for window in windows]
        wholes = [first.blended(second) for first, second in halves]
        ends = [each.solved(hierarchy) for each in wholes]
        by_time = [one.blended(other).solved(hierarchy) for one, other in zip(*halves, strict=True)]
        disagreement, drift, apart = distance(*ends), distance(*by_time), _subjects_apart(*ends)
        if max(disagreement, drift) <= aim and not apart:
            break
        passes = max(disagreement, drift) <= _LIMIT
        if not passes and drift <= _LIMIT and spent >= _PATIENCE * effort.most_draws:
            checks = Check(DRIFT, drift, _LIMIT), Check(PEAKS, 2, 2)
            one, other = (_finished(each, log_likelihood, effort, checks, rng) for each in ends)
            return _allowing_for(missed, joined(one, other, rng))
        if spent + length * draws > (effort.usual_draws if passes else effort.most_draws):
            break
        if (disagreement > _LIMIT or apart) and spent > 1.6 * checked_peaks_at:
            both, checked_peaks_at = [Corrections(e, log_likelihood, 32, rng) for e in ends], spent
            missed = np.maximum(missed, np.abs(_clear_gaps(*both)))
            if _leave_lower_peaks(chains, both, behind):
                windows = [Window() for _ in chains]
        behind = 1.5 * _DECISIVE

    found = wholes[0].blended(wholes[1]).solved(hierarchy)
    if disagreement > _LIMIT or apart:  # the mean of two peaks is neither
        both = [Corrections(each, log_likelihood, 16, rng) for each in (*ends, found)]
        found = max(both, key=_log_evidence).gaussian
    checks = Check(STARTS, disagreement, _LIMIT), Check(DRIFT, drift, _LIMIT)
    return _allowing_for(missed, _finished(found, log_likelihood, effort, checks, rng))


def _allowing_for(missed: Floats, posterior: Posterior) -> Posterior:
    """Where one chain missed a subject's peak, both may have missed another about as high."""
    error = np.hypot(posterior.log_evidence_se, np.linalg.norm(missed) / 2)
    return replace(posterior, log_evidence_se=float(error))


def _subjects_apart(one: Gaussian, other: Gaussian) -> bool:
    """Whether any subject is on different peaks in the two."""
    variances = np.einsum("sdd->sd", one.point_covariances + other.point_covariances)
    return bool(((one.point_means - other.point_means) ** 2 > 3 * variances).any())


def _log_evidence(corrections: Corrections) -> float:
    """At the likeliest SDs, which serves for comparing two chains."""
    return float(corrections.gaussian.log_density + corrections.log_ratios.sum())


def _clear_gaps(one: Corrections, other: Corrections) -> Floats:
    """How much higher each subject's log evidence is in the first, or 0 if that is not clear."""
    gaps = one.subject_evidence - other.subject_evidence
    return gaps * (np.abs(gaps) > _DECISIVE + 3 * np.sqrt(one.variances + other.variances))


def _leave_lower_peaks(chains: list[Chain], ends: list[Corrections], margin: float) -> bool:
    """A subject, or a whole chain, that is clearly on a lower peak moves to the other chain's.

    Returns whether a whole chain did.
    """
    better, worse = sorted(range(2), key=lambda index: -_log_evidence(ends[index]))
    errors, gaps = ends[0].variances + ends[1].variances, _clear_gaps(ends[better], ends[worse])
    own = chains[better].gaussian.hierarchy.sd_index != SHARED
    centres = [chains[better].centre, chains[worse].centre]
    best_centre = np.where((gaps < 0)[:, None] & own, centres[1], centres[0])
    chains[better].centre = best_centre
    gap = _log_evidence(ends[better]) - _log_evidence(ends[worse])
    if gap > margin + 2 * np.sqrt(errors.sum()):
        chains[worse].settle_at(chains[better].gaussian, best_centre)
        return True
    chains[worse].centre = np.where((gaps > 0)[:, None] & own, *centres)
    return False


def _finished(
    found: Gaussian,
    log_likelihood: LogLikelihood,
    effort: Effort,
    checks: tuple[Check, ...],
    rng: np.random.Generator,
) -> Posterior:
    # One subject's k has an SD of about 0.17 from 600 draws. A median of many has far less.
    for harder in (1, 4, 16) if found.hierarchy.shape[0] == 1 else (1, 4):
        draws = harder * effort.evidence_draws
        corrections = Corrections(found, log_likelihood, draws, rng, heavy_tails=harder > 1)
        if (pareto_k := corrections.pareto_k) <= _PARETO_LIMIT:
            break
    drawn = draws_from(found, rng)
    if len(found.log_sds):
        at_centre = found.log_likelihood_of_sites + corrections.log_ratios.sum()
    else:
        at_centre = log_likelihood.values(found.point_means[None]).sum()
    return Posterior(
        drawn.coefficients,
        drawn.log_sds,
        drawn.points,
        found,
        log_evidence=drawn.log_integral + float(corrections.log_ratios.sum()),
        log_evidence_se=float(
            np.sqrt(drawn.variance_of_log_integral + corrections.variances.sum())
        ),
        log_likelihood=float(at_centre),
        subject_evidence=corrections.subject_evidence,
        checks=(
            *checks,
            Check(PARETO_K, pareto_k, _PARETO_LIMIT),
            Check(SD_WEIGHTS, 1 - drawn.effective_share, _MOST_WASTED),
        ),
    )
