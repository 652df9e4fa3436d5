"""Trials as the likelihood sees them. They end at the deadline, past which nothing is shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.core.trials import positions_within
from hetevidence_gym.experiments.observers.parts import Samples, fading
from hetevidence_gym.normative import Belief

# How a trial ended.
ENDINGS = 4
CHOSEN, AT_DEADLINE, UNANSWERED, IMPOSED = range(ENDINGS)


@dataclass(frozen=True)
class Sequences:
    # An entry a trial.
    length: Ints
    ending: Ints
    choice: Ints
    informative: Bools
    overruns: Ints  # samples asked for from the deadline on
    chose_at_deadline: Ints
    head_start: Floats
    responses: Mapping[str, Floats]  # by column, as its stage has `observed` it
    # An entry a sample.
    samples: Samples
    strength: Floats
    fading_slope: Floats
    fading_intercept: Floats
    # An entry a step: the sum at which A and B pay the same.
    centre: Floats

    @classmethod
    def of(cls, trials: Trials, responses: Mapping[str, Floats] | None = None) -> "Sequences":
        task, step = trials.task, positions_within(trials.samples)
        shown = task.shows_at(step)
        stimuli, step = trials.stimuli[shown], step[shown]
        slope, intercept = fading(task, trials.evidence_before_log10[shown], step)
        length = np.minimum(trials.samples, np.inf if task.deadline is None else task.deadline)
        answered, ran_out = trials.choice != NO_CHOICE, ~task.shows_at(trials.samples)
        reached_deadline = ran_out & ~trials.imposed
        return cls(
            length=length.astype(np.intp),
            ending=np.select(
                [~answered, trials.imposed, ran_out],
                [UNANSWERED, IMPOSED, AT_DEADLINE],
                CHOSEN,
            ),
            choice=trials.choice,
            informative=answered | ~trials.imposed,
            overruns=(trials.samples - length.astype(np.intp) + trials.timed_out)
            * reached_deadline,
            chose_at_deadline=(reached_deadline & answered).astype(np.intp),
            head_start=trials.head_start,
            responses=responses or {},
            samples=Samples(task.source.weight_log10(stimuli), stimuli, step),
            strength=np.broadcast_to(task.strength_at(step), len(step)),
            fading_slope=np.broadcast_to(slope, len(step)),
            fading_intercept=np.broadcast_to(intercept, len(step)),
            centre=Belief(task).indifference(np.arange(int(length.max()) + 1)),
        )

    @cached_property
    def start(self) -> Ints:
        return self.length.cumsum() - self.length

    @cached_property
    def trial(self) -> Ints:
        """Of each sample."""
        return np.repeat(np.arange(len(self.length)), self.length)

    def take(self, trials: Ints) -> "Sequences":
        """A trial may be listed more than once."""
        length = self.length[trials]
        at = np.repeat(self.start[trials], length) + positions_within(length)
        return Sequences(
            length,
            self.ending[trials],
            self.choice[trials],
            self.informative[trials],
            self.overruns[trials],
            self.chose_at_deadline[trials],
            self.head_start[trials],
            {name: each[trials] for name, each in self.responses.items()},
            Samples(*(each[at] for each in self.samples)),
            self.strength[at],
            self.fading_slope[at],
            self.fading_intercept[at],
            self.centre[: length.max() + 1],
        )
