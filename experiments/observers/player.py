"""Playing a model through many trials at once, a step at a time."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from hetevidence_gym.actions import NO_CHOICE, SAMPLE
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Samples, Values, fading
from hetevidence_gym.experiments.observers.stages import Answer, Moment, Response
from hetevidence_gym.normative import Belief


@dataclass
class TrialStates:
    """What an observer holds in each of some trials."""

    cell: Ints  # which set of values it has
    step: Ints
    total: Floats
    ideal: Floats  # what a flawless observer would hold
    bound_offset: Floats
    decision: Ints  # a side, or NO_CHOICE until it has decided
    decided_at: Ints
    guessed: Bools  # whether its latest answer was a lapse

    def __getitem__(self, rows: Ints | Bools) -> "TrialStates":
        return TrialStates(**{name: each[rows] for name, each in vars(self).items()})

    def __setitem__(self, rows: Ints | Bools, other: "TrialStates") -> None:
        for name, each in vars(self).items():
            each[rows] = getattr(other, name)


class Player:
    """The rules by which a model acts. `values` has an array for each parameter."""

    def __init__(self, model: Model, values: Values) -> None:
        self.model, self.values, self.task = model, values, model.stopping.context.task
        self._rules, self._rule = model.distinct_rules(values)
        self._centre = np.empty(0)
        self._names_by_stage = [[p.name for p in stage.parameters] for stage in model.all_stages]
        self._share_of_stops = np.ones(len(self._rule))
        for stage in model.all_stages:
            self._share_of_stops *= stage.share_of_stops(values)

    def begin(
        self, cell: Ints, rng: np.random.Generator, head_start: Floats | float = 0.0
    ) -> TrialStates:
        offset = self.values["bound_sd_log10"][cell] * rng.standard_normal(len(cell))
        zeros, (total, ideal) = np.zeros(len(cell), np.intp), np.zeros((2, len(cell))) + head_start
        undecided = zeros + NO_CHOICE, zeros.copy(), zeros > 0
        return TrialStates(cell, zeros, total, ideal, offset, *undecided)

    def see(self, states: TrialStates, stimulus: Floats, rng: np.random.Generator) -> None:
        own = {name: each[states.cell] for name, each in self.values.items()}
        samples = Samples(self.task.source.weight_log10(stimulus), stimulus, states.step)
        accumulator = self.model.accumulator
        slope, intercept = fading(self.task, states.ideal, states.step)
        states.ideal = self.task.source.advance(states.ideal, stimulus, states.step)
        total = (
            accumulator.kept(own, samples) * (slope * states.total + intercept)
            + accumulator.weight(own, samples) * self.task.strength_at(states.step)
            + own["noise_log10"] * rng.standard_normal(len(stimulus))
        )
        states.total = np.where(
            self.task.shows_at(states.step), total.clip(-1e6, 1e6), states.total
        )
        states.step = states.step + 1

    def act(
        self, states: TrialStates, rng: np.random.Generator, must_answer: Bools | bool = False
    ) -> Ints:
        lead, stop, side = self._log_odds(states)
        at_deadline, must_answer = ~self.task.shows_at(states.step), np.asarray(must_answer)
        free = (states.step >= self.task.min_samples) & ~at_deadline & ~must_answer
        stages = self.model.all_stages
        to_stop, to_side, *to_respond = rng.random((2 + len(stages), len(lead)))
        stops = free & (to_stop < expit(stop) * self._share_of_stops[states.cell])
        decides = (states.decision == NO_CHOICE) & (stops | at_deadline)
        states.decision = np.where(decides, to_side < expit(side), states.decision)
        states.decided_at = np.where(decides, states.step, states.decided_at)
        moment = Moment(
            free,
            at_deadline,
            waited=states.step - states.decided_at,
            answers=(states.decision != NO_CHOICE) & (free | at_deadline),
            side=np.where(must_answer, lead > 1e-3 * (to_side - 0.5), states.decision),
        )
        for stage, names, chance in zip(stages, self._names_by_stage, to_respond, strict=True):
            own = {name: self.values[name][states.cell] for name in names}
            moment = stage.respond(own, moment, chance)
        states.guessed = np.zeros(len(lead), bool) | moment.guesses
        return np.where(moment.answers | must_answer, moment.side, SAMPLE)

    def responses(
        self, ended: TrialStates, choice: Ints, imposed: Bools, rng: np.random.Generator
    ) -> dict[str, Floats]:
        """The further columns, from each trial's state when it ended."""
        stages = [each for each in self.model.all_stages if isinstance(each, Response)]
        if not stages:
            return {}
        own = {name: each[ended.cell] for name, each in self.values.items()}
        answer = Answer(
            ended.step,
            lead_for_choice=self._log_odds(ended)[0] * (2 * choice - 1),
            waited=ended.step - ended.decided_at,
            guessed=ended.guessed,
            was_free=self.task.shows_at(ended.step) & ~imposed,
        )
        return {
            each.column: np.where(choice == NO_CHOICE, np.nan, each.give(own, answer, rng))
            for each in stages
        }

    def _log_odds(self, states: TrialStates) -> tuple[Floats, Floats, Floats]:
        deadline = self.task.deadline
        step = states.step if deadline is None else np.minimum(states.step, deadline)
        if step.max() >= len(self._centre):
            steps = max(2 * step.max(), 32) if deadline is None else deadline + 1
            self._centre = Belief(self.task).indifference(np.arange(steps))
            self._table = self.model.table(self._rules, steps)
        lead = states.total + self.values["bias_log10"][states.cell] - self._centre[step]
        stop, side = self._table.at(rule := self._rule[states.cell], step, lead)
        return lead, stop - self._table.steepness[rule] * states.bound_offset, side
