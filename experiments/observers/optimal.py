"""The soft-optimal policy as a rule for stopping, for a subject's own cost and urgency.

This is the solver's Bellman equation at a temperature, on a coarse grid and for many costs at once.
A population fit needs thousands of solutions, which `solve` would give one at a time.
In a timed task `cost` is all that a sample costs the subject, its time included.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.experiments.observers.parts import Stopping, StoppingTable, Values
from hetevidence_gym.normative import Belief
from hetevidence_gym.normative.prices import Prices

_PLANNING_STEPS = 40  # beyond the longest trial, unless a timeout comes first
_WIDEST_LOG10_ODDS = 4.0
_LEAD_GAP_LOG10 = 0.05


class Plan(NamedTuple):
    """A task as `SoftOptimal` plans in it, on a grid of leads."""

    # (steps, leads)
    best_pay: Floats
    margin: Floats  # what B pays over A
    pay_later: Floats  # the better choice's, expected after one more sample
    moves_from: Ints  # where each lead's moves start, and where the last lead's end
    # An entry a move, from a lead to one of the next step's.
    move_to: Ints
    move_chance: Floats
    # An entry a step.
    cost_share: Floats
    times_out: Bools
    # For all.
    timeout: float
    first_free: int


class SoftOptimal(Stopping):
    level = "cost"

    @property
    def parameters(self) -> Sequence[Parameter]:
        task = self.context.task
        stake = task.stake
        # What a sample would have to cost for stopping when the data do to make sense.
        usual = stake / (10 * self.context.long_trial)
        return [
            Parameter(
                "cost",
                start=usual,
                low=0,
                high=stake,
                subject_sd=usual / 2,
                signed=True,
                meaning="the subjective cost of a sample",
                prior_sd=4 * usual,
            ),
            Parameter(
                "urgency",
                start=0,
                low=0,
                high=stake / 2,
                absent=0,
                subject_sd=usual / self.context.long_trial,
                signed=True,
                meaning="how that cost grows",
                prior_sd=8 * usual / self.context.long_trial,
            ),
            Parameter(
                "temperature",
                start=max(2 * usual, 2e-4 * stake),
                low=1e-4 * stake,
                high=stake,
                logarithmic=True,
                meaning="how random the actions are",
            ),
        ]

    @cached_property
    def _prices(self) -> Prices:
        task = self.context.task
        return Prices(task) if task.timing is None else solution_of(task).prices

    @cached_property
    def _listed_costs(self) -> Floats:
        task = self.context.task
        return np.asarray(np.atleast_1d(task.cost) + self._prices.sample(0) - task.cost_at(0))

    @cached_property
    def _leads(self) -> Floats:
        scales = self.context.task.signed_scales
        weakest = max(scales[scales > 0].min(initial=np.inf), 0.25) if scales.any() else 1.0
        gap = _LEAD_GAP_LOG10 / max(weakest, 1)
        half = round(_WIDEST_LOG10_ODDS / weakest / gap)
        return np.linspace(-half * gap, half * gap, 2 * half + 1)

    @cached_property
    def _plan(self) -> Plan:
        task, leads = self.context.task, self._leads
        horizon = self.context.longest + _PLANNING_STEPS
        if task.deadline is not None and task.at_deadline == "timeout":
            horizon = min(horizon, task.deadline)
        belief, pays, pays_later, all_moves = Belief(task), [], [], []
        centres = belief.indifference(np.arange(horizon + 2))
        for step in range(horizon + 1):
            strength, evidence = float(task.strength_at(step)), leads + centres[step]
            weights, by_component = task.source.components(strength)
            chances = task.source.mixture(evidence, step).T @ by_component
            after = task.source.carried(evidence, step)[:, None] + weights * strength
            p_b, later = belief.p_b(evidence, step), belief.p_b(after, step + 1)
            position = np.interp(after - centres[step + 1], leads, np.arange(len(leads)))
            below = np.minimum(position.astype(int), len(leads) - 2)
            shares = chances * (below + 1 - position), chances * (position - below)
            origin = np.repeat(np.arange(len(leads)), 2 * len(weights))
            moves = (np.hstack(shares).ravel(), (origin, np.hstack([below, below + 1]).ravel()))
            pays.append(self._prices.choices(p_b, step))
            pays_later.append((chances * self._prices.best_choice(later, step + 1)).sum(axis=1))
            all_moves.append(sparse.csr_array(moves, shape=(len(leads), len(leads))))
        stacked, steps = sparse.vstack(all_moves, format="csr"), np.arange(horizon + 1)
        for_a, for_b = np.swapaxes(pays, 0, 1)
        listed = self._listed_costs  # a list keeps its shape, with `cost` its largest entry
        shape = listed / listed.max() if listed.max() > 0 else np.ones(1)
        return Plan(
            best_pay=np.maximum(for_a, for_b),
            margin=for_b - for_a,
            pay_later=np.array(pays_later),
            moves_from=stacked.indptr[len(leads) * steps[:, None] + np.arange(len(leads) + 1)],
            move_to=stacked.indices,
            move_chance=stacked.data,
            cost_share=shape.take(steps, mode="clip"),
            times_out=np.array([task.times_out_at(step) for step in range(horizon + 1)], bool),
            timeout=float(self._prices.timeout),
            first_free=task.min_samples,
        )

    def table(self, values: Values, steps: int) -> StoppingTable:
        # numba loads slowly
        from hetevidence_gym.experiments.observers.soft_bellman import log_odds_of_stopping

        own = np.array([values[each.name].ravel() for each in self.parameters], np.float32)
        planned = min(steps, len(self._plan.margin))
        stop, margin = log_odds_of_stopping(self._plan, own, planned), self._plan.margin[:planned]
        if planned < steps:
            held = np.minimum(np.arange(steps), planned - 1)
            stop, margin = stop[:, held], margin[held]
        if np.ptp(margin, axis=0).max() < 1e-12 * self.context.task.stake:
            margin = margin[:1]
        side = margin / values["temperature"]
        return StoppingTable(self._leads, stop, side, self._steepness(stop))

    def _steepness(self, stop: Floats) -> Floats:
        """The mean slope where stopping is in doubt, over the first free steps."""
        first = min(self.context.task.min_samples, stop.shape[1] - 1)
        early = stop[:, first : first + 3]
        doubt = early[..., 1:] + early[..., :-1]
        np.square(doubt, out=doubt)  # in place, since making arrays of this size takes most time
        doubt += 4
        np.reciprocal(np.square(doubt, out=doubt), out=doubt)
        rises = np.einsum("stl,stl->s", doubt, np.abs(np.diff(early)))
        return np.asarray(rises / doubt.sum(axis=(1, 2)) / (self._leads[1] - self._leads[0]))
