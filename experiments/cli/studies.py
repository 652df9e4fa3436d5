"""`power` and `recover`; and `experiment`, with its `serve`, `status`, `add` and `phrases`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cyclopts import App

from hetevidence_gym.checks import InputError
from hetevidence_gym.conditions import read_toml, toml_table
from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Design,
    Json,
    Scheduler,
    TaskFlags,
    Workers,
    parsed,
    worker_count,
)
from hetevidence_gym.experiments.cli.output import print_json, print_table, reserve
from hetevidence_gym.files import write_file, write_folder
from hetevidence_gym.progress import messages

experiment = App(
    name="experiment", help="Write a design as a study that runs in a browser, and serve it."
)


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

    from hetevidence_gym.experiments.reports.power import power_findings, write_power_report
    from hetevidence_gym.experiments.studies.effect import Effect
    from hetevidence_gym.experiments.studies.power import SUMMARY, PowerPlan, read_summary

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


def recover(
    *,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    trials: int = 2_000,
    repeats: int = 20,
    seed: int = 0,
    out: Path | None = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Simulate noisy, leaky subjects whose bound is known, and count how often fit finds it.

    With no task given, it is the shapes with a deadline of 10.

    Args:
        trials: Trials in each simulated data set.
        repeats: Data sets for each shape of bound.
        seed: Fixes the run.
        out: Keeps each run, so that the same command finishes an interrupted one.
    """
    from hetevidence_gym.experiments.studies.recovery import recovery_tables

    task = None if flags == NO_FLAGS and design is None else flags.conditions(design)[0]
    calls, coverage = recovery_tables(
        trials, repeats, seed, worker_count(workers), task, out, scheduler
    )
    if as_json:
        print_json({"calls": calls, "coverage": coverage})
        return
    print("Share of simulated data sets in which each change is found:")
    print_table(calls, digits=2)
    print("\nShare of 95% intervals that cover the truth:")
    print_table(coverage, digits=3)


def _require_new(path: Path | None) -> None:
    if path is not None and path.exists():
        raise InputError(f"{path} already exists; choose a new file")


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    from hetevidence_gym.experiments.people.reading.records import Experiment

    if "hours_apart" not in Experiment.open(folder).record["protocol"]:
        raise InputError(
            f"version 0.2 built the page in {folder}, which only 0.3.0 or earlier can run. Its "
            "data can still be fitted. Build the study again for new participants"
        )
    try:
        with FileLock(folder / ".lock", timeout=0):
            yield
    except Timeout:
        raise InputError(f"another server is using {folder}; stop it first") from None


@experiment.default
def write(
    *,
    design: Path,
    participants: int,
    out: Path,
    flags: TaskFlags = NO_FLAGS,
    seed: int = 0,
    jspsych: Path | None = None,
    jatos: bool = False,
) -> None:
    """Write a design as a study that runs in a browser, and serve it.

    Args:
        design: A TOML file with the conditions and, if you wish, an experiment table.
        participants: How many to plan sequences for. Allow for those who drop out.
        out: A new folder for index.html and sequences.csv.
        seed: Fixes the sequences.
        jspsych: A folder where npm installed jsPsych. The site then needs no internet.
        jatos: Save through JATOS.
    """
    from hetevidence_gym.experiments.studies.browser.build import cautions, site_files
    from hetevidence_gym.experiments.studies.browser.protocol import Protocol

    tasks = flags.named_conditions(design)
    reserve(out)
    try:
        protocol = Protocol.of(toml_table(read_toml(design), "experiment"), tasks, design.parent)
    except InputError as error:
        raise InputError(f"{design}: {error}") from None
    write_folder(out, site_files(tasks, protocol, participants, seed, jspsych, jatos))
    messages.print(f"a reward of 1 is {protocol.points:g} points")
    for name, task in tasks.items():
        seconds = protocol.seconds_in_block(task)
        length = f"{seconds:g} seconds" if seconds else f"{protocol.trials_in_block(task)} trials"
        length = f"{protocol.blocks} x {length} a session"
        if protocol.sequences:
            length = (
                f"{sum(row['condition'] == name for row in protocol.sequences)} sequences of your "
                "own"
            )
        messages.print(f"{name}: {length}")
    for caution in cautions(tasks, protocol, participants, jatos):
        messages.print(f"warning: {caution}")
    print(out / "index.html")


@experiment.command
def serve(folder: Path, *, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve the study in the lab, and append each participant's trials to a file under data/.

    Args:
        folder: The --out of experiment.
        host: The address to listen on. 0.0.0.0 lets other devices in, with no password.
        port: 0 takes any that is free.
    """
    from hetevidence_gym.experiments.studies.browser import server

    def announce(addresses: list[str]) -> None:
        print(*addresses, sep="\n", flush=True)
        messages.print(f"To try it without taking a slot, open {addresses[0]}?pilot")

    with _held(folder):
        server.serve(folder, host, port, announce)


@experiment.command
def add(folder: Path, *, participants: int) -> None:
    """Add slots to a study. Those that it has, and its data, stay as they are.

    Args:
        folder: The --out of experiment.
        participants: How many more.
    """
    from hetevidence_gym.experiments.people.reading.records import Experiment
    from hetevidence_gym.experiments.studies.browser.build import add_slots

    with _held(folder):
        total = add_slots(Experiment.open(folder), participants)
    print(
        f"{folder} now has {total} slots. If its site is on a host, copy plans/ and assets/ there "
        "again."
    )


@experiment.command
def phrases(out: Path) -> None:
    """Write every word that a participant sees to a file, for you to translate.

    Args:
        out: A new TOML file. Name it as phrases in the design's experiment table.
    """
    from hetevidence_gym.experiments.studies.browser.protocol import ENGLISH

    _require_new(out)
    write_file(out, ENGLISH.read_bytes())
    print(out)


@experiment.command
def status(
    folder: Path, *, out: Path | None = None, pilot: bool = False, as_json: Json = False
) -> None:
    """List the participants so far, with their bonus and answers, and show the balance.

    Args:
        folder: The --out of experiment, with the records under data/.
        out: A new CSV file for the table.
        pilot: List the pilot runs instead.
    """
    from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
    from hetevidence_gym.experiments.people.reading.collected import (
        balance,
        progress_in_words,
        read_collected,
    )
    from hetevidence_gym.experiments.people.reading.records import Experiment
    from hetevidence_gym.experiments.studies.browser.server import STRAYS

    _require_new(out)
    collected, study = read_collected(folder, pilot), Experiment.open(folder)
    people = collected.participants
    for note in collected.notes:
        messages.print(f"warning: {note}")
    if (folder / STRAYS).exists():
        messages.print(
            f"note: {STRAYS} holds records of second windows or deleted runs; they are not used"
        )
    if out is not None:
        write_file(out, csv_bytes(people))
    if as_json:
        print_json(people)
        return
    if len(people):
        print_table(people, digits=2)
        print()
    if pilot:
        print(f"{len(people)} pilot runs.")
        return
    print(progress_in_words(people, study))
    if len(people):
        print("\nThe balance so far, by the side on the left and the order of conditions:")
        print_table(balance(people, study))
