"""A figure of a network beside its untrained self, with a sentence made from the comparison."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from hetevidence_gym.experiments.reports.measures import (
    ConditionTables,
    Measure,
    StoredRun,
    each_seed,
    first_seed,
)
from hetevidence_gym.experiments.reports.page import Exhibit
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.wording import span


@dataclass(frozen=True)
class Claim:
    """`measure` turns a network's table into a number, which learning should raise."""

    what: str
    measure: Callable[[pd.DataFrame], float]
    least_gain: float = 0.1

    def sentence(self, numbers: pd.DataFrame) -> str:
        """`numbers` has a row a network, with the columns `trained` and `untrained`."""
        gained = int((numbers["trained"] - numbers["untrained"] >= self.least_gain).sum())
        if gained == len(numbers):
            verdict = "Training made that difference"
            verdict += f" in all {gained} networks." if gained > 1 else ", in this one network."
        elif gained:
            verdict = (
                f"Training made a clear difference in only {gained} of {len(numbers)} networks."
            )
        else:
            verdict = "So it is no sign of learning."
        return (
            f"{self.what} is {span(numbers['trained'])}, against {span(numbers['untrained'])} "
            f"before training. {verdict}"
        )


@dataclass(frozen=True)
class ControlledPanel(Panel):
    claim: Claim = field(kw_only=True)
    is_inside: bool = True
    columns: int = 4  # so that no pair is parted

    @cached_property
    def _control(self) -> Measure:
        own = self.measures[0]
        return replace(
            own,
            name=f"untrained_{own.name}",
            compute=lambda each: each.untrained.table(own.compute),
        )

    @cached_property
    def _numbers(self) -> Measure:
        own = self.measures[0]

        def compute(each: StoredRun) -> pd.DataFrame:
            tables = {
                "trained": each.table(own.compute),
                "untrained": each.table(self._control.compute),
            }
            if not all(map(len, tables.values())):
                return pd.DataFrame()
            return pd.DataFrame([{name: self.claim.measure(t) for name, t in tables.items()}])

        combine = first_seed if own.combine is first_seed else each_seed
        return Measure(f"claim_{self.name}", compute, combine, own.applies)

    @property
    def needs(self) -> tuple[Measure, ...]:
        return *self.measures, self._control, self._numbers

    def finding(self, conditions: list[ConditionTables]) -> str:
        tables = [each[self._numbers] for each in conditions if each.has(self._numbers)]
        return self.claim.sentence(pd.concat(tables)) if tables else ""

    def exhibits(self, conditions: list[ConditionTables]) -> list[Exhibit]:
        paired = []
        for each in conditions:
            paired.append(each)
            if each.has(self._control):
                tables = {self.measures[0].name: each[self._control]}
                paired.append(replace(each, name=f"untrained: {each.name}", tables=tables))
        drawn, finding = super().exhibits(paired), self.finding(conditions)
        return [replace(each, caption=f"{each.caption} {finding}") for each in drawn]
