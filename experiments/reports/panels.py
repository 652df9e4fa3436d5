"""A figure with a panel for each condition: one of `catalogue`, or a user's own `Analysis`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.checks import InputError, is_list, known_keys
from hetevidence_gym.experiments.figures.layout import COLUMNS, panel_grid
from hetevidence_gym.experiments.reports.measures import (
    ConditionTables,
    MeanOverSeeds,
    Measure,
    StoredRun,
)
from hetevidence_gym.experiments.reports.page import Exhibit, figure_exhibit

_PANELS_PER_FIGURE = 20
Panels = dict[str, Callable[..., Any]]  # what draws each panel, by its title
YOUR_OWN = "Your own analyses"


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
