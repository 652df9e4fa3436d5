"""A measure is one analysis as a report runs it: on each stored result, then across seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.controls import untrained_like
from hetevidence_gym.experiments.core.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.core.evaluate import Evaluation, evaluate
from hetevidence_gym.experiments.core.intervals import across_seeds
from hetevidence_gym.experiments.core.play import Arena, play
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.core.trials import as_any_trials

if TYPE_CHECKING:
    from hetevidence_gym.agents import RecurrentA2C

FITTED_DECISIONS = 20_000
_REPLAYED_DECISIONS = 30_000
_MOST_OPTIMAL_TRIALS = 100_000


class StoredRun:
    """One stored result, and what several measures need of it. Each part is made on first use."""

    def __init__(self, result: Result, as_subject: bool = False) -> None:
        self.result, self.task, self.as_subject = result, result.task, as_subject
        self.seed = result.record["score"].get("seed")
        self._tables: dict[Any, pd.DataFrame] = {}

    def table(self, compute: Callable[["StoredRun"], pd.DataFrame]) -> pd.DataFrame:
        if compute not in self._tables:
            self._tables[compute] = compute(self)
        return self._tables[compute]

    def forget_all_but_tables(self) -> None:
        """So that memory does not grow with the number of seeds."""
        for name, member in vars(StoredRun).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    @cached_property
    def last_step_shown(self) -> int:
        late = max(12, int(np.quantile(self.trials.samples, 0.98)))
        return min(self.task.deadline or late, late)

    @cached_property
    def data(self) -> Dataset:
        return as_dataset(self.result.trial_table(), self.task)

    @cached_property
    def trials(self) -> Any:
        return as_any_trials(self.result.trial_table(), self.task)

    @property
    def scored_trials(self) -> Any:
        """Those that its regret is of. An agent's that were cut off count, but not a person's."""
        return self.trials.finished() if self.result.is_of_people else self.trials

    @property
    def most_trials_fitted(self) -> int:
        """An agent's are many, and alike."""
        return int(FITTED_DECISIONS / (self.trials.samples.mean() + 1))

    @cached_property
    def optimal_trials(self) -> Any:
        """A regression's bias depends on the number of trials, so the optimum plays as many."""
        count = -(-min(len(self.trials), _MOST_OPTIMAL_TRIALS) // self.task.trials_per_episode)
        arena = Arena(self.task, (), SAMPLE_CAP)
        return play(solution_of(self.task).policy, arena, count, 0, greedy=False).trials

    @cached_property
    def agent(self) -> "RecurrentA2C":
        from hetevidence_gym.agents import load_agent

        return load_agent(self.result.folder)

    @cached_property
    def untrained(self) -> "StoredRun":
        """The network as it was before training, shown the trained one's trials."""
        twin = StoredRun(self.result)
        twin.agent = untrained_like(self.agent, task=self.task)
        twin.steps = analyses.replay(twin.agent, self._recorded.trials, self.task)
        return twin

    @cached_property
    def _recorded(self) -> Evaluation:
        count = int(_REPLAYED_DECISIONS / (self.trials.samples.mean() + 1))
        return evaluate(self.agent, self.task, min(count, len(self.trials)), record=True)

    @cached_property
    def steps(self) -> Any:
        return self._recorded.steps


Compute = Callable[[StoredRun], pd.DataFrame]
Combine = Callable[[Compute, list[StoredRun]], pd.DataFrame]


def first_seed(compute: Compute, runs: list[StoredRun]) -> pd.DataFrame:
    return runs[0].table(compute)


def each_seed(compute: Compute, runs: list[StoredRun]) -> pd.DataFrame:
    return pd.concat(each.table(compute).assign(seed=each.seed) for each in runs)


@dataclass(frozen=True)
class MeanOverSeeds:
    """`keys`, or else the first column, identify a row. The interval is of the column `value`."""

    keys: list[str]
    value: str
    is_probability: bool = False
    missing_is_zero: bool = False

    def __call__(self, compute: Compute, runs: list[StoredRun]) -> pd.DataFrame:
        if not (found := [each.table(compute) for each in runs if len(each.table(compute))]):
            return runs[0].table(compute)
        keys = self.keys or [found[0].columns[0]]
        if self.missing_is_zero:
            rows = pd.concat(found)[keys].drop_duplicates()
            found = [rows.merge(table, how="left").fillna(0) for table in found]
        table = across_seeds(found, keys, self.value)
        if self.is_probability:
            table[["low", "high"]] = table[["low", "high"]].clip(0, 1)
        return table


def of_network(runs: list[StoredRun]) -> bool:
    return runs[0].result.has_agent


@dataclass(frozen=True)
class Measure:
    name: str
    compute: Compute
    combine: Combine = first_seed
    applies: Callable[[list[StoredRun]], bool] = lambda _: True


OPTIMAL_BOUND = Measure(
    "optimal_bound", lambda each: analyses.optimal_bound(each.task, each.last_step_shown)
)


def of_trials(analysis: Callable[..., pd.DataFrame], combine: Combine) -> Measure:
    return Measure(analysis.__name__, lambda each: analysis(each.trials, each.task), combine)


def of_optimal_trials(analysis: Callable[..., pd.DataFrame]) -> Measure:
    name = f"optimal_{analysis.__name__}"
    return Measure(name, lambda each: analysis(each.optimal_trials, each.task))


@dataclass(frozen=True)
class ConditionTables:
    """Every measure of one condition, combined over its seeds."""

    name: str
    decider: str
    task: Any
    assumed: list[str]
    optimal_value: float
    tables: dict[str, pd.DataFrame]

    def __getitem__(self, measure: Measure) -> pd.DataFrame:
        return self.tables[measure.name]

    def has(self, measure: Measure) -> bool:
        return len(self.tables.get(measure.name, ())) > 0

    @classmethod
    def measured(
        cls, name: str, results: list[Result], measures: list[Measure], as_subject: bool
    ) -> "ConditionTables":
        runs = [StoredRun(result, as_subject) for result in results]
        wanted = [each for each in measures if each.applies(runs)]
        for run in runs:
            for each in wanted:
                if run is runs[0] or each.combine is not first_seed:
                    run.table(each.compute)
            run.forget_all_but_tables()
        tables = {each.name: each.combine(each.compute, runs) for each in wanted}
        task, record = results[0].task, results[0].record
        return cls(name, record["name"], task, record["assumed"], solution_of(task).value, tables)


def stacked(conditions: list[ConditionTables], measure: Measure) -> pd.DataFrame:
    tables = {each.name: each[measure] for each in conditions if each.has(measure)}
    return pd.concat(tables, names=["condition", None]).reset_index(level=0).reset_index(drop=True)
