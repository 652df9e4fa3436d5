"""What an ideal observer believes and does, and the exact behaviour of any simpler rule."""

from hetevidence_gym.normative.active.references import InTurn, Msprt, OneStepValue, best_msprt
from hetevidence_gym.normative.active.rules import ActiveBehaviour, ActiveRule
from hetevidence_gym.normative.active.solution import ActiveSolution
from hetevidence_gym.normative.behaviour import Behaviour
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.bellman import ConvergenceError
from hetevidence_gym.normative.blocks import BlockSolution
from hetevidence_gym.normative.optimum import Optimum, Policy
from hetevidence_gym.normative.references import Sprt, best_constant_bound, best_fixed_samples
from hetevidence_gym.normative.rules import BoundRule, FixedSamples, Rule
from hetevidence_gym.normative.solution import Bounds, Solution
from hetevidence_gym.normative.solving import solve

__all__ = [
    "ActiveBehaviour",
    "ActiveRule",
    "ActiveSolution",
    "Behaviour",
    "Belief",
    "BlockSolution",
    "BoundRule",
    "Bounds",
    "ConvergenceError",
    "FixedSamples",
    "InTurn",
    "Msprt",
    "OneStepValue",
    "Optimum",
    "Policy",
    "Rule",
    "Solution",
    "Sprt",
    "best_constant_bound",
    "best_fixed_samples",
    "best_msprt",
    "solve",
]
