"""The ideal learner of a block's prior.

Each target is shown whatever was done, so no action teaches more than another. The best that can
be done is to filter the prior over past targets, and to play each trial's own optimum for it.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.normative.optimum import Optimum
from hetevidence_gym.normative.prices import Prices
from hetevidence_gym.normative.solution import Solution

_FIRST_PRIORS, _MOST_PRIORS = 49, 150
_MOST_BYTES = 10**9  # of all the trial's solutions
_TOLERANCE = 1e-8  # of the stake
# A longer block has too many histories to list, so several samples of them stand in.
_MOST_TRIALS_LISTED, _SAMPLED_HISTORIES, _SAMPLES = 20, 2_048, 8


def _room_below_chords(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """For each gap between points of a convex function: where it may sag most, and how far.

    It lies under the chord, and above the neighbouring chords carried on.
    """
    widths, slopes = np.diff(x), np.diff(y) / np.diff(x)
    bends = np.maximum(np.diff(slopes), 0)
    steepest = 1e6 * (1 + np.abs(slopes).max())  # stands for the neighbour that an end lacks
    left, right = np.append(steepest, bends), np.append(bends, steepest)
    share = right / np.maximum(left + right, np.finfo(float).tiny)
    return x[:-1] + widths * share.clip(0.05, 0.95), widths * share * left


class BlockSolution(Optimum):
    """Made by `solve`. Values are a trial's, and `prior_b` is the ideal learner's in that trial.

    A trial is solved at up to 150 priors, placed where its value bends. Between them, values are
    interpolated.
    """

    mean_seconds = None

    def __init__(self, task: BlockTask) -> None:
        self.require_solvable(task)
        super().__init__(task)
        wanted = expit(np.linspace(logit(min(task.priors)), logit(max(task.priors)), _FIRST_PRIORS))
        solved: dict[float, Solution] = {}
        most, size = _MOST_PRIORS, 0
        while len(wanted):
            for prior in wanted:
                solved[prior] = solution = Solution.of(task.trial_with(prior), 0.0)
                size = max(size, solution.shrink(_MOST_BYTES // _MOST_PRIORS))
                if (most := min(_MOST_PRIORS, _MOST_BYTES // size)) < _FIRST_PRIORS:
                    raise InputError(
                        f"this block's solution would pass the limit of {_MOST_BYTES // 10**6:,} "
                        "MB; shorten the deadline or raise the cost"
                    )
            self._priors = np.array(sorted(solved))
            self._values = np.array([solved[prior].value for prior in self._priors])
            places, self._sags = _room_below_chords(self._priors, self._values)
            worst = np.argsort(-self._sags)[: np.clip(most - len(solved), 0, 16)]
            wanted = places[worst[self._sags[worst] > _TOLERANCE * task.stake]]
        self._solutions = [solved[prior] for prior in self._priors]

    @classmethod
    def require_solvable(cls, task: BlockTask) -> None:
        if task.trial.hazard:
            raise InputError(
                "a block with a hazard cannot be solved: the target that is shown then depends on "
                "how long the trial ran, so sampling would change what is learned"
            )
        if task.timing is not None:
            raise InputError("a block with timing cannot be solved; give samples a cost instead")
        Solution.require_solvable(task.trial)

    def _facts(self) -> dict[str, object]:
        return {
            "expected return a trial": self.value,
            "if past trials are ignored": self.value_ignoring_the_past,
        }

    @cached_property
    def longest_trial(self) -> int:
        return Solution.of(self.task.trial, 0.0).longest_trial

    def action_values_in(self, states: Floats) -> Floats:
        prior_b = self.task.prior_b_under(states[:, 2:])
        return self.action_values(prior_b, states[:, 1], states[:, 0].astype(np.intp))

    @cached_property
    def value(self) -> float:
        """The ideal learner's mean return a trial, to within `value_error`."""
        return float(self.values_by_position.mean())

    @property
    def value_error(self) -> float:
        """What interpolating may add and, past 20 trials, three standard errors of sampling."""
        means = self._expected["value"].mean(axis=1)
        sampling = 3 * means.std(ddof=1) / len(means) ** 0.5 if len(means) > 1 else 0.0
        return float(self._expected["sag"].mean() + sampling)

    @property
    def values_by_position(self) -> Floats:
        """Its expected return in the first trial of a block, the second, and so on."""
        return np.asarray(self._expected["value"].mean(axis=0))

    @cached_property
    def value_ignoring_the_past(self) -> float:
        """Of the best decider that treats every trial as the first."""
        return Solution.of(self.task.trial_with(float(np.mean(self.task.priors))), 0.0).value

    @property
    def value_never_sampling(self) -> float:
        """Of an ideal learner who chooses by the prior alone."""
        return float(self._expected["blind"].mean())

    def share_of_gain(self, regret: float) -> float:
        """Of what the ideal learner gains over ignoring the past, how much this regret leaves.

        It is NaN if there is nothing to gain.
        """
        gain = self.value - self.value_ignoring_the_past
        return 1 - regret / gain if gain > max(self.value_error, 1e-6 * self.task.stake) else np.nan

    @cached_property
    def _expected(self) -> dict[str, Floats]:
        """Each is (samples of histories, positions)."""
        task, prices = self.task, Prices(self.task.trial)
        paid = task.trial.cost_at(np.arange(task.trial.min_samples)).sum()
        repeats = 1 if task.trials <= _MOST_TRIALS_LISTED else _SAMPLES
        found = np.empty((3, repeats, task.trials))
        for repeat in range(repeats):
            for position, (prior, weight) in enumerate(self._priors_met(repeat)):
                found[:, repeat, position] = (
                    weight @ np.interp(prior, self._priors, self._values),
                    weight @ self._sags[self._gap_of(prior)],
                    weight @ prices.best_choice(prior, task.trial.min_samples) - paid,
                )
        return dict(zip(("value", "sag", "blind"), found, strict=True))

    def _priors_met(self, seed: int) -> Iterator[tuple[Floats, Floats]]:
        """At each position, the learner's prior after each history of targets, and its chance."""
        task, rng = self.task, np.random.default_rng([seed, 25])
        beliefs, weights = task.first_belief[None], np.ones(1)
        yield (prior := task.prior_b_under(beliefs)), weights
        for _ in range(task.trials - 1):
            if task.trials > _MOST_TRIALS_LISTED and len(weights) > _SAMPLED_HISTORIES:
                # Evenly along the sorted priors, which leaves little to chance and adds no bias.
                order = np.argsort(prior)
                places = (np.arange(_SAMPLED_HISTORIES) + rng.random()) / _SAMPLED_HISTORIES
                kept = order[np.searchsorted(weights[order].cumsum()[:-1], places)]
                beliefs, prior = beliefs[kept], prior[kept]
                weights = np.full(len(kept), 1 / len(kept))
            beliefs = np.vstack([task.next_belief(beliefs, target) for target in (0, 1)])
            weights = np.append(weights * (1 - prior), weights * prior)
            yield (prior := task.prior_b_under(beliefs)), weights

    def _gap_of(self, prior_b: Floats) -> Ints:
        return np.searchsorted(self._priors[1:-1], prior_b)

    def values(self, prior_b: ArrayLike, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        return np.asarray(self.action_values(prior_b, evidence_log10, step).max(axis=-1))

    def action_values(
        self, prior_b: ArrayLike, evidence_log10: ArrayLike, step: ArrayLike
    ) -> Floats:
        """The values of choosing A, choosing B and sampling, along a new last axis."""
        given = np.broadcast_arrays(np.asarray(prior_b, float), np.asarray(evidence_log10), step)
        prior, evidence, steps = (each.ravel() for each in given)
        if not (np.abs(prior - prior.clip(*self._priors[[0, -1]])) < 1e-9).all():
            raise InputError("prior_b must lie between the least and the greatest of priors")
        gap, values = self._gap_of(prior), np.empty((len(prior), 3))
        # A plan's value is linear in the posterior, so that is what weighs the two neighbours.
        low, own, high = (
            self.task.p_b(each, evidence, steps)
            for each in (self._priors[gap], prior, self._priors[gap + 1])
        )
        share = ((own - low) / np.maximum(high - low, np.finfo(float).tiny)).clip(0, 1)[:, None]
        for index in np.unique(gap).tolist():
            rows = np.flatnonzero(gap == index)
            below, above = (
                each.action_values(evidence[rows], steps[rows])
                for each in self._solutions[index : index + 2]
            )
            values[rows] = below + share[rows] * (above - below)
        return values.reshape(*given[0].shape, 3)
