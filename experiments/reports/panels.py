"""A figure with a panel for each condition. `catalogue` lists them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    name: str,
    title: str,
    caption: str,
    panels: Panels,
    tables: dict[str, pd.DataFrame],
    columns: int | None = None,
    key: str = "panel",
) -> list[Exhibit]:
    """One figure, or several if there are many panels.

    `tables` holds each panel's numbers. In the figure's CSV, the column `key` tells them apart.
    """
    exhibits, titles = [], list(panels)
    for number, first in enumerate(range(0, len(titles), _PANELS_PER_FIGURE), start=1):
        some = titles[first : first + _PANELS_PER_FIGURE]
        across = columns or (2 if len(some) == 4 else 3)
        figure = panel_grid({each: panels[each] for each in some}, columns=across)
        numbers = pd.concat({each: tables[each] for each in some}, names=[key, None])
        names = (name, title) if number == 1 else (f"{name}_{number}", f"{title} ({number})")
        exhibits.append(figure_exhibit(*names, caption, figure, numbers.reset_index(level=0)))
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
    # On the second page, which is made on request.
    is_inside: bool = False
    # Left out unless everything is asked for.
    is_slow: bool = False
    columns: int = COLUMNS

    @property
    def needs(self) -> tuple[Measure, ...]:
        return self.measures

    def _aligned(self, condition: ConditionTables, measure: Measure) -> pd.DataFrame:
        """In the columns of the first measure, so that the figure's numbers are one tidy table."""
        table, columns = condition[measure], [*condition[self.measures[0]], "gain"]
        if "bracketed" in table and "evidence_log10" in set(columns) - set(table):  # beside sums
            table = table.rename(columns={"step": "samples", "bound_log10": "evidence_log10"})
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

    def _numbers_of(self, condition: ConditionTables) -> pd.DataFrame:
        tables = {each.name: self._aligned(condition, each) for each in self.measures}
        return pd.concat(tables, names=["table", None]).reset_index(level=0)

    def job(self, conditions: list[ConditionTables]) -> Callable[[], list[Exhibit]]:
        """`exhibits`, with only its own tables, so that it is quick to send to another process."""
        names = {each.name for each in (*self.needs, self.cropped_to) if each is not None}
        own = [
            replace(each, tables={name: each.tables[name] for name in names & each.tables.keys()})
            for each in conditions
        ]
        return partial(self.exhibits, own)

    def exhibits(self, conditions: list[ConditionTables]) -> list[Exhibit]:
        """A condition that lacks the first measure gets no panel."""
        shown = [each for each in conditions if each.has(self.measures[0])]
        panels: Panels = {each.name: partial(self._draw, each) for each in shown}
        tables = {each.name: self._numbers_of(each) for each in shown}
        return panel_exhibits(
            self.name, self.title, self.caption, panels, tables, self.columns, key="condition"
        )
