"""The trials of cued conditions. Their table also has `condition`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hetevidence_gym.cues import Cues
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.trials.base import BaseTrials, Cells, as_any_trials, trials_of
from hetevidence_gym.protocol import Observation


class CuedTrials(BaseTrials[Cues]):
    @classmethod
    def read(cls, table: pd.DataFrame, task: Cues) -> Self:
        cells = Cells(table, task, ["condition"])
        condition = cells.numbered("condition", list(task.conditions))
        for row in np.flatnonzero(condition < 0):
            cells.refuse(row, "condition is empty")
        tasks = list(task.conditions.values())
        parts = [as_any_trials(table[condition == n], tasks[n]) for n in np.unique(condition)]
        order = np.argsort(condition, kind="stable")
        names = "target", "choice", "samples", "stimuli"
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        facts = {key: np.concatenate([part.facts[key] for part in parts]) for key in parts[0].facts}
        by_condition = cls(task, *arrays, facts=facts | {"condition": condition[order]})
        return by_condition.select(np.argsort(order))

    @cached_property
    def parts(self) -> list[tuple[Ints, BaseTrials]]:
        tasks, found = list(self.task.conditions.values()), []
        for number in np.unique(self.facts["condition"]):
            own = self.select(rows := np.flatnonzero(self.facts["condition"] == number))
            arrays = own.target, own.choice, own.samples, own.stimuli
            found.append((rows, trials_of(tasks[number], *arrays, facts=own.facts)))
        return found

    def _gathered(self, of: Callable[[Any], Any], entries: Any = 1) -> Any:
        """What `of` gives for each part, with so many `entries` a trial, in the trials' order."""
        condition = np.repeat(self.facts["condition"], entries)
        values = np.concatenate([of(part) for _, part in self.parts])
        return values[np.argsort(np.argsort(condition, kind="stable"))]

    @property
    def timed_out(self) -> Bools:
        return self._gathered(lambda part: part.timed_out)

    @property
    def correct(self) -> Bools:
        return self._gathered(lambda part: part.correct)

    @property
    def pay(self) -> Floats:
        return self._gathered(lambda part: part.pay)

    @property
    def costs(self) -> Floats:
        return self._gathered(lambda part: part.costs, self.samples)

    @cached_property
    def sources(self) -> Ints:
        return self._gathered(lambda part: part.sources, self.samples)

    def _observations(self) -> Observation:
        own = self._gathered(lambda part: part._observations(), self.samples + 1)
        return self.task.with_cue(own, self.facts["condition"][self.visits.trial])

    @cached_property
    def _visited_states(self) -> Floats:
        own = self._gathered(lambda part: part._visited_states, self.samples + 1)
        return np.column_stack([own, self.facts["condition"][self.visits.trial]])

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        tables = [
            part.to_table(subject, first_trial + rows - np.arange(len(rows))).set_axis(rows)
            for rows, part in self.parts
        ]
        names = np.array(list(self.task.conditions))[self.facts["condition"]]
        return pd.concat(tables).sort_index().assign(condition=names)
