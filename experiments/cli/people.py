"""`fit` and `recover`."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.checks import InputError
from hetevidence_gym.conditions import read_toml, toml_table
from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Design,
    Json,
    Scheduler,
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
    answer_active,
    print_answers,
)
from hetevidence_gym.progress import messages, progress_bar

if TYPE_CHECKING:
    from hetevidence_gym.experiments import ActiveFit, Fit


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


@Parameter(name="*", group="Your file")
@dataclass(frozen=True)
class FileFlags:
    columns: Annotated[list[str] | None, Parameter(name="--column")] = None
    """What your file calls a column, as in --column choice=response. Repeatable."""
    stimulus_names: Text = None
    """Your names for stimuli 0, 1, ... in order, as in red,blue."""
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
    sampler: str = "ep",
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
    """Fit stopping models to a lab's trials, and compare the subjects with the optimum.

    Args:
        file: A CSV, TSV, xlsx or Parquet file with a row a trial or a row a sample; a folder
            of such files, or of an experiment; or the word example, for simulated people.
        more_files: Further files with the same columns.
        participants: A file with a row a subject. Its columns can be used in effects, and are
            correlated with the bound.
        exclude: Subjects to leave out of everything, with commas between. Repeatable.
        keep_careless: Fit the models to subjects who look careless too.
        responses: Further columns to explain: confidence and, in a paced task, rt.
        effects: What a parameter depends on, as in "bound_log10 ~ condition + group". Repeatable.
        models: Some of constant, rising, collapsing, rise-and-fall, optimal, extrema and
            fixed-samples, with commas between. By default the first five. gru adds a small network
            as a yardstick.
        flaws: all; none, for exact integrators; or some of noise, leak, weights, lag, bias, lapses
            and "varying bound", with commas between.
        fix: A parameter that is not fitted, as in lapse=0.02. Repeatable.
        sampler: nuts draws by MCMC, which is exact and takes hours. It needs the extra nuts.
        stimulus_weights: Fit a weight for each stimulus, not one power for all.
        pooled: Fit all trials as one subject's, and each subject alone, not as a population.
        held_out: Score the models on held-out trials too. By default, unless it is a population.
        agent: A folder from train. The network is replayed on the subjects' sequences.
        seed: Fixes the draws, the split for the held-out likelihood, and the predictions.
        out: A new folder for the tables and report.html.
    """
    from hetevidence_gym.experiments import examples
    from hetevidence_gym.experiments.reading.records import is_experiment

    example = str(file) == "example" and not (file.exists() or more_files)
    task: Any = None
    formulas: dict[str, str] = {}
    if not is_experiment(file) or design is not None or flags != NO_FLAGS:
        task, formulas = flags.conditions(
            design, examples.TASK if example else None, or_active=True
        )
    formulas = (examples.EFFECTS if example else {}) | formulas | _effects(effects)
    if out is not None:
        reserve(out)
    asked = questions.parsed()
    from hetevidence_gym.experiments import ActiveFit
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
        sampler=sampler,
        participants=participants,
        exclude=[name for each in exclude or () for name in _names(each) or ()],
        keep_careless=keep_careless,
        responses=_names(responses) or (),
    )
    if example:
        method = result.method | {"doubts": [examples.NOTE, *result.method["doubts"]]}
        result = replace(result, warnings=[examples.NOTE, *result.warnings], method=method)
    is_active = isinstance(result, ActiveFit)
    contrasts, refusals = answer_active(result, asked) if is_active else ([], answer(result, asked))
    for warning in result.warnings:
        messages.print(f"warning: {warning}")
    if as_json:
        print_json(result.summary() | ({"contrasts": contrasts} if is_active else {}))
    elif is_active:
        _print_active_fit(result, contrasts)
    else:
        _print_fit(result)
    if out is not None:
        from hetevidence_gym.experiments.reports.build import write_report

        result.save(out)
        with progress_bar("writing the report") as on_progress:
            page, _ = write_report(out, worker_count(workers), on_progress)
        messages.print(f"Wrote {page}")
    if refusals:  # only now, so that a slip in a question does not lose the fit
        raise InputError("; ".join(refusals))


def _print_active_fit(result: "ActiveFit", contrasts: list[dict[str, Any]]) -> None:
    import pandas as pd

    print(f"{_size_of(result)}: mean samples {result.mean_samples:.2f}, regret {result.regret:.4f}")
    tables = {
        "Regret a trial, by its cause": result.regret_sources,
        "The soft-optimal model, with 95% intervals": result.estimates,
        "Effects": result.effects,
        "Contrasts": pd.DataFrame(contrasts),
    }
    for title, table in tables.items():
        if len(table):
            print(f"\n{title}:")
            print_table(table.drop(columns="model", errors="ignore"))


def _print_fit(result: "Fit") -> None:
    import pandas as pd

    from hetevidence_gym.experiments.fitting.cautions import yardstick_finding
    from hetevidence_gym.experiments.fitting.comparison import NETWORK, failed_models

    accuracy = "unknown" if result.accuracy is None else f"{result.accuracy:.3f}"
    if result.accuracy is not None and (count := result.timeouts + result.unfinished):
        accuracy += f" (with {count:,} unanswered trials as errors)"
    print(
        f"{_size_of(result)}: accuracy {accuracy}, "
        f"mean samples {result.mean_samples:.2f}, regret {result.regret:.4f}\n"
    )
    if "rate" in result.conditions:
        for score in result.summary()["conditions"]:
            print_rate(score, f"{score['condition']}: ")
        print()
    if result.participants is not None:
        print_table(result.participants, digits=2)
        print()
    print_table(result.models.dropna(axis=1, how="all"), digits=2)
    if result.method["data_in_doubt"]:
        print("\nNo model is named best, because the choices do not follow the evidence.")
        return
    if not result.diagnostics["passed"].all():
        print("\nThese checks failed, and nothing is called from the fits that they are of:")
        print_table(result.diagnostics.query("not passed"), digits=2)
    if failed_models(result.summary()["models"]):
        print(f"\nNo model is named best. These numbers are from {result.best_model}:")
    else:
        print(f"\nBest by log evidence: {result.best_model}")
    for table in (result.estimates, result.effects):
        if len(own := table[table["model"] == result.best_model]):
            print_table(own.drop(columns="model"))
            print()
    if of_network := result.summary()["models"].get(NETWORK, {}).get("as_subject"):
        print(f"The network, with {result.best_model} fitted to its own trials:")
        table = pd.DataFrame(of_network).T.rename_axis("parameter").reset_index()
        print_table(table[["parameter", "estimate", "low", "high"]].infer_objects())
        print()
    for call, rows in result.flaws.groupby("call"):
        print(f"Flaws, {call}: {', '.join(rows['flaw'].unique())}")
    if result.bound["estimate"].notna().any():
        print("\nDoes the bound move? From the wide model, with 99% intervals:")
        print_table(result.bound.reset_index(), digits=2)
    for gain in result.yardstick.to_dict("records"):
        print(yardstick_finding(gain))
    if (flagged := result.subjects["flag"] != "").any():
        print("\nThese subjects look careless:")
        print_table(result.subjects[flagged][["subject", "flag"]])
    print_answers(result)


def recover(
    *,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    trials: int = 2_000,
    repeats: int = 50,
    seed: int = 0,
    out: Path | None = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Simulate noisy, leaky subjects whose model is known, and count how often fit finds it.

    With no task given, it is the shapes with a deadline of 10.

    Args:
        trials: Trials in each simulated data set.
        repeats: Data sets for each model.
        seed: Fixes the run.
        out: Keeps each run, so that the same command finishes an interrupted one.
    """
    from hetevidence_gym.experiments.sweeps.recovery import recovery_tables

    task = None if flags == NO_FLAGS and design is None else flags.conditions(design)[0]
    if task is not None:
        messages.print(
            "note: these subjects come from the fitted models themselves, so this shows what the "
            "task can tell apart, not that the models are right"
        )
    winners, coverage = recovery_tables(
        trials, repeats, seed, worker_count(workers), task, out, scheduler
    )
    if as_json:
        print_json({"winners": winners, "coverage": coverage})
        return
    print("Share of simulated data sets that each model wins:")
    print_table(winners, digits=2)
    print("\nShare of 95% intervals that cover the truth:")
    print_table(coverage, digits=3)


def _size_of(result: "Fit | ActiveFit") -> str:
    count = len(result.subjects)
    return f"{result.trial_count:,} trials by {count:,} {'subject' if count == 1 else 'subjects'}"
