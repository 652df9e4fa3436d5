"""Sixteen Markov chains over a population and its subjects. They need no gradient.

Subjects are independent given the population, so one pass of the likelihood moves them all. Each
move leaves the posterior as it is, and tuning changes only how fast they mix.
The last axis of an array is the chain.
"""

from collections.abc import Callable, Sequence

import numpy as np

from hetevidence_gym.evidence import Bools, Floats
from hetevidence_gym.experiments.people.mcmc.frames import CHAINS, Frame, Jumps, Sites
from hetevidence_gym.experiments.people.mcmc.hierarchy import SHARED, Hierarchy

# From points, (subjects, dimensions, chains), to each subject's log likelihood in each chain.
LogLikelihood = Callable[[Floats], Floats]
_ACCEPTED = 0.3  # the share of steps, which their sizes are tuned to
_POPULATION_MOVES = 2  # in a round, since its numbers are slower than the subjects
_DISTANCE_SQUARED, _MOST_FURTHER_STEPS = 0.4, 3
_LINKED = 0.35  # a number that correlates more than this with one that moves goes along with it
_FEWEST_ROUNDS_TO_LEARN_MOVES = 60


class Chains:
    """Attributes:
    numbers: The population's: (numbers, chains).
    points: Of the dimensions in which subjects differ.
    fit: The log likelihood of `points`.
    """

    def __init__(
        self, hierarchy: Hierarchy, likelihood: LogLikelihood, rng: np.random.Generator
    ) -> None:
        self.hierarchy, self._likelihood, self._rng = hierarchy, likelihood, rng
        prior_mean, prior_sd = hierarchy.prior_mean[:, None], hierarchy.prior_sd[:, None]
        self.numbers = prior_mean + 0.3 * prior_sd * rng.standard_normal((len(prior_sd), CHAINS))
        self.numbers[hierarchy.coefficient_count :] += 0.5 * prior_sd[hierarchy.coefficient_count :]
        mean, sd = self._population(self.numbers)
        self.points = self._first_points(mean, sd)
        self.fit = self._fit_of(self.points, self.numbers)
        self._sites = Sites.flat(*mean.shape[:2])
        self._jumps: Jumps | None = None
        self._subject_steps = np.full((len(mean), 1), 0.3)
        # These two have a row for each way in which subjects are carried along.
        self._steps = np.tile(hierarchy.prior_sd / np.sqrt(len(mean)), (2, 1))
        self._shares = np.full(self._steps.shape, 1 / self._steps.size)
        self._directions = np.eye(len(prior_sd))
        design = hierarchy.design
        self._unseen = np.flatnonzero(~design[:, hierarchy.sd_index == SHARED].any(axis=(0, 1)))
        self._design = design[:, hierarchy.varying][..., self._unseen]
        self._grams = np.einsum("sdi,sdj->dij", self._design, self._design)

    def _population(self, numbers: Floats) -> tuple[Floats, Floats]:
        varying = self.hierarchy.varying
        return self.hierarchy.means(numbers)[:, varying], self.hierarchy.sds(numbers)[varying]

    def _first_points(self, mean: Floats, sd: Floats) -> Floats:
        return mean + sd * self._rng.standard_normal(mean.shape)

    def whole_points(self, points: Floats, numbers: Floats) -> Floats:
        """With the dimensions that all subjects share."""
        whole = self.hierarchy.means(numbers)
        whole[:, self.hierarchy.varying] = points
        return whole

    def _fit_of(self, points: Floats, numbers: Floats) -> Floats:
        return self._likelihood(self.whole_points(points, numbers))

    def _accepts(self, log_ratio: Floats) -> Bools:
        return self._rng.standard_exponential(log_ratio.shape) > -log_ratio

    def advance(self, jump: bool, tuning: float) -> None:
        """One round. `tuning` is how quickly the sizes of the steps adapt."""
        mean, sd = self._population(self.numbers)
        frame = Frame(self._sites, mean, sd)
        self._move_subjects(frame, mean, sd, jump, tuning)
        # Where their steps must be short, they need more of them to get as far.
        needed = _DISTANCE_SQUARED / np.quantile(self._subject_steps, 0.25) ** 2
        for _ in range(min(int(needed), _MOST_FURTHER_STEPS)):
            self._move_subjects(frame, mean, sd, False, tuning)
        for _ in range(_POPULATION_MOVES):
            frame, mean, sd = self._move_population(frame, mean, sd, tuning)
        self._draw_coefficients_given_subjects()
        self._draw_sds_given_subjects()

    def _move_subjects(
        self, frame: Frame, mean: Floats, sd: Floats, jump: bool, tuning: float
    ) -> None:
        """A jump, or else a step towards a fresh draw from the frame (Cotter et al. 2013)."""
        old, jumps = frame.coordinates(self.points), self._jumps if jump else None
        if jumps is not None:
            new = jumps.draw(self._rng)
            log_ratio = jumps.log_density(old) - jumps.log_density(new)
        else:
            sizes = self._subject_steps * self._rng.lognormal(0, 0.5, self.fit.shape)
            sizes = np.minimum(sizes, 1)[:, None]
            new = np.sqrt(1 - sizes**2) * old + sizes * self._rng.standard_normal(old.shape)
            log_ratio = (_squares(new) - _squares(old)) / 2
        points = frame.points(new)
        fit = self._fit_of(points, self.numbers)
        log_ratio = log_ratio + _log_density(points, mean, sd) - _log_density(self.points, mean, sd)
        moved = self._accepts(log_ratio + fit - self.fit)
        self.points = np.where(moved[:, None], points, self.points)
        self.fit = np.where(moved, fit, self.fit)
        if jumps is None:
            surplus = moved.mean(axis=1, keepdims=True) - _ACCEPTED
            self._subject_steps = np.clip(self._subject_steps * np.exp(tuning * surplus), 1e-3, 2)

    def _move_population(
        self, frame: Frame, mean: Floats, sd: Floats, tuning: float
    ) -> tuple[Frame, Floats, Floats]:
        """One number moves, and the subjects go with it.

        They keep their z-scores, which suits what the data say little about; or their coordinates
        in the frame, which suits what the data pin down (Papaspiliopoulos et al. 2007).
        """
        rng, hierarchy = self._rng, self.hierarchy
        picked = np.searchsorted(self._shares.cumsum()[:-1], rng.random(CHAINS))
        in_frame, which = np.divmod(picked, len(self.numbers))
        lengths = self._steps[in_frame, which] * rng.normal(1, 0.5, CHAINS)
        numbers = self.numbers + self._directions[:, which] * lengths * np.sign(
            rng.random(CHAINS) - 0.5
        )
        new_mean, new_sd = self._population(numbers)
        new_frame = Frame(self._sites, new_mean, new_sd)
        points = np.where(
            in_frame,
            new_frame.points(frame.coordinates(self.points)),
            new_mean + new_sd / sd * (self.points - mean),
        )
        fit = self._fit_of(points, numbers)
        after = _log_density(points, new_mean, new_sd) + new_frame.log_volume
        before = _log_density(self.points, mean, sd) + frame.log_volume
        log_ratio = (fit - self.fit + in_frame * (after - before)).sum(axis=0)
        for sign, each in ((1, numbers), (-1, self.numbers)):
            of_prior = hierarchy.gaussian_log_prior(each).sum(axis=0) + hierarchy.other_log_prior(
                each
            )
            log_ratio += sign * of_prior
        moved = self._accepts(log_ratio)
        self.points = np.where(moved, points, self.points)
        self.fit = np.where(moved, fit, self.fit)
        self.numbers = np.where(moved, numbers, self.numbers)
        np.multiply.at(self._steps, (in_frame, which), np.exp(0.7 * tuning * (moved - _ACCEPTED)))
        return frame.updated(moved, new_frame), *self._population(self.numbers)

    def _draw_coefficients_given_subjects(self) -> None:
        """A Bayesian regression, for the coefficients that the likelihood never sees."""
        hierarchy, own = self.hierarchy, self._unseen
        mean, sd = self._population(self.numbers)
        of_prior, errors = hierarchy.prior_sd[own] ** -2, (self.points - mean) / sd**2
        precision = np.tensordot(sd.T**-2, self._grams, 1) + np.diag(of_prior)
        slope = np.tensordot(errors, self._design, ((0, 1), (0, 1)))
        slope += (hierarchy.prior_mean[own] - self.numbers[own].T) * of_prior
        noise = np.linalg.cholesky(precision) @ self._rng.standard_normal((CHAINS, len(own), 1))
        numbers = self.numbers.copy()
        numbers[own] += np.linalg.solve(precision, slope[..., None] + noise)[..., 0].T
        log_ratio = hierarchy.other_log_prior(numbers) - hierarchy.other_log_prior(self.numbers)
        self.numbers = np.where(self._accepts(log_ratio + np.zeros(CHAINS)), numbers, self.numbers)

    def _draw_sds_given_subjects(self) -> None:
        """They are proposed as under a flat prior, and accepted by their own."""
        hierarchy, first = self.hierarchy, self.hierarchy.coefficient_count
        members = (
            hierarchy.sd_index[hierarchy.varying] == np.arange(len(self.numbers) - first)[:, None]
        )
        squares = members @ np.square(self.points - self._population(self.numbers)[0]).sum(axis=0)
        counts = len(self.points) * members.sum(axis=1, keepdims=True)
        numbers = self.numbers.copy()
        numbers[first:] = np.log(squares / self._rng.chisquare(counts, squares.shape)) / 2
        log_ratio = hierarchy.gaussian_log_prior(numbers) - hierarchy.gaussian_log_prior(
            self.numbers
        )
        self.numbers = np.where(self._accepts(log_ratio), numbers, self.numbers)

    def learn(self, history: Floats, kept: Sequence[tuple[Floats, Floats]], ess: Floats) -> None:
        """Better proposals, from the `history` of the numbers and some (numbers, points) of it."""
        mean, sd = self._population(np.tile(history.mean(axis=(0, 2))[:, None], CHAINS))
        usual = Frame(self._sites, mean, sd)
        visited = np.concatenate(self._coordinates_of(kept), axis=-1)
        centre = visited.mean(axis=-1, keepdims=True)
        spread = (visited - centre) @ (visited - centre).mT / visited.shape[-1]
        size = np.einsum("sii->s", spread)[:, None, None] / len(sd)
        root = np.tril(usual.root[..., 0])
        precision = root @ np.linalg.inv(spread + 1e-3 * size * np.eye(len(sd))) @ root.mT
        centre = usual.points(np.tile(centre, CHAINS))[..., 0]
        self._sites = Sites.behind(centre, precision, mean[..., 0], sd[:, 0])
        if len(history) < _FEWEST_ROUNDS_TO_LEARN_MOVES:
            return
        self._jumps = Jumps(self._coordinates_of(kept))
        draws = np.concatenate(history, axis=-1)
        correlations, sds = np.atleast_2d(np.corrcoef(draws)), draws.std(axis=1)
        self._directions = correlations * (np.abs(correlations) > _LINKED) * np.outer(sds, 1 / sds)
        # Most often the slowest number, in the way that takes it furthest.
        wanted = self._steps**2 / (self._steps**2).sum(axis=0) / ess**2
        self._shares = 0.8 * wanted / wanted.sum() + 0.2 / wanted.size

    def _coordinates_of(self, kept: Sequence[tuple[Floats, Floats]]) -> Floats:
        frames = (Frame(self._sites, *self._population(numbers)) for numbers, _ in kept)
        pairs = zip(frames, kept, strict=True)
        return np.array([frame.coordinates(points.astype(float)) for frame, (_, points) in pairs])


