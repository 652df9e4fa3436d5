"""Two chains from distant starts: how far apart they are, and which is on the higher peak."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.chain import Average, Chain, Window
from hetevidence_gym.experiments.inference.evidence import Corrections, share_of_lower
from hetevidence_gym.experiments.inference.hierarchy import SHARED, Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.peaks import Landscape
from hetevidence_gym.experiments.inference.sites import Gaussian, distance

_CHECKS_IN_A_DOUBLING = 5  # of the work
_DECISIVE = 4.0  # a gap in log evidence, beyond three of its errors, that marks a lower peak
_NEGLIGIBLE_SHARE = 0.025  # of the posterior: a peak with less lies outside the 95% intervals
_NEITHER = -1


class Standing(NamedTuple):
    """Where the chains are. Distances are in posterior SDs."""

    ends: list[Gaussian]  # each chain's average
    halves: list[Gaussian]  # the average of both chains' earlier rounds, and of their later ones
    average: Average  # of all

    @property
    def disagreement(self) -> float:
        return distance(self.ends[0], self.ends[1])

    @property
    def drift(self) -> float:
        return distance(self.halves[0], self.halves[1])

    @property
    def has_split_subject(self) -> bool:
        """Whether the chains have any subject on different peaks."""
        one, other = self.ends
        variances = np.einsum("sdd->sd", one.point_covariances + other.point_covariances)
        return bool(((one.point_means - other.point_means) ** 2 > 3 * variances).any())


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
    ) -> None:
        self._hierarchy, self._log_likelihood, self._rng = hierarchy, log_likelihood, rng
        self._draws, self._on_spent = draws_a_round, on_spent
        self._fewest_rounds = max(-(-hierarchy.shape[1] // draws_a_round), 3)
        self.spent = 0
        self._chains = [Chain(hierarchy, log_likelihood, each, rng.spawn(1)[0]) for each in starts]
        self._windows = [Window() for _ in starts]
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

    def search_subjects(self) -> None:
        """Each chain looks for a higher peak for each subject."""
        # A centre lies below its own peak by about half the dimensions, which is no reason to move.
        margin = _DECISIVE + self._hierarchy.shape[1] / 2
        for chain in self._chains:
            landscape = Landscape(chain.gaussian, self._log_likelihood)
            chain.centre = landscape.higher_centres(chain.centre, margin, self._rng)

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
        return Standing(ends, by_time, by_chain[0].blended(by_chain[1]))

    def ranked(self, gaussians: Sequence[Gaussian], draws: int) -> list[tuple[int, Corrections]]:
        """Each one's index and evidence, the highest first. They share their random numbers."""
        seed = self._rng.integers(2**63)
        found = [
            Corrections(each, self._log_likelihood, draws, np.random.default_rng(seed))
            for each in gaussians
        ]
        return sorted(enumerate(found), key=lambda each: -each[1].log_evidence)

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

    def leave_lower_peaks(self, ends: Sequence[Gaussian], draws: int, at_rest: bool) -> Floats:
        """A subject, or a whole chain, that is clearly on a lower peak moves to the other chain's.

        Returns how much of each subject's log evidence only one chain has newly found.
        """
        (index, higher), (_, lower) = self.ranked(ends, draws)
        leader, follower = self._chains[index], self._chains[1 - index]
        variances = higher.variances_of_gaps(lower)
        gaps = higher.subject_evidence - lower.subject_evidence
        gaps[np.abs(gaps) < _DECISIVE + 3 * np.sqrt(variances)] = 0
        own = self._hierarchy.sd_index != SHARED
        leader.centre, follower.centre = (
            np.where((gaps < 0)[:, None] & own, follower.centre, leader.centre),
            np.where((gaps > 0)[:, None] & own, leader.centre, follower.centre),
        )
        # A subject that is behind for the first time may have strayed, and has now been moved.
        # That is no reason to give up the rest of its chain.
        strayed = (gaps > 0) & (self._led != index)
        gap = higher.log_evidence - lower.log_evidence - gaps[strayed].sum()
        self._led = np.select([gaps > 0, gaps < 0], [index, 1 - index], _NEITHER)
        if not at_rest:  # it may only be slower, so it has to be far behind to be given up
            gap -= self._far_behind
        if share_of_lower(gap, variances.sum()) < _NEGLIGIBLE_SHARE:
            follower.settle_at(leader.gaussian, leader.centre)
            self._windows = [Window() for _ in self._chains]
        highest = np.max([self._highest, higher.subject_evidence, lower.subject_evidence], axis=0)
        gained, self._highest = highest - self._highest, highest
        return np.asarray(np.minimum(np.abs(gaps), gained))
