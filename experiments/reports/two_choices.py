"""The report on a plain `Task`: its bound, its choices, and any fit of people."""

from collections.abc import Callable
from functools import cached_property, partial

from hetevidence_gym.experiments.reports import findings, methods, overview, tables, task_exhibits
from hetevidence_gym.experiments.reports.catalogue import (
    CALLS,
    FAILED_CHECKS,
    FITTED_FLAWS,
    PANELS,
    REFERENCES,
    VERDICT,
)
from hetevidence_gym.experiments.reports.layout import OPTIMUM, SCORES, Job, Layout
from hetevidence_gym.experiments.reports.measures import ConditionTables, Measure
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.page import Page, sentence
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
        return [each for each in super().shown_panels() if self._stopping or not each.of_stopping]

    def measures(self) -> list[Measure]:
        of_stopping = [CALLS, REFERENCES, FITTED_FLAWS, FAILED_CHECKS]
        return of_stopping * self._stopping + super().measures()

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        of_fit = self._of_fit
        jobs: list[tuple[str, Job]] = [(SCORES, partial(tables.scores, self.summary, conditions))]
        jobs += [(SUBJECTS, job) for job in (of_fit.jobs() if of_fit else ())]
        jobs += super().exhibits(conditions)[1:]
        if self._stopping:
            jobs.append((VERDICT, partial(tables.calls, conditions, of_fit is None)))
        if any(each.has(FITTED_FLAWS) for each in conditions):
            jobs.append((VERDICT, partial(tables.flaws, conditions)))
        about_task: list[Job] = [partial(task_exhibits.task_table, conditions)]
        if not of_fit and len(conditions) > 1 and any(each.task.difficulty for each in conditions):
            about_task.append(task_exhibits.shape_map)
        about_task.append(partial(task_exhibits.task_picture, conditions))
        if not of_fit:
            about_task.append(task_exhibits.thresholds)
        if self._stopping:
            about_task.append(partial(tables.references, conditions))
        return jobs + [(OPTIMUM, job) for job in about_task]

    @property
    def reword(self) -> Callable[[str], str]:
        own = super().reword
        return partial(_in_the_labs_words, own, self._of_fit.names) if self._of_fit else own

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        of_fit, summary = self._of_fit, self.summary
        page.notices += _about_failed_checks(conditions)
        page.findings = findings.score_findings(summary, conditions)
        if of_fit is not None:
            page.findings += FitFindings(of_fit).findings()
            serious = of_fit.method.get("doubts", [])
            page.notices += map(sentence, serious)
            page.notes += (sentence(each) for each in of_fit.fit["warnings"] if each not in serious)
            page.methods = methods.paragraphs(of_fit.result, of_fit.names)
        elif self.player == "subject":
            page.notices.append("The models, and the fit's warnings, are in report.html.")
        if self._stopping:
            noun = "conditions" if of_fit else "networks" if self.player == "network" else "runs"
            alone = "Each condition fitted alone. " if of_fit and len(conditions) > 1 else ""
            page.findings += (alone + each for each in findings.effect_findings(conditions, noun))
            page.findings += findings.optimum_findings(conditions)
        super().words(page, conditions)
        page.task = task_exhibits.task_statement(conditions)
        if of_fit is not None and "bound" in of_fit.fit:
            page.summary = [" ".join(FitFindings(of_fit).opening())]
            page.task = f"{self.reword(overview.task_in_words(conditions))} {page.task}"
        else:
            opening = overview.sentences(conditions, summary, self._stopping, of_fit)
            page.summary = list(map(self.reword, opening))
        page.findings = list(map(super().reword, page.findings))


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
