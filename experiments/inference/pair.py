"""Two chains from distant starts: how far apart they are, and which is on the higher peak."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.chain import Chain, Window
from hetevidence_gym.experiments.inference.evidence import Corrections
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.sites import Gaussian, distance

_CHECKS_IN_A_DOUBLING = 5  # of the work
_DECISIVE = 4.0  # a gap in log evidence, beyond three of its errors, that marks a lower peak
_CONFIRMING = 4  # times as many draws
_NEITHER = -1


def _is_decisive(gap: float, variances: Floats) -> bool:
    return bool(gap > _DECISIVE + 3 * np.sqrt(variances.sum()))


class Standing(NamedTuple):
    """Where the chains are. Distances are in posterior SDs."""

    ends: list[Gaussian]  # each chain's average
    halves: list[Gaussian]  # the average of both chains' earlier rounds, and of their later ones
    middle: Gaussian  # the average of all
    judged: Sequence[int] | None  # the coefficients in which the chains must agree, if not all

    @property
    def apart(self) -> float:
        """In any coefficient, judged or not."""
        return distance(self.ends[0], self.ends[1])

    @property
    def disagreement(self) -> float:
        return distance(self.ends[0], self.ends[1], self.judged)

    @property
    def drift(self) -> float:
        # Chains that rest apart are spanned by the posterior, which is then so much the wider.
        spanned = (self.ends[0].mean - self.ends[1].mean) / np.sqrt(12)
        return distance(self.halves[0], self.halves[1], self.judged, spanned)

    @property
    def has_split_subject(self) -> bool:
        """Whether any subject is on different peaks, and does not just follow the population."""
        one, other = self.ends
        variances = np.einsum("sdd->sd", one.point_covariances + other.point_covariances)
        apart = one.point_means - other.point_means
        on_its_own = apart - one.hierarchy.design @ (one.mean - other.mean)
        return bool((np.minimum(apart**2, on_its_own**2) > 3 * variances).any())


class Comparison(NamedTuple):
    differs: bool  # whether any subject, or a whole chain, was clearly lower
    newly_found: Floats  # how much of each subject's log evidence only one chain has newly found


class Pair:
    """`spent` counts the draws that each chain has made."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        log_likelihood: LogLikelihood,
        starts: Sequence[Start],
        draws_a_round: int,
        rng: np.random.Generator,
        on_spent: Callable[[int], object],
        judged: Sequence[int] | None = None,
    ) -> None:
        self._hierarchy, self._log_likelihood, self._rng = hierarchy, log_likelihood, rng
        self._draws, self._on_spent = draws_a_round, on_spent
        self._fewest_rounds = max(-(-hierarchy.shape[1] // draws_a_round), 3)
        self.spent, self._judged = 0, judged
        self._chains = [Chain(hierarchy, log_likelihood, each, rng.spawn(1)[0]) for each in starts]
        self._windows = [Window() for _ in starts]
        self.found_last = np.maximum(*(chain.found_last for chain in self._chains))
        # For each subject, from earlier comparisons: its highest evidence, and which chain led.
        self._highest = np.full(hierarchy.shape[0], -np.inf)
        self._led = np.full(hierarchy.shape[0], _NEITHER)

    def _count_round(self) -> None:
        self.spent += self._draws // len(self._chains)
        self._on_spent(self.spent)

    def warm_up(self) -> list[Gaussian]:
        """Where each chain is after a few rounds, which are not averaged."""
        rounds = self._fewest_rounds + 1
        return [chain.run(rounds, self._draws, self._count_round).near for chain in self._chains]

    @property
    def _next_rounds(self) -> int:
        return max(self._fewest_rounds, self.spent // (self._draws * _CHECKS_IN_A_DOUBLING))

    @property
    def spent_after_next_run(self) -> int:
        return self.spent + self._next_rounds * self._draws

    def run(self) -> Standing:
        hierarchy, rounds = self._hierarchy, self._next_rounds
        for chain, window in zip(self._chains, self._windows, strict=True):
            window.extend(chain, rounds, self._draws, self._count_round)
        halves = [window.halves() for window in self._windows]
        by_chain = [earlier.blended(later) for earlier, later in halves]
        by_time = [one.blended(other).solved(hierarchy) for one, other in zip(*halves, strict=True)]
        ends = [each.solved(hierarchy) for each in by_chain]
        return Standing(
            ends, by_time, by_chain[0].blended(by_chain[1]).solved(hierarchy), self._judged
        )

    def ranked(self, gaussians: Sequence[Gaussian], draws: int) -> list[tuple[int, Corrections]]:
        """Each one's index and evidence, the highest first. They share their random numbers."""
        seed = self._rng.integers(2**63)
        found = [
            Corrections(each, self._log_likelihood, draws, np.random.default_rng(seed))
            for each in gaussians
        ]
        return sorted(enumerate(found), key=lambda each: -each[1].log_evidence)

    def valley(self, standing: Standing, draws: int) -> float:
        """How far the log evidence midway lies below the lower chain's, beyond two errors."""
        found = dict(self.ranked([*standing.ends, standing.middle], draws))
        lower, middle = min(found[0], found[1], key=lambda each: each.log_evidence), found[2]
        error = np.sqrt(lower.variances_of_gaps(middle).sum())
        return max(float(lower.log_evidence - middle.log_evidence - 2 * error), 0)

    def worth_keeping(self, ends: Sequence[Gaussian], draws: int) -> Sequence[Gaussian]:
        """Both, unless one is far behind. That one may have run away, and have no draws to give."""
        (_, higher), (_, lower) = self.ranked(ends, draws)
        if higher.log_evidence - lower.log_evidence < self._far_behind:
            return ends
        return [higher.gaussian]

    @property
    def _far_behind(self) -> float:
        """In log evidence."""
        return 4 * _DECISIVE + self._hierarchy.shape[0] / 2

    def leave_lower_peaks(self, ends: Sequence[Gaussian], draws: int, at_rest: bool) -> Comparison:
        """A subject, or a whole chain, that is clearly on a lower peak moves to the other's."""
        (index, higher), (_, lower) = self.ranked(ends, draws)
        leader, follower = self._chains[index], self._chains[1 - index]
        variances = higher.variances_of_gaps(lower)
        gaps = higher.subject_evidence - lower.subject_evidence
        gaps[np.abs(gaps) < _DECISIVE + 3 * np.sqrt(variances)] = 0
        for taker, behind in ((index, gaps < 0), (1 - index, gaps > 0)):
            self._chains[taker].take_subjects(behind, self._chains[1 - taker])
            self._windows[taker].take_subjects(behind, self._windows[1 - taker])
        # A subject that is behind for the first time may have strayed, and has now been moved.
        # That is no reason to give up the rest of its chain.
        strayed = (gaps > 0) & (self._led != index)
        gap = higher.log_evidence - lower.log_evidence - gaps[strayed].sum()
        self._led = np.select([gaps > 0, gaps < 0], [index, 1 - index], _NEITHER)
        is_behind = _is_decisive(gap, variances)
        if is_behind and gap <= self._far_behind and at_rest:
            # Few draws favour whichever chain is nearer to a Gaussian, so more must confirm it.
            again = dict(self.ranked(ends, _CONFIRMING * draws))
            gap = again[index].log_evidence - again[1 - index].log_evidence - gaps[strayed].sum()
            is_behind = _is_decisive(gap, again[0].variances_of_gaps(again[1]))
        # One that is still moving may only be slower, so it has to be far behind to be given up.
        if is_behind and (at_rest or gap > self._far_behind):
            follower.settle_at(leader.gaussian, leader.centre)
            self._windows = [Window() for _ in self._chains]
        highest = np.max([self._highest, higher.subject_evidence, lower.subject_evidence], axis=0)
        gained, self._highest = highest - self._highest, highest
        return Comparison(bool(is_behind or gaps.any()), np.minimum(np.abs(gaps), gained))
