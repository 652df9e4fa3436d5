"""The soft-optimal subject of an active task.

It plans as `solve(task, temperature)` does, with `extra_cost` added to every source's cost, and
takes each action with a chance proportional to exp(value / temperature). When it samples, the odds
of the source that it asked last are multiplied by exp(`stay`). With chance `lapse` it takes any
open action at random. At the deadline only its choices are open.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax, stdtrit

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import ActiveDecisions, ActiveTrials
from hetevidence_gym.experiments.core.scoring import CAUSES, regret_by_trial_and_cause
from hetevidence_gym.experiments.observers.parameter import LEVEL, Logarithmic, Parameter
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.normative.active import backup
from hetevidence_gym.normative.active.solution import solved_layers, values_at
from hetevidence_gym.normative.active.states import StateSpace
from hetevidence_gym.normative.optimum import Policy

NAME = "soft-optimal"
EXTRA_COST, TEMPERATURE, LAPSE, STAY = "extra_cost", "temperature", "lapse", "stay"
MOST_STATES, MOST_STATES_SOLVED = 300_000, 5_000_000  # in a task; for all subjects together
_NUMBERS_AT_ONCE = 4_000_000
_LEAST_CHANCE = 1e-300
_MISFIT_SDS, _MISFIT_SHARE = 4, 0.03


def parameters_for(stake: float, long_trial: float) -> list[Parameter]:
    # What a sample would have to cost for a long trial to make sense.
    usual = stake / (10 * max(long_trial, 2))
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


def can_stay(task: ActiveTask) -> bool:
    """Whether a subject ever chooses between asking the last source again, and another."""
    return len(task.sources) > 1 and task.uses.max() > 1


def chances_of(
    task: ActiveTask, logits: Floats, previous: Ints, values: Mapping[str, Any]
) -> Floats:
    """(decisions, actions, lanes), from the plan's log odds, which are -inf for what is not open.

    `previous` is the action before each decision, or -1. A value is (decisions, lanes), or one.
    """
    chances, is_open = softmax(logits, axis=1), np.isfinite(logits[..., :1])
    if can_stay(task):
        looks = chances[:, task.actions.first_source :]
        before, rows = looks.sum(axis=1), np.flatnonzero(previous >= 0)
        chances[rows, previous[rows]] *= np.exp(np.broadcast_to(values[STAY], before.shape)[rows])
        looks *= (before / np.maximum(looks.sum(axis=1), _LEAST_CHANCE))[:, None]
    at_random = is_open / is_open.sum(axis=1, keepdims=True)
    return np.asarray(chances + np.atleast_2d(values[LAPSE])[:, None] * (at_random - chances))


class SoftSubject(Policy):
    """Plays by the model. The source that it asked last is read from the observation."""

    def __init__(self, task: ActiveTask, values: Mapping[str, float]) -> None:
        super().__init__(task)
        self._space, self._values = StateSpace(task), values
        self._layers = solved_layers(self._space, values[TEMPERATURE], values[EXTRA_COST])

    def predict(self, observation: Any, *arguments: Any, **options: Any) -> tuple[Ints, Floats]:
        seen = np.atleast_2d(observation)
        source = self.task.actions.first_source + self.task.source_of[seen.argmax(axis=1)]
        self._previous = np.where(seen.any(axis=1), source, -1)
        return super().predict(observation, *arguments, **options)

    def chances_in(self, states: Floats) -> Floats:
        logits = values_at(self._layers, *self._space.places_of(states)) / self._values[TEMPERATURE]
        logits[~self._tracker.open_actions(states)] = -np.inf
        return chances_of(self.task, logits[..., None], self._previous, self._values)[..., 0]


class ActiveProblem(Layout):
    description = "plans as the optimum does, but with a temperature and an extra cost of its own"
    scores_overruns = False

    def __init__(self, prepared: PreparedData) -> None:
        by_condition: list[Any] = [trials for _, trials in prepared.data.parts.values()]
        tasks = [each.task for each in by_condition]
        long_trial = np.quantile(prepared.data.gathered(lambda each: each.samples), 0.99)
        parameters = parameters_for(max(each.stake for each in tasks), long_trial)
        super().__init__(prepared, NAME, parameters, () if any(map(can_stay, tasks)) else [STAY])
        plans = len(np.unique(self._cells(prepared), axis=0))
        together = f"a fit's limit with {plans:,} subjects or conditions, which each plan anew,"
        for task in tasks:
            StateSpace(task, {"a fit's limit": MOST_STATES, together: MOST_STATES_SOLVED // plans})

    def _cells(self, prepared: PreparedData) -> Floats:
        condition = pd.factorize(prepared.data.labels["condition"])[0]
        return np.column_stack([prepared.subject, condition, self.own]).round(9)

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
            own_rates = rates(trials.task, likelihood.decisions, chances[likelihood.kind])
            rows.append(own_rates.assign(condition=condition))
        tables = regret_by_cause(data) | {"predictions": pd.concat(rows, ignore_index=True)}
        return tables, misfit(tables["predictions"])


class ActiveLikelihood:
    """Of a condition's decisions, but for timeouts and given samples.

    Those of a *kind* have the same chances.
    """

    def __init__(self, trials: ActiveTrials, cell: Ints) -> None:
        self._task, space, every = trials.task, trials.space, trials.decisions
        scored = self._task.shows_at(every.step) | (every.action < self._task.actions.first_source)
        self.decisions = made = ActiveDecisions(*(each[scored & every.is_own] for each in every))
        keys = np.column_stack([cell[made.trial], made.step, made.state, made.previous])
        kinds, kind = np.unique(keys, axis=0, return_inverse=True)
        (self._cell, self._step, self._state, self._previous), self.kind = kinds.T, kind.ravel()
        self.which, ones = np.arange(len(trials)), np.ones(len(made.trial))
        taken = made.trial, self.kind * self._task.actions.count + made.action
        self._adds = sparse.csr_array(
            (ones, taken), (len(trials), len(kinds) * self._task.actions.count)
        )
        steps = range(self._task.deadline, self._task.given - 1, -1)
        self._widest = max(map(space.size, steps)) * self._task.actions.count
        self._layers = [(space.states(each), np.flatnonzero(self._step == each)) for each in steps]

    def _planned(self, extra: Floats, temperature: Floats) -> Floats:
        """Log odds, (kinds, actions, lanes), from values that are (cells, lanes)."""
        (cells, lanes), task = extra.shape, self._task
        logits = np.empty((len(self._cell), task.actions.count, lanes))
        at_once = max(_NUMBERS_AT_ONCE // (self._widest * lanes), 1)
        for first in range(0, cells, at_once):
            some, later = slice(first, first + at_once), None
            for states, here in self._layers:
                worths, later = backup.backed_up(
                    task, states, later, extra[some].ravel(), temperature[some].ravel()
                )
                own = here[(self._cell[here] >= first) & (self._cell[here] < some.stop)]
                by_cell = worths.reshape(*worths.shape[:2], -1, lanes)
                logits[own] = by_cell[self._state[own], :, self._cell[own] - first]
        logits[task.times_out_at(self._step), task.actions.first_source :] = -np.inf
        return logits / temperature[self._cell, None]

    def chances(self, values: Mapping[str, Floats]) -> Floats:
        """(kinds, actions, lanes)."""
        logits = self._planned(values[EXTRA_COST], values[TEMPERATURE])
        own = {name: values[name][self._cell] for name in (STAY, LAPSE) if name in values}
        return chances_of(self._task, logits, self._previous, own)

    def __call__(self, values: Mapping[str, Floats]) -> Floats:
        """(trials, lanes)."""
        logs = np.log(np.maximum(self.chances(values), _LEAST_CHANCE))
        return np.asarray(self._adds @ logs.reshape(-1, logs.shape[-1]))


def _events(task: Any, decisions: Any) -> dict[str, tuple[Any, Any]]:
    """For each: the decisions at which it could happen, and the actions that it means there."""
    actions = task.actions
    every, is_open = np.arange(actions.count), task.shows_at(decisions.step)
    events = {
        f"stops after {step}": (decisions.step == step, every < actions.first_source)
        for step in np.unique(decisions.step[is_open]).tolist()
    }
    for action, name in enumerate(actions.choices):
        events[f"chooses {name}"] = np.ones(len(is_open), bool), every == action
    if len(actions.sources) > 1:
        for action, name in enumerate(actions.sources, actions.first_source):
            events[f"samples {name}"] = is_open, every == action
        events["stays with a source"] = (
            is_open & (decisions.step > 0),
            every == decisions.previous[:, None],
        )
    return events


def rates(task: Any, decisions: Any, chances: Floats) -> pd.DataFrame:
    """How often each event happened, and how often it should have in the very same states."""
    taken, rows = np.eye(chances.shape[1])[decisions.action], []
    for event, (where, means) in _events(task, decisions).items():
        if where.any():
            observed, expected = ((each * means).sum(axis=1)[where] for each in (taken, chances))
            sd = np.sqrt(max((expected * (1 - expected)).sum(), 0) + 1)  # the 1 is for rare events
            rows.append(
                (
                    event,
                    where.sum(),
                    observed.mean(),
                    expected.mean(),
                    (observed - expected).sum() / sd,
                )
            )
    return pd.DataFrame(rows, columns=["event", "count", "observed", "fitted", "z"])


def regret_by_cause(data: Dataset) -> dict[str, pd.DataFrame]:
    """Of each subject; and in each condition, where each of several subjects counts once."""

    def causes(trials: Any) -> Any:
        return np.where(trials.unfinished[:, None], np.nan, regret_by_trial_and_cause(trials))

    lost, rows = pd.DataFrame(data.gathered(causes), columns=CAUSES), []
    for condition, (own, _) in data.parts.items():
        units = lost.iloc[own].dropna()
        subject = data.labels["subject"][units.index]
        if subject.nunique() > 1:
            units = units.groupby(subject).mean()
        half = stdtrit(len(units) - 1, 0.975) * units.sem()
        for cause, mean in units.mean().items():
            rows.append(
                (condition, cause, mean, np.maximum(mean - half[cause], 0), mean + half[cause])
            )
    by_condition = pd.DataFrame(rows, columns=["condition", "cause", "regret", "low", "high"])
    return {"regret_sources": by_condition, "subjects": lost.groupby(data.labels["subject"]).mean()}


def misfit(table: pd.DataFrame) -> list[str]:
    gaps = (table["observed"] - table["fitted"]).abs()
    missed = table[(table["z"].abs() > _MISFIT_SDS) & (gaps > _MISFIT_SHARE)]
    if missed.empty:
        return []
    worst = missed.loc[missed["z"].abs().idxmax()]
    where = f" in {worst['condition']}" if table["condition"].nunique() > 1 else ""
    return [
        f"the soft-optimal model does not describe these subjects: {len(missed)} of {len(table)} "
        f"rates are off, most of all '{worst['event']}'{where}, at {worst['observed']:.0%} of "
        f"decisions against a fitted {worst['fitted']:.0%}. Do not read its parameters as theirs. "
        "Regret does not depend on the model"
    ]
