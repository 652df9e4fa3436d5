"""From a sweep folder or a result folder to `report.html`."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.evaluation.results import FAR_FROM_OPTIMUM, RECORD, Result
from hetevidence_gym.experiments.fitting.active.result import RECORD_KEY
from hetevidence_gym.experiments.processes import (
    OnProgress,
    call_all,
    ignore_progress,
    workers_kept,
)
from hetevidence_gym.experiments.reports import findings, methods, overview, tables, task_exhibits
from hetevidence_gym.experiments.reports.active import active_page
from hetevidence_gym.experiments.reports.analysis import YOUR_OWN
from hetevidence_gym.experiments.reports.blocks import blocks_page
from hetevidence_gym.experiments.reports.catalogue import (
    CHOICES,
    FAILED_CHECKS,
    FITTED_FLAWS,
    MEASURES,
    PANELS,
    VERDICT,
)
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.network_panels import NETWORK, network_findings
from hetevidence_gym.experiments.reports.page import FOR_A_PAPER, ON_SCREEN, Exhibit, Page, sentence
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.power_page import write_power_report
from hetevidence_gym.experiments.reports.subject_findings import FitFindings
from hetevidence_gym.experiments.reports.subjects import SUBJECTS, FitReport
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.experiments.sweeps.folder import MANIFEST, Entry, SweepFolder, stored_runs
from hetevidence_gym.experiments.sweeps.power import SUMMARY
from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table
from hetevidence_gym.formats import DamagedError
from hetevidence_gym.task import Task

_SCORES, _OPTIMUM = "Scores", "The task and its optimum"
_MOST_CONDITIONS_IN_FULL = 3
_Job = Callable[[], Exhibit | list[Exhibit]]


class EarlyMeasures:
    """Measures each condition of a running sweep once its seeds are all in."""

    def __init__(self) -> None:
        self.conditions: dict[str, ConditionTables] = {}

    def after(self, folder: SweepFolder, entry: Entry) -> Callable[[], ConditionTables] | None:
        places = [
            folder.place(each) for each in folder.entries if each.condition == entry.condition
        ]
        if not all(place.exists() for place in places):
            return None
        everything = len({each.condition for each in folder.entries}) <= _MOST_CONDITIONS_IN_FULL
        return partial(
            _measured, entry.condition, [Result.open(each) for each in places], True, everything
        )

    def take(self, result: ConditionTables) -> None:
        self.conditions[result.name] = result


@workers_kept()
def write_report(
    folder: Path,
    workers: int,
    on_progress: OnProgress = ignore_progress,
    everything: bool = False,
    condition: str | None = None,
    measured: Mapping[str, ConditionTables] | None = None,
    own_panels: Sequence[Panel] = (),
) -> tuple[Path, list[str]]:
    """Returns the page's path, and a line for each run that is missing from it."""
    if (folder / SUMMARY).is_file():
        _refuse_own(own_panels)
        return write_power_report(folder), []
    title, whole, results, missing = _open(folder)
    if condition is not None:
        known_keys("condition", [condition], [name for name, _ in results])
        title, whole = f"{title}: {condition}", None
        results = [(name, each) for name, each in results if name == condition]
    of_training = findings.about_training([result.record for _, result in results])
    if not isinstance(task := results[0][1].any_task, Task):
        _refuse_own(own_panels)
        is_active = isinstance(task, ActiveTask)
        page = active_page(title, whole, results) if is_active else blocks_page(title, results)
        is_fit = RECORD_KEY in results[0][1].record
        page.notices += _about_missing(missing) + ([] if is_fit else _notices(run_table(results)))
        page.notes += of_training
        return page.write(folder, condition), missing
    of_fit = FitReport(whole) if whole is not None and "fit" in whole.record else None
    stopping = not all(each.is_all_imposed for _, each in results)
    grouped = defaultdict(list)
    for name, result in results:
        grouped[name].append(result)
    workers = workers if len(grouped) > 2 or (of_fit and len(of_fit.data.subjects[1]) > 1) else 1
    everything, known = everything or len(grouped) <= _MOST_CONDITIONS_IN_FULL, dict(measured or {})
    jobs = [
        partial(_measured, n, each, stopping, everything, own_panels)
        for n, each in grouped.items()
        if n not in known
    ]
    for each in call_all(jobs, workers if len(jobs) > 1 else 1, lambda done: on_progress(done / 2)):
        known[each.name] = each
    conditions = [known[name] for name in grouped]
    runs = run_table(results)
    summary = condition_table(runs)

    exhibits: list[tuple[str, _Job]] = [(_SCORES, partial(tables.scores, summary, conditions))]
    exhibits += [(SUBJECTS, job) for job in (of_fit.jobs() if of_fit else ())]
    exhibits += [
        (panel.section, panel.job(conditions))
        for panel in (*PANELS, *own_panels)
        if stopping or not panel.of_stopping
    ]
    if stopping:
        exhibits.append((VERDICT, partial(tables.calls, conditions, of_fit is None)))
    if any(each.has(FITTED_FLAWS) for each in conditions):
        exhibits.append((VERDICT, partial(tables.flaws, conditions)))
    exhibits += [(_OPTIMUM, job) for job in _about_the_task(conditions, stopping, of_fit is None)]
    kinds = FOR_A_PAPER if of_fit else ON_SCREEN
    are_networks = all(result.has_agent for _, result in results)
    player = "subject" if "fit" in results[0][1].record else "network" if are_networks else "agent"
    reword = partial(_reworded, player, of_fit.names if of_fit else None)
    jobs_to_draw = [partial(_encoded, job, kinds, reword) for _, job in exhibits]
    drawn = call_all(jobs_to_draw, workers, lambda done: on_progress((1 + done) / 2))

    page = Page(title, task_exhibits.task_statement(conditions))
    sections = _SCORES, SUBJECTS, VERDICT, CHOICES, NETWORK, YOUR_OWN, _OPTIMUM
    page.sections = {name: [] for name in sections}
    for (section, _), made in zip(exhibits, drawn, strict=True):
        page.sections[section] += made
    page.notices += _about_missing(missing) + _about_failed_checks(conditions)
    page.findings = findings.score_findings(summary, conditions)
    if of_fit is None:
        notes = (note for _, each in results for note in each.record["score"].get("notes", ()))
        page.notices += [*_notices(runs), *map(sentence, dict.fromkeys(notes))]
        if "fit" in results[0][1].record:
            page.notices.append("The models, and the fit's warnings, are in report.html.")
    else:
        page.findings += FitFindings(of_fit).findings()
        serious = of_fit.method.get("doubts", [])
        page.notices += map(sentence, serious)
        page.notes += (sentence(each) for each in of_fit.fit["warnings"] if each not in serious)
        page.methods = methods.paragraphs(of_fit.result, of_fit.names)
    if stopping:
        noun = "conditions" if of_fit else "networks" if are_networks else "runs"
        alone = "Each condition fitted alone. " if of_fit and len(conditions) > 1 else ""
        page.findings += (alone + each for each in findings.effect_findings(conditions, noun))
        page.findings += findings.optimum_findings(conditions)
    page.findings += network_findings(conditions)
    page.notes += of_training
    if not everything and any(result.has_agent for _, result in results):
        page.notes.append(
            "Lesions of the networks' units were not run; report --everything adds them."
        )
    if of_fit is not None and "bound" in of_fit.fit:
        page.summary = [" ".join(FitFindings(of_fit).opening())]
        page.task = f"{reword(overview.task_in_words(conditions))} {page.task}"
    else:
        page.summary = list(map(reword, overview.sentences(conditions, summary, stopping, of_fit)))
    page.findings = [_reworded(player, None, each) for each in page.findings]
    return page.write(folder, condition), missing


