"""The suite's scale: 1 is the optimum, and 0 the best policy that sees nothing."""

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.evaluate import Evaluation
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.protocol import AnyTask


def blind_values(task: AnyTask) -> Floats:
    """What each choice earns if it is always made at once. The suite's forced samples are free."""
    tracker, blank = task.tracker(), np.zeros_like(task.observation_space().low)
    choices, targets = np.ogrid[: task.actions.first_source, : len(task.target_names)]
    return task.pay_for(choices, targets, 0) @ tracker.belief(tracker.initial(blank))


def ends_of_the_scale(task: AnyTask) -> tuple[float, float]:
    return float(blind_values(task).max()), solution_of(task).value


def on_the_scale(result: Evaluation) -> tuple[float, float]:
    """The score, and its standard error."""
    blind, best = ends_of_the_scale(result.task)
    return 1 - result.regret / (best - blind), (result.regret_se or 0.0) / (best - blind)
