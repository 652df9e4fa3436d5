"""The report on a plain `Task`: its bound, its choices, and any fit of people."""

from collections.abc import Callable
from functools import cached_property, partial

from hetevidence_gym.experiments.reports import methods, tables, task_exhibits
from hetevidence_gym.experiments.reports.catalogue import (
    ANSWER,
    CALLS,
    FAILED_CHECKS,
    FITTED_FLAWS,
    PANELS,
    REFERENCES,
    VERDICT,
)
from hetevidence_gym.experiments.reports.findings import Findings
from hetevidence_gym.experiments.reports.layout import OPTIMUM, SCORES, Job, Layout
from hetevidence_gym.experiments.reports.measures import ConditionTables, Measure
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.page import HEADLINE, Page, sentence
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.subject_findings import FitFindings
from hetevidence_gym.experiments.reports.subjects import SUBJECTS, FitReport
from hetevidence_gym.experiments.reports.wording import listed


class TwoChoiceLayout(Layout):
    panels = PANELS

    @cached_property
    def _of_fit(self) -> FitReport | None:
        return FitReport(self.whole) if self.whole and self.whole.is_of_people else None

    @cached_property
    def _stopping(self) -> bool:
        """Whether the decider ever chose when to stop."""
        return not all(each.is_all_imposed for _, each in self.results)

    @property
    def is_worth_sharing(self) -> bool:
        return len(self.grouped) > 2 or self.who == "the subjects"

    def shown_panels(self) -> list[Panel]:
        panels = super().shown_panels()
        if self.player == "subject":  # their report has no second page
            panels += [each for each in self.panels if each.is_inside]
        return [each for each in panels if self._stopping or not each.of_stopping]

    def measures(self) -> list[Measure]:
        of_stopping = [CALLS, REFERENCES, FITTED_FLAWS, FAILED_CHECKS]
        return of_stopping * self._stopping + super().measures()

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        jobs: list[tuple[str, Job]] = [(SCORES, partial(tables.scores, self.summary, conditions))]
        if self.player == "subject":
            jobs += [(SUBJECTS, job) for job in (self._of_fit.jobs() if self._of_fit else ())]
            return jobs + self.inside(conditions)
        # The first condition, beside the first that differs from it in having a deadline.
        firsts = {each.task.deadline is None: each for each in reversed(conditions)}
        shown = sorted(firsts.values(), key=lambda each: each is not conditions[0])
        jobs = [(HEADLINE, ANSWER.job(shown)), *self.panel_jobs(conditions), *jobs]
        if len(conditions) > 1 and all(each.task.evidence == "shapes" for each in conditions):
            jobs.append((OPTIMUM, task_exhibits.thresholds))
        return jobs

    def inside(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        jobs, of_agents = self.panel_jobs(conditions), self.player != "subject"
        if self._stopping:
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
        return partial(_in_the_labs_words, own, self._of_fit.names) if self._of_fit else own

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        super().words(page, conditions)
        of_fit, answers = self._of_fit, Findings(conditions, self.runs, self.who, self.player)
        page.notices += _about_failed_checks(conditions)
        page.task = task_exhibits.task_statement(conditions)
        page.summary, page.findings = answers.opening(self._stopping), answers.of_scores()
        if of_fit is not None:
            page.findings += FitFindings(of_fit).findings()
            serious = of_fit.method.get("doubts", [])
            page.notices += map(sentence, serious)
            page.notes += (sentence(each) for each in of_fit.fit["warnings"] if each not in serious)
            page.methods = methods.paragraphs(of_fit.result, of_fit.names)
            if of_fit.method.get("data_in_doubt"):
                page.summary = [
                    "Nothing is concluded, because the choices do not follow the evidence."
                ]
            elif "bound" in of_fit.fit:
                page.summary = [" ".join(FitFindings(of_fit).opening())]
        elif self.player == "subject":
            page.notices.append("The models, and the fit's warnings, are in report.html.")
        if self._stopping:
            page.findings += answers.of_the_bound()


def _in_the_labs_words(reword: Callable[[str], str], names: Names, text: str) -> str:
    return names.with_choices(reword(text))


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
