"""`describe`, `compare` and `fit`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.checks import InputError
from hetevidence_gym.conditions import read_toml, toml_table
from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Design,
    Json,
    TaskFlags,
    Text,
    Workers,
    pairs,
    parsed,
    worker_count,
)
from hetevidence_gym.experiments.cli.output import print_json, print_rate, print_table, reserve
from hetevidence_gym.experiments.cli.questions import (
    NO_QUESTIONS,
    Questions,
    answer,
    print_answers,
)
from hetevidence_gym.progress import messages, progress_bar
from hetevidence_gym.task import require_task

if TYPE_CHECKING:
    from hetevidence_gym.experiments import Fit


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@Parameter(name="*", group="Your file")
@dataclass(frozen=True)
class FileFlags:
    columns: Annotated[list[str] | None, Parameter(name="--column")] = None
    """What your file calls a column, as in --column choice=response. Repeatable."""
    stimulus_names: Text = None
    """Your names for stimuli 0, 1, ... in order, as in red,blue."""
    source_names: Text = None
    """Your names for an active task's sources in order, as in 1,2,3."""
    choice_labels: Text = None
    """Your labels for A and B, as in left,right."""
    sheet: str | None = None
    """Which sheet of a workbook to read."""
    where: list[str] | None = None
    """Keep only the rows with COLUMN=VALUE. Repeat it for more columns, or more values of one."""
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A code for no choice or no stimulus, such as -1. Repeatable."""
    cumulative: bool = False
    """The stimuli are running totals."""
    encoding: str | None = None
    """Of a text file, if it is not UTF-8: utf-16, cp1252, ..."""
    sample_seconds: float | None = None
    """How long a sample lasts, so that rt can stand in for samples."""
    stopped: str | None = None
    """free or imposed: who ended the trials, where no column says."""

    def arguments(self) -> dict[str, Any]:
        where = defaultdict(list)
        for text in self.where or ():
            for column, value in pairs("--where", [text]).items():
                where[column].append(value)
        return vars(self) | {
            "columns": pairs("--column", self.columns),
            "stimulus_names": _names(self.stimulus_names),
            "source_names": _names(self.source_names),
            "choice_labels": _names(self.choice_labels) or ("A", "B"),
            "where": dict(where),
            "missing": self.missing or (),
        }


_NO_FILE_FLAGS = FileFlags()


def _effects(texts: list[str] | None) -> dict[str, str]:
    effects = {}
    for text in texts or ():
        parameter, tilde, formula = (part.strip() for part in text.partition("~"))
        if not tilde or parameter in effects:
            raise InputError(
                f'--effect takes "PARAMETER ~ FORMULA", once a parameter; got {text!r}'
            )
        effects[parameter] = formula
    return effects


def _tasks_of(
    file: Path, flags: TaskFlags, design: Path | None, base: Any = None
) -> tuple[Any, dict[str, str]]:
    """With the design's effects. An experiment's folder knows its own tasks."""
    from hetevidence_gym.experiments.people.reading.records import Experiment, is_experiment

    if is_experiment(file) and design is None and flags == NO_FLAGS:
        return Experiment.open(file).tasks, {}
    return flags.conditions(design, base, or_active=True)


def describe(
    file: Path,
    *more_files: Path,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    reading: FileFlags = _NO_FILE_FLAGS,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Give each subject's samples, accuracy and regret, beside the optimum's on the same sequences.

    Args:
        file: As for fit.
        more_files: Further files with the same columns.
        seed: Fixes any samples that must be drawn for the optimum.
        out: A new folder for subjects.csv.
    """
    from hetevidence_gym.experiments import describe as describe_subjects
    from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
    from hetevidence_gym.files import write_folder

    task, _ = _tasks_of(file, flags, design)
    if out is not None:
        reserve(out)
    files = [file, *more_files] if more_files else file
    table = describe_subjects(files, task, seed=seed, **reading.arguments())
    if as_json:
        print_json(table)
    else:
        print_table(table, digits=3)
        print("\nMeans over subjects:")
        print_table(table.groupby("condition", as_index=False).mean(numeric_only=True), digits=3)
    if out is not None:
        write_folder(out, {"subjects.csv": csv_bytes(table)})
        messages.print(f"Wrote {out / 'subjects.csv'}")


