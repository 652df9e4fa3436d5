"""From a sweep folder or a result folder to `report.html`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.core.processes import (
    OnProgress,
    call_all,
    ignore_progress,
    workers_kept,
)
from hetevidence_gym.experiments.core.results import RECORD, Result
from hetevidence_gym.experiments.core.runs import MANIFEST, Entry, SweepFolder, stored_runs
from hetevidence_gym.experiments.reports import fits
from hetevidence_gym.experiments.reports.findings import about_training
from hetevidence_gym.experiments.reports.layout import Job, Layout
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.network_panels import network_findings
from hetevidence_gym.experiments.reports.page import FOR_A_PAPER, ON_SCREEN, Exhibit, Page
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.power import write_power_report
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.experiments.studies.power import SUMMARY
from hetevidence_gym.formats import DamagedError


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
        return partial(_measured, entry.condition, list(map(Result.open, places)))

    def take(self, result: ConditionTables) -> None:
        self.conditions[result.name] = result


@workers_kept()
def write_report(
    folder: Path,
    workers: int,
    on_progress: OnProgress = ignore_progress,
    *,
    inside: bool = False,
    everything: bool = False,
    condition: str | None = None,
    measured: Mapping[str, ConditionTables] | None = None,
    own_panels: Sequence[Panel] = (),
) -> tuple[Path, list[str]]:
    """Returns the page's path, and a line for each run that is missing from it."""
    if (folder / SUMMARY).is_file():
        if own_panels:
            raise InputError("analyses need trials, which a power analysis does not keep")
        return write_power_report(folder), []
    title, whole, results, missing = _open(folder)
    if condition is not None:
        known_keys("condition", [condition], [name for name, _ in results])
        title, whole = f"{title}: {condition}", None
        results = [(name, each) for name, each in results if name == condition]
    layout_of = partial(results[0][1].task.kind.part("report"), whole, results)
    layout: Layout = layout_of(False, everything, own_panels)
    page, conditions = _page(title, layout, workers, on_progress, measured or {})
    if missing:
        page.notices.append(f"This report is partial. Missing: {listed(missing, 20)}.")
    layout.words(page, conditions)
    if layout.fit is not None:
        fits.add_words(page, layout.fit)
    page.notes += about_training([result.record for _, result in results])
    if inside or everything:
        second, conditions = _page(
            f"Inside: {title}", layout_of(True, everything), workers, on_progress, {}
        )
        second.findings = network_findings(conditions)
        page.second = second.write(folder, condition, "inside").name
    elif layout.player != "agent":
        page.footer = (
            f"“hetevidence report --inside” adds a page of details on each {layout.player}."
        )
    return page.write(folder, condition), missing


def _page(
    title: str,
    layout: Layout,
    workers: int,
    on_progress: OnProgress,
    measured: Mapping[str, ConditionTables],
) -> tuple[Page, list[ConditionTables]]:
    """With its figures and tables, but no words yet."""
    workers, known = workers if layout.is_worth_sharing else 1, dict(measured)
    jobs = [
        partial(_measured, name, own, layout)
        for name, own in layout.grouped.items()
        if name not in known
    ]
    for each in call_all(jobs, workers if len(jobs) > 1 else 1, lambda done: on_progress(done / 2)):
        known[each.name] = each
    conditions = [known[name] for name in layout.grouped]
    exhibits: list[tuple[str, Job]] = (
        [*fits.exhibits(layout.fit, layout.is_inside)] if layout.fit else []
    )
    exhibits += (layout.inside if layout.is_inside else layout.exhibits)(conditions)
    kinds = FOR_A_PAPER if layout.player == "subject" else ON_SCREEN
    jobs_to_draw = [partial(_encoded, job, kinds, layout.reword) for _, job in exhibits]
    drawn = call_all(jobs_to_draw, workers, lambda done: on_progress((1 + done) / 2))
    page = Page(title)
    for (section, _), made in zip(exhibits, drawn, strict=True):
        page.sections.setdefault(section, []).extend(made)
    return page, conditions


def _measured(name: str, results: list[Result], layout: Layout | None = None) -> ConditionTables:
    own = [(name, result) for result in results]
    layout = layout or results[0].task.kind.part("report")(None, own)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a fit has said what is in doubt
        return ConditionTables.measured(name, results, layout.measures(), layout.everything)


def _encoded(job: Job, kinds: tuple[str, ...], reword: Callable[[str], str]) -> list[Exhibit]:
    made = job()
    exhibits = [made] if isinstance(made, Exhibit) else made
    return [each.reworded(reword).encoded_as(kinds) for each in exhibits]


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
