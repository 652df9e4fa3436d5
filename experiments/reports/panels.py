"""A figure with a panel for each condition. `catalogue` lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.experiments.figures.layout import COLUMNS, panel_grid
from hetevidence_gym.experiments.reports.measures import ConditionTables, Measure
from hetevidence_gym.experiments.reports.page import Exhibit, figure_exhibit

_PANELS_PER_FIGURE = 20
Panels = dict[str, Callable[..., Any]]  # what draws each panel, by its title


def panel_exhibits(
    name: str, title: str, caption: str, panels: Panels, tables: dict[str, pd.DataFrame]
) -> list[Exhibit]:
    """For pages whose figures are not in `catalogue`. `tables` holds each panel's numbers."""
    exhibits, titles = [], list(panels)
    for number, first in enumerate(range(0, len(titles), _PANELS_PER_FIGURE)):
        some = titles[first : first + _PANELS_PER_FIGURE]
        figure = panel_grid(
            {each: panels[each] for each in some}, columns=4 if len(some) == 4 else 3
        )
        numbers = pd.concat([tables[each].assign(panel=each) for each in some])
        own_name = f"{name}_{number + 1}" if number else name
        exhibit = figure_exhibit(own_name, title, caption, figure, numbers)
        exhibits.append(exhibit.encoded_as(("svg", "png", "pdf")))
    return exhibits


@dataclass(frozen=True)
class Panel:
    """`draw` gets an Axes, the tables of `measures` in this order, and then `options`."""

    name: str
    section: str
    title: str
    caption: str
    draw: Callable[..., Any]
    measures: tuple[Measure, ...]
    options: Callable[[ConditionTables], dict[str, Any]] = lambda _: {}
    # Cuts the tables at the last step of this one.
    cropped_to: Measure | None = None
    # Whether it means anything only if the decider chose when to stop.
    of_stopping: bool = True
    # Left out of a report on many conditions, unless everything is asked for.
    is_slow: bool = False
    columns: int = COLUMNS

    @property
    def needs(self) -> tuple[Measure, ...]:
        return self.measures

    def _aligned(self, condition: ConditionTables, measure: Measure) -> pd.DataFrame:
        """In the columns of the first measure, so that the figure's numbers are one tidy table."""
        table, columns = condition[measure], list(condition[self.measures[0]])
        if "lower_evidence_log10" in table and "evidence_log10" in columns:
            ends = (
                ["bound_log10"]
                if "samples" in columns
                else ["lower_evidence_log10", "upper_evidence_log10"]
            )
            table = table.assign(samples=table["step"]).melt(
                ["step", "samples"], ends, "end", "evidence_log10"
            )
        return table[[name for name in columns if name in table]]

    def _draw(self, condition: ConditionTables, ax: Axes) -> Any:
        tables = [condition[measure] for measure in self.measures]
        if self.cropped_to is not None:
            last = condition[self.cropped_to]["step"].max()
            tables = [
                each[each["samples"] <= last] if "samples" in each else each for each in tables
            ]
        return self.draw(ax, *tables, **self.options(condition))

    def exhibits(self, conditions: list[ConditionTables]) -> list[Exhibit]:
        """One figure, or several for a large sweep; none if no condition has the first measure."""
        conditions, exhibits = [each for each in conditions if each.has(self.measures[0])], []
        for part, first in enumerate(range(0, len(conditions), _PANELS_PER_FIGURE), start=1):
            shown = conditions[first : first + _PANELS_PER_FIGURE]
            panels = {each.name: partial(self._draw, each) for each in shown}
            figure = panel_grid(panels, columns=self.columns)
            tables = {
                (each.name, m.name): self._aligned(each, m) for each in shown for m in self.measures
            }
            numbers = pd.concat(tables, names=["condition", "table", None]).reset_index(
                level=[0, 1]
            )
            name, title = self.name, self.title
            if part > 1:
                name, title = f"{name}_{part}", f"{title} ({part})"
            exhibits.append(figure_exhibit(name, title, self.caption, figure, numbers))
        return exhibits
