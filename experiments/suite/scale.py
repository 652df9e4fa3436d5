"""The suite's scale: 1 is the optimum, and 0 the best policy that never samples."""

from typing import Any

import numpy as np

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.experiments.evaluation.evaluate import Evaluation
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.normative import FixedSamples
from hetevidence_gym.normative.blocks import IdealLearner
from hetevidence_gym.normative.prices import Prices
from hetevidence_gym.normative.rules import stop_then_choose
from hetevidence_gym.tasks import AnyTask


def ends_of_the_scale(task: AnyTask) -> tuple[float, float]:
    """What the blind policy and the optimum earn: a trial or, in a timed task, a second."""
    if isinstance(task, ActiveTask):
        return float((task.hidden_priors @ task.pay).max()), solution_of(task).value
    if isinstance(task, BlockTask):
        return solution_of(task).value_never_sampling, solution_of(task).value
    blind, optimum = FixedSamples(task, 0).behaviour, solution_of(task)
    if blind.rate is not None and optimum.rate is not None:
        return blind.rate, optimum.rate
    return blind.value, optimum.value


def on_the_scale(result: Evaluation) -> tuple[float, float]:
    """The score, and its standard error."""
    blind, best = ends_of_the_scale(result.task)
    earned, error = result.value, result.regret_se
    if result.rate is not None:
        earned, error = result.rate, result.rate_se
    return (earned - blind) / (best - blind), (error or 0.0) / (best - blind)


class _BlindLearner(IdealLearner):
    def probabilities(self, prior_b: Any, evidence_log10: Any, step: Any) -> Any:
        for_a, for_b = Prices(self.task.trial).choices(prior_b)
        return stop_then_choose(1.0, 1.0 * (for_b > for_a))


class _OneChoice:
    def __init__(self, choice: int) -> None:
        self._choice = choice

    def predict(self, observation: Any, **_: Any) -> tuple[Any, None]:
        return np.full(len(observation), self._choice), None


def blind_policy(task: AnyTask) -> Any:
    """In a block it still learns from past targets."""
    if isinstance(task, ActiveTask):
        return _OneChoice(int((task.hidden_priors @ task.pay).argmax()))
    if isinstance(task, BlockTask):
        return _BlindLearner(solution_of(task))
    return FixedSamples(task, 0)
