"""The suite's scale: 1 is the optimum, and 0 the best policy that never samples."""

from hetevidence_gym.experiments.evaluation.evaluate import Evaluation
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.normative import FixedSamples
from hetevidence_gym.protocol import AnyTask


def ends_of_the_scale(task: AnyTask) -> tuple[float, float]:
    """What the blind policy and the optimum earn: a trial or, in a timed task, a second."""
    optimum = solution_of(task)
    if optimum.rate is not None:
        return FixedSamples(optimum.task, 0).behaviour.rate or 0.0, optimum.rate
    return optimum.value_never_sampling, optimum.value


def on_the_scale(result: Evaluation) -> tuple[float, float]:
    """The score, and its standard error."""
    blind, best = ends_of_the_scale(result.task)
    earned, error = result.value, result.regret_se
    if result.rate is not None:
        earned, error = result.rate, result.rate_se
    return (earned - blind) / (best - blind), (error or 0.0) / (best - blind)
