"""`solve`, `train` and `evaluate`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hetevidence_gym import normative
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.cli.flags import NO_FLAGS, Json, TaskFlags, pairs, parsed
from hetevidence_gym.experiments.cli.output import (
    messages,
    print_json,
    print_rate,
    print_table,
    progress_bar,
)
from hetevidence_gym.experiments.evaluation.evaluate import evaluate as run_evaluation
from hetevidence_gym.experiments.evaluation.results import Result, is_far_from_optimum, result_files
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import require_unused, write_folder
from hetevidence_gym.formats import Format

_REFERENCES: dict[str, Callable[..., normative.Rule]] = {
    "optimal": lambda task: solution_of(task).policy,
    "sprt": normative.Sprt,
    "constant": normative.best_constant_bound,
    "fixed": normative.best_fixed_samples,
}


def solve(*, flags: TaskFlags = NO_FLAGS, out: Path | None = None, as_json: Json = False) -> None:
    """Find the exact optimum of one task.

    Args:
        out: A new folder for solution.json and bounds.csv.
    """
    task = flags.task()
    if out is not None:
        require_unused(out)
    solution = solution_of(task)
    bounds = analyses.optimal_bound(task, 20 if task.deadline is None else task.deadline)
    result = {
        "task": task.to_dict(),
        "value": solution.value,
        "rate": solution.rate,
        "mean_seconds": solution.mean_seconds,
        "accuracy": solution.accuracy,
        "mean_samples": solution.mean_samples,
        "decision_times": solution.decision_times.tolist(),
    }
    if out is not None:
        record = Format("solution").encode(result)
        write_folder(out, {"solution.json": record, "bounds.csv": csv_bytes(bounds)})
    if as_json:
        print_json(result | {"bounds": bounds})
        return
    if solution.rate is not None:
        print(f"rate {solution.rate:.7f} a second, mean seconds {solution.mean_seconds:.3f}")
    print(f"value {solution.value:.6f}, accuracy {solution.accuracy:.4f}, ", end="")
    print(f"mean samples {solution.mean_samples:.3f}\n\nSample while between the bounds:")
    print_table(bounds.drop(columns="bound_log10"))


def _print_score(score: Mapping[str, Any]) -> None:
    error = "" if score["regret_se"] is None else f" ± {score['regret_se']:.5f}"
    print(
        f"{score['actions']} actions, {score['trial_count']:,} trials: regret "
        f"{score['regret']:.5f}{error} of {score['optimal_value']:.4f}, accuracy "
        f"{score['accuracy']:.4f}, mean samples {score['mean_samples']:.3f}, timeouts "
        f"{score['timeouts']:,}, unfinished {score['unfinished']:,}"
        + " (both count as errors)"
        * bool(score["timeouts"] or score["unfinished"])
    )
    print_rate(score)


def train(
    *,
    out: Path,
    flags: TaskFlags = NO_FLAGS,
    preset: str = "default",
    steps: int | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    trials: int = 100_000,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Train a network on one task, evaluate it, and store it.

    Args:
        out: A new folder for the agent and its trials.
        preset: default, or study for the published architecture and settings.
        steps: Train for this many steps, not for the preset's number of episodes.
        settings: Change one of the agent's settings, as in --set learning_rate=0.001. Repeatable.
        trials: How many trials to evaluate on.
        seed: Fixes the run.
    """
    task = flags.task()
    require_unused(out)
    from hetevidence_gym.experiments.sweeps.plan import make_run
    from hetevidence_gym.experiments.sweeps.run import execute

    changes = {name: parsed(name, text) for name, text in pairs("--set", settings).items()}
    run = make_run(task, {"preset": preset, "steps": steps} | changes, seed, trials)
    with progress_bar("training") as on_progress:
        write_folder(out, execute(run, on_progress))
    record = Result.open(out).record
    far = is_far_from_optimum(record["score"]["regret"], task)
    if far:
        messages.print("warning: this run ended far from the optimum; train for longer")
    if as_json:
        greedy = record["greedy_score"]["regret"]
        print_json(record["score"] | {"greedy_regret": greedy, "far_from_optimum": far})
        return
    _print_score(record["score"])
    _print_score(record["greedy_score"])


def evaluate(
    agent: str,
    *,
    flags: TaskFlags = NO_FLAGS,
    trials: int = 100_000,
    greedy: bool = False,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Score an agent against the optimum, on its own task unless flags change it.

    Args:
        agent: A folder from train, a .zip from save, or optimal, sprt, constant or fixed.
        trials: How many trials to run.
        greedy: Take the likeliest action instead of sampling one.
        seed: Fixes the run.
        out: A new folder for the trial table and the score, which report can open.
    """
    if out is not None:
        require_unused(out)
    decider: Any
    if agent in _REFERENCES and not Path(agent).exists():
        task, name, stored = flags.task(), agent, {}
        decider = _REFERENCES[agent](task)
    else:
        from hetevidence_gym.agents import load_agent

        decider = load_agent(agent)
        if decider.task is None:
            raise InputError(f"the agent in {agent} was not trained on HetEvidence-v0")
        task, name, stored = flags.task(decider.task), "network", decider.stored().files()
    result = run_evaluation(decider, task, trials, seed, greedy=greedy, name=name)
    if out is not None:
        content = {"name": name, "score": result.summary()}
        write_folder(out, result_files(task, result.trials, content, stored))
    if as_json:
        print_json(result.summary())
    else:
        _print_score(result.summary())
