"""At the deadline, when there is nothing more to see, the subject may still ask for a sample."""

from collections.abc import Sequence

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.parameter import DETAIL, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.stages.stage import Moment, Stage
from hetevidence_gym.experiments.observers.transforms import Logarithmic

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
