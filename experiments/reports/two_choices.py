"""The report on a plain `Task`: its bound, its choices, and any fit of people."""

import re
from collections.abc import Callable
from functools import cached_property, partial

from hetevidence_gym.experiments.reports import tables, task_exhibits
from hetevidence_gym.experiments.reports.catalogue import (
    ANSWER,
    BOUNDS,
    CALLS,
    EFFECTS,
    FAILED_CHECKS,
    FITTED_FLAWS,
    PANELS,
    REFERENCES,
    VERDICT,
)
from hetevidence_gym.experiments.reports.findings import Findings
from hetevidence_gym.experiments.reports.layout import OPTIMUM, SCORES, Job, Layout
from hetevidence_gym.experiments.reports.measures import ConditionTables, Measure
from hetevidence_gym.experiments.reports.page import HEADLINE, Page
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.wording import listed


class TwoChoiceLayout(Layout):
    panels = PANELS

    @cached_property
    def _stopping(self) -> bool:
        """Whether the decider ever chose when to stop."""
        return not all(each.is_all_imposed for _, each in self.results)

    @property
    def is_worth_sharing(self) -> bool:
        return len(self.grouped) > 2 and self.fit is None

    @property
    def _estimates_bound(self) -> bool:
        """That of people is their fit's, and no other."""
        return self.player != "subject"

    def shown_panels(self) -> list[Panel]:
        panels = super().shown_panels()
        if not self._estimates_bound:
            of_bounds = BOUNDS.compute, EFFECTS.compute
            panels = [
                p
                for p in self.panels
                if p.measures[0].compute not in of_bounds and "side" not in p.name
            ]
            panels = panels * (self.is_inside or self.fit is None) + list(self.own_panels)
        return [each for each in panels if self._stopping or not each.of_stopping]

    def measures(self) -> list[Measure]:
        of_bound = [CALLS, FITTED_FLAWS, FAILED_CHECKS] * self._estimates_bound
        return [REFERENCES] * self._stopping + of_bound + super().measures()

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        jobs: list[tuple[str, Job]] = [(SCORES, partial(tables.scores, self.summary, conditions))]
        if not self._estimates_bound:
            return jobs + self.panel_jobs(conditions)
        # The first condition, beside the first that differs from it in having a deadline.
        firsts = {each.task.deadline is None: each for each in reversed(conditions)}
        shown = sorted(firsts.values(), key=lambda each: each is not conditions[0])
        jobs = [(HEADLINE, ANSWER.job(shown)), *self.panel_jobs(conditions), *jobs]
        if len(conditions) > 1 and all(each.task.evidence == "shapes" for each in conditions):
            jobs.append((OPTIMUM, task_exhibits.thresholds))
        return jobs

    def inside(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        jobs, of_agents = self.panel_jobs(conditions), self.player != "subject"
        if self._estimates_bound:
            jobs.append((VERDICT, partial(tables.calls, conditions)))
        if any(each.has(FITTED_FLAWS) for each in conditions):
            jobs.append((VERDICT, partial(tables.flaws, conditions)))
        about_task: list[Job] = [partial(task_exhibits.task_table, conditions)]
        if of_agents and len(conditions) > 1 and any(each.task.difficulty for each in conditions):
            about_task.append(task_exhibits.shape_map)
        about_task.append(partial(task_exhibits.task_picture, conditions))
        if self._stopping:
            about_task.append(partial(tables.references, conditions))
        return jobs + [(OPTIMUM, job) for job in about_task]

    @property
    def reword(self) -> Callable[[str], str]:
        own = super().reword
        labels = list(self.fit.method.get("choice_labels", "AB") if self.fit else "AB")
        return own if labels == ["A", "B"] else partial(_in_the_labs_words, own, labels)

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        super().words(page, conditions)
        answers = Findings(conditions, self.runs, self.who, self.player)
        page.notices += _about_failed_checks(conditions)
        page.task = task_exhibits.task_statement(conditions)
        page.summary, page.findings = answers.opening(self._estimates_bound), answers.of_scores()
        if self._estimates_bound:
            page.findings += answers.of_the_bound()
        elif self.fit is None:
            page.notices.append("The model, and the fit's warnings, are in report.html.")
        else:
            del page.findings[0]  # the fit's own answer gives the regret


def _in_the_labs_words(reword: Callable[[str], str], labels: list[str], text: str) -> str:
    """With A and B renamed. An A that opens a sentence is only the article."""
    return re.sub(
        r"(?<=[a-z,] )A\b|\bB\b", lambda side: f"“{labels[side[0] == 'B']}”", reword(text)
    )


def _about_failed_checks(conditions: list[ConditionTables]) -> list[str]:
    failures = [
        f"{each.name} ({row.check}: {row.value:.2g} against a limit of {row.limit:g})"
        for each in conditions
        if each.has(FAILED_CHECKS)
        for row in each[FAILED_CHECKS].itertuples()
    ]
    if not failures:
        return []
    return [
        f"The fit of the bound failed its own checks, so nothing is called: {listed(failures)}."
    ]
