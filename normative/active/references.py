"""Simpler deciders to set beside the optimum of an active task."""

import numpy as np
from scipy.special import entr, expit

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import real
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.active.backup import Layer
from hetevidence_gym.normative.active.rules import ActiveRule
from hetevidence_gym.normative.active.solution import solved_layers
from hetevidence_gym.normative.active.states import States
from hetevidence_gym.normative.rules import ROUNDING

_THRESHOLDS_TRIED = np.append(0, expit(np.arange(-1, 5.01, 0.25)))


class Msprt(ActiveRule):
    """The multi-hypothesis sequential probability ratio test.

    It stops once some choice is the best with a chance of `threshold`, or at the deadline, and
    makes the choice with the highest expected pay. Until then it asks the source whose next sample
    would say most about the hidden state, whatever that costs.
    """

    def __init__(self, task: ActiveTask, threshold: float = 0.95) -> None:
        super().__init__(task)
        self.threshold = real("threshold", threshold, 0, 1)

    def probabilities(self, states: States) -> Floats:
        task = self.task
        stops = (states.beliefs @ task.pays_most).max(axis=1) >= self.threshold - ROUNDING
        by_outcome = entr(states.outcome_chances) - states.beliefs @ entr(task.chances)
        information = np.add.reduceat(by_outcome, task.first_outcome, axis=1)
        return self.choose_or_look(states, stops, information * task.stake)


def best_msprt(task: ActiveTask) -> Msprt:
    """The test with the highest return, of 26 whose thresholds lie from 0 to 0.993.

    For example, `best_msprt(ActiveTask.options(3))`.
    """
    rules = (Msprt(task, threshold) for threshold in _THRESHOLDS_TRIED)
    return max(rules, key=lambda rule: round(rule.behaviour.value / task.stake, 12))


class OneStepValue(ActiveRule):
    """Samples as if each were the last: only if one more, and then choosing, beats choosing now."""

    def probabilities(self, states: States) -> Floats:
        task = self.task
        # For each outcome: its chance, times the pay of the best choice after it.
        after = [(states.beliefs * chances) @ task.pay for chances in task.chances.T]
        by_outcome = np.column_stack([each.max(axis=1) for each in after])
        looks = np.add.reduceat(by_outcome, task.first_outcome, axis=1) - task.costs[states.step]
        return self.greedy(states, np.hstack([states.choice_values, looks]))


class InTurn(ActiveRule):
    """Asks the sources in their listed order, again and again, and stops as well as that allows.

    It passes over those that are used up. Its regret is what choosing where to look is worth.
    """

    def __init__(self, task: ActiveTask) -> None:
        super().__init__(task)
        self._layers = solved_layers(self.space, 0.0, as_layer=self._with_one_source)

    def _with_one_source(self, states: States) -> States | Layer:
        if (turn := states.step - self.task.given) < 0:
            return states
        sources = np.arange(count := len(self.task.sources))
        first = np.where(states.is_open, (sources - turn) % count, count).argmin(axis=1)
        only = first[:, None] == sources
        return Layer(states.step, states.choice_values, states.transitions, only)

    def probabilities(self, states: States) -> Floats:
        return self.greedy(states, self._layers[states.step][states.index])
