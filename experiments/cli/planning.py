"""`power`, and `experiment` with its `serve` and `status`."""

from pathlib import Path

from cyclopts import App

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Json,
    Scheduler,
    TaskFlags,
    Workers,
    parsed,
    worker_count,
)
from hetevidence_gym.experiments.cli.output import messages, print_json, print_table
from hetevidence_gym.files import require_unused, write_file, write_folder

experiment = App(
    name="experiment", help="Write a design as a study that runs in a browser, and serve it."
)


def _counts(name: str, text: str) -> list[int]:
    return [parsed(name, each) for each in text.strip("[]").replace(",", " ").split()]


def power(
    *,
    design: Path,
    effect: str = "collapse=0.15",
    parameter: str = "bound_log10",
    effect_sd: float = 0.0,
    subjects: str = "10,20,30",
    trials: str = "60",
    repeats: int = 100,
    pilot: Path | None = None,
    out: Path = Path("results/power"),
    flags: TaskFlags = NO_FLAGS,
    seed: int = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Simulate a design's experiment many times, and count how often the fit finds an effect.

    Args:
        design: A TOML file that gives each condition its task.
        effect: collapse=0.4, a late fall of the bound; group=0.3, a change in half the subjects;
            condition:NAME=-0.3; or correlation=0.5, with a trait.
        parameter: What the effect is on, in its own units.
        effect_sd: How much the effect's size differs between subjects.
        subjects: The numbers of subjects to try, with commas between.
        trials: Likewise, the trials of each subject in each condition.
        repeats: Simulated experiments of each size with the effect, and as many without.
        pilot: The --out of a fit. The subjects are then like those.
        out: Where the results go. Run the same command again to finish an interrupted one.
        seed: Fixes the run.
    """
    import pandas as pd

    from hetevidence_gym.experiments.planning.effect import Effect
    from hetevidence_gym.experiments.reports.power import power_findings, write_power_report
    from hetevidence_gym.experiments.sweeps.power import SUMMARY, PowerPlan, read_summary

    tasks, cores = flags.named_conditions(design), worker_count(workers)
    sizes = _counts("subjects", subjects), _counts("trials", trials)
    plan = PowerPlan(
        tasks, Effect.parse(effect, tasks, parameter, effect_sd), *sizes, repeats, seed, pilot
    )
    minutes = plan.expected_core_seconds(out) / 60
    messages.print(
        f"Expect about {minutes:.0f} core-minutes"
        + f", or {minutes / cores:.0f} minutes here" * (not scheduler)
    )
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
            print("\nWhat a wrong bound loses, as a share of reward + penalty:")
            print_table(plan.costs, digits=3)
        messages.print(f"Wrote {write_power_report(out)}")
    return 1 if failures else 0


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
    from hetevidence_gym.conditions import read_toml, toml_table
    from hetevidence_gym.experiments.browser.build import site_files
    from hetevidence_gym.experiments.browser.protocol import Protocol
    from hetevidence_gym.experiments.browser.sequences import balanced_orders

    tasks = flags.named_conditions(design)
    require_unused(out)
    try:
        protocol = Protocol.of(toml_table(read_toml(design), "experiment"), tasks)
    except InputError as error:
        raise InputError(f"{design}: {error}") from None
    write_folder(out, site_files(tasks, protocol, participants, seed, jspsych, jatos))
    messages.print(f"a reward of 1 is {protocol.points:g} points")
    for name, task in tasks.items():
        seconds = protocol.seconds_in_block(task)
        length = f"{seconds:g} seconds" if seconds else f"{protocol.trials_in_block(task)} trials"
        messages.print(f"{name}: {protocol.blocks} x {length}")
    if protocol.consent is None:
        messages.print(
            f"warning: the consent form is a placeholder; replace it in {out / 'texts.js'}"
        )
    if participants % (cycle := 2 * len(balanced_orders(len(tasks)))):
        messages.print(f"warning: sides and orders balance only over each {cycle} participants")
    print(out / "index.html")


@experiment.command
def serve(folder: Path, *, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve the study in the lab, and append each participant's trials to a file under data/.

    Args:
        folder: The --out of experiment.
        host: The address to listen on. 0.0.0.0 lets other devices in, with no password.
        port: 0 takes any that is free.
    """
    import logging

    import waitress
    from filelock import FileLock, Timeout

    from hetevidence_gym.experiments.browser.server import MAX_REQUEST_BYTES, lab_app

    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # every page load is a short queue
    app = lab_app(folder, loopback_only=host in ("127.0.0.1", "localhost"))
    try:
        with FileLock(folder / ".lock", timeout=0):
            limits = {
                "port": whole("port", port, 0, 65_535),
                "max_request_body_size": MAX_REQUEST_BYTES,
            }
            try:
                server = waitress.create_server(app, host=host, **limits)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot listen on --host {host} --port {port}: {error}") from None
            print(f"http://{host}:{getattr(server, 'effective_port', port)}/", flush=True)
            server.run()
    except Timeout:
        raise InputError(f"another server is using {folder}") from None


@experiment.command
def status(folder: Path, *, out: Path | None = None, as_json: Json = False) -> None:
    """List the participants so far, with the bonus that each is owed.

    Args:
        folder: The --out of experiment, with the records under data/.
        out: A new CSV file for the table.
    """
    from hetevidence_gym.experiments.reading.collected import read_collected
    from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes

    if out is not None and out.exists():
        raise InputError(f"{out} already exists; choose a new file")
    collected = read_collected(folder)
    for note in collected.notes:
        messages.print(f"warning: {note}")
    if out is not None:
        write_file(out, csv_bytes(collected.participants))
    if as_json:
        print_json(collected.participants)
    else:
        print_table(collected.participants, digits=2)
