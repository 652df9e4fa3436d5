"""The bound at each step, with no shape assumed, fitted together with the subject's flaws.

The verdict and `bound_by_step` both read this one fit, so they cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri, stdtrit

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.comparison import first_guess, improve, problem_after
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.problem import Optimum, Study
from hetevidence_gym.experiments.observers.builtin import MODELS
from hetevidence_gym.experiments.observers.likelihood import paths
from hetevidence_gym.experiments.observers.model import Model, flaw_of
from hetevidence_gym.experiments.observers.parts import Bound, Parameter, StoppingTable, Values
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.task import NO_CHOICE

_MOST_KNOTS = 14
_GUESSED_FROM_DECISIONS = 5_000
_FEWEST_AT_RISK, _RAREST_SHARE = 20, 0.005
_FEWEST_BEYOND = 5  # trials whose sum is past the bound, for the bound to have been seen
_TILTS = ("early_tilt_log10", "late_tilt_log10")
_DEPARTURES = ("bound_log10", *_TILTS)


EITHER, SIDES = 0, (-1, 1)  # the sign of the lead at which a bound is met


def _name(side: int, knot: int) -> str:
    return f"at_{knot}" + ("", "_for_b", "_for_a")[side]


def _hats(knots: Ints, steps: Any) -> Floats:
    """(steps, knots): the share of each knot in the straight line between them."""
    return np.column_stack([np.interp(steps, knots, row) for row in np.eye(len(knots))])


class _Knots(Bound):
    """Straight between knots. The other parameters hold how subjects and conditions differ."""

    floor = -np.inf

    def __init__(self, knots: Ints, sides: Sequence[int]) -> None:
        self._knots, self._sides = knots, sides

    @property
    def parameters(self) -> Sequence[Parameter]:
        size = self.context.typical_bound
        return [
            Parameter("bound_log10", 0, 0, 50, useful_width=1, subject_sd=size / 4, signed=True),
            *(
                Parameter(n, 0, 0, 50, useful_width=1, subject_sd=size / 8, signed=True)
                for n in _TILTS
            ),
            *(
                Parameter(_name(side, knot), size, 0, 50, useful_width=size)
                for side in self._sides
                for knot in self._knots
            ),
        ]

    def table(self, values: Values, steps: int) -> StoppingTable:
        if len(self._sides) == 1:
            return super().table(values, steps)
        # Close together, so that the two sides' lines hold from about 0 outwards.
        leads, softness = np.linspace(-0.02, 0.02, 5), values["softness_log10"]
        a, b = (self.height(values, np.arange(steps)[:, None], side) for side in self._sides)
        height = (a + b + np.sign(leads.round(9)) * (b - a)) / 2
        stop = (np.abs(leads) - height) / softness
        return StoppingTable(leads, stop, 2 * leads / softness, 1 / softness.ravel())

    def height(self, values: Values, step: Ints, side: int = EITHER) -> Any:
        heights = np.column_stack([values[_name(side, knot)].ravel() for knot in self._knots])
        time = np.interp(step, self._knots[[0, -1]], (-1, 1))
        early, late = (values[name] for name in _TILTS)
        own = values["bound_log10"] + early * np.minimum(time, 0) + late * np.maximum(time, 0)
        return (heights @ _hats(self._knots, step.ravel()).T)[..., None] + own


@dataclass(frozen=True)
class StepBounds:
    """Arrays have an entry a knot."""

    knots: Ints
    height: Floats
    covariance: Floats
    identified: Any
    # Half the gap between reachable sums, where a sharp bound may be anywhere in it.
    slack: Floats
    decisions: Floats  # the trials that stopped around there
    softness: tuple[float, float]  # its logarithm, and the standard error of that
    subjects: int
    flaws: dict[str, dict[str, Any]]  # each one's estimate

    def at(self, steps: Any) -> Floats:
        return _hats(self.knots, steps)

    def interval(self, weights: Floats, confidence: float) -> tuple[float, float, float]:
        """A weighted sum of the heights, with its limits."""
        tail = 0.5 + confidence / 2
        critical = stdtrit(self.subjects - 1, tail) if self.subjects > 1 else ndtri(tail)
        half = (
            critical * np.sqrt(weights @ self.covariance @ weights) + np.abs(weights) @ self.slack
        )
        size = float(weights @ self.height)
        return size, size - half, size + half


def decision_steps(data: Dataset, lag: int = 0) -> tuple[Ints, Ints]:
    """The steps worth a bound of their own, and when each freely ended trial was decided."""
    first = min(task.min_samples for task in data.tasks.values())
    ends = data.gathered(lambda t: t.samples)[~data.gathered(lambda t: t.imposed)] - lag
    free = data.gathered(
        lambda t: (t.choice != NO_CHOICE) & t.task.shows_at(t.samples) & ~t.imposed
    )
    decided = np.maximum(data.gathered(lambda t: t.samples)[free] - lag, first)
    enough = min(max(_FEWEST_AT_RISK, int(_RAREST_SHARE * len(ends))), len(ends))
    last = min(np.sort(ends)[-enough], decided.max(initial=0)) if enough else 0
    steps = np.arange(max(first, 1), last + 1)
    if len(steps) > _MOST_KNOTS:
        # Half by time and half by decisions, so that neither a rush nor a long tail is missed.
        by_decisions = np.searchsorted(np.sort(decided), steps, "right") / len(decided)
        position = by_decisions + np.linspace(0, 1, len(steps))
        wanted = np.linspace(position[0], position[-1], _MOST_KNOTS)
        steps = np.unique(np.interp(wanted, position, steps).round().astype(np.intp))
    return steps, decided


def _for_a_first_guess(study: Study) -> Study:
    """A starting point needs only some of one decider's many trials."""
    data = study.data
    stride = int(data.gathered(lambda trials: trials.samples + 1).sum()) // _GUESSED_FROM_DECISIONS
    if study.subject_count > 1 or study.formulas or stride < 4:
        return study
    return Study(data.select(np.arange(0, len(data), stride)), {})


