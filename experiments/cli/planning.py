"""`power`."""

from pathlib import Path

from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Json,
    Scheduler,
    TaskFlags,
    Workers,
    parsed,
    worker_count,
)
from hetevidence_gym.experiments.cli.output import print_json, print_table
from hetevidence_gym.progress import messages


def _counts(name: str, text: str) -> list[int]:
    return [parsed(name, each) for each in text.strip("[]").replace(",", " ").split()]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours"


def power(
    *,
    design: Path,
    effect: str = "collapse=0.15",
    parameter: str | None = None,
    effect_sd: float = 0.0,
    subjects: str = "10,20,30",
    trials: str = "60",
    repeats: int | None = None,
    pilot: Path | None = None,
    out: Path = Path("results/power"),
    flags: TaskFlags = NO_FLAGS,
    seed: int = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Find how often a design's experiment would find an effect, from a few simulated ones.

    Args:
        design: A TOML file that gives each condition its task.
        effect: collapse=0.4, a late fall of the bound; group=0.3, a change in half the subjects;
            condition:NAME=-0.3; or correlation=0.5, with a trait.
        parameter: What the effect is on, in its own units. By default it is the bound or, in an
            active task, extra_cost.
        effect_sd: How much the effect's size differs between subjects.
        subjects: The numbers of subjects to try, with commas between.
        trials: Likewise, the trials of each subject in each condition.
        repeats: Count the calls instead, in this many experiments of each size with the effect, and
            as many without. It takes hours.
        pilot: The --out of a fit. The subjects are then like those.
        out: Where the results go. Run the same command again to finish an interrupted one.
        seed: Fixes the run.
    """
    import pandas as pd

    from hetevidence_gym.experiments.planning.effect import Effect
    from hetevidence_gym.experiments.reports.power_page import power_findings, write_power_report
    from hetevidence_gym.experiments.sweeps.power import SUMMARY, PowerPlan, read_summary

    tasks, cores = flags.named_conditions(design), worker_count(workers)
    sizes = _counts("subjects", subjects), _counts("trials", trials)
    plan = PowerPlan(
        tasks, Effect.parse(effect, tasks, parameter, effect_sd), *sizes, repeats, seed, pilot
    )
    seconds = plan.expected_core_seconds(out)
    if scheduler:
        messages.print(f"Expect about {_duration(seconds)} of work for one core")
    else:
        messages.print(f"Expect about {_duration(seconds / cores)} here")
    for note in plan.notes:
        messages.print(f"note: {note}")
    failures = plan.run(out, cores, scheduler, messages)
    for entry, error in failures.items():
        messages.print(f"error: the run '{entry}' failed: {error}")
    if (out / SUMMARY).is_file():
        summary = read_summary(out)
        if as_json:
            print_json(summary)
        else:
            print_table(table := pd.DataFrame(summary["power"]), digits=2)
            print("", *power_findings(table, summary["level"]), sep="\n")
            if len(plan.costs):
                print("\nWhat a wrong bound loses, as a share of reward + penalty:")
                print_table(plan.costs, digits=3)
        messages.print(f"Wrote {write_power_report(out)}")
    return 1 if failures else 0
