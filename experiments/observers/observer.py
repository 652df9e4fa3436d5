"""A model with its values, playing trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, xlogy

from hetevidence_gym.checks import InputError, known_keys, real
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.builtin import as_model
from hetevidence_gym.experiments.observers.lag import lag_distribution
from hetevidence_gym.experiments.observers.likelihood import Sequences, log_likelihoods
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Context, Samples, Values, fading
from hetevidence_gym.experiments.trials.table import TrialTable, as_trials
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import NO_CHOICE, SAMPLE, Task, require_task


@dataclass
class Minds:
    """What an observer holds in each of some trials."""

    cell: Ints  # which set of values it has
    step: Ints
    total: Floats
    ideal: Floats  # what a flawless observer would hold
    bound_offset: Floats
    lag: Ints
    answer: Ints  # NO_CHOICE until it has decided
    due: Ints  # the step at which it will give that answer

    def __getitem__(self, rows: Any) -> "Minds":
        return Minds(**{name: each[rows] for name, each in vars(self).items()})

    def __setitem__(self, rows: Any, other: "Minds") -> None:
        for name, each in vars(self).items():
            each[rows] = getattr(other, name)


class Player:
    """The rules by which a model acts. `values` has an array for each parameter, and `overrun`."""

    def __init__(self, model: Model, values: Values) -> None:
        self.model, self.values, self.task = model, values, model.stopping.context.task
        lags = zip(values["lag_samples"].tolist(), values["lag_spread"].tolist(), strict=True)
        self._lags = np.array([lag_distribution(*each)[0].cumsum() for each in lags])
        self._rules, self._rule = model.distinct_rules(values)
        self._centre = np.empty(0)

    def begin(self, cell: Ints, rng: np.random.Generator) -> Minds:
        offset = self.values["bound_sd_log10"][cell] * rng.standard_normal(len(cell))
        lag = (rng.random((len(cell), 1)) > self._lags[cell]).sum(axis=1)
        zeros, (total, ideal) = np.zeros(len(cell), np.intp), np.zeros((2, len(cell)))
        return Minds(cell, zeros, total, ideal, offset, lag, zeros + NO_CHOICE, zeros.copy())

    def see(self, minds: Minds, stimulus: Floats, rng: np.random.Generator) -> None:
        own = {name: each[minds.cell] for name, each in self.values.items()}
        samples = Samples(self.task.source.weight_log10(stimulus), stimulus, minds.step)
        accumulator = self.model.accumulator
        slope, intercept = fading(self.task, minds.ideal, minds.step)
        minds.ideal = self.task.source.advance(minds.ideal, stimulus, minds.step)
        total = (
            accumulator.kept(own, samples) * (slope * minds.total + intercept)
            + accumulator.weight(own, samples) * self.task.strength_at(minds.step)
            + own["noise_log10"] * rng.standard_normal(len(stimulus))
        )
        minds.total = np.where(self.task.shows_at(minds.step), total.clip(-1e6, 1e6), minds.total)
        minds.step = minds.step + 1

    def act(self, minds: Minds, rng: np.random.Generator, must_answer: Any = False) -> Ints:
        task, cell = self.task, minds.cell
        lead, stop, side = self._log_odds(minds)
        lapse = self.values["lapse"][cell]
        guess, at_deadline = 2 * lapse / 3, ~task.shows_at(minds.step)
        free = (minds.step >= task.min_samples) & ~at_deadline & ~np.asarray(must_answer)
        to_stop, to_side, to_guess, to_overrun = rng.random((4, len(cell)))
        decides = (minds.answer == NO_CHOICE) & (
            (free & (to_stop < expit(stop) * (1 - lapse) / (1 - guess))) | at_deadline
        )
        minds.answer = np.where(decides, to_side < expit(side), minds.answer)
        minds.due = np.where(decides, minds.step + minds.lag, minds.due)
        answer = np.where(must_answer, lead > 1e-3 * (to_side - 0.5), minds.answer)
        answer = np.where(to_guess < guess, to_guess < guess / 2, answer)
        is_due = (to_guess < guess) | ((minds.answer != NO_CHOICE) & (minds.step >= minds.due))
        ends = (free & is_due) | (at_deadline & (to_overrun >= self.values["overrun"][cell]))
        return np.where(ends | must_answer, answer, SAMPLE)

    def _log_odds(self, minds: Minds) -> tuple[Floats, Floats, Floats]:
        deadline = self.task.deadline
        step = minds.step if deadline is None else np.minimum(minds.step, deadline)
        if step.max() >= len(self._centre):
            steps = max(2 * step.max(), 32) if deadline is None else deadline + 1
            self._centre = Belief(self.task).indifference(np.arange(steps))
            self._table = self.model.table(self._rules, steps)
        leads, table, steepness = self._table
        lead = minds.total + self.values["bias_log10"][minds.cell] - self._centre[step]
        position = (lead - leads[0]) / (leads[1] - leads[0])
        knot = position.clip(0, len(leads) - 2).astype(np.intp)
        rule = self._rule[minds.cell]
        low, high = table[rule, step, knot], table[rule, step, knot + 1]
        stop, side = (low + (position - knot)[:, None] * (high - low)).T
        return lead, stop - steepness[rule] * minds.bound_offset, side


class Observer:
    """A decider that `evaluate` plays, and that gives the likelihood of any trials.

    Args:
        model: A name in `MODELS`, or a `Model` of your own.
        late_step: The step at which a rise or a fall is complete. By default it is the last before
            the deadline, or 9.
        **values: The model's parameters, and `overrun`. A flaw that is left out is absent.
    """

    def __init__(
        self,
        task: Task,
        model: str | Model = "constant",
        late_step: int | None = None,
        **values: float,
    ) -> None:
        require_task(task)
        late_step = usual_late_step(task) if late_step is None else late_step
        self.task, self.observation_space = task, task.source.observation_space()
        self.model = as_model(model).within(
            Context(task, late_step, task.deadline or 5 * late_step)
        )
        parameters = {each.name: each for each in self.model.every_parameter}
        known_keys(f"parameter of {self.model.name}", values, [*parameters, "overrun"])
        self.values = {"overrun": real("overrun", values.get("overrun", 0), 0, 1)}
        for name, each in parameters.items():
            if (value := values.get(name, each.absent)) is None:
                raise InputError(f"the {self.model.name} model needs a value for {name}")
            if each.logarithmic and value == 0:  # such as a hard bound
                value = each.low * 1e-3 if name.endswith("softness_log10") else each.low
            lowest = min(each.low, -each.high) if each.signed or each.low < 0 else 0
            self.values[name] = real(name, value, lowest, each.high)
        self._player = Player(self.model, {name: np.array([v]) for name, v in self.values.items()})
        self.rng = np.random.default_rng([0, 1])

    def predict(
        self,
        observation: ArrayLike,
        state: Minds | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[np.intp], Minds]:
        """As a recurrent SB3 model does. Its randomness is its nature, so it cannot be greedy."""
        if deterministic:
            raise InputError("an Observer has no greedy actions; leave greedy off")
        observations = np.asarray(observation)
        stimulus = self.task.source.observed_stimulus(np.atleast_2d(observations))
        fresh = self._player.begin(np.zeros(len(stimulus), np.intp), self.rng)
        if state is None:
            minds = fresh
        else:
            minds = state[np.arange(len(stimulus))]
            self._player.see(minds, stimulus, self.rng)
            if episode_start is not None:
                starting = np.atleast_1d(np.asarray(episode_start, bool))
                minds[starting] = fresh[starting]
        return self._player.act(minds, self.rng).reshape(observations.shape[:-1]), minds

    def log_likelihood(self, trials: TrialTable) -> pd.Series:
        """Of each trial's length and choice, given its stimuli."""
        seen = Sequences(as_trials(trials, self.task))
        cell, overrun = np.zeros(len(seen.length), np.intp), self.values["overrun"]
        own, _ = log_likelihoods(self.model, seen, self._player.values, cell)
        asked, chose = seen.overruns
        total = own + xlogy(asked, overrun) + xlogy(chose, 1 - overrun)
        return pd.Series(total, getattr(trials, "index", None), name="log_likelihood")


def usual_late_step(task: Task) -> int:
    return 9 if task.deadline is None else max(task.deadline - 1, 0)
