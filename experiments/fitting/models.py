"""The five stopping models. docs/fitting.md gives their equations.

Each gives the chance of every action from (summed evidence, step). They share a bias added to the
evidence, a lapse to a random action, and `overrun`, the chance of sampling at the deadline.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.normative import Belief, Rule, Solution
from hetevidence_gym.normative.bellman import Bellman, Geometry
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.rules import soft_bound, stop_then_choose
from hetevidence_gym.task import SAMPLE, Task

Values = Mapping[str, float]
SHAPES = ("constant", "rising", "collapsing", "rise-and-fall")
MODELS = (*SHAPES, "optimal")
# With no deadline, the optimal model plans this far beyond the longest trial seen.
_PLANNING_STEPS = 40


@dataclass(frozen=True)
class Parameter:
    """`vague` is the width of interval, on the fitting scale, past which it is not identified."""

    name: str
    start: float
    low: float
    high: float
    vague: float
    logarithmic: bool = False
    profiled: bool = False  # its likelihood is too lopsided for Wald's interval


_BIAS = Parameter("bias_log10", 0.0, -5, 5, 1.0)
LAPSE = Parameter("lapse", 0.01, 0, 0.9, 0.2)


class States:
    """Where decisions were taken."""

    def __init__(self, belief: Belief, evidence_log10: ArrayLike, step: ArrayLike) -> None:
        self.evidence_log10: Floats
        self.step: Ints
        self.evidence_log10, self.step = np.broadcast_arrays(evidence_log10, step)
        self.lead = self.evidence_log10 - belief.indifference(self.step)
        self.past_deadline = ~belief.task.shows_at(self.step)


class Model(Protocol):
    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    def intentions(self, values: Values, states: States) -> tuple[Floats, Floats]:
        """P(stop) and P(choose B | stop), before lapses."""


def action_probabilities(model: Model, values: Values, states: States) -> Floats:
    p_stop, p_b = model.intentions(values, states)
    lapse = values["lapse"]
    for_b = (1 - lapse) * p_stop * p_b + lapse / 3
    stop = (1 - lapse) * p_stop + 2 * lapse / 3
    # At the deadline only the side is the model's; whether to stop is the same for all models.
    forced_b = (1 - 2 * lapse / 3) * p_b + lapse / 3
    p_b = np.where(states.past_deadline, forced_b, for_b / np.maximum(stop, 1e-300))
    return stop_then_choose(np.where(states.past_deadline, 1 - values["overrun"], stop), p_b)


class BoundModel:
    def __init__(self, shape: str, task: Task, typical_bound: float = 1.0) -> None:
        self._span = max(last_free_step(task) - 1, 1)
        both = shape == "rise-and-fall"
        parameters = [
            Parameter("bound_log10", typical_bound, 0, 50, 1.0, profiled=both),
            Parameter("softness_log10", typical_bound / 5, 0.005, 20, 2.0, logarithmic=True),
        ]
        # Together, a slow rise and an early fall would only cancel, so their ranges are narrower.
        if shape in ("rising", "rise-and-fall"):
            parameters += [
                Parameter("rise_log10", typical_bound / 10, 0, 50, 1.0, profiled=both),
                Parameter("rise_steps", 1.5, 0.3, 3 if both else 30, 2.0, logarithmic=True),
            ]
        if shape in ("collapsing", "rise-and-fall"):
            parameters += [
                Parameter("fall_log10", typical_bound / 10, 0, 50, 1.0, profiled=both),
                Parameter("fall_power", 2.0, 1 if both else 0.3, 6, 1.5, logarithmic=True),
            ]
        self.parameters = (*parameters, _BIAS, LAPSE)

    def bound_log10(self, values: Values, step: Ints) -> Floats:
        elapsed = np.arange(step.max(initial=0) + 1).clip(1) - 1.0
        bound = np.full(len(elapsed), values["bound_log10"])
        if "rise_log10" in values:
            risen = np.expm1(-elapsed / values["rise_steps"]) / np.expm1(
                -self._span / values["rise_steps"]
            )
            bound -= values["rise_log10"] * (1 - risen)
        if "fall_log10" in values:
            bound -= values["fall_log10"] * (elapsed / self._span) ** values["fall_power"]
        return np.asarray(bound.clip(0)[step])

    def intentions(self, values: Values, states: States) -> tuple[Floats, Floats]:
        bound = self.bound_log10(values, states.step)
        return soft_bound(states.lead + values["bias_log10"], bound, values["softness_log10"])


class OptimalModel:
    """The soft-optimal policy for the subject's own cost, urgency and temperature."""

    def __init__(self, task: Task, longest: int) -> None:
        self._task, self._horizon = task, longest + _PLANNING_STEPS
        self._geometry = Geometry(Grid(task, 0.05, coarsening=8), remembered=self._horizon + 2)
        self.solution = lru_cache(maxsize=8)(self._solution)
        stake, cost = task.stake, float(np.max(task.cost))
        self.parameters = (
            Parameter("cost", min(max(cost, 1e-3 * stake), stake / 10), 0, stake, stake / 10),
            Parameter("urgency", 0.0, 0, stake / 2, stake / 50),
            Parameter("temperature", stake / 50, 1e-4 * stake, stake, 2.0, logarithmic=True),
            _BIAS,
            LAPSE,
        )

    def _solution(self, cost: float, urgency: float, temperature: float) -> Solution:
        # A list of costs keeps its shape, with `cost` as its largest entry.
        listed = np.atleast_1d(self._task.cost)
        costs = cost * listed / listed.max() if listed.max() else [cost]
        task = replace(self._task, cost=list(costs), urgency=urgency)
        return Solution(Bellman(task, temperature, self._geometry, self._horizon))

    def intentions(self, values: Values, states: States) -> tuple[Floats, Floats]:
        solution = self.solution(values["cost"], values["urgency"], values["temperature"])
        evidence = states.evidence_log10 + values["bias_log10"]
        logits: Any = solution.action_values(evidence, states.step) / values["temperature"]
        for_a, for_b = logits[..., 0], logits[..., 1]
        return expit(np.logaddexp(for_a, for_b) - logits[..., SAMPLE]), expit(for_b - for_a)


def make_model(
    name: str, task: Task, longest: int, typical_bound: float = 1.0
) -> BoundModel | OptimalModel:
    return (
        OptimalModel(task, longest) if name == "optimal" else BoundModel(name, task, typical_bound)
    )


class FittedRule(Rule):
    """A model with its values, as a decider."""

    def __init__(self, task: Task, model: Model, values: Values) -> None:
        super().__init__(task)
        self._model, self._values = model, values

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        return action_probabilities(
            self._model, self._values, States(self.belief, evidence_log10, step)
        )
