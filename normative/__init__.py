"""What an ideal observer believes and does, and the exact behaviour of any simpler rule."""

from hetevidence_gym.normative.behaviour import Behaviour
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.bellman import ConvergenceError
from hetevidence_gym.normative.references import Sprt, best_constant_bound, best_fixed_samples
from hetevidence_gym.normative.rules import BoundRule, FixedSamples, Rule
from hetevidence_gym.normative.solution import Bounds, Solution, solve

__all__ = [
    "Behaviour",
    "Belief",
    "BoundRule",
    "Bounds",
    "ConvergenceError",
    "FixedSamples",
    "Rule",
    "Solution",
    "Sprt",
    "best_constant_bound",
    "best_fixed_samples",
    "solve",
]
