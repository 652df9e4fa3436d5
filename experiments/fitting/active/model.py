"""The soft-optimal subject of an active task.

It plans as `solve(task, temperature)` does, with `extra_cost` added to every source's cost, and
takes each action with a chance proportional to exp(value / temperature). When it samples, the odds
of the source that it asked last are multiplied by exp(`stay`). With chance `lapse` it takes any
action at random. At the deadline only its choices are open.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.inference.hierarchy import Evaluated
from hetevidence_gym.experiments.observers.parameter import LEVEL, Parameter
from hetevidence_gym.experiments.observers.transforms import Logarithmic
from hetevidence_gym.experiments.trials.active import ActiveDecisions, ActiveTrials
from hetevidence_gym.normative.active import backup
from hetevidence_gym.normative.active.states import States

NAME = "soft-optimal"
EXTRA_COST, TEMPERATURE, LAPSE, STAY = "extra_cost", "temperature", "lapse", "stay"
MOST_STATES, MOST_STATES_SOLVED = 300_000, 5_000_000  # in a task; for all subjects together
_NUMBERS_AT_ONCE = 4_000_000
_NUDGE = 1e-6  # in prior SDs, for the gradient
_LEAST_CHANCE = 1e-300


def layout_of(prepared: PreparedData) -> Layout:
    by_condition: list[Any] = [trials for _, trials in prepared.data.parts.values()]
    stake = max(each.task.stake for each in by_condition)
    # What a sample would have to cost for stopping when the data do to make sense.
    usual = stake / (
        10 * max(np.quantile(np.concatenate([t.samples for t in by_condition]), 0.99), 2)
    )
    declared = [
        Parameter(
            EXTRA_COST,
            start=0,
            low=-stake,
            high=stake,
            absent=0,
            useful_width=stake / 10,
            subject_sd=usual / 2,
            meaning="what a sample costs the subject beyond its listed cost",
            role=LEVEL,
            prior_sd=4 * usual,
        ),
        Parameter(
            TEMPERATURE,
            start=2 * usual,
            low=1e-4 * stake,
            high=stake,
            logarithmic=True,
            useful_width=2,
            meaning="how random the actions are",
        ),
        Parameter(
            LAPSE,
            start=0.01,
            low=0,
            high=0.9,
            absent=0,
            useful_width=0.2,
            subject_sd=0.7,
            meaning="the rate of lapses",
            flaw="lapses",
            negligible=0.002,
            prior_sd=2,
            transform=Logarithmic(0, 0.9),
        ),
        Parameter(
            STAY,
            start=0,
            low=-12,
            high=12,
            absent=0,
            useful_width=2,
            subject_sd=0.5,
            meaning="the tendency to stay with a source",
            prior_sd=2,
        ),
    ]
    has_a_choice_of_source = any(len(each.task.sources) > 1 for each in by_condition)
    return Layout(prepared, NAME, declared, () if has_a_choice_of_source else [STAY])


class ScoredPart:
    """A condition's decisions, but for timeouts. A *cell* is trials that share a plan."""

    def __init__(self, layout: Layout, rows: Ints, trials: ActiveTrials) -> None:
        self.task, space = trials.task, trials.space
        space.require_at_most(MOST_STATES, "the limit of a fit")
        every = trials.decisions
        scored = self.task.shows_at(every.step) | (every.action < self.task.actions.first_source)
        self.decisions = ActiveDecisions(*(each[scored] for each in every))
        self.rows = rows  # of the data set, by trial
        planned = [
            f.design.own for f in layout.free if f.parameter.name in (EXTRA_COST, TEMPERATURE)
        ]
        keys = np.column_stack([layout.prepared.subject, *planned])[rows].round(9)
        _, self._example, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self._cell = cell.ravel()[self.decisions.trial]
        self.states_solved = space.count * len(self._example)
        self._cells_at_once = max(
            _NUMBERS_AT_ONCE // (space.size(self.task.deadline) * self.task.actions.count), 1
        )
        self._layers = []
        for step in reversed(range(self.task.deadline + 1)):
            states = States(space, step, np.arange(space.size(step)))
            here = np.flatnonzero(self.decisions.step == step)
            self._layers.append((states.choice_values, states.transitions, here))

    def planned_chances(self, values: Mapping[str, Floats]) -> Floats:
        """(decisions, actions), before staying and lapses. `values` has an entry a trial."""
        extra, temperature = (values[name][self._example] for name in (EXTRA_COST, TEMPERATURE))
        logits = np.empty((len(self._cell), self.task.actions.count))
        for first in range(0, len(extra), self._cells_at_once):
            cells, later = slice(first, first + self._cells_at_once), None
            costs = self.task.costs[:, None] + extra[cells]
            for pay, transitions, here in self._layers:
                worths = backup.action_values(self.task, pay, transitions, later, costs)
                later = backup.state_values(worths, temperature[cells])
                own = here[(self._cell[here] >= first) & (self._cell[here] < cells.stop)]
                logits[own] = worths[self.decisions.state[own], :, self._cell[own] - first]
        logits /= temperature[self._cell, None]
        logits[
            self.task.times_out_at(self.decisions.step), self.task.actions.first_source :
        ] = -np.inf
        return softmax(logits, axis=1)

    def chances(self, planned: Floats, values: Mapping[str, Floats]) -> Floats:
        """Of each action at each decision."""
        decisions, actions, chances = self.decisions, self.task.actions, planned.copy()
        is_open = self.task.shows_at(decisions.step)
        if len(actions.sources) > 1:
            rows = np.flatnonzero(is_open & (decisions.step > 0))
            looks = chances[:, actions.first_source :]
            before = looks.sum(axis=1)
            chances[rows, decisions.previous[rows]] *= np.exp(values[STAY][decisions.trial[rows]])
            looks *= (before / np.maximum(looks.sum(axis=1), _LEAST_CHANCE))[:, None]
        choices_only = (np.arange(actions.count) < actions.first_source) / actions.first_source
        at_random = np.where(is_open[:, None], 1 / actions.count, choices_only)
        return np.asarray(chances + values[LAPSE][decisions.trial, None] * (at_random - chances))

    def log_likelihoods(self, planned: Floats, values: Mapping[str, Floats]) -> Floats:
        """By trial."""
        taken = self.chances(planned, values)[np.arange(len(planned)), self.decisions.action]
        logs = np.log(np.maximum(taken, _LEAST_CHANCE))
        return np.bincount(self.decisions.trial, logs, len(self.rows)).astype(float)


