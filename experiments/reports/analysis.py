"""An analysis of trials, with its figure and caption, as one thing that a report can take."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.checks import InputError, is_list, known_keys
from hetevidence_gym.experiments.reports.measures import MeanOverSeeds, Measure, StoredRun
from hetevidence_gym.experiments.reports.panels import Panel

YOUR_OWN = "Your own analyses"


@dataclass(frozen=True)
class Analysis:
    """For `report(folder, analyses=[...])`. It gets a figure with a panel for each condition.

    Args:
        compute: From one run's trial table and its task, to a table with the columns `x` and `y`.
            The columns `low` and `high` are an interval for `y`, if it has them.
        draw: Draws that table, or its mean over seeds, on an Axes. By default, `y` against `x`.
    """

    title: str
    caption: str
    compute: Callable[[pd.DataFrame, Any], pd.DataFrame]
    x: str
    y: str
    draw: Callable[[Axes, pd.DataFrame], object] | None = None

    def panel(self, section: str = YOUR_OWN) -> Panel:
        name = "own_" + re.sub(r"[^a-z0-9]+", "_", self.title.lower()).strip("_")[:60]
        measure = Measure(name, self._table, MeanOverSeeds([self.x], self.y))
        draw, title, caption = self._draw, self.title, self.caption
        return Panel(name, section, title, caption, draw, (measure,), of_stopping=False)

    def _table(self, run: StoredRun) -> pd.DataFrame:
        table = self.compute(run.result.trial_table(), run.task)
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"the analysis {self.title!r} must return a DataFrame")
        known_keys(
            f"column of the analysis {self.title!r}:", [self.x, self.y], list(map(str, table))
        )
        return table.assign(**{end: table[self.y] for end in ("low", "high") if end not in table})

    def _draw(self, ax: Axes, table: pd.DataFrame) -> None:
        if self.draw is not None:
            self.draw(ax, table)
            return
        ax.vlines(table[self.x], table["low"], table["high"])
        ax.plot(table[self.x], table[self.y], "o-")
        ax.set(xlabel=self.x.replace("_", " "), ylabel=self.y.replace("_", " "))


def panels_of(analyses: Any) -> Sequence[Panel]:
    if not is_list(analyses) or not all(isinstance(each, Analysis) for each in analyses):
        raise InputError(f"analyses must be a list of Analysis objects, got {analyses!r}")
    panels = [each.panel() for each in analyses]
    if len({each.name for each in panels}) < len(panels):
        raise InputError("analyses need titles that differ in their letters or digits")
    return panels
