"""A fit's answer about the shape of the bound. It is worked out when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.fitting.bound.calls import CHANGES, in_the_bound, is_borderline
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.trials.dataset import Dataset

_COLUMNS = {"size_log10": "estimate", "low": "low", "high": "high", "finding": "call"}


@dataclass(frozen=True)
class BoundShape:
    reading: BoundReader
    data: Dataset

    @cached_property
    def record(self) -> dict[str, Any]:
        """Ready for JSON. `calls` has the rows of `verdict` that are about the bound."""
        fitted, rows = self.reading.fitted(), in_the_bound(self.reading, self.data)
        calls = pd.DataFrame(row | {"borderline": is_borderline(row)} for row in rows)
        by_step = pd.DataFrame()
        if len(self.data.parts) == 1:
            longest = max(int(self.data.trials.samples.max()), 12)
            by_step = self.reading.by_step(self.data, range(1, longest + 1))
        return {
            "calls": _records(calls),
            "by_step": _records(by_step),
            "is_seen": fitted is not None or self.reading.flawless,
            "is_flawless": self.reading.flawless,
            "diagnostics": [] if fitted is None else fitted.diagnostics,
        }


@dataclass(frozen=True)
class StoredShape:
    record: dict[str, Any]


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    table = table.replace([np.inf, -np.inf], np.nan)
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def from_records(records: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        [{k: np.nan if v is None else v for k, v in row.items()} for row in records]
    )


def bound_table(record: dict[str, Any]) -> pd.DataFrame:
    table = from_records(record["calls"]).rename(columns=_COLUMNS)
    table = table[[*_COLUMNS.values(), "borderline", "step", "middle_step"]]
    return table.set_axis(pd.Index(CHANGES, name="change"))