class ActiveLikelihood:
    def __init__(self, layout: Layout) -> None:
        by_condition: Any = layout.prepared.data.parts.values()
        self._layout, self.parts = layout, [ScoredPart(layout, *each) for each in by_condition]
        self._solved = sum(part.states_solved for part in self.parts)
        if self._solved > MOST_STATES_SOLVED:
            raise InputError(
                f"each subject plans for itself, which here means {self._solved:,} states in all; "
                f"the limit is {MOST_STATES_SOLVED:,}. Fit fewer subjects at a time, give pooled, "
                f"or drop any effect on {EXTRA_COST} or {TEMPERATURE} that changes every trial"
            )

    @property
    def cost(self) -> int:
        return sum(len(part.decisions.step) for part in self.parts) + self._solved // 4

    def values_in(self, part: ScoredPart, point: Floats) -> dict[str, Floats]:
        """By trial, from a point for each subject."""
        return self._layout.values(point[self._layout.prepared.subject[part.rows]], part.rows)

    def values(self, points: Floats) -> Floats:
        found = np.zeros(points.shape[:2])
        for total, point in zip(found, points, strict=True):
            for part in self.parts:
                values = self.values_in(part, point)
                by_trial = part.log_likelihoods(part.planned_chances(values), values)
                np.add.at(total, self._layout.prepared.subject[part.rows], by_trial)
        return found

    def __call__(self, points: Floats, with_information: bool = False) -> Evaluated:
        draws, subjects, dimensions = points.shape
        totals, gradients = np.zeros((draws, subjects)), np.zeros(points.shape)
        information = np.zeros((draws * with_information, subjects, dimensions, dimensions))
        for draw, point in enumerate(points):
            for part in self.parts:
                subject = self._layout.prepared.subject[part.rows]
                by_trial, scores = self._with_scores(part, point)
                np.add.at(totals[draw], subject, by_trial)
                np.add.at(gradients[draw], subject, scores)
                if with_information:
                    for each, own in pd.Series(subject).groupby(subject).indices.items():
                        information[draw, each] += scores[own].T @ scores[own]
        return Evaluated(totals, gradients, information)

    def _with_scores(self, part: ScoredPart, point: Floats) -> tuple[Floats, Floats]:
        """Each trial's log likelihood, and its gradient by finite differences."""
        values = self.values_in(part, point)
        planned = part.planned_chances(values)
        by_trial = part.log_likelihoods(planned, values)
        scores = np.zeros((len(by_trial), point.shape[1]))
        for free in self._layout.free:
            nudged = point.copy()
            nudged[:, free.dimensions.start] += _NUDGE  # its mean, which moves every trial alike
            moved = self.values_in(part, nudged)
            plans_anew = free.parameter.name in (EXTRA_COST, TEMPERATURE)
            after = part.log_likelihoods(
                part.planned_chances(moved) if plans_anew else planned, moved
            )
            slopes = (after - by_trial) / _NUDGE
            scores[:, free.dimensions] = slopes[:, None] * free.design.own[part.rows]
        return by_trial, scores