class OneSubjectsChains(Chains):
    """Its point is the coefficients themselves, and its population is their prior."""

    def _population(self, numbers: Floats) -> tuple[Floats, Floats]:
        mean, sd = self.hierarchy.prior_mean, self.hierarchy.prior_sd
        return np.tile(mean[None, :, None], CHAINS), np.tile(sd[:, None], CHAINS)

    def _first_points(self, mean: Floats, sd: Floats) -> Floats:
        return self.numbers[None]

    def whole_points(self, points: Floats, numbers: Floats) -> Floats:
        return self.hierarchy.means(points[0])

    def _fit_of(self, points: Floats, numbers: Floats) -> Floats:
        return super()._fit_of(points, numbers) + self.hierarchy.other_log_prior(points[0])

    def advance(self, jump: bool, tuning: float) -> None:
        mean, sd = self._population(self.numbers)
        self._move_subjects(Frame(self._sites, mean, sd), mean, sd, jump, tuning)
        self.numbers = self.points[0]


def _squares(values: Floats) -> Floats:
    return np.asarray(np.einsum("sdc,sdc->sc", values, values))


def _log_density(points: Floats, mean: Floats, sd: Floats) -> Floats:
    return np.asarray(-_squares((points - mean) / sd) / 2 - np.log(sd).sum(axis=0))