def fit_step_bounds(data: Dataset, sides: Sequence[int] = (EITHER,)) -> dict[int, StepBounds]:
    """By side. Empty if too few trials end freely."""
    if not len(decision_steps(data)[0]):
        return {}
    formulas = {"bound_log10": "condition"} if len(data.parts) > 1 else {}
    study = Study(data, formulas, population=True)
    guess = first_guess(_for_a_first_guess(study), MODELS["constant"])
    lag = round(guess.mean("lag_samples"))
    steps, decided = decision_steps(data, lag)
    if not len(steps):
        return {}
    # The steps on either side get bounds too, so that what happens there bends no other.
    knots = np.concatenate([[steps[0] - 1], steps, [steps[-1] + 1]])
    # With a bound for each side, a bias would be the same thing twice.
    model = Model("steps", _Knots(knots, sides), without=["bias"] * (len(sides) > 1))
    problem = problem_after(guess, study, model, _DEPARTURES)
    level = {
        (_name(side, knot), INTERCEPT): guess.mean("bound_log10") - side * guess.mean("bias_log10")
        for side in sides
        for knot in knots
    }
    start = problem.start(guess.known | level | {("bound_log10", INTERCEPT): 0.0})
    optimum = improve(problem, guess, start, slack=3)
    return {side: _step_bounds(optimum, side, knots, decided, lag) for side in sides}


def _step_bounds(optimum: Optimum, side: int, knots: Ints, decided: Ints, lag: int) -> StepBounds:
    keys, steps, study = list(optimum.known), knots[1:-1], optimum.problem.study
    at = [keys.index((_name(side, step), INTERCEPT)) for step in steps]
    height, covariance = optimum.point[at], optimum.covariance[np.ix_(at, at)]
    beyond, slack = _how_it_was_seen(optimum, side, steps, height, lag)
    sharp = slack > 0  # its curvature is that of a flat peak, and says nothing
    covariance[sharp], covariance[:, sharp] = 0, 0
    # Measured against the best-known step, since subjects who differ blur all steps alike.
    variances, surest = covariance.diagonal(), covariance.diagonal().argmin()
    against = np.sqrt(np.maximum(variances + variances[surest] - 2 * covariance[surest], 0))
    narrow = against < max(np.median(height), study.blocks[0].context.typical_bound) / 6
    softness = keys.index(("softness_log10", INTERCEPT))
    return StepBounds(
        steps,
        height,
        covariance,
        (beyond >= _FEWEST_BEYOND) & narrow,
        slack,
        np.bincount(decided, minlength=knots[-1] + 1)
        @ _hats(knots, np.arange(max(decided.max(), knots[-1]) + 1))[:, 1:-1],
        (optimum.point[softness], np.sqrt(optimum.covariance[softness, softness])),
        study.subject_count,
        {name: row for name, row in estimates.means(optimum).items() if flaw_of(name)},
    )


def _how_it_was_seen(
    optimum: Optimum, side: int, steps: Ints, height: Floats, lag: int
) -> tuple[Floats, Floats]:
    """At each step: about how many trials had passed the bound, and the slack."""
    beyond, problem = np.zeros(len(steps)), optimum.problem
    margins: list[list[Floats]] = [[] for _ in steps]
    for block, model in zip(problem.study.blocks, problem.models, strict=True):
        seen, values = block.seen, optimum.values_in(block)
        lead, sd = paths(model, seen, values, block.cell)
        for index, step in enumerate(steps):
            trial = np.flatnonzero((seen.length >= step + lag) & ~seen.trials.imposed)
            at, cell = seen.start[trial] + step - 1, block.cell[trial]
            margin = (
                (side * lead[at] if side else np.abs(lead[at]))
                - height[index]
                - values["bound_log10"][cell]
            )
            beyond[index] += ndtr(margin / (sd[at] + 1e-9)).sum()
            margins[index].append(margin)
    noise = optimum.mean("noise_log10") * np.sqrt(steps)
    blur = np.sqrt(
        optimum.mean("softness_log10") ** 2 + (noise**2 + optimum.mean("bound_sd_log10") ** 2) / 3
    )
    slack = np.zeros(len(steps))
    for index, margin in enumerate(map(np.concatenate, margins)):
        below, above = (
            margin[margin <= 0].max(initial=-np.inf),
            margin[margin > 0].min(initial=np.inf),
        )
        if np.isfinite(above - below) and expit((above - below) / 2 / blur[index]) > 0.9:
            slack[index] = max(above, -below)
    return beyond, slack
