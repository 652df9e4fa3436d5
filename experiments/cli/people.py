"""`fit` and `recover`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Json,
    TaskFlags,
    Text,
    Workers,
    pairs,
    worker_count,
)
from hetevidence_gym.experiments.cli.output import messages, print_json, print_table
from hetevidence_gym.files import require_unused


def fit(
    file: Path,
    *,
    flags: TaskFlags = NO_FLAGS,
    columns: Annotated[list[str] | None, Parameter(name="--column")] = None,
    stimulus_names: Text = None,
    choice_labels: Text = None,
    sheet: str | None = None,
    agent: Path | None = None,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Fit five stopping models to a lab's trials, and compare the subjects with the optimum.

    Args:
        file: A CSV, TSV, xlsx or Parquet file with a row a trial or a row a sample.
        columns: What your file calls a column, as in --column choice=response. Repeatable.
        stimulus_names: Your names for stimuli 0, 1, ... in order, as in red,blue.
        choice_labels: Your labels for A and B, as in left,right.
        sheet: Which sheet of a workbook to read.
        agent: A folder from train. The network is replayed on the subjects' sequences.
        seed: Fixes the split for the held-out likelihood.
        out: A new folder for the tables and report.html.
    """
    task = flags.task()
    if out is not None:
        require_unused(out)
    from hetevidence_gym.experiments import fit as fit_models
    from hetevidence_gym.experiments import report

    result = fit_models(
        file,
        task,
        columns=pairs("--column", columns),
        stimulus_names=None if stimulus_names is None else stimulus_names.split(","),
        choice_labels=("A", "B") if choice_labels is None else choice_labels.split(","),
        sheet=sheet,
        agent=agent,
        seed=seed,
    )
    for warning in result.warnings:
        messages.print(f"warning: {warning}")
    if as_json:
        print_json(result.summary())
    else:
        accuracy = "unknown" if result.accuracy is None else f"{result.accuracy:.3f}"
        unanswered = ""
        if result.accuracy is not None and (count := result.timeouts + result.unfinished):
            unanswered = f" (with {count:,} unanswered trials as errors)"
        print(
            f"{result.trial_count:,} trials by {len(result.subjects):,} subjects: accuracy "
            f"{accuracy}{unanswered}, mean samples {result.mean_samples:.2f}, "
            f"regret {result.regret:.4f}\n"
        )
        print_table(result.models, digits=1)
        print(f"\nBest by BIC, all subjects pooled: {result.best_model}")
        print_table(result.estimates.query("model == @result.best_model").drop(columns="model"))
    if out is not None:
        result.save(out)
        messages.print(f"Wrote {report(out)}")


def recover(
    *,
    trials: int = 2_000,
    repeats: int = 50,
    seed: int = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Simulate subjects whose model is known, and count how often fit finds it.

    Args:
        trials: Trials in each simulated data set.
        repeats: Data sets for each model.
        seed: Fixes the run.
    """
    from hetevidence_gym.experiments.fitting.recovery import recovery_tables

    winners, coverage = recovery_tables(trials, repeats, seed, worker_count(workers))
    if as_json:
        print_json({"winners": winners, "coverage": coverage})
        return
    print("Share of simulated data sets that each model wins by BIC:")
    print_table(winners, digits=2)
    print("\nShare of 95% intervals that cover the truth:")
    print_table(coverage, digits=3)
