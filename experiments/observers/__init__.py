"""Models of a subject. Each is made of parts, has a likelihood, and plays as a decider."""

from hetevidence_gym.experiments.observers.builtin import MODELS
from hetevidence_gym.experiments.observers.model import FLAWS, Model
from hetevidence_gym.experiments.observers.observer import Observer
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.experiments.observers.parts import (
    Accumulator,
    Bound,
    Samples,
    Stopping,
    StoppingTable,
)
from hetevidence_gym.experiments.observers.stages import Stage

__all__ = [
    "FLAWS",
    "MODELS",
    "Accumulator",
    "Bound",
    "Model",
    "Observer",
    "Parameter",
    "Samples",
    "Stage",
    "Stopping",
    "StoppingTable",
]
