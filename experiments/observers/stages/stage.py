"""The interface of a response stage. Its likelihood and its simulation stand side by side."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.arrays import ENDINGS, UNANSWERED
from hetevidence_gym.experiments.observers.parts import Part, Values
from hetevidence_gym.experiments.observers.sequences import Sequences

WAITS = np.arange(21)  # the samples that may go by between a decision and the end of its trial


class Weights(NamedTuple):
    """The chance of a trial's ending, given what the subject had decided by then.

    The endings are those of `arrays`: a free choice, a choice at the deadline, no answer yet, and
    an answer on demand. The trial's likelihood is the sum of each weight times the chance of its
    decision.
    """

    either: Floats  # (sets of values, endings, WAITS): after a decision for either side
    chosen: Floats  # the same shape: added to that if the decision was for the side chosen
    undecided: Floats  # (sets of values, endings)

    @classmethod
    def of_answering_at_once(cls, sets: int) -> "Weights":
        either, chosen = np.zeros((2, sets, ENDINGS, len(WAITS)))
        undecided = np.zeros((sets, ENDINGS))
        chosen[:, :, 0] = 1
        chosen[:, UNANSWERED, 0] = 0
        either[:, UNANSWERED, 0] = undecided[:, UNANSWERED] = 1
        return cls(either, chosen, undecided)


class Moment(NamedTuple):
    """One step of some simulated trials. Each array has an entry a trial."""

    free: Any  # whether the subject may choose between answering and sampling
    at_deadline: Any
    waited: Ints  # samples since the decision
    answers: Any  # whether it answers now
    side: Ints  # with which side, if so


class Stage(Part, ABC):
    """Write `respond`, and whichever of the other three give it the same likelihood."""

    @abstractmethod
    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        """Change who answers, or with what. `chance` is a uniform draw for each trial."""

    def weigh(self, values: Values, weights: Weights) -> Weights:
        """New weights from those of the stages before. `values` have an entry a set."""
        return weights

    def log_factor(self, values: Values, trials: Sequences) -> Any:
        """What it adds to each trial's log likelihood whatever was decided. An entry a trial."""
        return 0.0

    def share_of_stops(self, values: Values) -> Any:
        """The chance that a sum which calls for a stop does lead to a decision at that step."""
        return 1.0
