"""What a report shows and says of any kind of task. A kind's own report adds to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import pandas as pd

from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.core.results import FAR_FROM_OPTIMUM, Result
from hetevidence_gym.experiments.people.fitting.result import Fit
from hetevidence_gym.experiments.reports.measures import (
    ConditionTables,
    MeanOverSeeds,
    Measure,
    of_optimal_trials,
    of_trials,
)
from hetevidence_gym.experiments.reports.network_panels import ANY_NETWORK
from hetevidence_gym.experiments.reports.page import Exhibit, Page, sentence, table_exhibit
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.experiments.training.sweep import condition_table, run_table, shown_scores

SCORES, STOPPING, OPTIMUM = "Scores", "When it stops", "The task and its optimum"
MOST_CONDITIONS_TOLD = 6
Job = Callable[[], Exhibit | list[Exhibit]]

DECISION_TIMES = Panel(
    "decision_times",
    STOPPING,
    "Samples taken",
    "The share of trials that end after each number of samples, beside the optimum's.",
    figures.draw_decision_times,
    (
        of_trials(
            analyses.decision_times,
            MeanOverSeeds(["samples"], "share", is_probability=True, missing_is_zero=True),
        ),
        of_optimal_trials(analyses.decision_times),
    ),
)


@dataclass
class Layout:
    """A subclass lists its `panels`, and may add other `exhibits` and its own `words`.

    Args:
        whole: The one result, unless the page is of a sweep.
        results: Each with the name of its condition.
        is_inside: Whether this is the second page, on the inside of a network and other details.
        everything: Whether to run the slow analyses, and fit a network as a person would be.
    """

    whole: Result | None
    results: list[tuple[str, Result]]
    is_inside: bool = False
    everything: bool = False
    own_panels: Sequence[Panel] = ()

    panels: ClassVar[Sequence[Panel]] = (DECISION_TIMES, *ANY_NETWORK)
    regret_caption: ClassVar[str] = (
        "Regret adds up, over a trial's actions, the expected return that each gave up against the "
        "best action for the samples seen."
    )

    @cached_property
    def grouped(self) -> dict[str, list[Result]]:
        grouped = defaultdict(list)
        for name, result in self.results:
            grouped[name].append(result)
        return grouped

    @cached_property
    def runs(self) -> pd.DataFrame:
        return run_table(self.results)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return condition_table(self.runs)

    @cached_property
    def fit(self) -> Fit | None:
        """Unless the page is of one condition alone."""
        return Fit.of_result(self.whole) if self.whole and self.whole.is_of_people else None

    @property
    def player(self) -> str:
        if self.results[0][1].is_of_people:
            return "subject"
        return "network" if all(result.has_agent for _, result in self.results) else "agent"

    @property
    def who(self) -> str:
        """As the subject of a sentence."""
        first = self.results[0][1]
        people = first.trial_table()["subject"].nunique() if first.is_of_people else 0
        are_many = people > 1 or (first.has_agent and len(self.results) > 1)
        return f"the {self.player}{'s' * are_many}"

    @property
    def is_worth_sharing(self) -> bool:
        """Whether other processes would save more time than they take to start."""
        return False

    def shown_panels(self) -> list[Panel]:
        panels = [each for each in self.panels if self.everything or not each.is_slow]
        if self.is_inside:
            return [each for each in panels if each.is_inside]
        return [*(each for each in panels if not each.is_inside), *self.own_panels]

    def measures(self) -> list[Measure]:
        return list({m.name: m for panel in self.shown_panels() for m in panel.needs}.values())

    def panel_jobs(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        return [(each.section, each.job(conditions)) for each in self.shown_panels()]

    def inside(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        """`exhibits`, for the second page."""
        return self.panel_jobs(conditions)

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        """Each with its section. Sections come in the order in which they are first named."""
        table = self.summary, shown_scores(self.summary)
        scores = partial(
            table_exhibit, "scores", "Against the optimum", self.regret_caption, *table
        )
        return [(SCORES, scores), *self.panel_jobs(conditions)]

    @property
    def reword(self) -> Callable[[str], str]:
        """Our sentences are written of any decider, and a page says who it was."""
        return partial(re.sub, r"(?<=[Tt]he )decider\b|^decider\b", self.player)

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        scores = self.summary.set_index("condition")

        def loss(condition: ConditionTables) -> str:
            score = scores.loc[condition.name]
            regret = score[["greedy_regret", "regret"]].dropna().iloc[0]
            return (
                f"{self.who} lost {regret:.2g} a trial against the optimum, which earns "
                f"{condition.optimal_value:.4g}."
            )

        page.task = " ".join(
            told(conditions, lambda each: f"the task has {each.task.described()}.")
        )
        page.summary = told(conditions, loss)
        if self.player == "subject":
            return
        far = f"Far from the optimum, with regret above {FAR_FROM_OPTIMUM:.0%} of the stake"
        cut_off = "Some trials were cut off with no choice, so regret is a lower bound"
        for text, column in ((far, "far_from_optimum"), (cut_off, "unfinished")):
            if len(names := self.runs["condition"][self.runs[column] > 0].unique()):
                page.notices.append(f"{text}: {listed(names)}.")
        notes = (note for _, each in self.results for note in each.record["score"].get("notes", ()))
        page.notices += map(sentence, dict.fromkeys(notes))


def told(conditions: Sequence[Any], say: Callable[[Any], str | None]) -> list[str]:
    """A sentence for each of the first few conditions that has one."""
    said = [(each.name, text) for each in conditions[:MOST_CONDITIONS_TOLD] if (text := say(each))]
    if len(conditions) == 1:
        return [text[0].upper() + text[1:] for _, text in said]
    return [f"In “{name}”: {text}" for name, text in said]
