"""`reproduce`, `sweep` and `report`."""

from pathlib import Path
from typing import Any

from hetevidence_gym.checks import seed_value, whole
from hetevidence_gym.experiments.cli.flags import Json, Scheduler, Workers, worker_count
from hetevidence_gym.experiments.cli.output import print_json, print_table
from hetevidence_gym.files import write_file
from hetevidence_gym.progress import messages

_QUICK = {"episodes": 80_000, "batch_episodes": 512}


def _run(
    description: dict[str, Any],
    out: Path,
    workers: int,
    scheduler: str | None,
    as_json: bool,
    follow_up: Any = None,
) -> int:
    from hetevidence_gym.experiments.training.plan import plan_for
    from hetevidence_gym.experiments.training.sweep import condition_table, run_sweep, shown_scores

    plan = plan_for(description, out)
    try:
        runs, failures = run_sweep(plan, out, workers, scheduler, messages, follow_up)
    except (KeyboardInterrupt, OSError):
        messages.print("Finished runs are kept. The same command will do the rest.")
        raise
    summary = None if runs is None else condition_table(runs)
    if as_json:
        failed = [{"run": str(entry), "error": error} for entry, error in failures.items()]
        print_json(
            {
                "title": plan.title,
                "conditions": [] if summary is None else summary,
                "failed": failed,
            }
        )
    elif summary is not None:
        print(plan.title)
        print_table(shown_scores(summary))
    for run in () if runs is None else runs[runs["far_from_optimum"]].itertuples():
        messages.print(f"warning: {run.condition}, seed {run.seed} ended far from the optimum")
    for entry, error in failures.items():
        messages.print(f"error: the run '{entry}' failed: {error}")
    return 1 if failures else 0


def _seed_list(first: int, count: int) -> list[int]:
    return list(range(seed_value(first), first + whole("seeds", count, 1, 10_000)))


def _the_study(seeds: list[int], preset: str | None, quick: bool) -> dict[str, Any]:
    from hetevidence_gym.experiments.training.plan import SHIPPED, read_description

    study = read_description(SHIPPED["reproduce"]) | {"seeds": seeds}
    if quick:
        return study | {
            "title": "SMOKE RUN (--quick): barely trained, not results",
            "conditions": [{"name": "SMOKE RUN"}],  # so that every panel says so
            "agent": {"preset": preset or "default"} | _QUICK,
            "trials": 1_000,
        }
    return study if preset is None else study | {"agent": {"preset": preset}}


def reproduce(
    *,
    out: Path = Path("results"),
    seeds: int = 1,
    seed: int = 0,
    preset: str | None = None,
    quick: bool = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Train the study's ten conditions, set each beside the optimum, and write the report.

    Args:
        out: Where the results go. Run the same command again to finish an interrupted one.
        seeds: How many networks to train in each condition.
        seed: The first of their seeds.
        preset: Another recipe: default, which serves any task, or study, the published one.
        quick: A smoke run. Its numbers are not results.
    """
    from hetevidence_gym.experiments.core.processes import workers_kept
    from hetevidence_gym.experiments.reports.build import EarlyMeasures, write_report

    description = _the_study(_seed_list(seed, seeds), preset, quick)
    with workers_kept():
        early = EarlyMeasures()
        if status := _run(description, out, worker_count(workers), scheduler, as_json, early):
            return status
        page, _ = write_report(out, worker_count(workers), measured=early.conditions)
    write_file(out / "headline.png", (out / "figures" / "answer.png").read_bytes())
    messages.print(f"Wrote {out / 'summary.csv'}, {out / 'headline.png'} and {page}")
    return 0


def sweep(
    file: Path,
    *,
    out: Path,
    seeds: int | None = None,
    seed: int | None = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Train and evaluate a grid of tasks, agent settings and seeds.

    Args:
        file: A TOML file, or a shipped one: reproduce, study-networks, early-commitment,
            limits, field-tasks, active-tasks, blocks.
        out: Where the results go. Run the same command again to finish an interrupted one.
        seeds: How many seeds to run, in place of the file's.
        seed: The first of those seeds.
    """
    from hetevidence_gym.experiments.training.plan import read_description

    description = read_description(file)
    if seeds is not None or seed is not None:
        own = description.get("seeds", 1)
        count = seeds if seeds is not None else len(own) if isinstance(own, list) else own
        description["seeds"] = _seed_list(seed or 0, count)
    return _run(description, out, worker_count(workers), scheduler, as_json)


def report(
    folder: Path,
    *,
    condition: str | None = None,
    inside: bool = False,
    everything: bool = False,
    workers: Workers = None,
    as_json: Json = False,
) -> int:
    """Write report.html and figures/ from stored results, without training.

    Args:
        folder: The --out of reproduce, sweep, train, evaluate or fit.
        condition: Draw this condition of a sweep alone, on a page of its own.
        inside: Add inside.html, on the inside of the networks and other details.
        everything: Also lesion each unit, and fit each network as a person would be. It is slow.
    """
    from hetevidence_gym.experiments.reports.build import write_report

    page, missing = write_report(
        folder, worker_count(workers), inside=inside, everything=everything, condition=condition
    )
    for run in missing:
        messages.print(f"warning: the report is partial; missing: {run}")
    if as_json:
        print_json({"report": str(page), "missing": missing})
    else:
        print(page)
    return 1 if missing else 0
