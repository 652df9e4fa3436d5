"""Response stages: what happens between deciding and answering. Each has a file of its own."""

from hetevidence_gym.experiments.observers.stages.lag import Lag
from hetevidence_gym.experiments.observers.stages.lapses import Lapses
from hetevidence_gym.experiments.observers.stages.overrun import Overrun
from hetevidence_gym.experiments.observers.stages.stage import Moment, Stage, Weights

__all__ = ["Lag", "Lapses", "Moment", "Overrun", "Stage", "Weights"]
