"""From a log density to its posterior: two chains, run for longer and longer until they agree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.evidence import Corrections
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.pair import Pair, Standing
from hetevidence_gym.experiments.inference.posterior import Check, Posterior, draws_from, joined
from hetevidence_gym.experiments.inference.sites import Gaussian, distance

STARTS, RIDGE, DRIFT = "starts agree", "starts are on one ridge", "no drift"
PARETO_K, SD_WEIGHTS = "weights of subjects", "weights of SDs"
# In posterior SDs. The answer is the mean of two chains, so its error is about half their distance.
_AIM, LIMIT = 0.4, 1.0
# One subject's noise is nearly all in flaws that are absent, which nobody reads closely.
_AIM_FOR_ONE = 0.7
_PARETO_LIMIT, _MOST_WASTED = 0.7, 0.95
_DEEPEST_VALLEY = 3.0  # in log evidence: a twentieth of the height of the lower end
_WORK_BETWEEN_COMPARISONS = 1.5  # of the two chains' evidence, as a factor
_FEWEST_DRAWS, _DRAWS_TO_COMPARE = 8, 24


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
            return cls(4, 160, 800, 96)
        if cost > 2_000:
            return cls(4, 240, 1_000, 160)
        return cls(8, 800, 3_000, 256)

    def allowed(self, standing: Standing) -> int:
        """The draws that each chain may make, in all."""
        if standing.drift > LIMIT:
            return self.most_draws
        if standing.disagreement > LIMIT:  # chains that rest apart seldom meet later
            return self.most_draws // 3
        return self.usual_draws


def infer(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    starts: Sequence[Start],
    rng: np.random.Generator,
    on_progress: Callable[[float], object] = lambda _: None,
    asked_for: Sequence[int] | None = None,
) -> Posterior:
    """There are two `starts`, far apart.

    If only some coefficients are `asked_for`, the chains are judged on those. Where they still
    differ in the others, the draws span both chains. One subject's evidence is then only rough,
    and its weights are not checked: with many walls they fail, though the chains are sound.
    """
    effort, is_population = Effort.for_cost(log_likelihood.cost), hierarchy.shape[0] > 1

    def on_spent(spent: int) -> None:
        on_progress(spent / (spent + effort.usual_draws / 2))

    pair = Pair(hierarchy, log_likelihood, starts, effort.draws_a_round, rng, on_spent, asked_for)
    standing, missed = _settled(pair, effort, _AIM if is_population else _AIM_FOR_ONE)

    agreement, drift = (
        Check(STARTS, standing.disagreement, LIMIT),
        Check(DRIFT, standing.drift, LIMIT),
    )
    draws = effort.evidence_draws if is_population or asked_for is None else None
    finished = partial(_finished, log_likelihood=log_likelihood, evidence_draws=draws, rng=rng)
    if standing.apart <= LIMIT:
        found = standing.middle
        if standing.has_split_subject:  # the mean of two peaks is neither
            found = pair.ranked([*standing.ends, found], 16)[0][1].gaussian
        posterior = finished(found)
    elif len(ends := pair.worth_keeping(standing.ends, 16)) == 1:
        posterior = finished(ends[0])
    else:
        ridge = Check(RIDGE, pair.valley(standing, _DRAWS_TO_COMPARE), _DEEPEST_VALLEY)
        if ridge.passed and not agreement.passed:
            agreement = ridge
        posterior = joined(finished(ends[0]), finished(ends[1]), ridge.passed, rng)
    # Where one search missed a subject's peak, all may have missed another about as high.
    error = np.hypot(posterior.log_evidence_se, np.linalg.norm(missed) / 2)
    return replace(
        posterior, log_evidence_se=float(error), checks=(agreement, drift, *posterior.checks)
    )


def _settled(pair: Pair, effort: Effort, aim: float) -> tuple[Standing, Floats]:
    """Where the chains end, and how much of each subject's log evidence was found only late."""
    ends, missed = pair.warm_up(), pair.found_last
    if distance(ends[0], ends[1]) > 2 * LIMIT:
        missed = np.maximum(
            missed, pair.leave_lower_peaks(ends, _FEWEST_DRAWS, at_rest=False).newly_found
        )
    compared_at, are_level, had_last_chance = 0, False, False
    while True:
        standing = pair.run()
        is_split = standing.apart > LIMIT or standing.has_split_subject
        if max(standing.disagreement, standing.drift) <= aim and (are_level or not is_split):
            return standing, missed
        rest_apart = standing.disagreement > LIMIT and standing.drift <= aim
        if rest_apart and are_level and pair.spent > effort.usual_draws / 2:
            return standing, missed
        is_due = pair.spent > _WORK_BETWEEN_COMPARISONS * compared_at
        if pair.spent_after_next_run > effort.allowed(standing):
            if had_last_chance or are_level or standing.disagreement <= LIMIT:
                return standing, missed
            had_last_chance = is_due = True  # one of them may by now be clearly lower
        if is_split and is_due:
            # The first rounds are too few to show a drift.
            at_rest = compared_at > 0 and standing.drift <= LIMIT
            found = pair.leave_lower_peaks(standing.ends, _DRAWS_TO_COMPARE, at_rest)
            compared_at, are_level = pair.spent, not found.differs
            missed = np.maximum(missed, found.newly_found)


def _checked_corrections(
    found: Gaussian, log_likelihood: LogLikelihood, draws: int, rng: np.random.Generator
) -> tuple[Corrections, Check]:
    # One subject's k has an SD of about 0.17 from 600 draws. A median of many has far less.
    for harder in (1, 4, 16) if found.hierarchy.shape[0] == 1 else (1, 4):
        corrections = Corrections(found, log_likelihood, harder * draws, rng, harder > 1)
        check = Check(PARETO_K, corrections.pareto_k, _PARETO_LIMIT)
        if check.passed or (harder > 1 and check.value > 2 * check.limit):
            break
    return corrections, check


def _finished(
    found: Gaussian,
    rng: np.random.Generator,
    log_likelihood: LogLikelihood,
    evidence_draws: int | None,
) -> Posterior:
    of_weights: list[Check] = []
    if evidence_draws is None:
        corrections = Corrections(found, log_likelihood, _FEWEST_DRAWS, rng)
    else:
        corrections, *of_weights = _checked_corrections(found, log_likelihood, evidence_draws, rng)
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
            *of_weights,
            Check(SD_WEIGHTS, 1 - drawn.effective_share, _MOST_WASTED),
        ),
    )
