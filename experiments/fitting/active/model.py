"""The soft-optimal subject of an active task.

It plans as `solve(task, temperature)` does, with `extra_cost` added to every source's cost, and
takes each action with a chance proportional to exp(value / temperature). When it samples, the odds
of the source that it asked last are multiplied by exp(`stay`). With chance `lapse` it takes any
action at random. At the deadline only its choices are open.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.active import checks
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.observers.parameter import LEVEL, Parameter
from hetevidence_gym.experiments.observers.transforms import Logarithmic
from hetevidence_gym.experiments.trials.active import ActiveDecisions, ActiveTrials
from hetevidence_gym.normative.active import backup
from hetevidence_gym.normative.active.states import States

NAME = "soft-optimal"
EXTRA_COST, TEMPERATURE, LAPSE, STAY = "extra_cost", "temperature", "lapse", "stay"
MOST_STATES, MOST_STATES_SOLVED = 300_000, 5_000_000  # in a task; for all subjects together
_NUMBERS_AT_ONCE = 4_000_000
_LEAST_CHANCE = 1e-300


def _parameters(by_condition: list[Any]) -> list[Parameter]:
    stake = max(each.task.stake for each in by_condition)
    # What a sample would have to cost for stopping when the data do to make sense.
    usual = stake / (
        10 * max(np.quantile(np.concatenate([t.samples for t in by_condition]), 0.99), 2)
    )
    return [
        Parameter(
            EXTRA_COST,
            start=0,
            low=-stake,
            high=stake,
            absent=0,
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
            meaning="how random the actions are",
        ),
        Parameter(
            LAPSE,
            start=0.01,
            low=0,
            high=0.9,
            absent=0,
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
            subject_sd=0.5,
            meaning="the tendency to stay with a source",
            prior_sd=2,
        ),
    ]


class ActiveProblem(Layout):
    description = "plans as the optimum does, but with a temperature and an extra cost of its own"
    scores_overruns = False

    def __init__(self, prepared: PreparedData) -> None:
        by_condition: list[Any] = [trials for _, trials in prepared.data.parts.values()]
        has_sources = any(len(each.task.sources) > 1 for each in by_condition)
        super().__init__(prepared, NAME, _parameters(by_condition), () if has_sources else [STAY])
        cells = np.unique(
            np.column_stack([prepared.subject, self.own]).round(9), axis=0, return_inverse=True
        )[1]
        solved = 0
        for (rows, _), trials in zip(prepared.data.parts.values(), by_condition, strict=True):
            trials.space.require_at_most(MOST_STATES, "the limit of a fit")
            solved += trials.space.count * len(np.unique(cells.ravel()[rows]))
        if solved > MOST_STATES_SOLVED:
            raise InputError(
                f"each subject plans for itself, which here means {solved:,} states in all; the "
                f"limit is {MOST_STATES_SOLVED:,}. Fit fewer subjects at a time, give pooled, or "
                "drop any effect that changes every trial"
            )

    def on(self, prepared: PreparedData) -> Self:
        return type(self)(prepared)

    def likelihood_of(
        self, condition: str, trials: Any, labels: pd.DataFrame, cell: Ints, finely: bool = False
    ) -> "ActiveLikelihood":
        return ActiveLikelihood(trials, cell)

    def predictions(self, fitted: Any, seed: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
        data, rows = self.prepared.data, []
        values = pd.DataFrame(fitted.values(data.labels))
        for condition, (own, trials) in data.parts.items():
            sets, cell = np.unique(values.iloc[own], axis=0, return_inverse=True)
            likelihood = ActiveLikelihood(trials, cell.ravel())  # type: ignore[arg-type]
            chances = likelihood.chances(dict(zip(values, sets.T[..., None], strict=True)))[..., 0]
            rates = checks.rates(trials.task, likelihood.decisions, chances[likelihood.kind])
            rows.append(rates.assign(condition=condition))
        tables = checks.regret_by_cause(data) | {"predictions": pd.concat(rows, ignore_index=True)}
        return tables, checks.misfit(tables["predictions"])


class ActiveLikelihood:
    """Of a condition's decisions, but for timeouts. Those of a *kind* have the same chances."""

    def __init__(self, trials: ActiveTrials, cell: Ints) -> None:
        self._task, space, every = trials.task, trials.space, trials.decisions
        scored = self._task.shows_at(every.step) | (every.action < self._task.actions.first_source)
        self.decisions = made = ActiveDecisions(*(each[scored] for each in every))
        keys = np.column_stack([cell[made.trial], made.step, made.state, made.previous])
        kinds, kind = np.unique(keys, axis=0, return_inverse=True)
        (self._cell, self._step, self._state, self._previous), self.kind = kinds.T, kind.ravel()
        self.which, ones = np.arange(len(trials)), np.ones(len(made.trial))
        taken = made.trial, self.kind * self._task.actions.count + made.action
        self._adds = sparse.csr_array(
            (ones, taken), (len(trials), len(kinds) * self._task.actions.count)
        )
        self._widest = space.size(self._task.deadline) * self._task.actions.count
        self._layers = []
        for step in reversed(range(self._task.deadline + 1)):
            states = States(space, step, np.arange(space.size(step)))
            self._layers.append(
                (states.choice_values, states.transitions, np.flatnonzero(self._step == step))
            )

    def _planned(self, extra: Floats, temperature: Floats) -> Floats:
        """Log odds, (kinds, actions, lanes), from values that are (cells, lanes)."""
        (cells, lanes), task = extra.shape, self._task
        logits = np.empty((len(self._cell), task.actions.count, lanes))
        at_once = max(_NUMBERS_AT_ONCE // (self._widest * lanes), 1)
        for first in range(0, cells, at_once):
            some, later = slice(first, first + at_once), None
            costs = task.costs[:, None] + extra[some].ravel()
            for pay, transitions, here in self._layers:
                worths = backup.action_values(task, pay, transitions, later, costs)
                later = backup.state_values(worths, temperature[some].ravel())
                own = here[(self._cell[here] >= first) & (self._cell[here] < some.stop)]
                by_cell = worths.reshape(*worths.shape[:2], -1, lanes)
                logits[own] = by_cell[self._state[own], :, self._cell[own] - first]
        logits[task.times_out_at(self._step), task.actions.first_source :] = -np.inf
        return logits / temperature[self._cell, None]

    def chances(self, values: Mapping[str, Floats]) -> Floats:
        """(kinds, actions, lanes)."""
        actions, is_open = self._task.actions, self._task.shows_at(self._step)
        chances = softmax(self._planned(values[EXTRA_COST], values[TEMPERATURE]), axis=1)
        if len(actions.sources) > 1:
            rows = np.flatnonzero(is_open & (self._step > 0))
            looks = chances[:, actions.first_source :]
            before = looks.sum(axis=1)
            chances[rows, self._previous[rows]] *= np.exp(values[STAY][self._cell[rows]])
            looks *= (before / np.maximum(looks.sum(axis=1), _LEAST_CHANCE))[:, None]
        choices_only = (np.arange(actions.count) < actions.first_source) / actions.first_source
        at_random = np.where(is_open[:, None], 1 / actions.count, choices_only)[..., None]
        return np.asarray(chances + values[LAPSE][self._cell, None] * (at_random - chances))

    def __call__(self, values: Mapping[str, Floats]) -> Floats:
        """(trials, lanes)."""
        logs = np.log(np.maximum(self.chances(values), _LEAST_CHANCE))
        return np.asarray(self._adds @ logs.reshape(-1, logs.shape[-1]))
