"""The wide model: a bound at each step with no shape assumed, fitted together with every flaw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.bound.exact import EITHER
from hetevidence_gym.experiments.fitting.draws import draws_by_parameter
from hetevidence_gym.experiments.fitting.model_fit import ModelFit, fit_at_the_peak, fit_model
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.observers.builtin import bound_parameter
from hetevidence_gym.experiments.observers.likelihood import paths
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parameter import CHANGE, LEVEL, Parameter
from hetevidence_gym.experiments.observers.parts import Bound, StoppingTable, Values
from hetevidence_gym.experiments.processes import OnProgress
from hetevidence_gym.experiments.trials.dataset import Dataset

WIDE = "wide"
_MOST_KNOTS = 14
_FEWEST_AT_RISK, _RAREST_SHARE = 20, 0.005
_FEWEST_BEYOND = 5  # trials whose sum is past the bound, for the bound to have been seen


def _hats(knots: Ints, steps: Ints | list[int]) -> Floats:
    """(steps, knots): the share of each knot in the straight line between them."""
    return np.column_stack([np.interp(steps, knots, row) for row in np.eye(len(knots))])


class _Knots(Bound):
    """Straight between knots. `bound_log10` is its height at the `anchor`, and each other knot is
    a change from the one nearer to that. In a population, each subject also has two tilts.
    """

    floor = -np.inf

    def __init__(self, knots: Ints, anchor: int, sides: Sequence[int], tilts: bool) -> None:
        self._knots, self._anchor, self._sides, self._tilts = knots, anchor, sides, tilts
        self._changes = {side: self._changes_on(side) for side in sides}
        self._shares_by_step = _hats(knots, np.arange(knots[-1] + 1))

    def _changes_on(self, side: int) -> dict[str, Floats]:
        """Each parameter but the level, and how much of it each knot gets on this side."""
        position, suffix = np.arange(len(self._knots)), ("", "_for_b", "_for_a")[side]
        changes = {}
        for index, knot in enumerate(self._knots):
            if index != self._anchor:
                further = position >= index if index > self._anchor else position <= index
                changes[f"change_to_{knot}{suffix}"] = further.astype(float)
        if side != EITHER:
            changes["extra_for_b"] = np.full(len(position), side / 2)
        return changes | self._tilt_shares()

    def _tilt_shares(self) -> dict[str, Floats]:
        if not self._tilts:
            return {}
        time = np.interp(self._knots, self._knots[[0, self._anchor, -1]], (-1, 0, 1))
        return {"early_tilt": np.minimum(time, 0), "late_tilt": np.maximum(time, 0)}

    @property
    def parameters(self) -> Sequence[Parameter]:
        size, parameters = self.context.typical_bound, [bound_parameter(self.context)]
        for name in dict.fromkeys(name for side in self._sides for name in self._changes[side]):
            is_tilt = name in self._tilt_shares()
            prior_sd = size / 8 if is_tilt else size if name == "extra_for_b" else size / 3
            subject_sd = size / 8 if is_tilt or name == "extra_for_b" else 0
            parameters.append(
                Parameter(name, 0, -100, 100, subject_sd=subject_sd, role=CHANGE, prior_sd=prior_sd)
            )
        return parameters

    def at_knots(self, values: Values, side: int) -> Floats:
        """(sets of values, knots)."""
        changes = self._changes[side]
        sizes = np.column_stack([values[name].ravel() for name in changes])
        return np.asarray(values["bound_log10"].reshape(-1, 1) + sizes @ list(changes.values()))

    def height(self, values: Values, step: Ints, side: int = EITHER) -> Floats | float:
        shares = self._shares_by_step.take(step.ravel(), axis=0, mode="clip")
        return (self.at_knots(values, side) @ shares.T)[..., None]

    def table(self, values: Values, steps: int) -> StoppingTable:
        if len(self._sides) == 1:
            return super().table(values, steps)
        # Close together, so that the two sides' lines hold from about 0 outwards.
        leads, softness = np.linspace(-0.02, 0.02, 5), values["softness_log10"]
        a, b = (self.height(values, np.arange(steps)[:, None], side) for side in self._sides)
        height = (a + b + np.sign(leads.round(9)) * (b - a)) / 2
        stop = (np.abs(leads) - height) / softness
        return StoppingTable(leads, stop, 2 * leads / softness, 1 / softness.ravel())


@dataclass(frozen=True)
class StepBounds:
    """Arrays have an entry a knot, along their last axis."""

    knots: Ints
    heights: Floats  # a row a draw
    reached: Bools  # whether enough trials passed the bound there for it to have been seen
    identified: Bools  # and whether it is known closely
    # Half the gap between reachable sums, where a sharp bound may be anywhere in it.
    slack: Floats
    decisions: Floats  # the trials that stopped around there
    softness: dict[str, Any]  # its estimate
    flaws: dict[str, dict[str, Any]]  # each one's estimate
    diagnostics: list[dict[str, Any]]

    @property
    def passed(self) -> bool:
        return all(each["passed"] for each in self.diagnostics)

    def at(self, steps: Ints | list[int]) -> Floats:
        return _hats(self.knots, steps)

    def interval(self, weights: Floats, z: float) -> tuple[float, float, float]:
        """A weighted sum of the heights, with limits that hold as much as `z` SDs of a Gaussian."""
        size = float(np.median(self.heights, axis=0) @ weights)
        low, high = np.quantile(self.heights @ weights, ndtr([-z, z])).tolist()
        slack = float(np.abs(weights) @ self.slack)
        return size, low - slack, high + slack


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


def fit_step_bounds(
    prepared: PreparedData, sides: Sequence[int], on_progress: OnProgress, try_the_peak: bool
) -> dict[int, StepBounds]:
    """By side. Empty if too few trials end freely."""
    steps, decided = decision_steps(prepared.data)
    if not len(steps):
        return {}
    # The steps on either side get bounds too, so that what happens there bends no other.
    knots = np.concatenate([[steps[0] - 1], steps, [steps[-1] + 1]])
    anchor = 1 + int(np.abs(steps - np.median(decided)).argmin())
    bound = _Knots(knots, anchor, sides, tilts=prepared.subject_count > 1)
    # With a bound for each side, a bias would be the same thing twice.
    model = Model(WIDE, bound, without=["bias"] if len(sides) > 1 else [])
    # Softness, noise and a varying bound stand in for each other, and leave the bound as it is.
    roles = LEVEL, CHANGE
    fit = fit_at_the_peak(prepared, model, roles) if try_the_peak else None
    if fit is None:
        fit = fit_model(prepared, model, on_progress=on_progress, roles=roles)
    return {side: _step_bounds(fit, bound, side, knots) for side in sides}


def _step_bounds(fit: ModelFit, bound: _Knots, side: int, knots: Ints) -> StepBounds:
    prepared, steps, draws = fit.problem.prepared, knots[1:-1], draws_by_parameter(fit)
    means = estimates.means(fit, draws)
    typical = fit.problem.constants | {name: row["estimate"] for name, row in means.items()}
    count = len(fit.posterior.coefficients)
    values = {name: np.full(count, value) for name, value in fit.problem.constants.items()}
    values |= {name: each.mean for name, each in draws.items()}
    heights = bound.at_knots(values, side)[:, 1:-1]
    lag = round(typical["lag_samples"])
    beyond, slack = _how_it_was_seen(fit, bound, side, steps, lag, typical)
    # Within a gap the likelihood is flat, and the slack says all that is known.
    heights[:, slack > 0] = np.median(heights[:, slack > 0], axis=0)
    # Measured against the best-known step, since subjects who differ blur all steps alike.
    against = (heights - heights[:, [heights.var(axis=0).argmin()]]).std(axis=0)
    narrow = against < max(np.median(heights), prepared.parts[0].context.typical_bound) / 6
    decided = decision_steps(prepared.data, lag)[1]
    counts = np.bincount(decided, minlength=knots[-1] + 1)
    return StepBounds(
        knots=steps,
        heights=heights,
        reached=beyond >= _FEWEST_BEYOND,
        identified=(beyond >= _FEWEST_BEYOND) & narrow,
        slack=slack,
        decisions=counts @ _hats(knots, np.arange(len(counts)))[:, 1:-1],
        softness=means["softness_log10"],
        flaws={p.name: means[p.name] for p in fit.problem.declared if p.flaw and p.name in means},
        diagnostics=fit.diagnostics,
    )


def _how_it_was_seen(
    fit: ModelFit, bound: _Knots, side: int, steps: Ints, lag: int, typical: Values
) -> tuple[Floats, Floats]:
    """At each step: about how many trials had passed the bound, and the slack."""
    beyond, problem = np.zeros(len(steps)), fit.problem
    margins: list[list[Floats]] = [[] for _ in steps]
    for part, model in zip(problem.prepared.parts, problem.models, strict=True):
        seen, values = part.seen, fit.values_in(part, fit.posterior.points.means[None])
        lead, sd = paths(model, seen, values, part.cell)
        heights = bound.at_knots(values, side)[:, 1:-1]
        for index, step in enumerate(steps):
            trial = np.flatnonzero((seen.length >= step + lag) & ~part.trials.imposed)
            at = seen.start[trial] + step - 1
            towards = np.abs(lead[at]) if side == EITHER else side * lead[at]
            margin = towards - heights[part.cell[trial], index]
            beyond[index] += ndtr(margin / (sd[at] + 1e-9)).sum()
            margins[index].append(margin)
    variance = typical["noise_log10"] ** 2 * steps + typical["bound_sd_log10"] ** 2
    total_softness = np.sqrt(typical["softness_log10"] ** 2 + variance / 3)
    slack = np.zeros(len(steps))
    for index, margin in enumerate(map(np.concatenate, margins)):
        below, above = (
            margin[margin <= 0].max(initial=-np.inf),
            margin[margin > 0].min(initial=np.inf),
        )
        if np.isfinite(above - below) and expit((above - below) / 2 / total_softness[index]) > 0.9:
            slack[index] = max(above, -below)
    return beyond, slack
