"""Actions that follow no decision: a lapse at any step, and asking for a sample at the deadline."""

from collections.abc import Sequence

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.parameter import DETAIL, Logarithmic, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import IMPOSED, UNANSWERED, Sequences
from hetevidence_gym.experiments.observers.stages.stage import Moment, Stage, Weights

OVERRUN = Parameter(
    "overrun",
    start=0.1,
    low=0,
    high=1,
    absent=0,
    subject_sd=0,
    meaning="the chance of sampling at the deadline",
    role=DETAIL,
    negligible=0.02,
    prior_sd=2.5,
    transform=Logarithmic(0, 1 - 1e-5),
)


def _guess(values: Values) -> Floats:
    """The chance of a random answer at a step: two of the three actions are answers."""
    return 2 * values["lapse"] / 3


class Lapses(Stage):
    @property
    def parameters(self) -> Sequence[Parameter]:
        # A lapse can come at every step, so in long trials a rarer one does as much.
        usual = 0.05 / max(self.context.long_trial, 5)
        lapse = Parameter(
            "lapse",
            start=usual,
            low=0,
            high=0.9,
            absent=0,
            subject_sd=0.7,
            meaning="the rate of lapses",
            flaw="lapses",
            negligible=usual / 2,
            prior_sd=1.5,
            transform=Logarithmic(0, 0.9),
        )
        return [lapse]

    def weigh(self, values: Values, weights: Weights) -> Weights:
        """An answer is the subject's own, or a guess made before it had answered."""

        def with_guesses(own: Floats) -> Floats:
            guess = _guess(values).reshape(-1, *[1] * (own.ndim - 1))
            mixed = (1 - guess) * own
            mixed += guess / 2 * own[:, UNANSWERED, None]
            mixed[:, UNANSWERED] = own[:, UNANSWERED]
            return mixed

        return Weights(*map(with_guesses, weights))

    def log_factor(self, values: Values, trials: Sequences) -> Floats | float:
        """It did not guess at any earlier step."""
        earlier = np.maximum(trials.length - self.context.task.min_samples, 0)
        return (earlier * (trials.ending != IMPOSED)).astype(np.float32) * np.log(
            1 - _guess(values)
        )

    def share_of_stops(self, values: Values) -> Floats | float:
        """Given no guess, it may still have lapsed into sampling."""
        return (1 - values["lapse"]) / (1 - _guess(values))

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        guess = _guess(values)
        guesses = chance < guess
        return moment._replace(
            answers=moment.answers | (guesses & moment.free),
            side=np.where(guesses, chance < guess / 2, moment.side),
            guesses=guesses,
        )


class Overrun(Stage):
    @property
    def parameters(self) -> Sequence[Parameter]:
        return [OVERRUN]

    def log_factor(self, values: Values, trials: Sequences) -> Floats | float:
        if not (trials.overruns.any() or trials.chose_at_deadline.any()):
            return 0.0
        chance = values["overrun"]
        asks, answers = np.array([trials.overruns, trials.chose_at_deadline], np.float32)
        return asks * np.log(chance + 1e-30) + answers * np.log(1 - chance + 1e-30)

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        overruns = moment.at_deadline & (chance < values["overrun"])
        return moment._replace(answers=moment.answers & ~overruns)
