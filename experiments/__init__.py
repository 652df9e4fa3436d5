"""Evaluation, analyses, figures, sweeps, fits and the command line."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hetevidence_gym.checks import path_value

if TYPE_CHECKING:
    from hetevidence_gym.experiments.evaluation.evaluate import Evaluation, evaluate
    from hetevidence_gym.experiments.fitting.fit import fit
    from hetevidence_gym.experiments.fitting.result import Fit

__all__ = ["Evaluation", "Fit", "evaluate", "fit", "report"]

# Each is loaded when first asked for, so that the command starts quickly.
_HOMES = {
    "Evaluation": "evaluation.evaluate",
    "evaluate": "evaluation.evaluate",
    "Fit": "fitting.result",
    "fit": "fitting.fit",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]


def report(folder: str | Path, *, condition: str | None = None, everything: bool = False) -> Path:
    """Write `report.html` and `figures/` into a folder of stored results, and return the page.

    Args:
        condition: Draw this condition of a sweep alone, on a page of its own.
        everything: Add the slow analyses, which are left out for over three conditions.
    """
    from hetevidence_gym.experiments.reports.build import write_report

    return write_report(
        path_value("folder", folder), 1, everything=everything, condition=condition
    )[0]
