"""Evaluation, analyses, figures, sweeps, fits and the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import lazy_loader

from hetevidence_gym.checks import path_value

__all__ = [
    "Analysis",
    "Demonstrations",
    "Evaluation",
    "Fit",
    "Scores",
    "compare",
    "demonstrations",
    "describe",
    "evaluate",
    "evaluate_by_condition",
    "fit",
    "report",
    "score",
]

if TYPE_CHECKING:
    from hetevidence_gym.experiments.core.evaluate import (
        Evaluation,
        evaluate,
        evaluate_by_condition,
    )
    from hetevidence_gym.experiments.people.compare import compare
    from hetevidence_gym.experiments.people.describe import describe
    from hetevidence_gym.experiments.people.fitting.fit import fit
    from hetevidence_gym.experiments.people.fitting.result import Fit
    from hetevidence_gym.experiments.reports.panels import Analysis
    from hetevidence_gym.experiments.training.demonstrations import Demonstrations, demonstrations
    from hetevidence_gym.experiments.training.suite.score import score
    from hetevidence_gym.experiments.training.suite.scores import Scores
else:  # so that the command starts quickly
    __getattr__, _, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "core.evaluate": ["Evaluation", "evaluate", "evaluate_by_condition"],
            "people.compare": ["compare"],
            "people.describe": ["describe"],
            "people.fitting.fit": ["fit"],
            "people.fitting.result": ["Fit"],
            "reports.panels": ["Analysis"],
            "training.demonstrations": ["Demonstrations", "demonstrations"],
            "training.suite.score": ["score"],
            "training.suite.scores": ["Scores"],
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def report(
    folder: str | Path,
    *,
    condition: str | None = None,
    inside: bool = False,
    everything: bool = False,
    analyses: "Sequence[Analysis]" = (),
) -> Path:
    """Write `report.html` and `figures/` into a folder of stored results, and return the page.

    For example, `report("results", inside=True)`.

    Args:
        condition: Draw this condition of a sweep alone, on a page of its own.
        inside: Add `inside.html`, on the inside of the networks and other details.
        everything: Also lesion each unit, and fit each network as a person would be. It is slow.
        analyses: Your own, each of which gets a figure.
    """
    from hetevidence_gym.experiments.reports.build import write_report
    from hetevidence_gym.experiments.reports.panels import panels_of

    return write_report(
        path_value("folder", folder),
        1,
        inside=inside,
        everything=everything,
        condition=condition,
        own_panels=panels_of(analyses),
    )[0]
