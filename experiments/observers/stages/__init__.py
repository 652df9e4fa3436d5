"""Response stages: what happens between deciding and answering. Each has a file of its own."""

from hetevidence_gym.experiments.observers.stages.confidence import Confidence
from hetevidence_gym.experiments.observers.stages.lag import Lag
from hetevidence_gym.experiments.observers.stages.lapses import Lapses, Overrun
from hetevidence_gym.experiments.observers.stages.response_time import ResponseTime
from hetevidence_gym.experiments.observers.stages.stage import (
    Answer,
    Moment,
    Response,
    Stage,
    Weights,
)

__all__ = [
    "Answer",
    "Confidence",
    "Lag",
    "Lapses",
    "Moment",
    "Overrun",
    "Response",
    "ResponseTime",
    "Stage",
    "Weights",
]