def _measured(
    name: str,
    results: list[Result],
    stopping: bool,
    everything: bool,
    own_panels: Sequence[Panel] = (),
) -> ConditionTables:
    measures = (
        MEASURES if stopping else [m for p in PANELS if not p.of_stopping for m in p.measures]
    )
    slow = [m for panel in PANELS if panel.is_slow and not everything for m in panel.needs]
    measures = [each for each in measures if each not in slow]
    measures += [each for panel in own_panels for each in panel.needs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a fit has said what is in doubt
        return ConditionTables.measured(name, results, measures)


def _refuse_own(own_panels: Sequence[Panel]) -> None:
    if own_panels:
        raise InputError("analyses can be added only to a report on trials of a two-choice Task")


def _reworded(player: str, of_fit: Names | None, text: str) -> str:
    """Our sentences are written of any decider. A page says who it was, and uses a lab's labels."""
    text = re.sub(r"(?<=[Tt]he )decider\b", player, text)
    return of_fit.with_choices(text) if of_fit else text


def _encoded(job: _Job, kinds: tuple[str, ...], reword: Callable[[str], str]) -> list[Exhibit]:
    made = job()
    exhibits = [made] if isinstance(made, Exhibit) else made
    return [each.reworded(reword).encoded_as(kinds) for each in exhibits]


def _about_the_task(
    conditions: list[ConditionTables], stopping: bool, of_agents: bool
) -> list[_Job]:
    jobs: list[_Job] = [partial(task_exhibits.task_table, conditions)]
    if of_agents and len(conditions) > 1 and any(each.task.difficulty for each in conditions):
        jobs.append(task_exhibits.shape_map)
    jobs.append(partial(task_exhibits.task_picture, conditions))
    if of_agents:
        jobs.append(task_exhibits.thresholds)
    if stopping:
        jobs.append(partial(tables.references, conditions))
    return jobs


def _open(folder: Path) -> tuple[str, Result | None, list[tuple[str, Result]], list[str]]:
    """The title; the one result, unless it is a sweep; the results by condition; what lacks."""
    if (folder / MANIFEST).is_file() or stored_runs(folder):
        try:
            sweep, missing = SweepFolder.open(folder), []
        except DamagedError as error:
            sweep = SweepFolder.from_runs(folder)
            missing = [f"the list of runs ({error}; the sweep's command writes it again)"]
        finished, lacking = sweep.survey()
        missing += [f"{entry} ({problem})" for entry, problem in lacking.items()]
        if not finished:
            raise InputError(f"{folder} has no finished run. Missing: {listed(missing)}")
        return sweep.title, None, [(entry.condition, result) for entry, result in finished], missing
    if not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} holds no results: it has neither {MANIFEST} nor {RECORD}. Give the --out "
            "folder of reproduce, sweep, train, evaluate or fit"
        )
    result = Result.open(folder)
    return f"Report on {result.record['name']}", result, result.by_condition(), []


def _about_missing(missing: list[str]) -> list[str]:
    return [f"This report is partial. Missing: {listed(missing, 20)}."] if missing else []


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


def _notices(runs: pd.DataFrame) -> list[str]:
    far = f"Far from the optimum, with regret above {FAR_FROM_OPTIMUM:.0%} of the stake"
    problems = {
        far: "far_from_optimum",
        "Some trials were cut off with no choice, so regret is a lower bound": "unfinished",
    }
    return [
        f"{text}: {listed(runs['condition'][runs[column] > 0].unique())}."
        for text, column in problems.items()
        if runs[column].any()
    ]
