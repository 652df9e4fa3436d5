"""Evaluation, analyses, figures, sweeps, fits and the command line."""

from hetevidence_gym.experiments.evaluation.evaluate import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