def compare(
    file: Path,
    *more_files: Path,
    out: Path,
    networks: Path = Path("limits"),
    seeds: int = 1,
    fit: Path | None = None,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    reading: FileFlags = _NO_FILE_FLAGS,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Rank the optimum and some networks by how well each predicts what the subjects did.

    Args:
        file: As for fit.
        more_files: Further files with the same columns.
        out: Where the results go. Run the same command again to finish an interrupted one.
        networks: The --out of train or of a sweep. Or a sweep's file or name, whose networks are
            then trained on your task.
        seeds: How many of each of those to train.
        fit: The --out of a fit to the same trials, to rank beside them.
    """
    from hetevidence_gym.experiments import Fit
    from hetevidence_gym.experiments.core.scoring import solution_of
    from hetevidence_gym.experiments.people.compare import (
        OPTIMUM,
        comparison_on,
        require_comparable,
    )
    from hetevidence_gym.experiments.people.loading import read_aloud
    from hetevidence_gym.experiments.training.sweep import networks_for

    reserve(out / "comparison")
    files = [file, *more_files] if more_files else file
    data = read_aloud(files, _tasks_of(file, flags, design)[0], reading.arguments())
    require_task(next(iter(data.tasks.values())))
    deciders: dict[str, Any] = {
        OPTIMUM: {name: solution_of(task).policy for name, task in data.tasks.items()}
    }
    if fit is not None:
        name = "fitted observer"
        deciders[name] = Fit.load(fit)
        require_comparable(name, deciders[name], data)  # before any training
    deciders |= networks_for(data.tasks, networks, seeds, out / "networks", worker_count(workers))
    found = comparison_on(data, deciders)
    if as_json:
        print_json(found.ranking)
    else:
        print(found.answer)
        print_table(found.ranking, digits=1)
    found.save(out / "comparison")
    messages.print(f"Wrote {out / 'comparison' / 'stopping.png'}")


def fit(
    file: Path,
    *more_files: Path,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    reading: FileFlags = _NO_FILE_FLAGS,
    effects: Annotated[list[str] | None, Parameter(name="--effect")] = None,
    models: str | None = None,
    flaws: str = "all",
    fix: list[str] | None = None,
    participants: Path | None = None,
    exclude: list[str] | None = None,
    keep_careless: bool = False,
    responses: str | None = None,
    questions: Questions = NO_QUESTIONS,
    stimulus_weights: bool = False,
    pooled: bool = False,
    held_out: Annotated[bool | None, Parameter(negative="--no-held-out")] = None,
    agent: Path | None = None,
    seed: int = 0,
    workers: Workers = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Find how much evidence a lab's subjects wait for, and compare them with the optimum.

    Args:
        file: A CSV, TSV, xlsx or Parquet file with a row a trial or a row a sample; a folder
            of such files, or of an experiment; or the word example, for simulated people.
        more_files: Further files with the same columns.
        participants: A file with a row a subject. Its columns can be used in effects, and are
            correlated with the bound.
        exclude: Subjects to leave out of everything, with commas between. Repeatable.
        keep_careless: Take every subject for careful, however it answers.
        responses: Further columns to explain: confidence and, in a paced task, rt.
        effects: What a parameter depends on, as in "bound_log10 ~ condition + group". Repeatable.
        models: Some of changing, constant, rising, collapsing, rise-and-fall, optimal, extrema and
            fixed-samples, with commas between. By default only the first. gru adds a small network
            as a yardstick.
        flaws: all; none, for exact integrators; or some of noise, leak, weights, lag, bias, lapses
            and "varying bound", with commas between.
        fix: A parameter that is not fitted, as in lapse=0.02. Repeatable.
        stimulus_weights: Fit a weight for each stimulus, not one power for all.
        pooled: Fit all trials as one subject's, and each subject alone, not as a population.
        held_out: Score the model on held-out trials too. Several always are.
        agent: A folder from train. The network is replayed on the subjects' sequences.
        seed: Fixes the draws and the predictions.
        out: A new folder for the tables and report.html.
    """
    from hetevidence_gym.experiments import examples

    example = str(file) == "example" and not (file.exists() or more_files)
    task, formulas = _tasks_of(file, flags, design, examples.TASK if example else None)
    formulas = (examples.EFFECTS if example else {}) | formulas | _effects(effects)
    if out is not None:
        reserve(out)
    asked = questions.parsed()
    from hetevidence_gym.experiments import fit as fit_models

    result: Any = fit_models(
        examples.simulated_trials() if example else [file, *more_files] if more_files else file,
        task,
        **reading.arguments(),
        agent=agent,
        seed=seed,
        models=_names(models),
        flaws=flaws == "all" or (flaws != "none" and (_names(flaws) or [])),
        stimulus_weights=stimulus_weights,
        effects=formulas or None,
        pooled=pooled,
        held_out=held_out,
        workers=worker_count(workers),
        progress_bar=True,
        fixed={name: parsed(f"--fix {name}", text) for name, text in pairs("--fix", fix).items()},
        priors=None if design is None else toml_table(read_toml(design), "priors"),
        participants=participants,
        exclude=[name for each in exclude or () for name in _names(each) or ()],
        keep_careless=keep_careless,
        responses=_names(responses) or (),
    )
    result.warnings[:0] = [examples.NOTE] * example
    refusals = answer(result, asked)
    for warning in result.warnings:
        messages.print(f"warning: {warning}")
    if as_json:
        print_json(result.summary())
    else:
        _print_fit(result)
    for note in result.notes:
        messages.print(f"note: {note}")
    if out is not None:
        from hetevidence_gym.experiments.reports.build import write_report

        result.save(out)
        with progress_bar("writing the report") as on_progress:
            page, _ = write_report(out, worker_count(workers), on_progress)
        messages.print(f"Wrote {page}")
    if refusals:  # only now, so that a slip in a question does not lose the fit
        raise InputError("; ".join(refusals))


def _print_fit(result: "Fit") -> None:
    from hetevidence_gym.experiments.people.fitting import sentences

    print(*sentences.answer(result), *sentences.findings(result), sep="\n")
    for score in result.summary()["conditions"] if "rate" in result.conditions else ():
        print_rate(score, f"{score['condition']}: ")
    effects = sentences.of_best(result, result.effects)
    tables = {
        "Participants": result.participants,
        "Regret a trial, by its cause": result.tables.get("regret_sources"),
        "The models": result.models if len(result.models) > 1 else None,
        f"The {result.best_model} model, with 95% intervals": sentences.of_best(
            result, result.estimates
        ),
        "Effects": effects[effects["parameter"].isin(sentences.asked_about(result))],
        "The network, fitted as a subject": result.network_estimates,
    }
    for title, table in tables.items():
        if (
            table is not None
            and len(table)
            and (title == "Participants" or not result.method["data_in_doubt"])
        ):
            print(f"\n{title}:")
            print_table(table.dropna(axis=1, how="all"), digits=3)
    print_answers(result)
