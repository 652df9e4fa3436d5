"""Evaluation, analyses, figures, sweeps, fits and the command line."""

from pathlib import Path

from hetevidence_gym.checks import path_value
from hetevidence_gym.experiments.evaluation.evaluate import Evaluation, evaluate
from hetevidence_gym.experiments.fitting.fit import fit
from hetevidence_gym.experiments.fitting.result import Fit

__all__ = ["Evaluation", "Fit", "evaluate", "fit", "report"]


def report(folder: str | Path) -> Path:
    """Write `report.html` and `figures/` into a folder of stored results, and return the page."""
    from hetevidence_gym.experiments.reports.build import write_report  # matplotlib loads slowly

    return write_report(path_value("folder", folder), workers=1)[0]
