"""Models of a subject. Each is made of parts, has a likelihood, and plays as a decider."""

from hetevidence_gym.experiments.observers.builtin import MODELS
from hetevidence_gym.experiments.observers.model import FLAWS, Model
from hetevidence_gym.experiments.observers.observer import Observer
from hetevidence_gym.experiments.observers.parts import (
    Accumulator,
    Bound,
    Parameter,
    Samples,
    Stopping,
    StoppingTable,
)

__all__ = [
    "FLAWS",
    "MODELS",
    "Accumulator",
    "Bound",
    "Model",
    "Observer",
    "Parameter",
    "Samples",
    "Stopping",
    "StoppingTable",
]
